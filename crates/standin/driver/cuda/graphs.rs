//! Graphs. Their nodes run one after another, in the order in which they were added.

use crate::call::Call;
use crate::engine::Op;
use crate::errors::*;
use crate::launches::{Arguments, Shape};
use crate::pointers::{In, Out};
use crate::streams::Position;
use crate::table::Handle;

#[derive(Clone, Default)]
pub struct Node {
    pub ops: Vec<Op>,
    /// 0 in a node that is no kernel.
    pub function: Handle,
}

#[derive(Clone, Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    pub edges: Vec<(usize, usize)>,
}

pub struct Executable {
    graph: Graph,
    /// The end of its latest replay, for which the next one waits.
    latest: Option<Position>,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct KernelNode {
    function: Handle,
    shape: Shape,
    arguments: Arguments,
    kernel: Handle,
}

fn node_handle(graph: Handle, index: usize) -> Handle {
    graph + ((index as u64 + 1) << 48)
}

fn node_index(node: Handle) -> usize {
    ((node >> 48) as usize).wrapping_sub(1)
}

impl Node {
    /// From `CUgraphNodeType`.
    fn kind(&self) -> u32 {
        match self.ops.first() {
            _ if self.function != 0 => 0,
            Some(Op::Copy(_)) => 1,
            Some(Op::Fill { .. }) => 2,
            _ => 3,
        }
    }
}

impl Graph {
    fn ops(&self) -> Vec<Op> {
        // A mark runs as soon as its kernel has. The edge from that comes first.
        let mut places = Vec::from_iter(0..self.nodes.len());
        for &(from, to) in self.edges.iter().rev() {
            if let [Op::Mark(..)] = self.nodes[to].ops[..] {
                places[to] = from;
            }
        }
        let mut nodes = Vec::from_iter(places.into_iter().zip(&self.nodes));
        nodes.sort_by_key(|&(place, _)| place);
        nodes
            .iter()
            .flat_map(|(_, node)| node.ops.clone())
            .collect()
    }
}

impl Call {
    fn graph(&mut self, graph: Handle) -> Result<&mut Graph> {
        self.graphs.get_mut(graph).ok_or(INVALID_VALUE)
    }

    fn executable(&mut self, executable: Handle) -> Result<&mut Executable> {
        self.executables.get_mut(executable).ok_or(INVALID_VALUE)
    }

    fn node(&mut self, node: Handle) -> Result<&mut Node> {
        let nodes = &mut self.graph(node % (1 << 48))?.nodes;
        nodes.get_mut(node_index(node)).ok_or(INVALID_VALUE)
    }

    fn kernel_node(&mut self, node: In<KernelNode>) -> Result<Node> {
        let node = node.get().ok_or(INVALID_VALUE)?;
        let function = match node.function {
            0 => node.kernel,
            function => function,
        };
        let ops = self.kernel_ops(function, self.current()?, node.shape, node.arguments)?;
        Ok(Node { ops, function })
    }

    fn instantiate(&mut self, graph: Handle) -> Result<Handle> {
        self.current()?;
        let (graph, latest) = (self.graph(graph)?.clone(), None);
        Ok(self.executables.insert(Executable { graph, latest }))
    }

    fn update(&mut self, executable: Handle, graph: Handle, result: Out<u32>) -> Result {
        const TOPOLOGY_CHANGED: u32 = 2;
        let graph = self.graph(graph)?.clone();
        let executable = &mut self.executable(executable)?.graph;
        let fits = executable.nodes.len() == graph.nodes.len();
        result.set(if fits { 0 } else { TOPOLOGY_CHANGED });
        require(fits, GRAPH_EXEC_UPDATE_FAILURE)?;
        *executable = graph;
        Ok(())
    }

