//! Where one thread's wait ends, and which thread there is the one to look at.

use crate::Scene;
use crate::frameworks::Role;
use crate::model::{WaitKind, WaitStep};
use crate::waits::Waits;
use crate::waits::graph::{Edge, Node, Targets};
use crate::waits::threads::HostThread;
use crate::waits::walk::{Root, Walk};
use cuwhy_recording::{DeadChild, Ending, Feeder, Resource};

pub struct Chain<'m, 'a> {
    pub waits: Waits<'m, 'a>,
    pub scene: Scene<'a>,
    pub waiter: &'m HostThread<'a>,
    /// The threads at its roots.
    pub ends: Vec<Node>,
    /// The one of those to look at, or the waiter where no one stands out.
    pub last: Node,
    /// From the waiter to that thread.
    pub path: Vec<&'m Edge>,
    /// Its root is a group that only waits for itself, with no time-out, or is nobody.
    pub is_hopeless: bool,
    /// No root is a thread that is busy or could wake by itself.
    is_deserted: bool,
}

impl<'m, 'a> Chain<'m, 'a> {
    /// `None` if the wait can end, or if it comes down to the GPU or to other ranks.
    pub fn of(waits: Waits<'m, 'a>, scene: Scene<'a>, waiter: &'m HostThread<'a>) -> Option<Self> {
        let start = Node::Thread(scene.id, waiter.id);
        let walk = waits.graph.walk([start], |_| true);
        let is_beyond = |node: &Node| {
            matches!(
                node,
                Node::Call(..) | Node::Work(..) | Node::Collective(_) | Node::Rank(_)
            )
        };
        let roots = walk.roots();
        (!roots.is_empty() && !walk.nodes().iter().any(is_beyond)).then_some(())?;
        let threads = |root: &Root| threads_at(&walk, root);
        let is_final = |root: &Root| {
            *root != Root::End(Node::Unknown)
                && threads(root).iter().all(|&node| {
                    let edges = waits.graph.edges(node);
                    !edges.is_empty() && edges.iter().all(|edge| !edge.is_timed)
                })
        };
        let needs = |root: &Root| {
            let path = threads(root).first().map(|&node| walk.path_to(node));
            path.is_some_and(|path| path.iter().all(|edge| matches!(edge.to, Targets::All(_))))
        };
        let hopeless = roots
            .iter()
            .find(|root| is_final(root) && (needs(root) || roots.iter().all(is_final)));
        let mut ends: Vec<Node> =
            hopeless.map_or_else(|| roots.iter().flat_map(threads).collect(), threads);
        ends.retain(|&node| waits.hosts.thread(node).is_some());
        let last = most_telling(waits, &walk, &ends).unwrap_or(start);
        Some(Chain {
            waits,
            scene,
            waiter,
            last,
            path: walk.path_to(last),
            is_hopeless: hopeless.is_some(),
            is_deserted: ends.iter().all(|&node| !waits.graph.edges(node).is_empty()),
            ends,
        })
    }

    pub fn last_thread(&self) -> &'m HostThread<'a> {
        self.waits.hosts.thread(self.last).unwrap_or(self.waiter)
    }

