//! What frameworks say when their pools refuse a request.

/// A refusal, as an exception's message tells it.
#[derive(Debug, PartialEq)]
pub struct Told {
    pub framework: &'static str,
    pub bytes: u64,
    /// The most that the program has allowed the pool.
    pub limit_bytes: Option<u64>,
}

/// Each framework, words by which its message is known, and what stands before the request's size.
const MESSAGES: [(&str, &str, &str); 6] = [
    ("PyTorch", "CUDA out of memory", "Tried to allocate"),
    ("PyTorch", "would exceed allowed memory", "Requested"),
    ("CuPy", "allocated so far", "Out of memory allocating"),
    ("JAX", "RESOURCE_EXHAUSTED", "trying to allocate"),
    (
        "JAX",
        "RESOURCE_EXHAUSTED",
        "Failed to allocate request for",
    ),
    ("JAX", "RESOURCE_EXHAUSTED", "Failed to allocate"),
];

pub fn read(message: &str) -> Option<Told> {
    let after = |words: &str| size(message.split_once(words)?.1);
    let known = MESSAGES
        .iter()
        .filter(|(_, mark, _)| message.contains(mark));
    let (framework, bytes) =
        (known.filter_map(|&(name, _, before)| Some((name, after(before)?)))).next()?;
    let allowed = || {
        let (before, _) = message.split_once(" allowed;")?;
        size(before.rsplit_once(". ")?.1)
    };
    Some(Told {
        framework,
        bytes,
        limit_bytes: (after("limit set to").or_else(|| after("memory fraction)"))).or_else(allowed),
    })
}

/// XLA's name for the jitted function that wanted the memory, such as `jit_train_step`.
pub fn jitted_function(message: &str) -> Option<&str> {
    let (_, rest) = message.split_once("[executable_name='")?;
    Some(rest.split_once("']")?.0)
}

/// The size that some text begins with, such as `: 1,024 bytes` or `1.50GiB`.
fn size(text: &str) -> Option<u64> {
    let text = text.trim_start_matches([' ', ':', '\n']);
    let (digits, unit) = text.split_at(text.find(|letter: char| !"0123456789,.".contains(letter))?);
    let units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
    let unit = unit.trim_start().replacen("bytes", "B", 1);
    let power = units.iter().position(|name| unit.starts_with(name))?;
    let count: f64 = digits.replace(',', "").parse().ok()?;
    Some((count * 1024f64.powi(power as i32)) as u64)
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_frameworks_message_gives_the_request_and_the_limit() {
        const MIB: u64 = 1 << 20;
        for (message, expected) in [
            (
                "CUDA out of memory. Tried to allocate 64.00 MiB. GPU 0 has a total capacity of 79.18 GiB \
                of which 78.02 GiB is free. 512.00 MiB allowed; Of the allocated memory 448.00 MiB is",
                Some(("PyTorch", 64 * MIB, Some(512 * MIB))),
            ),
            (
                "Allocation on device 0 would exceed allowed memory. (out of memory)\nRequested    : 2.00 MiB\n\
                PyTorch limit (set by user-supplied memory fraction)\n     : 1.50 GiB",
                Some(("PyTorch", 2 * MIB, Some(1536 * MIB))),
            ),
            (
                "Out of memory allocating 1,024 bytes (allocated so far: 512 bytes, limit set to: 1,000 bytes).",
                Some(("CuPy", 1024, Some(1000))),
            ),
            (
                "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 32.00MiB.",
                Some(("JAX", 32 * MIB, None)),
            ),
            (
                "RESOURCE_EXHAUSTED: Failed to allocate request for 1.00MiB (1048576B) on device ordinal 0",
                Some(("JAX", MIB, None)),
            ),
            // The host's memory, and a kernel's shared memory.
            (
                "RESOURCE_EXHAUSTED: Out of memory allocating 4096 bytes.",
                None,
            ),
            (
                "RESOURCE_EXHAUSTED: Shared memory size limit exceeded: requested 262144",
                None,
            ),
        ] {
            let told =
                super::read(message).map(|told| (told.framework, told.bytes, told.limit_bytes));
            assert_eq!(told, expected, "{message}");
        }
    }
}