    /// Makes a stream wait for a graph's replays so far.
    fn await_replays(&mut self, executable: Handle, stream: Handle) -> Result<Handle> {
        let (stream, _) = self.stream(stream)?;
        let latest = self.executable(executable)?.latest;
        if let Some(latest) = latest.filter(|_| self.capture_of(stream).is_none()) {
            self.enqueue(stream, [Op::After(latest)]);
        }
        Ok(stream)
    }
}

exports! { call:
    cuGraphCreate @10000 (out: Out<Handle>, flags: u32) => out.set(call.graphs.insert(Graph::default()));
    cuGraphClone @10000 (out: Out<Handle>, graph: Handle) => {
        let clone = call.graph(graph)?.clone();
        out.set(call.graphs.insert(clone));
    };
    cuGraphDestroy @10000 (graph: Handle) => _ = call.graphs.remove(graph).ok_or(INVALID_VALUE)?;
    cuGraphAddKernelNode_v2 @12000 (out: Out<Handle>, handle: Handle, after: In<Handle>, count: usize, node: In<KernelNode>) => {
        let (node, graph) = (call.kernel_node(node)?, call.graph(handle)?);
        let index = graph.nodes.len();
        graph.edges.extend((0..count).filter_map(|nth| Some((node_index(after.at(nth)?), index))));
        graph.nodes.push(node);
        out.set(node_handle(handle, index));
    };
    cuGraphGetNodes @10000 (graph: Handle, out: Out<Handle>, count: Out<usize>) => {
        let room = if out.is_null() { usize::MAX } else { count.get().ok_or(INVALID_VALUE)? };
        let listed = call.graph(graph)?.nodes.len().min(room);
        out.set_all(&Vec::from_iter((0..listed).map(|index| node_handle(graph, index))));
        count.set(listed);
    };
    cuGraphGetEdges_v2 @12030 (graph: Handle, from: Out<Handle>, to: Out<Handle>, data: Out<u64>, count: Out<usize>) => {
        let room = if from.is_null() { usize::MAX } else { count.get().ok_or(INVALID_VALUE)? };
        let edges = call.graph(graph)?.edges.iter().take(room);
        let ends: (Vec<_>, Vec<_>) = edges.map(|edge| (node_handle(graph, edge.0), node_handle(graph, edge.1))).unzip();
        from.set_all(&ends.0);
        to.set_all(&ends.1);
        data.set_all(&vec![0; ends.0.len()]);
        count.set(ends.0.len());
    };
    cuGraphNodeGetType @10000 (node: Handle, out: Out<u32>) => out.set(call.node(node)?.kind());
    cuGraphKernelNodeGetParams_v2 @12000 (node: Handle, out: Out<[u64; 9]>) => {
        const FUNCTION: usize = 0;
        const KERNEL: usize = 7;
        let (function, mut words) = (call.node(node)?.function, [0; 9]);
        let has_context = call.functions.get(function).ok_or(INVALID_VALUE)?.context.is_some();
        words[if has_context { FUNCTION } else { KERNEL }] = function;
        out.set(words);
    };
    cuGraphKernelNodeGetAttribute @11000 (node: Handle, attribute: u32, out: Out<[u64; 8]>) => out.set(call.node(node).map(|_| [0; 8])?);
    cuGraphKernelNodeSetAttribute @11000 (node: Handle, attribute: u32, value: usize) => _ = call.node(node)?;
    cuGraphInstantiate_v2 @11000 (out: Out<Handle>, graph: Handle, node: usize, log: usize, room: usize) =>
        out.set(call.instantiate(graph)?);
    cuGraphInstantiateWithFlags @11040 (out: Out<Handle>, graph: Handle, flags: u64) => out.set(call.instantiate(graph)?);
    cuGraphInstantiateWithParams / cuGraphInstantiateWithParams_ptsz @12000 (out: Out<Handle>, graph: Handle, parameters: usize) =>
        out.set(call.instantiate(graph)?);
    cuGraphExecUpdate_v2 @12000 (executable: Handle, graph: Handle, result: Out<u32>) => call.update(executable, graph, result)?;
    cuGraphKernelNodeSetParams_v2 @12000 (node: Handle, parameters: In<KernelNode>) =>
        *call.node(node)? = call.kernel_node(parameters)?;
    cuGraphExecKernelNodeSetParams_v2 @12000 (executable: Handle, node: Handle, parameters: In<KernelNode>) => {
        let new = call.kernel_node(parameters)?;
        *call.executable(executable)?.graph.nodes.get_mut(node_index(node)).ok_or(INVALID_VALUE)? = new;
    };
    cuGraphExecDestroy @10000 (executable: Handle) => _ = call.executables.remove(executable).ok_or(INVALID_VALUE)?;
    cuGraphUpload / cuGraphUpload_ptsz @11010 (executable: Handle, stream: Handle) => _ = call.await_replays(executable, stream)?;
    cuGraphLaunch / cuGraphLaunch_ptsz @10000 (executable: Handle, stream: Handle) => {
        let stream = call.await_replays(executable, stream)?;
        let ops = call.executable(executable)?.graph.ops();
        call.submit(stream, ops)?;
        call.executable(executable)?.latest = Some(call.end_of(stream));
    };
}
