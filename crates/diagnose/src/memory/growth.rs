//! Finds the lines whose holdings rise with the program's own loop.
//!
//! A site's holdings also rise round after round within one pass of a model over its layers or its
//! parameters. The two are told apart by the other sites that were at work meanwhile.

use super::is_negligible;
use super::lines::{Group, Origin, Origins};
use crate::Finding;
use crate::blame::Stack;
use crate::frameworks::{Role, has_role};
use crate::words::{bytes, counted, number, some_of};
use cuwhy_recording::{Holding, Holdings, Process};

/// A rise of this many rounds is no chance.
const SURE_ROUNDS: u64 = 20;
const MAX_OTHER_LINES: usize = 3;

pub struct Growth<'a> {
    /// By how much they have grown, the largest first.
    lines: Vec<Group<'a>>,
    /// Of all those lines.
    pub bytes: u64,
    pub from_ns: u64,
    pub to_ns: u64,
    pub steps: u64,
    pub is_sure: bool,
    /// Several tensors of a model's forward pass stay alive together, as under an autograd graph.
    keeps_activations: bool,
}

fn grown(holding: &Holding) -> u64 {
    holding.bytes.saturating_sub(holding.rise.from_bytes)
}

impl<'a> Growth<'a> {
    pub fn find(process: &Process, holdings: &'a Holdings, origins: &'a Origins) -> Option<Self> {
        let stacks = Vec::from_iter(
            holdings
                .sites
                .iter()
                .map(|one| (one, Stack::at(process, one.site))),
        );
        let is_growing = |one: &&Holding| one.keeps_rising() && !is_one_pass(one, &stacks);
        let growing = holdings.sites.iter().filter(is_growing);
        let mut lines = origins.group(growing, grown, |origin| origin.lines.first());
        let (rise, most_bytes) = (lines.first()?.sites[0].rise, lines[0].bytes);
        lines.retain(|line| !is_negligible(line.bytes, most_bytes));
        let sites = || lines.iter().flat_map(|line| &line.sites);
        let in_model = sites().filter(|one| Stack::at(process, one.site).has(Role::RunsModule));
        let steps = steps_of(process, lines[0].sites[0]);
        let kept = in_model.fold(0, |sum: u64, one| sum.saturating_add(one.blocks));
        Some(Growth {
            bytes: sites().fold(0, |sum: u64, one| sum.saturating_add(grown(one))),
            from_ns: rise.from_ns,
            to_ns: rise.to_ns,
            steps,
            is_sure: rise.rounds >= SURE_ROUNDS && process.counts.dropped_records == 0,
            keeps_activations: kept / 2 > steps,
            lines,
        })
    }

    pub fn origin(&self) -> &Origin {
        self.lines[0].origin
    }

    pub fn site(&self) -> u64 {
        self.lines[0].sites[0].site
    }

    pub fn includes(&self, origin: &Origin) -> bool {
        self.lines
            .iter()
            .any(|line| line.origin.lines.first() == origin.lines.first())
    }

    /// Whether a request is the next size of a buffer that grows by being replaced.
    pub fn is_enlarged_by(&self, request: &Origin, bytes: u64) -> bool {
        let first = &self.lines[0];
        first.origin == request && bytes > first.sites[0].largest_bytes
    }

    /// Whether [`Growth::blame`] has said all that there is to say of this holder.
    pub fn has_told_of(&self, holder: &Group) -> bool {
        let held = self.held_bytes();
        holder.origin.name() == self.origin().name()
            && is_negligible(holder.bytes.abs_diff(held), held)
    }

    /// Of the first line.
    pub fn bytes_per_step(&self) -> u64 {
        self.lines[0].bytes / self.steps
    }

    /// By the first line's growing sites.
    fn held_bytes(&self) -> u64 {
        let sites = self.lines[0].sites.iter();
        sites.fold(0, |sum, one| sum.saturating_add(one.bytes))
    }

