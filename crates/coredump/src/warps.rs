//! What each warp of a block is doing, and at which instruction.

use crate::WarpState;
use crate::code::Code;
use crate::exception;
use crate::sass::Instruction;
use crate::tables::{Block, Lane, Sm, Warp};

/// Where some threads of a warp are.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub state: WarpState,
    /// The guilty instruction, then the calls that led to it.
    pub stack: Vec<u64>,
}

/// The threads of one warp that share a position.
pub struct Path {
    pub position: Position,
    pub exception: Option<u32>,
    pub first_thread: [u32; 3],
}

/// For each warp, its paths: one, unless its threads have diverged.
pub fn observe(sm: Sm<'_>, block: Block<'_>, code: &Code<'_>) -> Vec<Vec<Path>> {
    let mut warps: Vec<_> = block.warps().map(|warp| paths(sm, warp, code)).collect();
    if barrier_has_opened(&warps, code) {
        for Path { position, .. } in warps.iter_mut().flatten() {
            position.state = WarpState::Running;
            position.stack[0] = code.after(position.stack[0]);
        }
    }
    warps
}

/// A warp that waits at a barrier looks just like one that has passed it. But when every warp of the
/// block has reached a barrier with the same number, nobody is left to wait for.
fn barrier_has_opened(warps: &[Vec<Path>], code: &Code<'_>) -> bool {
    let mut barriers = warps.iter().map(|paths| match &paths[..] {
        [Path { position, .. }] if position.state == WarpState::AtBarrier => {
            code.instruction(position.stack[0])
        }
        _ => Instruction::Other,
    });
    barriers.next().is_some_and(|first| {
        matches!(first, Instruction::BlockBarrier(_)) && barriers.all(|other| other == first)
    })
}

fn paths(sm: Sm<'_>, warp: Warp<'_>, code: &Code<'_>) -> Vec<Path> {
    // A warp's error PC may come without an exception in any of its threads.
    let blames_warp =
        warp.error_pc().is_some() && warp.lanes().all(|lane| lane.exception().is_none());
    let path = |lane: Lane<'_>| {
        let trapped = warp.hit_breakpoint() && trap_near(lane.pc(), code).is_some();
        let exception = lane.exception().or_else(|| {
            let blamed = (blames_warp || trapped) && warp.is_active(lane);
            blamed.then(|| sm.exception().unwrap_or(exception::UNKNOWN))
        });
        let (state, address) = match exception {
            Some(exception) => (
                WarpState::Faulted,
                guilty_address(exception, warp, lane, code),
            ),
            None => wait(warp, lane, code),
        };
        let mut stack = vec![address];
        // The error is reported late, and by then the thread may be in another function.
        if code.function_at(address) == code.function_at(lane.pc()) {
            stack.extend(
                lane.return_addresses()
                    .into_iter()
                    .map(|to| code.before(to)),
            );
        }
        Path {
            position: Position { state, stack },
            exception,
            first_thread: lane.thread(),
        }
    };
    let mut paths: Vec<_> = warp.lanes().map(path).collect();
    paths.sort_by(|a, b| a.position.cmp(&b.position));
    paths.dedup_by(|a, b| a.position == b.position);
    paths.shrink_to_fit();
    paths
}

fn guilty_address(exception: u32, warp: Warp<'_>, lane: Lane<'_>, code: &Code<'_>) -> u64 {
    if exception == exception::ASSERT {
        // The PC is where the call that reports the assertion would return to.
        return code.before(lane.pc());
    }
    let trap = || trap_near(lane.pc(), code).filter(|_| warp.hit_breakpoint());
    warp.error_pc().or_else(trap).unwrap_or(lane.pc())
}

fn trap_near(pc: u64, code: &Code<'_>) -> Option<u64> {
    [code.before(pc), pc]
        .into_iter()
        .find(|&at| code.instruction(at) == Instruction::Trap)
}

fn wait(warp: Warp<'_>, lane: Lane<'_>, code: &Code<'_>) -> (WarpState, u64) {
    let (pc, previous) = (lane.pc(), code.before(lane.pc()));
    if let Instruction::BlockBarrier(_) | Instruction::OtherBarrier = code.instruction(previous) {
        return (WarpState::AtBarrier, previous);
    }
    let is_sync = |&at: &u64| code.instruction(at) == Instruction::WarpSync;
    let sync = [previous, pc].into_iter().find(is_sync);
    if lane
        .is_blocked()
        .unwrap_or(sync.is_some() && !warp.is_active(lane))
    {
        return (WarpState::AtWarpSync, sync.unwrap_or(pc));
    }
    // ptxas puts a YIELD into polling loops, and may give it a line from outside the loop.
    let is_yield = code.instruction(pc) == Instruction::Yield;
    (
        WarpState::Running,
        if is_yield { code.after(pc) } else { pc },
    )
}
