//! One range of items, shared out over all devices as they ask for more.

use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use crate::{Error, Handle, Job, Progress, Result, Runtime};

/// Items that are handed out once each. Give it to [`Job::sliced`], or [`take`](Self::take) from it.
#[derive(Clone, Debug)]
pub struct Work(Arc<Cursor>);

#[derive(Debug)]
struct Cursor {
    all: Range<u64>,
    next: AtomicU64,
    done: AtomicU64,
}

impl Work {
    /// The next items, at least one and at most `limit`, or `None` when all are handed out.
    pub fn take(&self, limit: u64) -> Option<Range<u64>> {
        let end = self.0.all.end;
        let after = |start: u64| start.saturating_add(limit.max(1)).min(end);
        let advance = |start| (start < end).then(|| after(start));
        let start = self.0.next.fetch_update(Relaxed, Relaxed, advance).ok()?;
        Some(start..after(start))
    }

    pub(crate) fn note_done(&self, items: u64) -> Progress {
        Progress {
            done: self.0.done.fetch_add(items, Relaxed) + items,
            total: self.0.all.end.saturating_sub(self.0.all.start),
        }
    }
}

impl From<Range<u64>> for Work {
    fn from(all: Range<u64>) -> Self {
        let (next, done) = (AtomicU64::new(all.start), AtomicU64::new(0));
        Self(Arc::new(Cursor { all, next, done }))
    }
}

impl From<&Work> for Work {
    fn from(work: &Work) -> Self {
        work.clone()
    }
}

/// Ends the handing out when one device fails or panics, since the result is lost anyway.
struct StopUnlessForgotten<'a>(&'a Work);

impl Drop for StopUnlessForgotten<'_> {
    fn drop(&mut self) {
        self.0.take(u64::MAX);
    }
}

impl Runtime {
    /// Runs `body` as one job on every device, all drawing on the same `items`, so that a faster
    /// device does more. The results come in the order of the devices.
    ///
    /// Devices that refuse work at the time of the call are left out, unless all do. The first
    /// failure fails the whole, and so do items that no job took.
    #[track_caller]
    pub fn spread<R, F>(&self, items: Range<u64>, body: F) -> Spread<R>
    where
        R: Send + 'static,
        F: Fn(&Job, &Work) -> Result<R> + Send + Sync + 'static,
    {
        let (work, body) = (Work::from(items), Arc::new(body));
        let mut devices: Vec<_> = self.devices().iter().collect();
        devices.retain(|device| device.status().is_ok());
        if devices.is_empty() {
            devices.push(self.device());
        }
        let mut handles = Vec::new();
        for device in devices {
            let (work, body) = (work.clone(), body.clone());
            handles.push(device.job(std::any::type_name::<F>()).submit(move |job| {
                let stop = StopUnlessForgotten(&work);
                let result = body(job, &work)?;
                std::mem::forget(stop);
                Ok(result)
            }));
        }
        let results = Vec::new();
        Spread {
            work,
            handles,
            results,
        }
    }
}

/// The jobs of [`Runtime::spread`]. It is used like a [`Handle`].
#[must_use = "wait for the jobs, or await them, to get their results"]
#[derive(Debug)]
pub struct Spread<R: 'static> {
    work: Work,
    handles: Vec<Handle<R>>,
    results: Vec<R>,
}

impl<R: 'static> Spread<R> {
    /// Blocks until every device has finished, or one has failed.
    pub fn wait(mut self) -> Result<Vec<R>> {
        while !self.handles.is_empty() {
            let result = self.handles.remove(0).wait();
            self.accept(result)?;
        }
        self.conclude()
    }

    /// Blocks for at most `timeout`, and says whether [`wait`](Self::wait) would now return at once.
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        let start = Instant::now();
        let mut handles = self.handles.iter();
        handles.all(|handle| handle.wait_timeout(timeout.saturating_sub(start.elapsed())))
    }

    /// The items of the slices that have ended, on all devices together.
    pub fn progress(&self) -> Progress {
        self.work.note_done(0)
    }

    /// Cancels every job, as [`Handle::cancel`] does.
    pub fn cancel(&self) {
        self.handles.iter().for_each(Handle::cancel);
    }

    fn accept(&mut self, result: Result<R>) -> Result<()> {
        let result = result.inspect_err(|_| self.cancel())?;
        self.results.push(result);
        Ok(())
    }

    fn conclude(&mut self) -> Result<Vec<R>> {
        match self.work.take(u64::MAX) {
            Some(left) => Err(Error::invalid(format!("no job took the items {left:?}"))),
            None => Ok(std::mem::take(&mut self.results)),
        }
    }
}

impl<R> Unpin for Spread<R> {}

impl<R: 'static> Future for Spread<R> {
    type Output = Result<Vec<R>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        while let Some(handle) = self.handles.first_mut() {
            let result = ready!(Pin::new(handle).poll(context));
            drop(self.handles.remove(0));
            self.accept(result)?;
        }
        Poll::Ready(self.conclude())
    }
}
