//! Groups one kernel's warps by their line in the kernel's own body.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::code::Code;
use crate::warps::Position;
use crate::{Place, SourceFrame, WarpState};

/// What makes two positions one place.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Site {
    Line(SourceFrame),
    /// The entry of a function, or an instruction.
    Address(u64),
}

/// A position, with its source looked up.
struct Spot {
    offset: u64,
    frames: Vec<SourceFrame>,
    place: usize,
    warps: u32,
}

#[derive(Default)]
pub struct Places {
    spots: BTreeMap<Position, Spot>,
    /// Indexes into `places`.
    sites: BTreeMap<(WarpState, Site), usize>,
    places: Vec<Place>,
}

impl Places {
    pub fn add_warp<'p>(
        &mut self,
        positions: impl Iterator<Item = &'p Position>,
        kernel_entry: u64,
        code: &Code<'_>,
    ) -> Option<()> {
        let mut reached = BTreeSet::new();
        for position in positions {
            if !self.spots.contains_key(position) {
                self.add_spot(position, kernel_entry, code)?;
            }
            let spot = self.spots.get_mut(position)?;
            spot.warps += 1;
            reached.insert(spot.place);
        }
        for place in reached {
            self.places[place].warps += 1;
        }
        Some(())
    }

    fn add_spot(&mut self, position: &Position, kernel_entry: u64, code: &Code<'_>) -> Option<()> {
        code.budget.spend(size_of::<Spot>() + size_of::<Place>())?;
        let mut corrected = position.clone();
        if let (WarpState::Running, Some(innermost)) = (position.state, corrected.stack.first_mut())
        {
            *innermost = code.within_loop_line(*innermost);
        }
        let (address, found) = locate(&corrected, kernel_entry, code);
        let site = match (found.frames.last(), position.state) {
            (Some(line), _) => Site::Line(line.clone()),
            (None, WarpState::Running) => Site::Address(code.function_at(address).unwrap_or(0)),
            (None, _) => Site::Address(address),
        };
        let place = *self.sites.entry((position.state, site)).or_insert_with(|| {
            self.places.push(Place {
                state: position.state,
                ..Place::default()
            });
            self.places.len() - 1
        });
        let spot = Spot {
            offset: found.offset,
            frames: found.frames,
            place,
            warps: 0,
        };
        self.spots.insert(position.clone(), spot);
        Some(())
    }

    pub fn finish(mut self) -> Vec<Place> {
        let mut spots: Vec<_> = self.spots.into_values().collect();
        spots.sort_by_key(|spot| (spot.place, Reverse(spot.warps)));
        for spots in spots.chunk_by(|a, b| a.place == b.place) {
            let mut inner = BTreeMap::new();
            for spot in spots {
                for frame in spot.frames.iter().rev().skip(1) {
                    *inner.entry(frame).or_insert(0) += u64::from(spot.warps);
                }
            }
            let mut inner: Vec<_> = inner.into_iter().collect();
            inner.sort_by_key(|&(_, warps)| Reverse(warps));
            let place = &mut self.places[spots[0].place];
            place.offset = spots[0].offset;
            place.frames = spots[0].frames.clone();
            place.inner_frames = inner.into_iter().map(|(frame, _)| frame.clone()).collect();
        }
        self.places
            .sort_by_key(|place| (place.state, Reverse(place.warps), place.offset));
        self.places
    }
}

/// The place of one position with no warps counted, and the address of its outermost frame.
pub fn locate(position: &Position, kernel_entry: u64, code: &Code<'_>) -> (u64, Place) {
    // Frames beyond the kernel's own are the driver's.
    let in_kernel = |&address: &u64| code.function_at(address) == Some(kernel_entry);
    let outermost = position.stack.iter().rposition(in_kernel);
    let stack = &position.stack[..=outermost.unwrap_or(position.stack.len() - 1)];
    let address = stack[stack.len() - 1];
    let frames: Vec<_> = stack
        .iter()
        .flat_map(|&address| code.frames(address))
        .collect();
    let place = Place {
        offset: address.saturating_sub(code.function_at(address).unwrap_or(kernel_entry)),
        inner_frames: frames[..frames.len().saturating_sub(1)].to_vec(),
        frames,
        warps: 0,
        state: position.state,
    };
    (address, place)
}
