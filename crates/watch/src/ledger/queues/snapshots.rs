//! Copies the queues into evidence.

use super::{Item, Queues};
use cuwhy_recording::{Graph, Queue, Work};
use std::collections::BTreeMap;

impl Queues {
    pub fn snapshot(&self, most: usize) -> (Vec<Queue>, BTreeMap<u64, Graph>) {
        let mut graphs = BTreeMap::new();
        let mut queues = Vec::new();
        for (&stream, busy) in &self.busy {
            let done = busy.items.iter().take_while(|item| item.done_by_ns != 0);
            let (skipped, done_ns) =
                done.fold((0, 0), |(count, _), item| (count + 1, item.done_by_ns));
            let work = copies(busy.items.range(skipped..).take(most), &mut graphs);
            let (moved_ns, length) = (busy.moved_ns.max(done_ns), busy.items.len() - skipped);
            queues.extend((length > 0).then_some(Queue {
                stream,
                moved_ns,
                length,
                work,
            }));
        }
        queues.sort_by_key(|queue| queue.stream);
        (queues, graphs)
    }

    /// Unfinished and lately finished work, as one queue in the order of launch.
    pub fn snapshot_for_dump(&self) -> (Vec<Queue>, BTreeMap<u64, Graph>) {
        let mut graphs = BTreeMap::new();
        let items = self
            .lately_finished
            .iter()
            .chain(self.busy.values().flat_map(|busy| &busy.items));
        let mut work = copies(items, &mut graphs);
        work.sort_by_key(|work| work.call.start_ns);
        (
            vec![Queue {
                length: work.len(),
                work,
                ..Queue::default()
            }],
            graphs,
        )
    }
}

fn copies<'a>(
    items: impl Iterator<Item = &'a Item>,
    graphs: &mut BTreeMap<u64, Graph>,
) -> Vec<Work> {
    let copy = |item: &Item| {
        if let Some(shared) = &item.graph {
            graphs
                .entry(shared.id)
                .or_insert_with(|| Graph::clone(&shared.graph));
        }
        item.work.clone()
    };
    items.map(copy).collect()
}
