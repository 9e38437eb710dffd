//! Xid errors from the kernel's log, for where NVML has no events.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};

use super::shared::Shared;
use super::xid;
use crate::{GpuUuid, uuid};

/// Each read blocks until the kernel logs something, so this ends only then.
pub fn follow(shared: &Shared) {
    if let Err(error) = read_new_records(shared) {
        shared.missing(format!(
            "no Xid errors: NVML gives no events, and /dev/kmsg cannot be read: {error}"
        ));
    }
}

fn read_new_records(shared: &Shared) -> io::Result<()> {
    let mut log = File::open("/dev/kmsg")?;
    log.seek(SeekFrom::End(0))?;
    let mut record = [0; 8192];
    while !shared.is_closed() {
        let length = match log.read(&mut record) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            // A broken pipe says that records were overwritten before we read them.
            Err(error)
                if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::Interrupted) =>
            {
                continue;
            }
            length => length?,
        };
        if let Some((bus_address, code)) = parse(&String::from_utf8_lossy(&record[..length])) {
            shared.push(xid::reading(gpu_at(bus_address), code));
        }
    }
    Ok(())
}

fn parse(record: &str) -> Option<(&str, u32)> {
    let (address, rest) = record.split_once(";NVRM: Xid (")?.1.split_once("): ")?;
    let code = rest.split([',', ' ', '\n']).next()?.parse().ok()?;
    Some((address.trim_start_matches("PCI:").split(' ').next()?, code))
}

fn gpu_at(bus_address: &str) -> Option<GpuUuid> {
    let mut gpus = fs::read_dir("/proc/driver/nvidia/gpus").ok()?.flatten();
    let gpu = gpus.find(|gpu| gpu.file_name().to_string_lossy().starts_with(bus_address))?;
    let information = fs::read_to_string(gpu.path().join("information")).ok()?;
    information
        .lines()
        .find_map(|line| uuid::parse(line.strip_prefix("GPU UUID:")?.trim()))
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn only_the_drivers_xid_records_count() {
        let plain = "4,811,9120,-;NVRM: Xid (PCI:0000:3b:00): 79, pid=7, name=a\n";
        assert_eq!(parse(plain), Some(("0000:3b:00", 79)));
        let partition = "4,812,9121,-;NVRM: Xid (PCI:0000:07:00 GPU-I:05): 94, pid=7\n";
        assert_eq!(parse(partition), Some(("0000:07:00", 94)));
        assert_eq!(
            parse("4,813,9122,-;NVRM: GPU at PCI:0000:3b:00: GPU-1\n"),
            None
        );
    }
}
