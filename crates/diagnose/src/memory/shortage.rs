//! Why a request was refused: growth, other processes, fragmentation, or else a peak.

use super::growth::Growth;
use super::is_negligible;
use super::lines::{Group, Origin, Origins};
use crate::model::Verdict;
use crate::neighbours::{memory_of_others, other_processes};
use crate::words::{bytes, counted, some_of};
use crate::{Cause, Finding, Scene};
use cuwhy_recording::{Fragments, Holding, Holdings, PoolUse, Refusal};

/// The largest few lines hold nearly all of the memory.
const MAX_HOLDERS: usize = 5;
const MAX_PINS: usize = 3;
/// Growth of less than this part of what is held is a log or a cache beside the real cause.
const LEAST_GROWTH: u64 = 20;
/// Other processes are to blame only if they hold this part of the GPU. A desktop takes less.
const LEAST_OF_OTHERS: u64 = 4;
/// Any full pool has some free pieces. They are to blame only if they are this part of it.
const LEAST_FRAGMENTED: u64 = 5;

/// A refused request, and how things stood then.
pub struct Shortage<'a> {
    pub device: Option<u16>,
    pub site: u64,
    /// 0 where it is unknown.
    pub bytes: u64,
    pub at_ns: u64,
    pub holdings: &'a Holdings,
    /// A recording of an earlier release does not say how the holdings came about.
    pub has_history: bool,
    pub fragments: Option<&'a Fragments>,
    /// The driver refused it, and not only a pool with a limit of its own.
    pub is_by_driver: bool,
    /// What the driver said was free, and what a pool said was its limit.
    pub free_bytes: Option<u64>,
    pub limit_bytes: Option<u64>,
}