    /// Points the finding at the first line. Of what it said before, only its first label stays.
    pub fn blame(&self, finding: &mut Finding, process: &Process) {
        let (first, origin) = (&self.lines[0], self.origin());
        let (each, steps) = (bytes(self.bytes_per_step()), counted(self.steps, "step"));
        let refused = std::mem::take(&mut finding.labels).into_iter().take(1);
        finding.evidence.clear();
        finding.blame_stack(
            &Stack::at(process, self.site()),
            format!("holds {each} more after each step"),
        );
        finding.move_to(origin.location());
        finding.labels.extend(refused);
        finding.say(format!(
            "what {} holds rose by {each} in each of {steps}, to {} in {}",
            origin.name(),
            bytes(self.held_bytes()),
            counted(first.blocks, "allocation")
        ));
        if let [_, others @ ..] = &self.lines[..]
            && !others.is_empty()
        {
            let named = |line: &Group| format!("{} by {}", line.origin.name(), bytes(line.bytes));
            finding.say(format!(
                "{} lines grew together, by {}; the others: {}",
                number(self.lines.len() as u64),
                bytes(self.bytes),
                some_of(others.iter().map(named), MAX_OTHER_LINES)
            ));
        }
        finding.help = self.help(process).into();
    }

    fn help(&self, process: &Process) -> &'static str {
        let stack = Stack::at(process, self.site());
        let is_python = stack.blamed().is_some_and(|one| one.module.is_none());
        if stack.calls(Role::GathersPredictions) {
            "the Trainer keeps all of an evaluation's predictions on the GPU: set \
            `eval_accumulation_steps`, or shrink them with `preprocess_logits_for_metrics`"
        } else if self.keeps_activations {
            "a kept loss or output keeps its whole autograd graph: store `.item()` or `.detach().cpu()`, \
            and evaluate under `torch.no_grad()`"
        } else if is_python {
            "this line or one that calls it keeps the results in a list, a cache or a closure: drop \
            them, or move them to the CPU"
        } else {
            "free what this line allocates in each step, or allocate it once before the loop"
        }
    }
}

/// The steps of the program's loop within a site's rise, or else its own rounds.
fn steps_of(process: &Process, holding: &Holding) -> u64 {
    let rise = &holding.rise;
    let within = process.steps.iter().map(|steps| {
        let overlap_ns =
            (steps.to_ns.min(rise.to_ns)).saturating_sub(steps.from_ns.max(rise.from_ns));
        steps.count as f64 * overlap_ns as f64
            / steps.to_ns.saturating_sub(steps.from_ns).max(1) as f64
    });
    let (steps, rounds) = (
        within.sum::<f64>().round() as u64,
        rise.rounds.saturating_sub(1).max(1),
    );
    // A site in a layer has several rounds in each step, and a sampled one has few. Where the two
    // are alike, the rounds are exact.
    if steps >= 2 && !(rounds / 2 + 1..rounds.saturating_mul(2)).contains(&steps) {
        steps
    } else {
        rounds
    }
}

/// Whether all that went on half-way through a site's rise was one pass over a model.
fn is_one_pass(holding: &Holding, all: &[(&Holding, Stack)]) -> bool {
    let rise = &holding.rise;
    let middle_ns = rise.from_ns.midpoint(rise.to_ns);
    let spans_middle =
        |one: &&(&Holding, Stack)| (one.0.first_ns..=one.0.last_ns).contains(&middle_ns);
    let stacks = Vec::from_iter(all.iter().filter(spans_middle).map(|(_, stack)| stack));
    let all_have = |role| stacks.iter().all(|stack| stack.has(role));
    if [
        Role::BuildsModel,
        Role::Backward,
        Role::Optimizer,
        Role::Saves,
    ]
    .into_iter()
    .any(all_have)
    {
        return true;
    }
    // A model has no more layers than parameters, and those were made before.
    let earlier = all.iter().filter(|(one, _)| one.last_ns < rise.from_ns);
    let parameters = earlier.fold(0, |sum: u64, (one, _)| sum.saturating_add(one.blocks));
    rise.requests <= parameters && shared_module_calls(&stacks) >= 2
}

/// How many calls of a module lie in the outer frames that all these stacks have in common.
/// With two, the loop is inside a module's `forward`, and calls its layers.
fn shared_module_calls(stacks: &[&Stack]) -> usize {
    let outward = |stack: &&Stack<'_>| {
        let python = stack.frames().filter(|frame| frame.module.is_none());
        python
            .map(|frame| {
                (
                    (frame.file.clone(), frame.line),
                    has_role(frame, Role::RunsModule),
                )
            })
            .collect()
    };
    let shared = stacks
        .iter()
        .map(outward)
        .reduce(|mut shared: Vec<_>, other: Vec<_>| {
            let pairs = shared.iter().rev().zip(other.iter().rev());
            let alike = pairs.take_while(|(one, other)| one == other).count();
            shared.split_off(shared.len() - alike)
        });
    shared
        .iter()
        .flatten()
        .filter(|(_, is_call)| *is_call)
        .count()
}
