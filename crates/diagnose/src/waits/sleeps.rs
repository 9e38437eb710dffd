//! Edges from sleeping threads to whoever could wake them, within a process and across processes.
//!
//! A condition, a Python lock or a queue has no owner, so such a wait is for any of the program's
//! other threads. A pipe, a file lock or a child leads to other processes. A thread that sleeps on
//! a file or the clock gets no edge: a chain ends there.

use super::graph::{Edge, Graph, Node};
use super::threads::{HostThread, HostThreads, is_outside, serves};
use crate::frameworks::{Role, is_private_address};
use crate::model::{ProcessId, Scene, WaitKind};
use cuwhy_recording::{Kind, Resource, Sleep};
use rustc_hash::FxHashMap;

/// No chain of launchers and workers is longer, and a damaged file may have a loop of parents.
const MAX_GENERATIONS: usize = 16;

/// The surveyed processes of a job.
pub struct Hosts<'a> {
    scenes: Vec<Scene<'a>>,
    threads: Vec<Option<HostThreads<'a>>>,
    by_pid: FxHashMap<(usize, u32), ProcessId>,
}

impl<'a> Hosts<'a> {
    pub fn of(scenes: &[Scene<'a>]) -> Hosts<'a> {
        let key = |scene: &Scene| ((scene.recording, scene.process.pid), scene.id);
        Hosts {
            scenes: scenes.to_vec(),
            threads: scenes.iter().copied().map(HostThreads::of).collect(),
            by_pid: scenes.iter().map(key).collect(),
        }
    }

    pub fn threads(&self, id: ProcessId) -> Option<&HostThreads<'a>> {
        self.threads[id].as_ref()
    }

    pub fn thread(&self, node: Node) -> Option<&HostThread<'a>> {
        match node {
            Node::Thread(id, thread) => self.threads(id)?.get(thread),
            _ => None,
        }
    }

    pub fn main_thread(&self, id: ProcessId) -> Option<&HostThread<'a>> {
        self.threads(id)?.get(self.scenes[id].process.pid)
    }

    /// Nearest first.
    pub fn ancestors(&self, id: ProcessId) -> impl Iterator<Item = ProcessId> {
        let parent = |&id: &ProcessId| {
            let scene = self.scenes[id];
            let key = (scene.recording, scene.process.host.parent);
            self.by_pid.get(&key).copied()
        };
        std::iter::successors(parent(&id), parent).take(MAX_GENERATIONS)
    }

    /// The fork server and the resource tracker run none of the program's code but its imports.
    fn is_programs(&self, id: ProcessId) -> bool {
        self.main_thread(id).is_none_or(|main| {
            !main.stack.has(Role::StartsChild) || main.stack.has(Role::ChildWorker)
        })
    }

    /// Who could ask a `multiprocessing` manager: the process that started it, and the Python
    /// processes below that. A library's helper, such as MPI's daemon or a logger, can't.
    fn clients(&self, manager: ProcessId) -> Option<Vec<Node>> {
        let is_programs = |&id: &ProcessId| self.is_programs(id);
        let owner = self.ancestors(manager).find(is_programs)?;
        let is_below = |&id: &ProcessId| id != manager && self.ancestors(id).any(|up| up == owner);
        let could_ask = |&id: &ProcessId| {
            (self.main_thread(id))
                .is_none_or(|main| main.stack.runs_python() && !main.stack.has(Role::Housekeeping))
        };
        let below = (0..self.scenes.len()).filter(is_below).filter(is_programs);
        self.all_surveyed(below.filter(could_ask).chain([owner]))
    }

    fn children(&self, parent: ProcessId) -> Option<Vec<Node>> {
        let is_child = |&id: &ProcessId| self.ancestors(id).next() == Some(parent);
        self.all_surveyed((0..self.scenes.len()).filter(is_child))
    }

    /// `None` if there is no process, or if nothing is known of one.
    fn all_surveyed(&self, ids: impl Iterator<Item = ProcessId>) -> Option<Vec<Node>> {
        let nodes = ids.map(|id| self.threads(id).map(|_| Node::Process(id)));
        (nodes.collect::<Option<Vec<_>>>()).filter(|nodes| !nodes.is_empty())
    }

    /// The node of another process of the same run, if it was surveyed.
    fn relative(&self, scene: Scene, pid: u32) -> Option<Node> {
        let id = *self.by_pid.get(&(scene.recording, pid))?;
        self.threads(id).map(|_| Node::Process(id))
    }
}