    pub fn scene_of(&self, node: Node) -> Scene<'a> {
        match node {
            Node::Thread(id, _) | Node::Process(id) => self.waits.scenes[id],
            _ => self.scene,
        }
    }

    /// Whether the waiter waits for nobody else: it sleeps, or reads a file.
    pub fn is_alone(&self) -> bool {
        let node = Node::Thread(self.scene.id, self.waiter.id);
        self.waits.graph.edges(node).is_empty()
    }

    /// Whether the waiter wants data from a worker process that is stuck or dead.
    pub fn is_about_worker(&self) -> bool {
        let (hosts, stack) = (self.waits.hosts, &self.waiter.stack);
        let is_worker = |&node: &Node| {
            let id = self.scene_of(node).id;
            let main = hosts.main_thread(id).filter(|_| id != self.scene.id);
            main.is_some_and(|main| main.stack.has(Role::ChildWorker))
        };
        let wants_data = (stack.calls(Role::AwaitsBatch) || stack.calls(Role::AwaitsItem))
            && !stack.calls(Role::JoinsProcess);
        let has_failed = |child: &&DeadChild| child.ending != Some(Ending::Exited(0));
        wants_data
            && match self.is_deserted {
                true => {
                    is_worker(&self.last) || self.dead_children().any(|child| has_failed(&child))
                }
                false => self.ends.iter().any(is_worker),
            }
    }

    /// A dead child matters only where no living one could end the wait.
    pub fn dead_children(&self) -> impl Iterator<Item = &'a DeadChild> + use<'a> {
        let survey = self.scene.process.host.surveys.last();
        let all = survey.filter(|_| self.is_deserted).into_iter();
        all.flat_map(|survey| &survey.dead_children)
    }

    /// The thread that fed the GPU and ended last, if that was after all the others' work.
    pub fn dead_feeder(&self) -> Option<&'a Feeder> {
        let feeders = &self.scene.process.host.surveys.last()?.feeders;
        let latest = feeders
            .iter()
            .max_by_key(|feeder| feeder.ended_ns.unwrap_or(feeder.last_ns));
        latest.filter(|feeder| feeder.ended_ns.is_some())
    }

    pub fn has_death(&self) -> bool {
        self.dead_feeder().is_some() || self.dead_children().next().is_some()
    }

    pub fn steps(&self) -> Vec<WaitStep> {
        let own = self.waits.graph.edges(self.last).first();
        let Some(own) = own.filter(|_| self.is_hopeless) else {
            return self.waits.steps(&self.path, Some(self.last));
        };
        let path = [&self.path[..], &[own]].concat();
        self.waits.steps(&path, Some(Node::Nobody))
    }
}

/// A wait for nobody, or for something unknown, ends at the thread that waits so.
fn threads_at(walk: &Walk, root: &Root) -> Vec<Node> {
    let is_thread = |node: &Node| matches!(node, Node::Thread(..));
    match root {
        Root::End(node) if is_thread(node) => vec![*node],
        Root::End(node) => {
            let before = walk.path_to(*node).into_iter().rev().map(|edge| edge.from);
            Vec::from_iter(before.filter(is_thread).take(1))
        }
        Root::Cycle(members) => members.iter().copied().filter(is_thread).collect(),
    }
}

/// A thread that sleeps again and again, and never fed the GPU, may only be a monitor.
fn naps(thread: &HostThread) -> bool {
    let rests = thread
        .sleep
        .is_some_and(|sleep| sleep.on == Resource::Clock);
    rests && thread.has_woken && thread.feeder.is_none()
}

/// Of the threads at the roots, the one whose line the user would look at first.
fn most_telling(waits: Waits, walk: &Walk, ends: &[Node]) -> Option<Node> {
    let rank = |node: Node| {
        let thread = waits.hosts.thread(node)?;
        let kind = waits.graph.edges(node).first().map(|edge| edge.kind);
        Some((
            matches!(
                kind,
                Some(WaitKind::Join | WaitKind::Child | WaitKind::Batch)
            ),
            !thread.stack.has_user_code(),
            thread.still_from_ns.is_none(),
            naps(thread),
            thread.sleep.is_none(),
        ))
    };
    let best = ends.iter().copied().min_by_key(|&node| rank(node))?;
    // Where several unlike threads could end the wait, nothing tells which one should have.
    let line = |node| {
        waits
            .hosts
            .thread(node)
            .and_then(|thread| thread.stack.location())
    };
    let is_end = |node| waits.graph.edges(node).is_empty();
    let has_rival = ends
        .iter()
        .any(|&other| is_end(other) && rank(other) == rank(best) && line(other) != line(best));
    let is_guess = walk
        .path_to(best)
        .iter()
        .any(|edge| edge.targets().len() > 1 && matches!(edge.to, Targets::Any(_)));
    let is_in_process =
        matches!((best, walk.nodes()[0]), (Node::Thread(a, _), Node::Thread(b, _)) if a == b);
    let may_be_monitor = waits.hosts.thread(best).is_some_and(naps);
    (!((has_rival || may_be_monitor) && is_guess && is_in_process)).then_some(best)
}
