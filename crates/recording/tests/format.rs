//! The format on disk: what comes back, and what is refused.

use cuwhy_recording::*;

const HEADER_BYTES: usize = 12;
const SECTION_CALLS: usize = 8192;

fn process(calls: usize) -> Process {
    let call = |index| Call {
        kind: Kind::Launch,
        device: Some(1),
        start_ns: index as u64,
        end_ns: u64::MAX,
        ..Call::default()
    };
    Process {
        pid: 7,
        executable: "a \"漢\" {[\\".into(),
        failures: vec![Failure::default()],
        history: (0..calls).map(call).collect(),
        ..Process::default()
    }
}

fn section_ends(file: &[u8]) -> Vec<usize> {
    let next = |&start: &usize| {
        let length = file.get(start + 1..)?.first_chunk()?;
        Some(start + 5 + u32::from_le_bytes(*length) as usize)
    };
    std::iter::successors(next(&HEADER_BYTES), next).collect()
}

/// A file of one section, packed as tightly as it goes.
fn file_of(tag: u8, plain: &str) -> Vec<u8> {
    let packed = zstd::encode_all(plain.as_bytes(), 1).unwrap();
    let length = (packed.len() as u32).to_le_bytes();
    [&b"CUWHYREC\x01\0\0\0"[..], &[tag], &length, &packed].concat()
}

fn reread(process: &Process) -> Result<Process, Error> {
    Ok(decode_process(&encode_process(process)?)?.0)
}

