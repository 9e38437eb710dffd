//! One allocation, with the operations that still use it.

use std::sync::{Arc, Mutex};

use super::texture::TextureLayout;
use super::uses::Uses;
use crate::backend::{Backend, Executor, Gpu, Space, cpu};
use crate::schedule::engine::Engine;
use crate::schedule::label::Label;
use crate::schedule::lane::Fence;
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
    uses: Uses,
    textures: Mutex<Vec<(TextureLayout, u64)>>,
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
        let mut pending = self.uses.conflicts(true).into_iter();
        pending.all(|fence| Some(fence.lane.worker) == worker)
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

    pub fn uses(&self) -> &Uses {
        &self.allocation.uses
    }

    /// Waits on the host until the block may be read, or written.
    #[track_caller]
    pub fn settle(&self, writes: bool) -> Result<()> {
        for fence in self.uses().conflicts(writes) {
            fence.wait()?;
        }
        Ok(())
    }

    /// Whether a late or broken device may go on using it for good.
    pub fn is_stranded(self: &Arc<Self>) -> bool {
        // A second owner is a mover that missed its deadline before it could issue its copy.
        Arc::strong_count(self) > 1 || self.uses().conflicts(true).iter().any(Fence::is_stranded)
    }

    /// Makes room for the textures of one launch. Only the device's worker calls this.
    pub fn limit_textures(&self, engine: &Engine, gpu: &dyn Gpu) -> Result<()> {
        if lock(&self.allocation.textures).len() < MAX_TEXTURES {
            return Ok(());
        }
        engine.synchronize()?;
        let label = &Label::Other("destroying textures");
        engine.call(label, |_| self.allocation.destroy_textures(gpu))
    }

    /// A texture over the block, made at first use. Only the device's worker calls this.
    pub fn texture(&self, engine: &Engine, gpu: &dyn Gpu, layout: TextureLayout) -> Result<u64> {
        let textures = &self.allocation.textures;
        if let Some((_, texture)) = lock(textures).iter().find(|(known, _)| *known == layout) {
            return Ok(*texture);
        }
        let label = &Label::Other("making a texture");
        let texture = engine.call(label, |_| gpu.create_texture(self.address(), &layout))?;
        engine.core.tally.textures_created.add(1);
        lock(textures).push((layout, texture));
        Ok(texture)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let allocation = std::mem::take(&mut self.allocation);
        // Pooled, a stopgap would slow the transfers of a device that has recovered.
        if allocation.pageable && allocation.is_idle_but_for(None) {
            // SAFETY: it came from the heap, nothing uses it, and this was its only owner.
            return unsafe { cpu::heap_free(allocation.address, allocation.bytes) };
        }
        self.device.core().pool(self.space).put(allocation);
    }
}
