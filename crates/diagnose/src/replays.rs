//! Finds the nodes at which a graph's replay stands, from the marks inside it.

use cuwhy_recording::{Kind, Pending, Process, ReplayPosition, Work};

pub struct Stretch<'a> {
    /// From the last mark that was passed to the next, in the graph's order.
    pub nodes: Vec<&'a Work>,
    /// The kernel after them, if it can fill the GPU. The mark that starts with it may have found no room.
    pub overtaker: Option<&'a Work>,
    /// False past the last mark, where the replay may have ended and the next one not begun.
    pub is_under_way: bool,
    /// When it was first seen there.
    pub since_ns: u64,
}

impl<'a> Stretch<'a> {
    pub fn of(process: &Process, pending: &'a Pending, replay: &Work) -> Option<Stretch<'a>> {
        let graph = pending.graph_of(replay).filter(|graph| !graph.incomplete)?;
        let executable = replay.call.object;
        let &ReplayPosition {
            start,
            end,
            kernels: count,
            since_ns,
            ..
        } = (process.replay_positions.iter()).find(|one| one.executable == executable)?;
        // The handle may have meant another graph when an earlier replay was queued.
        let queued = pending.queues.iter().flat_map(|queue| &queue.work);
        let mut replays =
            queued.filter(|work| work.graph.is_some() && work.call.object == executable);
        replays
            .all(|work| work.graph == replay.graph)
            .then_some(())?;

        let all = &graph.nodes;
        let is_kernel = |&at: &usize| matches!(all[at].call.kind, Kind::Launch | Kind::GraphNode);
        let kernels = Vec::from_iter((0..all.len()).filter(is_kernel));
        (kernels.len() == count).then_some(())?;
        let mark_before = |kernel: usize| Some(kernels.get(kernel.checked_sub(1)?)? + 1);
        let (from, to) = (mark_before(start)?, mark_before(end)?);
        let gpu = replay
            .call
            .device
            .and_then(|device| process.devices.get(&device));
        let multiprocessors = gpu.map_or(1, |gpu| gpu.multiprocessors.max(1));
        let next = kernels.get(end).map(|&at| &all[at]);
        Some(Stretch {
            nodes: match from < to {
                true => all[from..to].iter().collect(),
                false => all[..to].iter().chain(&all[from..]).collect(),
            },
            overtaker: next.filter(|next| next.call.shape.blocks() >= multiprocessors.into()),
            is_under_way: from < to,
            since_ns,
        })
    }

    pub fn suspects(&self) -> impl Iterator<Item = &'a Work> {
        self.nodes.iter().copied().chain(self.overtaker)
    }
}