#[track_caller]
fn assert_damaged<T: std::fmt::Debug>(result: Result<T, Error>, words: &str) {
    match result {
        Err(Error::Damaged(cause)) => assert!(cause.contains(words), "{cause}"),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_folder_comes_back_as_it_was_saved() {
    let parent = tempfile::tempdir().unwrap();
    let folder = Folder::create(parent.path(), "run").unwrap();
    let run = Run {
        command: vec!["train".into()],
        ending: Some(Ending::Signaled(9)),
        ..Run::default()
    };
    let processes = vec![process(SECTION_CALLS + 1), process(0)];
    folder.save_run(&run).unwrap();
    for (serial, process) in (0..).zip(&processes) {
        folder.save_process(serial, process).unwrap();
    }
    let opened = open(folder.path()).unwrap();
    assert_eq!(opened.recording, Recording { run, processes });
    assert!(opened.cut.is_empty() && !opened.evidence_lost);

    folder.save("process-0001-7.cuwhy", b"CUWHY").unwrap();
    let opened = open(folder.path()).unwrap();
    assert_eq!(opened.recording.processes.len(), 1);
    assert!(opened.cut.len() == 1 && opened.evidence_lost);

    std::fs::create_dir(folder.path().join("other.cuwhy")).unwrap();
    let error = open(folder.path()).err().unwrap().to_string();
    assert!(error.contains("other.cuwhy: it is neither"), "{error}");
}

#[test]
fn a_cut_file_gives_its_whole_sections() {
    let whole = process(SECTION_CALLS + 1);
    let file = encode_process(&whole).unwrap();
    let ends = section_ends(&file);
    assert_eq!(ends.len(), 4);
    for length in 0..ends[0] {
        assert!(matches!(decode_process(&file[..length]), Err(Error::Cut)));
    }
    for (pair, calls) in ends.windows(2).zip([0, SECTION_CALLS, SECTION_CALLS + 1]) {
        for length in [pair[0], pair[0] + 1, pair[0] + 5, pair[1] - 1] {
            assert!(decode_process(&file[..length]).unwrap() == (process(calls), false));
        }
    }
    assert!(decode_process(&file).unwrap() == (whole, true));
}

#[test]
fn a_changed_byte_is_never_read_as_other_evidence() {
    let original = process(3);
    let file = encode_process(&original).unwrap();
    for index in 0..file.len() {
        let mut changed = file.clone();
        changed[index] ^= 1 << (index % 8);
        if let Ok((read, _)) = decode_process(&changed) {
            assert!(read == original || read == process(0), "byte {index}");
        }
    }
}

#[test]
fn other_files_and_versions_are_told_apart() {
    assert!(matches!(decode_process(b"\x7fELF"), Err(Error::Foreign)));
    assert!(matches!(
        decode_process(b"CUWHYREC\x02\0\0\0"),
        Err(Error::Newer(2))
    ));
    assert_damaged(decode_process(b"CUWHYREC\0\0\0\0"), "version is 0");
    assert_damaged(decode_process(&file_of(2, "")), "first section");
    assert_damaged(decode_process(&file_of(1, r#"{"pid":-1}"#)), "-1");

    let manifest = |rest: &str| format!(r#"{{"format":"cuwhy-recording","version":{rest}}}"#);
    let run = |rest| decode_run(manifest(rest).as_bytes());
    assert_eq!(run(r#"1,"run":{"later":1}"#).unwrap(), Run::default());
    assert!(matches!(run("2"), Err(Error::Newer(2))));
    assert_damaged(run(r#"0,"run":{}"#), "version is 0");
    assert_damaged(run("1"), "`run`");
    for foreign in ["[]", "{}", "text", &"[".repeat(100_000)] {
        assert!(matches!(
            decode_run(foreign.as_bytes()),
            Err(Error::Foreign)
        ));
    }
    let whole = manifest(r#"1,"run":{}"#).into_bytes();
    for length in 0..whole.len() {
        assert!(matches!(decode_run(&whole[..length]), Err(Error::Cut)));
    }
}

#[test]
fn a_small_file_cannot_ask_for_much_memory() {
    let blanks = file_of(1, &" ".repeat(1 << 20));
    assert_damaged(decode_process(&blanks), "unpacks to more");
    for empty in ["{},", "[],"] {
        let ranges = format!(r#"{{"ranges":[{}{{}}]}}"#, empty.repeat(2000));
        assert_damaged(decode_process(&file_of(1, &ranges)), "holds more");
    }
}

#[test]
fn the_writer_keeps_repetitive_evidence_readable() {
    let mut process = process(0);
    process.ranges = vec![Range::default(); 20_000];
    process.history = vec![Call::default(); SECTION_CALLS];
    assert!(reread(&process).unwrap() == process);
}

#[test]
fn lists_that_no_run_records_are_refused() {
    let mut process = process(0);
    process.failures = vec![Failure::default(); 513];
    assert_damaged(reread(&process), "513 failures, and the limit is 512");
    process.failures.pop();
    assert!(reread(&process).is_ok());
    process.pending.queues = vec![Queue::default(); 2];
    assert_damaged(reread(&process), "stream 0 has two queues");
}

#[test]
fn long_texts_are_cut_between_characters() {
    for lead in 0..14 {
        let mut process = process(0);
        process.directory = "x".repeat(lead) + &"漢\"\\\u{1}".repeat(2000);
        let read = reread(&process).unwrap();
        assert!(process.directory.starts_with(&read.directory));
        assert!((7000..8000).contains(&read.directory.len()));
        assert_eq!(read.failures.len(), 1);
    }
}

#[test]
fn a_small_file_cannot_name_a_long_stack_without_end() {
    let mut process = process(SECTION_CALLS);
    let function = Some("f".repeat(16_000));
    process.symbols.frames.push(Frame {
        function,
        ..Frame::default()
    });
    process.symbols.sites.insert(0, vec![0; 16]);
    assert!(reread(&process).is_ok());
    (process.history.iter_mut()).for_each(|call| call.object = call.start_ns);
    assert_damaged(reread(&process), "more stacks");
}

#[test]
fn huge_stacks_lose_their_outer_frames() {
    let mut symbols = Symbols::default();
    let function = Some("f".repeat(16 << 10));
    symbols.frames = vec![
        Frame::default(),
        Frame {
            function,
            ..Frame::default()
        },
    ];
    symbols.sites = [(1, vec![0; 5000]), (2, vec![1; 5000])].into();
    assert_eq!([1, 2].map(|site| symbols.stack(site).len()), [1024, 16]);
}
