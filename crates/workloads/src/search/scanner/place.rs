//! Where a batch is searched: on a device, or on the thread that read it.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use cuwhy_runtime::{Buffer, Device, Error, Job, Result};

use crate::devices::lock;
use crate::search::PIECE_BYTES;
use crate::search::automaton::Automaton;
use crate::search::host::End;
use crate::search::scan::{self, Tables};

/// Each has a thread that sleeps on it, which leaves cores free for the device's own threads.
const BATCHES_PER_DEVICE: usize = 12;

/// Whether the host's threads go on searching beside the devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sharing {
    /// They only read.
    DevicesOnly,
    /// They search what the devices are too busy to take.
    WithHost,
}

struct Helpers {
    /// Each device, and its batches that are under way.
    devices: Vec<(Device, AtomicUsize)>,
    tables: Arc<Tables>,
    sharing: Sharing,
}

pub struct Places {
    pub automaton: Automaton,
    helpers: OnceLock<Helpers>,
    /// For the thread that cuts the texts, which must hold no device.
    pub has_devices: Arc<AtomicBool>,
    host_bytes: AtomicU64,
    host_nanoseconds: AtomicU64,
}

/// How often each state has had an end. A thread borrows a set of counters for one batch.
#[derive(Default)]
pub struct Counters {
    on_host: Mutex<Vec<Vec<u64>>>,
    on_devices: Mutex<Vec<(Device, Buffer<u64>)>>,
}

/// A batch's place in a device's queue.
struct Turn<'a> {
    device: &'a Device,
    under_way: &'a AtomicUsize,
    tables: &'a Arc<Tables>,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.under_way.fetch_sub(1, Relaxed);
    }
}

impl Turn<'_> {
    fn run<R: Send + 'static>(
        &self,
        bytes: &[u8],
        body: impl FnOnce(&Job, &Tables, &Buffer<u8>) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        // A power of two keeps the sizes that the host's pool has to hold few.
        let mut pinned = Buffer::zeroed(self.device, bytes.len().next_power_of_two());
        pinned.overwrite()?[..bytes.len()].copy_from_slice(bytes);
        pinned.truncate(bytes.len())?;
        pinned.prefetch(self.device)?;
        let (job, tables) = (self.device.job("search a batch"), self.tables.clone());
        job.submit(move |job| body(job, &tables, &pinned)).wait()
    }
}

impl Places {
    pub fn new(automaton: Automaton) -> Self {
        Self {
            automaton,
            helpers: OnceLock::new(),
            has_devices: Arc::default(),
            host_bytes: AtomicU64::new(0),
            host_nanoseconds: AtomicU64::new(0),
        }
    }

    pub fn add(&self, devices: &[Device], sharing: Sharing) -> Result<()> {
        devices.iter().try_for_each(scan::load)?;
        let helpers = Helpers {
            tables: Arc::new(Tables::new(devices, &self.automaton)?),
            devices: devices.iter().map(|it| (it.clone(), 0.into())).collect(),
            sharing,
        };
        let added = self.helpers.set(helpers);
        self.has_devices.store(true, Relaxed);
        added.map_err(|_| Error::other("the scanner already has devices"))
    }

    /// A turn on the least busy device, unless the host is to search these bytes.
    fn turn(&self, bytes: &[u8]) -> Option<Turn<'_>> {
        // Only a huge line makes a larger batch, whose launch might outlast a display's watchdog.
        let helpers = self.helpers.get().filter(|_| bytes.len() <= PIECE_BYTES)?;
        let devices = helpers.devices.iter();
        let (device, under_way) = devices.min_by_key(|(_, under_way)| under_way.load(Relaxed))?;
        let has_room = under_way.fetch_add(1, Relaxed) < BATCHES_PER_DEVICE;
        let turn = Turn {
            device,
            under_way,
            tables: &helpers.tables,
        };
        (has_room || helpers.sharing == Sharing::DevicesOnly).then_some(turn)
    }

    fn on_host<R>(&self, bytes: &[u8], search: impl FnOnce() -> R) -> R {
        let start = Instant::now();
        let found = search();
        self.host_nanoseconds
            .fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
        self.host_bytes.fetch_add(bytes.len() as u64, Relaxed);
        found
    }

    pub fn host_seconds_per_byte(&self) -> f64 {
        self.host_nanoseconds.load(Relaxed) as f64
            / 1e9
            / self.host_bytes.load(Relaxed).max(1) as f64
    }

    pub fn count(&self, bytes: &[u8], counters: &Counters) -> Result<()> {
        let Some(turn) = self.turn(bytes) else {
            let (automaton, spare) = (&self.automaton, lock(&counters.on_host).pop());
            let mut visits = spare.unwrap_or_else(|| vec![0; automaton.counted_states()]);
            let own = automaton.context..bytes.len();
            self.on_host(bytes, || {
                automaton.transitions().count(bytes, own, &mut visits)
            });
            lock(&counters.on_host).push(visits);
            return Ok(());
        };
        let is_here = |(device, _): &mut (Device, _)| device == turn.device;
        let spare = lock(&counters.on_devices).extract_if(.., is_here).next();
        let mut visits = spare.map_or_else(|| turn.tables.counters(turn.device), |spare| spare.1);
        let visits = turn.run(bytes, move |job, tables, text| {
            tables.count(job, text, &mut visits).map(|()| visits)
        })?;
        lock(&counters.on_devices).push((turn.device.clone(), visits));
        Ok(())
    }

    /// Each word's count.
    pub fn total(&self, counters: &Counters) -> Result<Vec<u64>> {
        let (on_host, on_devices) = (lock(&counters.on_host), lock(&counters.on_devices));
        let on_devices = on_devices.iter().map(|(_, visits)| visits.read());
        let all = on_host
            .iter()
            .map(|visits| Ok(&visits[..]))
            .chain(on_devices);
        Ok(self.automaton.counts(&all.collect::<Result<Vec<_>>>()?))
    }

    /// Where words end, in order.
    pub fn ends(&self, bytes: &[u8]) -> Result<Vec<End>> {
        let Some(turn) = self.turn(bytes) else {
            let own = self.automaton.context..bytes.len();
            return Ok(self.on_host(bytes, || self.automaton.transitions().ends(bytes, own)));
        };
        let found = turn.run(bytes, |job, tables, text| tables.find(job, text))?;
        drop(turn);
        let mut ends: Vec<_> = found
            .read()?
            .iter()
            .map(|&[end, state]| (end as usize, state))
            .collect();
        ends.sort_unstable_by_key(|end| end.0);
        Ok(ends)
    }
}
