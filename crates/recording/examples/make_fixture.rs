//! Copies a recording of one process, without what names the machine that made it.
//!
//! Usage: `make_fixture RECORDING DESTINATION [OLD=NEW]...`

use cuwhy_recording::{Folder, Process, Run, encode_process, find_recordings, open};
use std::error::Error;
use std::path::Path;

const MOST_CALLS: usize = 6000;

fn main() -> Result<(), Box<dyn Error>> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let [source, destination, rules @ ..] = &words[..] else {
        return Err("usage: make_fixture RECORDING DESTINATION [OLD=NEW]...".into());
    };
    let mut recording = open(&find_recordings(Path::new(source))?[0])?.recording;
    let mut process = recording.processes.pop().ok_or("it has no process")?;
    let uuids: Vec<(String, String)> = process
        .devices
        .iter()
        .map(|(id, device)| (device.uuid.clone(), format!("{id:032x}")))
        .collect();
    let rules = rules.iter().filter_map(|rule| rule.split_once('='));
    let rules: Vec<(&str, &str)> = rules
        .chain(uuids.iter().map(|(old, new)| (&old[..], &new[..])))
        .collect();
    let scrub = |json: String| {
        rules
            .iter()
            .fold(json, |json, (old, new)| json.replace(old, new))
    };

    let mut history = std::mem::take(&mut process.history);
    history.drain(..history.len().saturating_sub(MOST_CALLS));
    let process = Process {
        history,
        ..serde_json::from_str(&scrub(serde_json::to_string(&process)?))?
    };
    let run: Run = serde_json::from_str(&scrub(serde_json::to_string(&recording.run)?))?;

    let destination = Path::new(destination);
    let name = destination
        .file_name()
        .ok_or("the destination has no name")?;
    let folder = Folder::create(
        destination.parent().unwrap_or(destination),
        &name.to_string_lossy(),
    )?;
    folder.save_run(&run)?;
    Ok(folder.save("process.cuwhy", &encode_process(&process)?)?)
}
