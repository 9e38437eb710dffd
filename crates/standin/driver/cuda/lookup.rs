//! `cuGetProcAddress`, and the other functions that work before `cuInit`.

use crate::errors::{INVALID_VALUE, NOT_FOUND};
use crate::machine::DRIVER_VERSION;
use crate::pointers::{In, Out};
use crate::{call, captures, contexts, copies, devices, errors, events};
use crate::{graphs, launches, memory, modules, streams};

pub struct Export {
    pub name: &'static str,
    pub since: i32,
    /// The function for the legacy default stream, then any for per-thread ones.
    pub variants: &'static [*const ()],
}

impl Export {
    fn unversioned_name(&self) -> &str {
        self.name.split('_').next().unwrap_or(self.name)
    }
}

macro_rules! early {
    ($($module:ident::$name:ident @$since:literal,)*) => {
        &[$(Export {
            name: stringify!($name),
            since: $since,
            variants: &[$module::$name as *const ()],
        }),*]
    };
}

const TABLES: &[&[Export]] = &[
    early! {
        call::cuInit @2000,
        errors::cuGetErrorName @6000,
        errors::cuGetErrorString @6000,
        self::cuDriverGetVersion @2020,
        self::cuGetProcAddress @11030,
        self::cuGetProcAddress_v2 @12000,
    },
    captures::EXPORTS,
    contexts::EXPORTS,
    copies::EXPORTS,
    devices::EXPORTS,
    errors::EXPORTS,
    events::EXPORTS,
    graphs::EXPORTS,
    launches::EXPORTS,
    memory::EXPORTS,
    modules::EXPORTS,
    streams::EXPORTS,
];

const PER_THREAD_DEFAULT_STREAM: u64 = 2;
const FOUND: u32 = 0;
const SYMBOL_NOT_FOUND: u32 = 1;
const VERSION_NOT_SUFFICIENT: u32 = 2;

fn find(name: &str, version: i32, flags: u64) -> Result<*const (), u32> {
    let all = TABLES.iter().copied().flatten();
    let mut named = all.filter(|e| e.unversioned_name() == name).peekable();
    named.peek().ok_or(SYMBOL_NOT_FOUND)?;
    let offered = named.filter(|export| export.since <= version);
    let newest = offered.max_by_key(|export| export.since);
    let variants = newest.ok_or(VERSION_NOT_SUFFICIENT)?.variants;
    let per_thread = flags == PER_THREAD_DEFAULT_STREAM;
    Ok(variants[if per_thread { variants.len() - 1 } else { 0 }])
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(out: Out<i32>) -> i32 {
    out.set(DRIVER_VERSION);
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuGetProcAddress(name: In<u8>, out: Out<*const ()>, version: i32, flags: u64) -> i32 {
    let found = find(&name.text().unwrap_or_default(), version, flags);
    out.set(found.unwrap_or(std::ptr::null()));
    found.map_or(NOT_FOUND, |_| 0)
}

/// Unlike the first version, this one succeeds for an unknown name.
#[unsafe(no_mangle)]
extern "C" fn cuGetProcAddress_v2(
    name: In<u8>,
    out: Out<*const ()>,
    version: i32,
    flags: u64,
    status: Out<u32>,
) -> i32 {
    let Some(name) = name.text().filter(|_| version <= DRIVER_VERSION) else {
        return INVALID_VALUE;
    };
    let found = find(&name, version, flags);
    out.set(found.unwrap_or(std::ptr::null()));
    status.set(found.err().unwrap_or(FOUND));
    0
}
