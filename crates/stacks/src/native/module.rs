//! One mapping's file: its load bias and its unwind tables.

use std::ops::{Deref, Range};
use std::path::PathBuf;
use std::sync::Arc;

use framehop::ExplicitModuleSectionInfo;
use gimli::{
    BaseAddresses, EhFrame, EhFrameHdr, NativeEndian, RegisterRule, UnwindContext, UnwindSection,
};
use memmap2::{Mmap, UncheckedAdvice};
use object::{Object, ObjectSection, ObjectSegment};

use super::Mapping;
use crate::elf::{self, Elf};
use crate::memory::Memory;

enum Image {
    File(Mmap),
    /// The vDSO, which has no file.
    Copied(Vec<u8>),
}

impl Image {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::File(bytes) => bytes,
            Self::Copied(bytes) => bytes,
        }
    }
}

#[derive(Clone)]
pub struct Section {
    image: Arc<Image>,
    in_file: Range<usize>,
    address: u64,
}

impl Deref for Section {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.image
            .bytes()
            .get(self.in_file.clone())
            .unwrap_or_default()
    }
}

impl Section {
    fn addresses(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.len() as u64)
    }
}

pub struct Module {
    pub path: PathBuf,
    /// The run-time address minus the address that the file states.
    pub bias: u64,
    eh_frame: Option<Section>,
    eh_frame_hdr: Option<Section>,
}

/// What the unwind tables say of the function round an address.
pub struct Function {
    /// In run-time addresses.
    pub range: Range<u64>,
    /// The registers that are saved below its frame record.
    pub saved_bytes: u64,
}

impl Module {
    pub fn load(mapping: &Mapping, memory: Memory) -> Self {
        let path = mapping.reachable_path(memory.tid);
        let Range { start, end } = mapping.range;
        let image = match path.to_str() {
            Some("[vdso]") => Some(Image::Copied(memory.up_to(start, (end - start) as usize))),
            _ if path.is_absolute() => elf::map(&path).map(Image::File),
            _ => None,
        };
        let bias = start.wrapping_sub(mapping.file_offset);
        let mut module = Self {
            path,
            bias,
            eh_frame: None,
            eh_frame_hdr: None,
        };
        if let Some(image) = image {
            module.read_headers(mapping, &Arc::new(image));
        }
        module
    }

    fn read_headers(&mut self, mapping: &Mapping, image: &Arc<Image>) {
        let Ok(file) = Elf::parse(image.bytes()) else {
            return;
        };
        let mapped_end = mapping.file_offset + (mapping.range.end - mapping.range.start);
        let code = file.segments().find(|segment| {
            let (offset, size) = segment.file_range();
            segment.permissions().executable()
                && offset < mapped_end
                && mapping.file_offset < offset.saturating_add(size)
        });
        if let Some(code) = code {
            self.bias = self
                .bias
                .wrapping_add(code.file_range().0)
                .wrapping_sub(code.address());
        }
        let section = |name| {
            let section = file.section_by_name(name)?;
            let (offset, size) = section.file_range()?;
            let in_file = offset as usize..offset.checked_add(size)? as usize;
            Some(Section {
                image: Arc::clone(image),
                in_file,
                address: section.address(),
            })
        };
        self.eh_frame = section(".eh_frame");
        self.eh_frame_hdr = section(".eh_frame_hdr");
    }

    pub fn for_framehop(&self, mapping: &Mapping) -> framehop::Module<Section> {
        let sections = ExplicitModuleSectionInfo {
            base_svma: 0,
            text_svma: None,
            text: None,
            stubs_svma: None,
            stub_helper_svma: None,
            got_svma: None,
            unwind_info: None,
            eh_frame_svma: self.eh_frame.as_ref().map(Section::addresses),
            eh_frame: self.eh_frame.clone(),
            eh_frame_hdr_svma: self.eh_frame_hdr.as_ref().map(Section::addresses),
            eh_frame_hdr: self.eh_frame_hdr.clone(),
            debug_frame: None,
            text_segment_svma: None,
            text_segment: None,
        };
        framehop::Module::new(String::new(), mapping.range.clone(), self.bias, sections)
    }

    pub fn function(&self, run_time_address: u64) -> Option<Function> {
        let address = run_time_address.wrapping_sub(self.bias);
        let section = self.eh_frame.as_ref()?;
        let frames = EhFrame::new(section, NativeEndian);
        let mut bases = BaseAddresses::default().set_eh_frame(section.address);
        let entry = match &self.eh_frame_hdr {
            Some(index) => {
                bases = bases.set_eh_frame_hdr(index.address);
                let index = EhFrameHdr::new(index, NativeEndian).parse(&bases, 8).ok()?;
                index
                    .table()?
                    .fde_for_address(&frames, &bases, address, EhFrame::cie_from_offset)
            }
            None => frames.fde_for_address(&bases, address, EhFrame::cie_from_offset),
        }
        .ok()?;
        let mut context = UnwindContext::new();
        let row = entry
            .unwind_info_for_address(&frames, &bases, &mut context, address)
            .ok()?;
        let depths = row.registers().filter_map(|(_, rule)| match rule {
            RegisterRule::Offset(offset) => Some(offset.unsigned_abs()),
            _ => None,
        });
        Some(Function {
            range: entry.initial_address().wrapping_add(self.bias)
                ..entry.end_address().wrapping_add(self.bias),
            saved_bytes: depths.max().unwrap_or(0).saturating_sub(16),
        })
    }

    /// Gives back the pages that unwinding has touched.
    pub fn release_pages(&self) {
        if let Some(Image::File(bytes)) = self.eh_frame.as_ref().map(|section| &*section.image) {
            // SAFETY: the mapping is a read-only view of a file, so its pages come back unchanged.
            let _ = unsafe { bytes.unchecked_advise(UncheckedAdvice::DontNeed) };
        }
    }
}
