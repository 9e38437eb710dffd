//! The findings that differ only in the error that the GPU raised.

use crate::frameworks::checks_indices;
use crate::{About, Code};
use cuwhy_coredump::{FaultKind, Kernel};
use cuwhy_recording::Process;

const ASSERT: u32 = 710;
const LINE: &str = "the launch that never finished";

pub const ILLEGAL_ADDRESS: About = About {
    code: Code::IllegalAddress.name(),
    meaning: "A kernel read or wrote memory that is not mapped. The error surfaces at some later call.",
    line: LINE,
    fix: "check the kernel's indices against the sizes of its buffers, and that each pointer is a device pointer",
};

pub const MISALIGNED_ADDRESS: About = About {
    code: Code::MisalignedAddress.name(),
    meaning: "A kernel used an address that is no multiple of the size of the access.",
    line: LINE,
    fix: "check casts to wider types such as float4, and byte offsets into buffers and shared memory",
};

pub const ILLEGAL_INSTRUCTION: About = About {
    code: Code::IllegalInstruction.name(),
    meaning: "A kernel ran an instruction that is not valid there, or jumped to where there is none.",
    line: LINE,
    fix: "check function pointers, inline PTX, and the counts and masks of barriers",
};

pub const DEVICE_ASSERT: About = About {
    code: Code::DeviceAssert.name(),
    meaning: "An assert failed in a kernel. In PyTorch this is mostly an index or a class label out of range.",
    line: LINE,
    fix: "the assert's own message is in the program's output; check the indices that this launch was given",
};

pub const STACK_OVERFLOW: About = About {
    code: Code::StackOverflow.name(),
    meaning: "A GPU thread's stack overflowed, or was overwritten.",
    line: LINE,
    fix: "bound the recursion, shrink local arrays, or raise cudaLimitStackSize",
};

pub const LAUNCH_FAILURE: About = About {
    code: Code::LaunchFailure.name(),
    meaning: "A kernel stopped with \"unspecified launch failure\": a trap, or an exception that the driver does not name.",
    line: LINE,
    fix: "look for __trap() and for indices past the end of shared memory",
};

pub const WATCHDOG_TIMEOUT: About = About {
    code: Code::WatchdogTimeout.name(),
    meaning: "The GPU drives a display, and its watchdog killed a kernel that ran for too long.",
    line: LINE,
    fix: "cut the work into short launches, spread it over more threads, or use a GPU without a display",
};

/// A dump that shows only a trap, or nothing, must not undo what else is known.
pub fn of(
    process: &Process,
    result: u32,
    dumped: Option<(FaultKind, Option<&Kernel>)>,
) -> &'static About {
    let has_page = (process.fault_address.as_ref()).is_some_and(|seen| seen.access.is_some());
    match dumped {
        Some((FaultKind::Trap | FaultKind::Other, _)) | None if has_asserted(process, result) => {
            &DEVICE_ASSERT
        }
        Some((FaultKind::Trap, Some(kernel))) if checks_indices(&kernel.name) => &DEVICE_ASSERT,
        Some((FaultKind::Other, _)) | None if result == 0 && has_page => &ILLEGAL_ADDRESS,
        Some((FaultKind::Other, _)) | None => of_result(result),
        Some((kind, _)) => of_dump(kind),
    }
}

/// On a shared GPU, the driver may print an assert and then return another error.
pub fn has_asserted(process: &Process, result: u32) -> bool {
    result == ASSERT || process.end.assertion.is_some()
}

fn of_result(result: u32) -> &'static About {
    match result {
        700 | 717 => &ILLEGAL_ADDRESS,
        702 => &WATCHDOG_TIMEOUT,
        714 => &STACK_OVERFLOW,
        715 | 718 => &ILLEGAL_INSTRUCTION,
        716 => &MISALIGNED_ADDRESS,
        _ => &LAUNCH_FAILURE,
    }
}

fn of_dump(kind: FaultKind) -> &'static About {
    match kind {
        FaultKind::IllegalAddress => &ILLEGAL_ADDRESS,
        FaultKind::MisalignedAddress => &MISALIGNED_ADDRESS,
        FaultKind::IllegalInstruction => &ILLEGAL_INSTRUCTION,
        FaultKind::Assert => &DEVICE_ASSERT,
        FaultKind::StackOverflow => &STACK_OVERFLOW,
        _ => &LAUNCH_FAILURE,
    }
}