impl<'a> Shortage<'a> {
    pub fn of(device: u16, refusal: &'a Refusal) -> Shortage<'a> {
        Shortage {
            device: Some(device),
            site: refusal.site,
            bytes: refusal.bytes,
            at_ns: refusal.holdings.at_ns,
            holdings: &refusal.holdings,
            has_history: true,
            fragments: None,
            is_by_driver: refusal.driver_ns.is_some(),
            free_bytes: refusal.free_bytes,
            limit_bytes: None,
        }
    }

    /// Adds the cause, its evidence and its help to a finding about the request.
    pub fn explain(&self, scene: Scene, finding: Finding) -> Verdict {
        let mut verdict = Verdict::from(finding);
        let finding = &mut verdict.finding;
        let (process, holdings) = (scene.process, self.holdings);
        let pins = self.fragments.iter().flat_map(|fragments| &fragments.pins);
        let origins = Origins::new(
            process,
            &holdings.sites,
            pins.map(|pin| pin.site).chain([self.site]),
        );
        let origin = origins.of(self.site).cloned().unwrap_or_default();
        finding.move_to(origin.location());
        let growth = Growth::find(process, holdings, &origins)
            .filter(|one| self.is_due_to(one, &origin, &origins));
        let spare_bytes = holdings.spare_bytes();
        let is_fragmented = self.is_fragmented(scene);
        let others_bytes = self.taken_by_others(scene);
        // A buffer that is replaced by a larger one in each step leaves the free pieces itself.
        let growth = growth.filter(|growth| {
            !is_fragmented
                || growth.bytes >= spare_bytes
                || growth.is_enlarged_by(&origin, self.bytes)
        });
        let (cause, because) = match &growth {
            Some(growth) => {
                growth.blame(finding, process);
                if is_fragmented {
                    self.say_pieces(finding);
                }
                finding.sure_if(growth.is_sure);
                (
                    Cause::Growth,
                    "the program holds more after each step".into(),
                )
            }
            _ if others_bytes > 0 => {
                finding.help = "end the other processes or move them, or choose another GPU with \
                    CUDA_VISIBLE_DEVICES"
                    .into();
                (
                    Cause::OtherProcess,
                    format!("other processes hold {}", bytes(others_bytes)),
                )
            }
            _ if is_fragmented => {
                self.say_fragments(finding, &origins);
                (
                    Cause::Fragmentation,
                    format!("the pool's free {} is in pieces", bytes(spare_bytes)),
                )
            }
            _ => {
                finding.help = self.help_for_peak(scene).into();
                (Cause::Peak, "too much is needed at once".into())
            }
        };
        self.say_room(scene, finding);
        let holders = origins
            .holders(&holdings.sites)
            .into_iter()
            .take(MAX_HOLDERS);
        let is_news = |holder: &Group| {
            !is_negligible(holder.bytes, holdings.bytes)
                && growth.as_ref().is_none_or(|one| !one.has_told_of(holder))
        };
        for holder in holders.filter(is_news) {
            let (name, size) = (holder.origin.name(), bytes(holder.bytes));
            finding.say(format!(
                "{name} holds {size}, in {}",
                counted(holder.blocks, "allocation")
            ));
        }
        let card = self.device.and_then(|device| process.devices.get(&device));
        let (when, own) = ((self.at_ns, self.at_ns), Some(process.pid));
        let neighbours = card.and_then(|card| other_processes(scene.run, &card.uuid, when, own));
        finding
            .evidence
            .extend(neighbours.filter(|_| self.is_by_driver));
        let is_known = self.has_history || cause == Cause::OtherProcess;
        if is_known {
            finding.summary += &format!(": {because}");
            verdict.details.cause = Some(cause);
        }
        verdict
    }

    fn capacity(&self, scene: Scene) -> Option<u64> {
        let card = scene.process.devices.get(&self.device?)?;
        Some(card.memory_bytes).filter(|&bytes| bytes > 0)
    }

    /// Whether the request would have fitted without this growth.
    fn is_due_to(&self, growth: &Growth, origin: &Origin, origins: &Origins) -> bool {
        let has_fitted =
            |one: &Holding| one.largest_bytes >= self.bytes && origins.of(one.site) == Some(origin);
        growth.bytes >= self.holdings.bytes / LEAST_GROWTH
            && (growth.bytes >= self.bytes
                || self.holdings.sites.iter().any(has_fitted)
                || (growth.includes(origin) && growth.bytes >= self.bytes / 2))
    }

    /// What other processes hold, if that is what kept the request from fitting.
    fn taken_by_others(&self, scene: Scene) -> u64 {
        let card = self
            .device
            .and_then(|device| scene.process.devices.get(&device));
        let Some(card) = card.filter(|_| self.is_by_driver) else {
            return 0;
        };
        let ours = self.holdings.reserved_bytes();
        let unexplained = |free: u64| card.memory_bytes.saturating_sub(free).saturating_sub(ours);
        // Only a pool's process is known to have nothing large that we do not count, such as arrays.
        let by_subtraction = (self.free_bytes)
            .filter(|_| self.holdings.pool.is_some())
            .map(unexplained);
        let listed = memory_of_others(scene.run, &card.uuid, self.at_ns, (scene.process.pid, ours));
        let others = by_subtraction.or(listed).unwrap_or(0);
        let least = card.memory_bytes / LEAST_OF_OTHERS;
        if ours.saturating_add(self.bytes) > card.memory_bytes || others < least {
            return 0;
        }
        // The subtraction also counts our own context, and the list does not.
        (listed.filter(|listed| (least..others).contains(listed))).unwrap_or(others)
    }

    /// What the process could still have taken from the driver, where that is known.
    fn room(&self, scene: Scene) -> Option<u64> {
        let left_of = |whole: u64| whole.saturating_sub(self.holdings.reserved_bytes());
        match self.is_by_driver {
            true => (self.free_bytes).or(self.capacity(scene).map(left_of)),
            false => {
                // PyTorch's pool is bounded by what it has reserved, and JAX's has reserved all at once.
                let taken = |pool: PoolUse| {
                    if self.fragments.is_some() {
                        pool.reserved
                    } else {
                        pool.allocated
                    }
                };
                Some(self.limit_bytes?.saturating_sub(taken(self.holdings.pool?)))
            }
        }
        .filter(|&room| room < self.bytes)
    }

    fn is_fragmented(&self, scene: Scene) -> bool {
        let (spare, reserved) = (self.holdings.spare_bytes(), self.holdings.reserved_bytes());
        let would_fit = spare.saturating_add(self.room(scene).unwrap_or(0)) >= self.bytes;
        self.fragments.is_some() && would_fit && spare > reserved / LEAST_FRAGMENTED
    }

    fn say_pieces(&self, finding: &mut Finding) {
        if let Some(fragments) = self.fragments {
            finding.say(format!(
                "{} is free in {} of at most {}",
                bytes(self.holdings.spare_bytes()),
                counted(fragments.pieces, "piece"),
                bytes(fragments.largest_bytes)
            ));
        }
    }

    fn say_fragments(&self, finding: &mut Finding, origins: &Origins) {
        let Some(fragments) = self.fragments else {
            return;
        };
        self.say_pieces(finding);
        let pins = Vec::from_iter(fragments.pins.iter().map(Holding::from));
        let pins = origins.holders(&pins);
        let named = pins.iter().map(|pin| {
            let (blocks, size) = (counted(pin.blocks, "block"), bytes(pin.bytes));
            format!("{size} in {blocks} from {}", pin.origin.name())
        });
        if let Some(first) = pins.first() {
            finding.say(format!(
                "the pool can't give it back, because of {}",
                some_of(named, MAX_PINS)
            ));
            finding.label(first.origin.location(), "these blocks pin the free memory");
        }
        finding.help = if fragments.largest_bytes >= self.bytes {
            finding.say("the pieces that are large enough belong to another stream or to a graph's pool");
            "allocate on fewer streams, and let graphs share a pool"
        } else {
            "set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, or make long-lived tensors before \
            the large short-lived ones"
        }
        .into();
    }

    fn help_for_peak(&self, scene: Scene) -> &'static str {
        if self.capacity(scene).is_some_and(|whole| self.bytes > whole) {
            "this one request is larger than the GPU: check how its size is computed, or split the work"
        } else if self.holdings.pool.is_some() {
            "use a smaller batch, activation checkpointing or a narrower type, or free the largest \
            holders before this line"
        } else {
            "ask for less at a time, or free the largest holders before this line"
        }
    }

    fn say_room(&self, scene: Scene, finding: &mut Finding) {
        let holdings = self.holdings;
        if let Some(whole) = self.capacity(scene) {
            let (held, whole) = (bytes(holdings.reserved_bytes()), bytes(whole));
            finding.say(format!("this process holds {held} of the GPU's {whole}"));
        }
        if let Some(pool) = holdings.pool {
            let (reserved, allocated) = (bytes(pool.reserved), bytes(pool.allocated));
            finding.say(format!(
                "the pool has reserved {reserved}, of which {allocated} is in use"
            ));
        }
        if !self.is_by_driver {
            let limit =
                (self.limit_bytes).map_or(String::new(), |limit| format!(", {}", bytes(limit)));
            finding.say(format!(
                "the driver refused nothing: the pool kept to a limit of its own{limit}"
            ));
        }
        if let Some(room) = self.room(scene) {
            finding.say(format!(
                "the request was {} more than was left",
                bytes(self.bytes - room)
            ));
        }
    }
}