pub fn add_edges(graph: &mut Graph, hosts: &Hosts) {
    let workers = busy_workers(hosts);
    for &scene in &hosts.scenes {
        let Some(threads) = hosts.threads(scene.id) else {
            continue;
        };
        let node = |thread: &HostThread| Node::Thread(scene.id, thread.id);
        let serves = serves(scene.process);
        let own = threads.all.iter().filter(|thread| thread.is_programs);
        let own = own.map(node).chain(host_functions(scene)).collect();
        graph.add(Edge::any(Node::Process(scene.id), WaitKind::Thread, own));
        for thread in &threads.all {
            // Other sources know more: the owner of a mutex, or the work behind a driver call.
            if !graph.edges(node(thread)).is_empty() {
                continue;
            }
            if let Some(edge) = helper_edge(hosts, scene, thread) {
                graph.add(edge);
                continue;
            }
            let busy = workers.get(&scene.id).map_or(&[][..], Vec::as_slice);
            if let Some(edge) = edge_of(hosts, scene, thread, busy, serves) {
                let is_timed = thread.sleep.is_none_or(|sleep| sleep.is_timed);
                graph.add(Edge { is_timed, ..edge });
            }
        }
    }
}

/// A host function may wake a thread once the work ahead of it has ended. A graph may hold one.
fn host_functions(scene: Scene) -> impl Iterator<Item = Node> {
    let queues = scene.process.pending.queues.iter().filter(|queue| {
        let mut kinds = queue.work.iter().map(|work| work.call.kind);
        queue.length > queue.work.len()
            || kinds.any(|kind| matches!(kind, Kind::HostFunction | Kind::GraphLaunch))
    });
    queues.map(move |queue| Node::Work(scene.id, queue.stream))
}

/// The main threads of the `DataLoader` workers that are not waiting for an order, by their owner.
fn busy_workers(hosts: &Hosts) -> FxHashMap<ProcessId, Vec<Node>> {
    let mut workers = FxHashMap::<_, Vec<_>>::default();
    for scene in &hosts.scenes {
        let is_busy = |main: &&HostThread| {
            let stack = &main.stack;
            let is_at_work = stack.has(Role::FetchesBatch) || stack.has_user_code();
            stack.has(Role::LoaderWorker) && (is_at_work || main.seen.is_stopped)
        };
        let main = hosts.main_thread(scene.id).filter(is_busy);
        let mut ancestors = hosts
            .ancestors(scene.id)
            .filter(|&id| hosts.is_programs(id));
        let owner = ancestors.find(|&id| !hosts.scenes[id].process.host.is_bystander);
        if let Some((main, owner)) = main.zip(owner) {
            let node = Node::Thread(scene.id, main.id);
            workers.entry(owner).or_default().push(node);
        }
    }
    workers
}

/// `multiprocessing`'s own servers listen as any server does, but only for the program's processes.
fn helper_edge(hosts: &Hosts, scene: Scene, thread: &HostThread) -> Option<Edge> {
    let (stack, sleep) = (&thread.stack, thread.sleep?);
    let (kind, targets) = if stack.has(Role::AcceptsProxies) {
        is_private_address(sleep.path.as_deref()?).then_some(())?;
        (WaitKind::Other, hosts.clients(scene.id)?)
    } else if stack.has(Role::ForkServer) && !stack.has(Role::ChildWorker) {
        is_outside(sleep.on).then_some(())?;
        (WaitKind::Child, hosts.children(scene.id)?)
    } else {
        return None;
    };
    Some(Edge::any(Node::Thread(scene.id, thread.id), kind, targets))
}

