//! The modules and functions that one worker has loaded.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use super::kernel::Declared;
use super::module::Code;
use super::ptx::Outline;
use super::shape::Resolved;
use crate::backend::{Executor, FunctionInfo, Raw};
use crate::schedule::engine::Engine;
use crate::schedule::label::Label;
use crate::{Error, Module, Result};

/// The shared memory that every kernel may have without asking.
pub(super) const SHARED_WITHOUT_ASKING: usize = 48 << 10;

/// The module, and the addresses of the static name and of the static sizes, with their number.
type DeclarationKey = (u64, usize, usize, usize);

#[derive(Default)]
pub(crate) struct Modules {
    loaded: RefCell<BTreeMap<u64, Rc<Loaded>>>,
    /// The declarations that were found to fit, so that a launch compares no names or sizes.
    checked: RefCell<BTreeMap<DeclarationKey, Rc<Function>>>,
    /// How much of the constants' staging ring is in use.
    pub staged_bytes: Cell<usize>,
}

pub(crate) struct Loaded {
    handle: Raw,
    outline: Option<Outline>,
    functions: RefCell<BTreeMap<String, Rc<Function>>>,
    variables: RefCell<BTreeMap<String, Variable>>,
}

/// The CPU device has no address, and knows a size only from PTX.
#[derive(Clone, Copy)]
pub(super) struct Variable {
    pub address: usize,
    pub bytes: Option<usize>,
}

pub(crate) struct Function {
    pub handle: Raw,
    pub label: &'static Label,
    pub max_block_threads: u32,
    pub static_shared_bytes: usize,
    /// The dynamic shared memory that the driver now allows it.
    pub allowed_shared_bytes: Cell<usize>,
    pub last_shape: RefCell<Option<Resolved>>,
    parameter_sizes: Option<Vec<usize>>,
}

impl Engine {
    pub fn load(&self, module: &Module) -> Result<Rc<Loaded>> {
        if let Some(loaded) = self.modules.loaded.borrow().get(&module.id()) {
            return Ok(loaded.clone());
        }
        let (handle, compiled) = match self.core.backend.executor() {
            Executor::Kernels(gpu) => {
                self.call(&Label::Other("loading a module"), |_| gpu.load(module))?
            }
            Executor::Twins(_) => (0, None),
        };
        self.worker.note_progress();
        let loaded = Rc::new(Loaded {
            handle,
            outline: match module.code() {
                Code::Ptx(text) => Some(Outline::of(text)),
                _ => compiled.as_deref().map(Outline::of),
            },
            functions: RefCell::default(),
            variables: RefCell::default(),
        });
        // Drivers before CUDA 12.4 load a kernel only when they are asked for it by name.
        for name in loaded
            .outline
            .iter()
            .flat_map(|outline| outline.kernels.keys())
        {
            self.look_up(&loaded, name)?;
        }
        self.modules
            .loaded
            .borrow_mut()
            .insert(module.id(), loaded.clone());
        Ok(loaded)
    }

    /// The kernel on this device, with its declaration checked.
    pub fn function(&self, declared: &Declared) -> Result<Rc<Function>> {
        let (name, sizes) = (declared.name, declared.parameter_sizes);
        let key = (
            declared.module.id(),
            name.as_ptr().addr(),
            sizes.as_ptr().addr(),
            sizes.len(),
        );
        if let Some(function) = self.modules.checked.borrow().get(&key) {
            return Ok(function.clone());
        }
        let (function, passed) = (
            self.look_up(&*self.load(&declared.module)?, name)?,
            sizes.concat(),
        );
        if let Some(taken) = function
            .parameter_sizes
            .as_ref()
            .filter(|taken| **taken != passed)
        {
            return Err(Error::invalid(format!(
                "it takes {} parameters of {taken:?} bytes, but its signature passes {} of {passed:?} \
                 (a buffer is a pointer and a size_t; an image is a pointer, a size_t and two ints)",
                taken.len(),
                passed.len(),
            )));
        }
        self.modules
            .checked
            .borrow_mut()
            .insert(key, function.clone());
        Ok(function)
    }

    fn look_up(&self, module: &Loaded, name: &str) -> Result<Rc<Function>> {
        if let Some(function) = module.functions.borrow().get(name) {
            return Ok(function.clone());
        }
        let missing =
            |hint: &str| Error::invalid(format!("the module has no kernel of this name: {hint}"));
        let mut sizes = None;
        if let Some(outline) = &module.outline {
            let has = || format!("it has {:?}", outline.kernels.keys());
            sizes.clone_from(outline.kernels.get(name).ok_or_else(|| missing(&has()))?);
        }
        let info = match self.core.backend.executor() {
            Executor::Kernels(gpu) => self.call(&Label::Other("loading a kernel"), |_| {
                let info = gpu.function(module.handle, name)?;
                let info = info.ok_or_else(|| missing("is it declared extern \"C\"?"))?;
                if sizes.is_none() {
                    sizes = gpu.parameter_sizes(info.handle)?;
                }
                Ok(info)
            })?,
            Executor::Twins(_) => FunctionInfo {
                handle: 0,
                max_block_threads: self.core.info().max_block_threads,
                static_shared_bytes: 0,
            },
        };
        let function = Rc::new(Function {
            handle: info.handle,
            label: Label::of_kernel(name),
            max_block_threads: info.max_block_threads,
            static_shared_bytes: info.static_shared_bytes,
            allowed_shared_bytes: SHARED_WITHOUT_ASKING
                .saturating_sub(info.static_shared_bytes)
                .into(),
            last_shape: RefCell::default(),
            parameter_sizes: sizes,
        });
        module
            .functions
            .borrow_mut()
            .insert(name.into(), function.clone());
        Ok(function)
    }

    pub(super) fn variable(&self, module: &Module, name: &str) -> Result<Variable> {
        let module = self.load(module)?;
        if let Some(variable) = module.variables.borrow().get(name) {
            return Ok(*variable);
        }
        let found = match (self.core.backend.executor(), &module.outline) {
            (Executor::Kernels(gpu), _) => {
                let label = &Label::Other("finding a constant");
                let found = self.call(label, |_| gpu.global(module.handle, name))?;
                found.map(|(address, bytes)| (address, Some(bytes)))
            }
            (_, Some(outline)) => outline.variables.get(name).map(|bytes| (0, *bytes)),
            (_, None) => Some((0, None)),
        };
        let missing = || Error::invalid(format!("the module has no constant `{name}`"));
        let (address, bytes) = found.ok_or_else(missing)?;
        let variable = Variable { address, bytes };
        module.variables.borrow_mut().insert(name.into(), variable);
        Ok(variable)
    }
}
