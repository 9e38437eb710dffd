//! Walks one device's blocks, sorts them into launches and finds the first fault.

use std::collections::BTreeMap;

use crate::budget::Budget;
use crate::code::Code;
use crate::places::{self, Places};
use crate::sass::Instruction;
use crate::sections::Entry;
use crate::tables::{self, Block, Grid, Sm};
use crate::warps::{self, Path, Position};
use crate::{Device, Fault, Kernel, Place, WarpState, exception, names};

/// Contexts number their grids separately, so the ID alone may not tell two launches apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct LaunchKey {
    grid_id: Option<u64>,
    entry_address: u64,
}

#[derive(Default)]
struct Residents {
    blocks: u32,
    warps: u32,
    places: Places,
}

/// What is known of a fault.
struct Culprit {
    exception: u32,
    launch: Option<LaunchKey>,
    position: Option<Position>,
    block: Option<[u32; 3]>,
    thread: Option<[u32; 3]>,
}

struct Survey<'a> {
    code: Code<'a>,
    grids: BTreeMap<LaunchKey, Grid<'a>>,
    launches: BTreeMap<LaunchKey, Residents>,
    culprit: Option<Culprit>,
    faulted_warps: BTreeMap<(LaunchKey, Position), u32>,
}

/// `None` when the budget is spent.
pub fn summarize(entry: Entry<'_>, budget: &Budget) -> Option<Device> {
    let device = tables::Device(entry);
    let key = |grid: Grid<'_>| LaunchKey {
        grid_id: Some(grid.id()),
        entry_address: grid.entry_address(),
    };
    budget.spend(size_of::<Device>())?;
    let mut survey = Survey {
        code: Code::load(device, budget),
        grids: device.grids().map(|grid| (key(grid), grid)).collect(),
        launches: BTreeMap::new(),
        culprit: None,
        faulted_warps: BTreeMap::new(),
    };
    for sm in device.sms() {
        for block in sm.blocks() {
            survey.add_block(sm, block)?;
        }
    }
    let culprit = survey
        .culprit
        .take()
        .or_else(|| survey.departed_culprit(device));
    let fault = culprit.map(|culprit| survey.fault(culprit));
    let launches = std::mem::take(&mut survey.launches).into_iter();
    Some(Device {
        index: device.id(),
        name: device.name(budget).unwrap_or_default(),
        architecture: device.architecture(),
        kernels: launches
            .map(|(key, residents)| survey.kernel(key, residents))
            .collect(),
        fault,
    })
}

