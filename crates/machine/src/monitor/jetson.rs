//! Readings from sysfs, for a Jetson's built-in GPU.

use std::fs;
use std::path::{Path, PathBuf};

use super::sampler::Source;
use crate::clock::now_ns;
use crate::{GpuUuid, Reading};

const GPU_FOLDERS: [&str; 5] = [
    "devices/platform/gpu.0",
    "devices/gpu.0",
    "devices/platform/bus@0/17000000.gpu",
    "devices/platform/17000000.gpu",
    "devices/platform/17000000.ga10b",
];

pub struct Jetson {
    load: PathBuf,
    clocks: Option<PathBuf>,
    thermal_zone: Option<PathBuf>,
}

impl Jetson {
    pub fn find(sysfs: &Path) -> Option<Self> {
        let gpu = GPU_FOLDERS
            .iter()
            .map(|folder| sysfs.join(folder))
            .find(|gpu| gpu.join("load").exists())?;
        let is_gpu = |zone: &PathBuf| {
            fs::read_to_string(zone.join("type"))
                .is_ok_and(|kind| kind.to_lowercase().starts_with("gpu"))
        };
        Some(Self {
            load: gpu.join("load"),
            clocks: entries(gpu.join("devfreq")).next(),
            thermal_zone: entries(sysfs.join("class/thermal")).find(is_gpu),
        })
    }
}

fn entries(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

fn number(file: &Path, divisor: u64) -> Option<u32> {
    let number: u64 = fs::read_to_string(file).ok()?.trim().parse().ok()?;
    (number / divisor).try_into().ok()
}

impl Source for Jetson {
    fn load(&mut self, gpu: GpuUuid) -> Result<Reading, String> {
        let megahertz = |name| number(&self.clocks.as_ref()?.join(name), 1_000_000);
        Ok(Reading::Load {
            gpu,
            at_ns: now_ns(),
            // The file counts in thousandths.
            busy_percent: number(&self.load, 10),
            sm_clock_mhz: megahertz("cur_freq"),
            max_sm_clock_mhz: megahertz("max_freq"),
            temperature: self
                .thermal_zone
                .as_ref()
                .and_then(|zone| number(&zone.join("temp"), 1000)),
            throttle: Vec::new(),
            memory_used: None,
            memory_total: None,
        })
    }

    fn processes(&mut self, _: GpuUuid) -> Result<Reading, String> {
        Err("no list of the GPU's processes: a Jetson does not give one".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sysfs_units_are_converted() {
        let sysfs = tempfile::tempdir().unwrap();
        assert!(Jetson::find(sysfs.path()).is_none());
        for (file, text) in [
            ("devices/gpu.0/load", "997\n"),
            (
                "devices/gpu.0/devfreq/17000000.gv11b/cur_freq",
                "624750000\n",
            ),
            ("class/thermal/thermal_zone1/type", "GPU-therm\n"),
            ("class/thermal/thermal_zone1/temp", "48500\n"),
        ] {
            let file = sysfs.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        }
        assert!(matches!(
            Jetson::find(sysfs.path()).unwrap().load([0; 16]),
            Ok(Reading::Load {
                busy_percent: Some(99),
                sm_clock_mhz: Some(624),
                max_sm_clock_mhz: None,
                temperature: Some(48),
                ..
            })
        ));
    }
}
