//! Memory that knows where it is valid.
//!
//! A [`storage::Storage`] decides which copies to make. Each of its replicas is a [`block::Block`]
//! from a [`pool::Pool`], which remembers the operations that still use it, whoever owns it next.

pub(crate) mod block;
pub(crate) mod buffer;
pub(crate) mod image;
#[cfg(feature = "image")]
mod image_crate;
pub(crate) mod pixels;
pub(crate) mod pool;
pub(crate) mod storage;
pub(crate) mod texture;
mod uses;

use std::fmt;
use std::sync::Arc;

use self::storage::Storage;

/// A [`Buffer`](crate::Buffer) or an [`Image`](crate::Image).
pub trait Memory: Stored + 'static {
    /// How the host and CPU twins read it: a slice, or [`Pixels`](crate::Pixels).
    type View<'a>: Send;
    /// How they write it: a mutable slice, or [`PixelsMut`](crate::PixelsMut).
    type ViewMut<'a>: Send;

    #[doc(hidden)]
    fn view(bytes: &[u8], layout: Layout) -> Self::View<'_>;
    #[doc(hidden)]
    fn view_mut(bytes: &mut [u8], layout: Layout) -> Self::ViewMut<'_>;
}

/// The half of [`Memory`] that seals it.
pub trait Stored {
    /// The sizes of the kernel parameters that it becomes.
    const PARAMETER_SIZES: &[usize];
    fn storage(&self) -> &Storage;
    fn storage_mut(&mut self) -> StorageMut<'_>;
    fn layout(&self) -> Layout;
}

/// Opaque, so that code outside cannot swap the storage of two buffers of different sizes.
pub struct StorageMut<'a>(pub(crate) &'a mut Arc<Storage>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Flat { len: usize },
    Pitched(Extent),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    pub(crate) width: usize,
    pub(crate) height: usize,
    pub(crate) pitch_bytes: usize,
}

impl Layout {
    pub(crate) fn extent(self) -> Extent {
        match self {
            Self::Flat { .. } => Extent::default(),
            Self::Pitched(extent) => extent,
        }
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flat { len } => write!(f, "{len} elements"),
            Self::Pitched(extent) => write!(f, "{}×{} pixels", extent.width, extent.height),
        }
    }
}

/// The bytes of `count` elements. What overflows is more than any allocation will give.
pub(crate) fn bytes_of<T>(count: usize) -> usize {
    const {
        assert!(size_of::<T>() > 0, "elements must have a size");
        assert!(
            align_of::<T>() <= 256,
            "elements may be aligned to 256 bytes at most"
        );
    }
    count.saturating_mul(size_of::<T>())
}