impl Survey<'_> {
    fn add_block(&mut self, sm: Sm<'_>, block: Block<'_>) -> Option<()> {
        let warps = warps::observe(sm, block, &self.code);
        let launch = self.launch_of(block, &warps);
        if !self.launches.contains_key(&launch) {
            self.code
                .budget
                .spend(size_of::<Kernel>() + size_of::<Residents>())?;
        }
        let residents = self.launches.entry(launch).or_default();
        residents.blocks += 1;
        for paths in &warps {
            residents.warps += 1;
            let positions = paths.iter().map(|path| &path.position);
            residents
                .places
                .add_warp(positions, launch.entry_address, &self.code)?;
        }
        for path in warps.into_iter().flatten() {
            let Some(exception) = path.exception else {
                continue;
            };
            *self
                .faulted_warps
                .entry((launch, path.position.clone()))
                .or_default() += 1;
            let culprit = Culprit {
                exception,
                launch: Some(launch),
                position: Some(path.position),
                block: Some(block.index()),
                thread: Some(path.first_thread),
            };
            if self
                .culprit
                .as_ref()
                .is_none_or(|first| culprit.order() < first.order())
            {
                self.culprit = Some(culprit);
            }
        }
        Some(())
    }

    fn launch_of(&self, block: Block<'_>, warps: &[Vec<Path>]) -> LaunchKey {
        let key = |entry_address| LaunchKey {
            grid_id: Some(block.grid_id()),
            entry_address,
        };
        let outermost = warps
            .iter()
            .flatten()
            .filter_map(|path| path.position.stack.last());
        let by_code = outermost
            .filter_map(|&address| self.code.kernel_at(address))
            .next();
        let by_code = key(by_code.unwrap_or(0));
        if self.grids.contains_key(&by_code) {
            return by_code;
        }
        let by_id = self.grids.range(key(0)..=key(u64::MAX)).next();
        by_id.map_or(by_code, |(&launch, _)| launch)
    }

    /// A store does not hold its warp back, so only the SM may remember the fault.
    fn departed_culprit(&self, device: tables::Device<'_>) -> Option<Culprit> {
        let faulted = device
            .sms()
            .filter(|sm| sm.exception().is_some() || sm.error_pc().is_some());
        let sm = faulted.min_by_key(|sm| sm.error_pc().is_none())?;
        let entry = sm
            .error_pc()
            .and_then(|address| self.code.kernel_at(address));
        // The guilty grid may have ended too, so a resident one is blamed only when it runs that code.
        let launch = entry.map(|entry_address| {
            let mut suspects = self
                .grids
                .keys()
                .filter(|grid| grid.entry_address == entry_address);
            match (suspects.next(), suspects.next()) {
                (Some(&only), None) => only,
                _ => LaunchKey {
                    grid_id: None,
                    entry_address,
                },
            }
        });
        Some(Culprit {
            exception: sm.exception().unwrap_or(exception::UNKNOWN),
            launch,
            position: sm.error_pc().map(|address| Position {
                state: WarpState::Faulted,
                stack: vec![address],
            }),
            block: None,
            thread: None,
        })
    }

    fn fault(&mut self, culprit: Culprit) -> Fault {
        let address = culprit.position.as_ref().map(|position| position.stack[0]);
        let at_trap = address.is_some_and(|at| self.code.instruction(at) == Instruction::Trap);
        let (kind, description) = exception::describe(culprit.exception, at_trap);
        let kernel = culprit.launch.map(|launch| {
            self.launches.entry(launch).or_default();
            self.launches.range(..launch).count()
        });
        let place = culprit.position.and_then(|position| {
            // A jump into nowhere is no place, unless a kernel gives it something to count from.
            let entry = culprit.launch.map(|launch| launch.entry_address);
            let entry = entry.or_else(|| self.code.function_at(position.stack[0]))?;
            let (_, place) = places::locate(&position, entry, &self.code);
            let warps = culprit
                .launch
                .and_then(|launch| self.faulted_warps.get(&(launch, position)));
            Some(Place {
                warps: warps.copied().unwrap_or(0),
                ..place
            })
        });
        Fault {
            kind,
            description,
            kernel,
            place,
            block: culprit.block,
            thread: culprit.thread,
        }
    }

    fn kernel(&self, key: LaunchKey, residents: Residents) -> Kernel {
        let grid = self.grids.get(&key).copied();
        let symbol = self.code.symbol(key.entry_address).unwrap_or_default();
        let places = residents.places.finish();
        Kernel {
            name: names::signature(&symbol, self.code.budget).unwrap_or_default(),
            symbol,
            grid_id: key.grid_id,
            grid: grid.map(Grid::shape),
            block: grid.map(Grid::block_shape),
            entry_address: key.entry_address,
            parameters: grid
                .map(|grid| grid.parameters().to_vec())
                .unwrap_or_default(),
            host_thread: grid.and_then(Grid::host_thread),
            resident_blocks: residents.blocks,
            resident_warps: residents.warps,
            has_lines: places.iter().any(|place| !place.frames.is_empty())
                || !self.code.frames(key.entry_address).is_empty(),
            places,
        }
    }
}

impl Culprit {
    /// Launch order, then block and thread as CUDA counts them, whichever SM they ran on.
    fn order(&self) -> impl Ord + use<> {
        let zyx = |index: Option<[u32; 3]>| index.map(|[x, y, z]| [z, y, x]);
        (self.launch, zyx(self.block), zyx(self.thread))
    }
}
