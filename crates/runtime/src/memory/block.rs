//! One allocation, with the operations that still use it.

use std::sync::{Arc, Mutex};

use super::texture::TextureLayout;
use crate::backend::{Backend, Executor, Gpu, Space, cpu};
use crate::schedule::engine::Engine;
use crate::schedule::lane::{Fence, Label, Lane};
use crate::sync::lock;
use crate::{Device, Result};

/// A block that serves images of ever new sizes must not gather textures without end.
const MAX_TEXTURES: usize = 32;

/// Dropping it leaks the memory. Only [`Allocation::free`] gives it back.
#[derive(Default)]
pub(crate) struct Allocation {
    address: usize,
    pub bytes: usize,
    /// From the heap and not from the backend.
    pageable: bool,
    uses: Mutex<Uses>,
    textures: Mutex<Vec<(TextureLayout, u64)>>,
}

#[derive(Default)]
struct Uses {
    write: Option<Fence>,
    /// The last read on each lane since that write.
    reads: Vec<Fence>,
}

impl Uses {
    fn pending(&self, with_reads: bool) -> impl Iterator<Item = &Fence> {
        let reads = self.reads.iter().filter(move |_| with_reads);
        self.write
            .iter()
            .chain(reads)
            .filter(|fence| !fence.has_passed())
    }
}

impl Allocation {
    pub fn new(address: usize, bytes: usize, pageable: bool) -> Self {
        Self {
            address,
            bytes,
            pageable,
            ..Self::default()
        }
    }

    pub fn is_idle_but_for(&self, worker: Option<u64>) -> bool {
        let uses = lock(&self.uses);
        uses.pending(true)
            .all(|fence| Some(fence.lane.worker) == worker)
    }

    /// `backend` and `space` must be those of the pool that it came from.
    pub fn free(self, backend: &dyn Backend, space: Space) -> Result<()> {
        assert!(self.is_idle_but_for(None));
        if let Executor::Kernels(gpu) = backend.executor() {
            self.destroy_textures(gpu)?;
        }
        // SAFETY: nothing uses the memory, and this consumes its only owner.
        unsafe {
            if self.pageable {
                cpu::heap_free(self.address, self.bytes);
                return Ok(());
            }
            backend.free(space, self.address, self.bytes)
        }
    }

    /// Every launch that reads the memory must have ended.
    fn destroy_textures(&self, gpu: &dyn Gpu) -> Result<()> {
        let mut textures = std::mem::take(&mut *lock(&self.textures)).into_iter();
        // SAFETY: both callers have waited for the launches.
        textures.try_for_each(|(_, texture)| unsafe { gpu.destroy_texture(texture) })
    }
}

/// An allocation on loan from its pool. It goes back on drop, with no driver call and no wait.
pub(crate) struct Block {
    pub device: Device,
    space: Space,
    allocation: Allocation,
}

impl Block {
    pub fn new(device: Device, space: Space, allocation: Allocation) -> Self {
        Self {
            device,
            space,
            allocation,
        }
    }

    pub fn address(&self) -> usize {
        self.allocation.address
    }

    pub fn bytes(&self) -> usize {
        self.allocation.bytes
    }

    /// What a read or a write must wait for. A lane keeps its own order, so its fences are left out.
    pub fn conflicts(&self, writes: bool, lane: Option<&Arc<Lane>>) -> Vec<Fence> {
        let uses = lock(&self.allocation.uses);
        let elsewhere = |fence: &&Fence| lane.is_none_or(|lane| !Arc::ptr_eq(lane, &fence.lane));
        uses.pending(writes).filter(elsewhere).cloned().collect()
    }

    /// Waits on the host until the block may be read, or written.
    #[track_caller]
    pub fn settle(&self, writes: bool) -> Result<()> {
        for fence in self.conflicts(writes, None) {
            fence.wait()?;
        }
        Ok(())
    }

    /// Whether a late or broken device may go on using it for good.
    pub fn is_stranded(self: &Arc<Self>) -> bool {
        // A second owner is a mover that missed its deadline before it could issue its copy.
        Arc::strong_count(self) > 1 || self.conflicts(true, None).iter().any(Fence::is_stranded)
    }

    /// Notes an operation that was ordered after the block's conflicts.
    pub fn note_use(&self, lane: &Arc<Lane>, number: u64, writes: bool) {
        let Uses { write, reads } = &mut *lock(&self.allocation.uses);
        let on_lane = |fence: &&mut Fence| Arc::ptr_eq(&fence.lane, lane);
        let known = match writes {
            true => {
                reads.clear();
                write.iter_mut().find(on_lane)
            }
            false => reads.iter_mut().find(on_lane),
        };
        if let Some(fence) = known {
            fence.number = number;
            return;
        }
        let fence = Fence {
            lane: lane.clone(),
            number,
        };
        if writes {
            *write = Some(fence);
        } else {
            reads.retain(|fence| !fence.has_passed());
            reads.push(fence);
        }
    }

    /// Makes room for the textures of one launch. Only the device's worker calls this.
    pub fn limit_textures(&self, engine: &Engine, gpu: &dyn Gpu) -> Result<()> {
        if lock(&self.allocation.textures).len() < MAX_TEXTURES {
            return Ok(());
        }
        engine.synchronize()?;
        let label = Label::Other("destroying textures");
        engine.call(&label, |_| self.allocation.destroy_textures(gpu))
    }

    /// A texture over the block, made at first use. Only the device's worker calls this.
    pub fn texture(&self, engine: &Engine, gpu: &dyn Gpu, layout: TextureLayout) -> Result<u64> {
        let textures = &self.allocation.textures;
        if let Some((_, texture)) = lock(textures).iter().find(|(known, _)| *known == layout) {
            return Ok(*texture);
        }
        let label = Label::Other("making a texture");
        let texture = engine.call(&label, |_| gpu.create_texture(self.address(), &layout))?;
        engine.core.tally.textures_created.add(1);
        lock(textures).push((layout, texture));
        Ok(texture)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let allocation = std::mem::take(&mut self.allocation);
        self.device.core().pool(self.space).put(allocation);
    }
}
