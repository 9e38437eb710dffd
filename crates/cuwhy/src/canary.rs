//! The hidden verb by which `run --canary` starts its canary.

use std::os::unix::process::CommandExt;
use std::process::Command;

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = |hex: &str| u128::from_str_radix(hex, 16))]
    gpu: u128,
}

pub fn command(gpu: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    // In a group of its own, so that stopping the job does not look like a stopped machine.
    command.arg0("cuwhy").args(["canary", gpu]).process_group(0);
    command
}

pub fn run(args: Args) -> ! {
    cuwhy_machine::canary_main(&[args.gpu.to_be_bytes()])
}
