//! What a context needs before its graphs can have marks: their kernel, and the ring's replay slots.

use crate::driver::ask;
use crate::process::Process;
use cuwhy_ring::SUCCESS;

const PTX: &str = concat!(include_str!("mark.ptx"), "\0");
/// `CU_MEMHOSTREGISTER_DEVICEMAP`.
const MAPPED: u32 = 2;

#[derive(Clone, Copy)]
pub struct Marker {
    pub function: u64,
    /// Where the context's kernels find the slots.
    pub slots: u64,
}

impl Marker {
    /// For the current context, with which it ends. Loading waits for running kernels.
    pub fn load(process: &Process) -> Option<Marker> {
        let (driver, slots) = (&process.driver, process.ring.replay_slots());
        let bytes = size_of_val(slots);
        // SAFETY: C strings, and a second mapping of whole pages of the ring, which is never removed.
        unsafe {
            let module = ask(|module| driver.load_module(module, PTX.as_ptr()))?;
            let name = c"cuwhy_mark".as_ptr().cast();
            let function = ask(|function| driver.find_function(function, module, name))?;
            // Compiling took a while, and another thread may have queued work meanwhile.
            process.progress.is_idle().then_some(())?;
            driver.load_function(function);
            // An address can be registered only once, and another context's registration may end first.
            let alias = libc::mremap(slots.as_ptr() as _, 0, bytes, libc::MREMAP_MAYMOVE);
            (alias != libc::MAP_FAILED).then_some(())?;
            (driver.register_host_memory(alias as _, bytes, MAPPED) == SUCCESS).then_some(())?;
            let slots = ask(|address| driver.device_address(address, alias as _, 0))?;
            Some(Marker { function, slots })
        }
    }
}
