//! Reads a graph that is one line of kernels, copies and fills, and chooses where its marks go.

use crate::driver::{Driver, KernelNode, ask};
use cuwhy_ring::SUCCESS;
use rustc_hash::FxHashMap;
use std::ptr::null_mut;

/// In a smaller graph, all the kernels can be listed as suspects.
const MIN_KERNELS: usize = 4;
const MAX_NODES: usize = 8192;
/// From `CUgraphNodeType`. Every other type ties a graph to something outside it.
const KERNEL: u32 = 0;
const COPY_FILL_OR_EMPTY: [u32; 3] = [1, 2, 5];
/// From `CUlaunchAttributeID`. The GPU would update such a node in the program's graph alone.
const DEVICE_UPDATABLE: u32 = 13;
/// Kernels that take indices or labels fault most often. These words in a name only attract marks.
const INDEXING_WORDS: [&str; 8] = [
    "index",
    "gather",
    "scatter",
    "embedding",
    "nll",
    "cross_entropy",
    "multinomial",
    "assert",
];
/// Such kernels get this many marks before any other gets one, and then half of all.
const INDEXING_MARKS: usize = 16;
/// A kernel with this many blocks may leave no room for the mark that starts with it.
const MANY_BLOCKS: u64 = 64;

pub struct Line {
    pub nodes: usize,
    pub kernels: Vec<Kernel>,
}

pub struct Kernel {
    /// Its place among the nodes.
    pub node: usize,
    /// It waits for the end of the node before it. Over a programmatic edge it would overtake a mark.
    has_plain_edge: bool,
    takes_indices: bool,
    pub may_fill_gpu: bool,
}

/// # Safety
/// `graph` must be live.
pub unsafe fn nodes_of(driver: &Driver, graph: u64) -> Option<Vec<u64>> {
    // SAFETY: the list has the room that is stated.
    unsafe {
        let mut count = ask(|count| driver.graph_nodes(graph, null_mut(), count))?;
        (MIN_KERNELS..=MAX_NODES).contains(&count).then_some(())?;
        let mut nodes = vec![0; count];
        (driver.graph_nodes(graph, nodes.as_mut_ptr(), &mut count) == SUCCESS).then_some(nodes)
    }
}

/// The data of the edge into each node, if each node follows the one before it and no other.
unsafe fn edges_in_line(driver: &Driver, graph: u64, nodes: &[u64]) -> Option<Vec<u64>> {
    let none = null_mut();
    // SAFETY: the graph is live, and the lists have the room that is stated.
    let [from, to, data] = unsafe {
        let mut count = ask(|count| driver.graph_edges(graph, none, none, none, count))?;
        (count + 1 == nodes.len()).then_some(())?;
        let mut lists = [(); 3].map(|()| vec![0; count]);
        let [from, to, data] = lists.each_mut().map(|list| list.as_mut_ptr());
        (driver.graph_edges(graph, from, to, data, &mut count) == SUCCESS).then_some(lists)?
    };
    let edges: FxHashMap<_, _> = from.into_iter().zip(to).zip(data).collect();
    let pairs = nodes.iter().zip(nodes.iter().skip(1));
    let data = pairs.map(|(&from, &to)| edges.get(&(from, to)).copied());
    [Some(0)].into_iter().chain(data).collect()
}

unsafe fn takes_indices(driver: &Driver, node: &KernelNode) -> bool {
    // SAFETY: the node's own handle. A name lives as long as its kernel.
    let name = unsafe {
        match node.function {
            0 => driver.name_of(node.kernel, true),
            function => driver.name_of(function, false),
        }
    };
    let name = name.unwrap_or_default().to_string_lossy();
    let name = name.to_ascii_lowercase();
    INDEXING_WORDS.iter().any(|word| name.contains(word))
}

/// `count` of the items, or all, evenly spread.
fn spread(items: &[usize], count: usize) -> impl Iterator<Item = usize> {
    let count = count.min(items.len());
    (1..=count).filter_map(move |nth| {
        items
            .get(nth * (items.len() + 1) / (count + 1) - 1)
            .copied()
    })
}

impl Line {
    /// `None` for any other graph, and for one with kernels of another context.
    ///
    /// # Safety
    /// `graph` must be live.
    pub unsafe fn of(driver: &Driver, graph: u64, context: u64) -> Option<Line> {
        let (mut kernels, mut by_function) = (Vec::new(), FxHashMap::default());
        // SAFETY: the graph's own nodes, each asked only what its type has.
        unsafe {
            let nodes = nodes_of(driver, graph)?;
            let edges = edges_in_line(driver, graph, &nodes)?;
            for (index, (&node, edge)) in nodes.iter().zip(edges).enumerate() {
                match ask(|kind| driver.node_type(node, kind))? {
                    KERNEL => {}
                    kind if COPY_FILL_OR_EMPTY.contains(&kind) => continue,
                    _ => return None,
                }
                let launch = ask(|launch| driver.kernel_node(node, launch))?;
                let [updatable, ..] =
                    ask(|out| driver.node_attribute(node, DEVICE_UPDATABLE, out))?;
                (updatable as u32 == 0 && [0, context].contains(&launch.context)).then_some(())?;
                kernels.push(Kernel {
                    node: index,
                    has_plain_edge: edge == 0,
                    may_fill_gpu: launch.blocks() >= MANY_BLOCKS,
                    takes_indices: *by_function
                        .entry((launch.function, launch.kernel))
                        .or_insert_with(|| takes_indices(driver, &launch)),
                });
            }
            let nodes = nodes.len();
            (kernels.len() >= MIN_KERNELS).then_some(Line { nodes, kernels })
        }
    }

    /// The kernels that begin each of at most `count` stretches, in order. The last has `tail` kernels.
    pub fn starts(&self, count: usize, tail: usize) -> Vec<usize> {
        let last = self.kernels.len().saturating_sub(tail).max(2);
        let cuts = count.saturating_sub(2);
        let is_possible = |index: &usize| {
            (2..last).contains(index)
                && self
                    .kernels
                    .get(*index)
                    .is_some_and(|kernel| kernel.has_plain_edge)
        };
        let kernels = self.kernels.iter().enumerate().skip(1);
        let indexing = kernels.filter(|(_, kernel)| kernel.takes_indices);
        let indexing = indexing.map(|(index, kernel)| index - usize::from(kernel.may_fill_gpu));
        let mut indexing = Vec::from_iter(indexing.filter(is_possible));
        indexing.dedup();
        if indexing.len() > cuts {
            // The first mark can serve the first of them.
            indexing.remove(0);
        }
        let mut starts = Vec::from_iter(spread(&indexing, cuts.min(INDEXING_MARKS.max(cuts / 2))));
        let mut others = Vec::from_iter((2..last).filter(is_possible));
        others.retain(|index| !starts.contains(index));
        starts.extend(spread(&others, cuts - starts.len()).chain([1, last]));
        starts.sort_unstable();
        starts
    }
}