fn edge_of(
    hosts: &Hosts,
    scene: Scene,
    thread: &HostThread,
    workers: &[Node],
    serves: bool,
) -> Option<Edge> {
    let (node, stack) = (Node::Thread(scene.id, thread.id), &thread.stack);
    let only = |target| Some(Edge::any(node, WaitKind::Other, vec![target]));
    let is_preparing = stack.has(Role::Compiler) || stack.calls(Role::Imports);
    let is_blocked = thread.sleep.is_some() && !thread.has_woken;
    if thread.is_feeding || (is_preparing && !is_blocked) || stack.has(Role::Compiler) {
        return only(Node::Progress);
    }
    if thread.still_from_ns.is_none() {
        // A process that keeps the GPU waiting is an end of the chain, however busy it is.
        return only(Node::Progress).filter(|_| !scene.process.host.is_bystander);
    }
    if stack.calls(Role::AwaitsBatch) && !workers.is_empty() {
        return Some(Edge {
            is_proven: false,
            ..Edge::all(node, WaitKind::Batch, workers.to_vec())
        });
    }
    let sleep = thread.sleep?;
    // A worker that has been given a task is not idle, whatever it reads from.
    let has_task = || {
        let main = hosts.main_thread(scene.id);
        main.is_some_and(|main| {
            main.stack.has(Role::FetchesBatch) || main.stack.has(Role::RunsTasks)
        })
    };
    let kind = match sleep.on {
        _ if stack.calls(Role::JoinsProcess) => WaitKind::Child,
        _ if stack.calls(Role::AwaitsItem) => WaitKind::Queue,
        _ if stack.calls(Role::JoinsThread) => WaitKind::Join,
        Resource::PipeData | Resource::PipeRoom => WaitKind::Pipe,
        Resource::FileLock => WaitKind::FileLock,
        Resource::Child => WaitKind::Child,
        Resource::OrphanedMutex => WaitKind::Mutex,
        _ => WaitKind::Lock,
    };
    match sleep.on {
        Resource::Connection | Resource::Events if has_task() => None,
        resource if is_outside(resource) => only(Node::Input),
        Resource::OrphanedMutex => Some(Edge::all(node, kind, vec![Node::Nobody])),
        // A server's thread may poll for the work that its listener hands over.
        Resource::Clock if serves && !has_task() => only(Node::Input),
        Resource::Lock => Some(Edge::any(node, kind, wakers(hosts, scene, thread))),
        Resource::PipeData
        | Resource::PipeRoom
        | Resource::SharedLock
        | Resource::FileLock
        | Resource::Child => to_holders(hosts, scene, (node, kind), sleep, has_task()),
        _ => None,
    }
}

/// Who could end a wait for a lock or a condition that names no owner.
fn wakers(hosts: &Hosts, scene: Scene, thread: &HostThread) -> Vec<Node> {
    let mut wakers = vec![Node::Process(scene.id)];
    let Some(threads) = hosts.threads(scene.id) else {
        return wakers;
    };
    let is_main = thread.id == scene.process.pid;
    // A manager inherits the program's handlers, and waits only for its owner's order to end.
    if is_main && threads.survey.catches_signals && thread.is_parked() && !threads.is_manager() {
        wakers.push(Node::Input);
    }
    if thread.is_programs && thread.sleeps_in_library() {
        let is_at_work = |other: &HostThread| other.seen.on_cpu || other.is_feeding;
        let mut others = threads.all.iter().filter(|other| !other.is_programs);
        wakers.push(match others.any(is_at_work) {
            true => Node::Progress,
            false => Node::Unknown,
        });
    }
    wakers
}

fn to_holders(
    hosts: &Hosts,
    scene: Scene,
    (node, kind): (Node, WaitKind),
    sleep: &Sleep,
    has_task: bool,
) -> Option<Edge> {
    // Whoever writes to our pipe from outside the run is a client. Nobody waits for a reader.
    let stranger = match sleep.on {
        Resource::PipeData | Resource::SharedLock if !has_task => Node::Input,
        _ => Node::Unknown,
    };
    let holders = sleep.holders.iter();
    let mut targets: Vec<_> = holders
        .map(|&pid| hosts.relative(scene, pid).unwrap_or(stranger))
        .collect();
    // Anybody may yet open a pipe by its name, or a semaphore that is not `multiprocessing`'s.
    let is_worker = |target: &Node| match *target {
        Node::Process(id) => hosts
            .main_thread(id)
            .is_some_and(|main| main.stack.has(Role::ChildWorker)),
        _ => false,
    };
    let has_lost_child = hosts
        .threads(scene.id)
        .is_some_and(|own| !own.survey.dead_children.is_empty());
    match sleep.on {
        Resource::SharedLock if !has_lost_child && !targets.iter().any(is_worker) => {
            targets.push(stranger)
        }
        Resource::PipeData | Resource::PipeRoom if sleep.path.is_some() => {
            targets.push(Node::Unknown)
        }
        _ => {}
    }
    let is_lost = targets.is_empty() || targets.iter().all(|&target| target == Node::Unknown);
    (!is_lost).then(|| Edge::any(node, kind, targets))
}
