//! Makes twins: executable copies of a graph, with marks on a side branch.
//!
//! Each mark waits for one kernel and for the mark before it. No kernel waits for a mark.

use super::line::{Line, nodes_of};
use super::marker::Marker;
use crate::driver::{Driver, KernelNode, ask};
use cuwhy_ring::{SUCCESS, Stretch};

/// `CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY`, and the attribute that it uses.
pub const USE_NODE_PRIORITY: u64 = 8;
const PRIORITY: u32 = 8;

/// A graph of our own.
pub struct Graph {
    driver: &'static Driver,
    handle: u64,
}

impl Graph {
    /// # Safety
    /// `graph` must be live.
    pub unsafe fn clone_of(driver: &'static Driver, graph: u64) -> Option<Graph> {
        // SAFETY: the caller's promise.
        let handle = ask(|clone| unsafe { driver.clone_graph(clone, graph) })?;
        Some(Graph { driver, handle })
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: it is ours.
        unsafe { self.driver.destroy_graph(self.handle) };
    }
}

pub struct Twin {
    driver: &'static Driver,
    pub handle: u64,
    /// The kernel that starts with each mark.
    pub starts: Vec<usize>,
}

impl Drop for Twin {
    fn drop(&mut self) {
        // SAFETY: it is ours. The driver keeps it until its queued replays have run.
        unsafe { self.driver.destroy_executable(self.handle) };
    }
}

/// All that a twin is made from. The program may change or destroy its own graph at any time.
pub struct Template {
    pub graph: Graph,
    pub line: Line,
    pub marker: Marker,
    pub uses_priorities: bool,
    pub slot: usize,
    pub owner: u16,
}

impl Template {
    /// `starts` come from [`Line::starts`]. The marker's context must be current.
    pub fn twin(&self, starts: Vec<usize>) -> Option<Twin> {
        let (driver, kernels) = (self.graph.driver, &self.line.kernels);
        // SAFETY: the clone is ours, and the nodes are its own.
        unsafe {
            let graph = Graph::clone_of(driver, self.graph.handle)?;
            let nodes = nodes_of(driver, graph.handle)?;
            let mut latest = None;
            for (&start, &end) in starts.iter().zip(starts.iter().cycle().skip(1)) {
                let stretch = Stretch {
                    start: start as u16,
                    end: end as u16,
                    kernels: kernels.len() as u16,
                    owner: self.owner,
                };
                let kernel = *nodes.get(kernels.get(start - 1)?.node)?;
                latest = Some(self.add_mark(&graph, kernel, latest, stretch)?);
            }
            let flags = u64::from(self.uses_priorities) * USE_NODE_PRIORITY;
            Some(Twin {
                handle: ask(|twin| driver.instantiate(twin, graph.handle, flags))?,
                starts,
                driver,
            })
        }
    }

    /// # Safety
    /// The nodes must be the graph's.
    unsafe fn add_mark(
        &self,
        graph: &Graph,
        kernel: u64,
        earlier_mark: Option<u64>,
        stretch: Stretch,
    ) -> Option<u64> {
        let (driver, graph) = (graph.driver, graph.handle);
        let values = [self.marker.slots, self.slot as u64, stretch.position()];
        let arguments = values.each_ref();
        let launch = KernelNode {
            function: self.marker.function,
            grid: [1; 3],
            block: [1; 3],
            arguments: arguments.as_ptr() as usize,
            ..KernelNode::default()
        };
        let after = Vec::from_iter([kernel].into_iter().chain(earlier_mark));
        // SAFETY: the caller's promise. The driver copies the arguments.
        unsafe {
            let mark = ask(|mark| {
                driver.add_kernel_node(mark, graph, after.as_ptr(), after.len(), &launch)
            })?;
            if self.uses_priorities {
                let priority = ask(|value| driver.node_attribute(kernel, PRIORITY, value))?;
                (driver.set_node_attribute(mark, PRIORITY, &priority) == SUCCESS).then_some(())?;
            }
            Some(mark)
        }
    }
}
