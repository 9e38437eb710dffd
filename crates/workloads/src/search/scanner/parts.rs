//! Searching batches on all cores, and handing out their results in order.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::thread;

use cuwhy_runtime::{Error, Result};

use super::place::Places;
use super::text::{Batch, Cut, Cutter, Text};
use crate::devices::lock;

/// The batches that may wait to be handed out, for each thread. It bounds the memory.
const BATCHES_PER_THREAD: usize = 4;

/// What was found in a stretch of one text.
#[derive(Debug)]
#[non_exhaustive]
pub struct Part<R> {
    /// The text's index in the list.
    pub text: usize,
    /// The length of the stretch.
    pub bytes: u64,
    /// Whether no more of this text follows.
    pub is_last: bool,
    /// Whether the text begins here, with the mark of UTF-16. It is searched as bytes all the same.
    pub is_utf16: bool,
    /// What was found, or why the rest of the text cannot be read.
    pub result: io::Result<R>,
}

impl<R> Part<R> {
    pub(super) fn map<S>(self, convert: impl FnOnce(R) -> S) -> Part<S> {
        Part {
            text: self.text,
            bytes: self.bytes,
            is_last: self.is_last,
            is_utf16: self.is_utf16,
            result: self.result.map(convert),
        }
    }
}

type Search<R> = Box<dyn Fn(&mut Batch) -> Result<Vec<Part<R>>> + Send + Sync>;
type Searched<R> = thread::Result<Result<Vec<Part<R>>>>;

/// A search that is under way. Dropping it stops the search.
pub struct Parts<R> {
    batches: Receiver<Receiver<Searched<R>>>,
    ready: std::vec::IntoIter<Part<R>>,
    cutter: Cutter,
    /// It is `None` once the search has stopped.
    search: Arc<RwLock<Option<Search<R>>>>,
}

impl<R: Send + 'static> Parts<R> {
    /// `search` takes a batch's parts, and leaves its bytes to be used again.
    pub(super) fn start(
        texts: Vec<Text>,
        cut: Cut,
        places: &Places,
        search: impl Fn(&mut Batch) -> Result<Vec<Part<R>>> + Send + Sync + 'static,
    ) -> Result<Self> {
        // Not the global pool, since these threads wait for files and devices.
        let threads = rayon::ThreadPoolBuilder::new().thread_name(|n| format!("cuwhy-search-{n}"));
        let threads = threads.build().map_err(Error::other)?;
        let (in_order, batches) = sync_channel(BATCHES_PER_THREAD * threads.current_num_threads());
        let this = Self {
            batches,
            ready: Vec::new().into_iter(),
            cutter: Cutter {
                cut,
                context: places.automaton.context,
                has_devices: places.has_devices.clone(),
                first_wanted: Arc::default(),
            },
            search: Arc::new(RwLock::new(Some(Box::new(search)))),
        };
        let (cutter, search, spare) = (
            this.cutter.clone(),
            this.search.clone(),
            Mutex::new(Vec::new()),
        );
        let work = Arc::new(move |slices| {
            let bytes = lock(&spare).pop().unwrap_or_default();
            let mut batch = cutter.read(slices, bytes);
            let search = search.read().unwrap_or_else(PoisonError::into_inner);
            let search = search.as_ref().filter(|_| !batch.parts.is_empty());
            let parts = search.map_or(Ok(Vec::new()), |search| search(&mut batch));
            lock(&spare).push(batch.bytes);
            parts
        });
        let send = move |slices| {
            let ((done, result), work) = (sync_channel(1), work.clone());
            in_order.send(result).ok()?;
            threads.spawn(move || drop(done.send(catch_unwind(AssertUnwindSafe(|| work(slices))))));
            Some(())
        };
        // Nothing waits for this thread, since a pipe may keep it for good.
        let (cutter, planner) = (
            this.cutter.clone(),
            thread::Builder::new().name("cuwhy-search".into()),
        );
        planner.spawn(move || cutter.plan(texts, send))?;
        Ok(this)
    }

    /// The next part of the text with this index, or `None` after its last. What is left of the
    /// texts before it is skipped.
    pub fn next_of(&mut self, text: usize) -> Result<Option<Part<R>>> {
        if self.cutter.first_wanted.fetch_max(text, Relaxed) > text {
            return Ok(None);
        }
        loop {
            if let Some(part) = self.ready.find(|part| part.text == text) {
                self.cutter
                    .first_wanted
                    .store(text + usize::from(part.is_last), Relaxed);
                return Ok(Some(part));
            }
            let batch = self.batches.recv().and_then(|batch| batch.recv());
            let batch =
                batch.map_err(|_| Error::other(format!("the search ended before text {text}")))?;
            self.ready = batch
                .unwrap_or_else(|panic| resume_unwind(panic))?
                .into_iter();
        }
    }
}

impl<R> Drop for Parts<R> {
    /// Waits for the searches that have begun, so that no thread holds a device as the program exits.
    fn drop(&mut self) {
        self.cutter.first_wanted.store(usize::MAX, Relaxed);
        *self.search.write().unwrap_or_else(PoisonError::into_inner) = None;
    }
}
