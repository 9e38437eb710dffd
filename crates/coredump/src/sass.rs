//! The few machine instructions that say why a warp stands still.
//!
//! The dump has no such field on most drivers. The 16-byte encodings, in use since Volta, were
//! checked against `nvdisasm` for sm_75, sm_86, sm_90 and sm_120.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instruction {
    /// A barrier that opens when every live warp of the block has arrived, with its number.
    BlockBarrier(u8),
    /// A barrier with a thread count, or one for a cluster.
    OtherBarrier,
    WarpSync,
    Trap,
    Yield,
    /// A branch to this many bytes before the next instruction.
    BranchBack(u64),
    Other,
}

pub fn decode(bytes: [u8; 16]) -> Instruction {
    const ARRIVE_WITHOUT_WAITING: u128 = 1;
    let word = u128::from_le_bytes(bytes);
    let barrier_mode = (word >> 77) & 3;
    let barrier_threads = (word >> 42) & 0xfff;
    match word & 0xfff {
        // BAR, with its number and count each in a register or in the instruction.
        0x31d | 0x51d | 0x91d | 0xb1d if barrier_mode == ARRIVE_WITHOUT_WAITING => {
            Instruction::Other
        }
        0xb1d if barrier_threads == 0 => Instruction::BlockBarrier((word >> 54) as u8 & 0xf),
        0x31d | 0x51d | 0x91d | 0xb1d => Instruction::OtherBarrier,
        // UCGABAR_WAIT
        0xdc7 => Instruction::OtherBarrier,
        // WARPSYNC in both forms, and BSYNC.
        0x348 | 0x948 | 0x941 => Instruction::WarpSync,
        // BPT
        0x95c => Instruction::Trap,
        0x946 => Instruction::Yield,
        0x947 => branch(word as u64),
        _ => Instruction::Other,
    }
}

/// From sm_90 the offset's low bits stand apart. Before, those bits and the two lowest of the
/// other field are 0.
fn branch(word: u64) -> Instruction {
    let (low, high) = ((word >> 16 & 0xff) as i64, word as i64 >> 34);
    let offset = if low != 0 || high & 3 != 0 {
        high << 10 | low << 2
    } else {
        high << 2
    };
    if offset < 0 {
        Instruction::BranchBack(offset.unsigned_abs())
    } else {
        Instruction::Other
    }
}

#[cfg(test)]
mod tests {
    use super::Instruction::*;

    #[test]
    fn decodes_what_nvdisasm_lists() {
        let listing: [(&str, u128, _); 12] = [
            (
                "BRA on sm_75",
                0x000fea000383ffff_ffffff6000007947,
                BranchBack(0xa0),
            ),
            (
                "BRA on sm_90",
                0x000fea000383ffff_fffffffc00dc8947,
                BranchBack(0x90),
            ),
            (
                "BAR.SYNC 0",
                0x000fec0000010000_0000000000007b1d,
                BlockBarrier(0),
            ),
            (
                "BAR.RED.OR",
                0x000fec0000014800_0000000000007b1d,
                BlockBarrier(0),
            ),
            (
                "BAR.SYNC 1, 64",
                0x000ff00000010000_0041000000007b1d,
                OtherBarrier,
            ),
            (
                "BAR.SYNC R, R",
                0x0005e40000010000_000000000000731d,
                OtherBarrier,
            ),
            ("BAR.ARV", 0x000fec0000002000_0081000000007b1d, Other),
            (
                "UCGABAR_WAIT",
                0x000fe20008000000_0000000000007dc7,
                OtherBarrier,
            ),
            ("UCGABAR_ARV", 0x000fe20008000000_00000000000079c7, Other),
            ("BSYNC", 0x000fea0003800000_0000000000007941, WarpSync),
            ("BPT.TRAP", 0x000fe20000300000_000000040000795c, Trap),
            ("NANOSLEEP", 0x000fea0003800000_000000640000795d, Other),
        ];
        for (text, word, expected) in listing {
            assert_eq!(super::decode(word.to_le_bytes()), expected, "{text}");
        }
    }
}
