//! Groups the sites that hold memory by the line that tells them apart.

use crate::Location;
use crate::blame::{AllocationWrappers, Stack, locate};
use crate::frameworks::Role;
use crate::words::place;
use cuwhy_recording::{Holding, Process};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// Where a site's memory was asked for.
#[derive(Clone, Default, PartialEq)]
pub struct Origin {
    /// The telling line, and then its callers.
    pub lines: Vec<Location>,
    /// What that line had called, where it is only a way into somebody else's code.
    pub within: Option<String>,
}

/// The sites of one line.
pub struct Group<'a> {
    /// That of its largest site, which comes first.
    pub origin: &'a Origin,
    pub sites: Vec<&'a Holding>,
    pub bytes: u64,
    pub blocks: u64,
}

pub struct Origins(FxHashMap<u64, Origin>);

impl Origin {
    fn of(stack: &Stack) -> Origin {
        let within = if stack.calls(Role::BlasWorkspace) {
            Some("cuBLAS's workspace".into())
        } else if stack.calls(Role::Nccl) {
            Some("NCCL's buffers".into())
        } else if stack.calls(Role::Backward) {
            Some("the backward pass".into())
        } else if stack.calls(Role::Optimizer) {
            Some("the optimizer".into())
        } else {
            stack.package_line().as_ref().map(place)
        };
        let lines = stack.chain().map(|(_, frame)| locate(frame)).collect();
        Origin { lines, within }
    }

    pub fn location(&self) -> Option<Location> {
        self.lines.first().cloned()
    }

    /// `train.py:12`, or `train.py:12 (in modeling_llama.py:381)`.
    pub fn name(&self) -> String {
        let line = match self.lines.first() {
            Some(line) if line.line.is_some() => place(line),
            Some(line) => format!("code {}", place(line)),
            None => "code without a line of yours".into(),
        };
        match &self.within {
            Some(within) => format!("{line} (in {within})"),
            None => line,
        }
    }
}

impl Origins {
    /// `known` are all the sites of one moment, since a wrapper shows only from its many callers.
    pub fn new(process: &Process, known: &[Holding], more: impl Iterator<Item = u64>) -> Origins {
        let wrappers = AllocationWrappers::new(process, known);
        let sites = known.iter().map(|holding| holding.site).chain(more);
        let origin = |site| (site, Origin::of(&wrappers.stack(process, site)));
        Origins(sites.map(origin).collect())
    }

    pub fn of(&self, site: u64) -> Option<&Origin> {
        self.0.get(&site)
    }

    /// Those with the most `size` first. Sites are alike if their origins have the same `key`.
    pub fn group<'a, K: std::hash::Hash + Eq>(
        &'a self,
        sites: impl IntoIterator<Item = &'a Holding>,
        size: impl Fn(&Holding) -> u64,
        key: impl Fn(&'a Origin) -> K,
    ) -> Vec<Group<'a>> {
        let mut sites = Vec::from_iter(sites.into_iter().filter(|holding| size(holding) > 0));
        sites.sort_by_key(|holding| Reverse(size(holding)));
        let (mut groups, mut places) = (Vec::<Group>::new(), FxHashMap::default());
        for (holding, origin) in sites
            .into_iter()
            .filter_map(|one| Some((one, self.of(one.site)?)))
        {
            let place = *places.entry(key(origin)).or_insert_with(|| {
                groups.push(Group {
                    origin,
                    sites: Vec::new(),
                    bytes: 0,
                    blocks: 0,
                });
                groups.len() - 1
            });
            let group = &mut groups[place];
            group.sites.push(holding);
            group.bytes = group.bytes.saturating_add(size(holding));
            group.blocks = group.blocks.saturating_add(holding.blocks);
        }
        groups.sort_by_key(|group| Reverse(group.bytes));
        groups
    }

    /// Who holds the most, by line and by what the line had called.
    pub fn holders<'a>(&'a self, sites: &'a [Holding]) -> Vec<Group<'a>> {
        let key = |origin: &'a Origin| (origin.lines.first(), &origin.within);
        self.group(sites, |holding| holding.bytes, key)
    }
}
