//! Modules, libraries and their kernels, loaded lazily.

use crate::call::Call;
use crate::devices::{REGISTERS, SHARED_BYTES, SHARED_BYTES_OPT_IN};
use crate::errors::*;
use crate::image::{self, Image, Kernel};
use crate::machine::now;
use crate::pointers::{In, Out};
use crate::table::Handle;
use std::sync::{Arc, LazyLock};

static EAGER: LazyLock<bool> =
    LazyLock::new(|| std::env::var("CUDA_MODULE_LOADING").is_ok_and(|mode| mode == "EAGER"));

/// A `CUmodule`, or without a context a `CUlibrary`.
pub struct Module {
    pub context: Option<Handle>,
    image: Image,
}

/// A `CUfunction`, or without a context a `CUkernel`.
#[derive(Clone)]
pub struct Function {
    pub context: Option<Handle>,
    pub kernel: Arc<Kernel>,
    pub max_shared_bytes: u32,
    module: Handle,
    /// The ids of the contexts that hold its code.
    loaded_in: Vec<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    OfContext,
    OfLibrary,
}

impl Call {
    fn check_fit(&mut self, for_another_gpu: bool) -> Result {
        if for_another_gpu {
            let why = "The image has no code for this device's architecture";
            return Err(self.explain(NO_BINARY_FOR_GPU, why));
        }
        Ok(())
    }

    fn load(&mut self, kind: Kind, mut image: Image) -> Result<Handle> {
        // `cuwhy check` looks at what its PTX did.
        if image
            .kernels
            .iter()
            .any(|kernel| kernel.name == c"cuwhy_check_add")
        {
            image = image::parse("cuwhy_check_add(ptr) add $0")?;
        }
        let mut context = None;
        if kind == Kind::OfContext {
            context = Some(self.current()?);
            self.check_fit(image.for_another_gpu)?;
        }
        let compiled_at = now() + image.compile_ns;
        self.unlocked(|| while now() < compiled_at {});
        Ok(self.modules.insert(Module { context, image }))
    }

    fn unload(&mut self, module: Handle) -> Result {
        let context = self.modules.get(module).ok_or(INVALID_HANDLE)?.context;
        if let Some(context) = context.or(self.live(0).ok()) {
            self.drain(self.healthy(context)?)?;
        }
        self.functions.remove_all(|f| f.module == module);
        self.modules.remove(module);
        Ok(())
    }

    /// A kernel's first use in a context waits for all that runs there.
    pub fn load_code(&mut self, function: Handle, context: Handle) -> Result {
        let id = self.contexts[context].id;
        if self.functions[function].loaded_in.contains(&id) {
            return Ok(());
        }
        let module = self.functions[function].module;
        self.check_fit(self.modules[module].image.for_another_gpu)?;
        if !*EAGER {
            self.drain(context)?;
        }
        self.functions[function].loaded_in.push(id);
        Ok(())
    }

    /// The one handle of this kernel in this context.
    fn intern(&mut self, new: Function) -> Handle {
        let same =
            |old: &Function| Arc::ptr_eq(&old.kernel, &new.kernel) && old.context == new.context;
        let known = self.functions.find_all(same).pop();
        known.unwrap_or_else(|| self.functions.insert(new))
    }

    fn find_kernel(&mut self, module: Handle, name: In<u8>) -> Result<Handle> {
        self.kernel_named(module, &name.text().ok_or(INVALID_VALUE)?)
    }

    #[cfg(not(old_driver))]
    fn first_kernel(&mut self, module: Handle) -> Result<Handle> {
        let image = &self.modules.get(module).ok_or(INVALID_HANDLE)?.image;
        let name = image.kernels.first().ok_or(NOT_FOUND)?.name.clone();
        self.kernel_named(module, &name.to_string_lossy())
    }

    fn kernel_named(&mut self, module: Handle, name: &str) -> Result<Handle> {
        let Module { context, image } = self.modules.get(module).ok_or(INVALID_HANDLE)?;
        let named = |kernel: &&Arc<Kernel>| kernel.name.as_bytes() == name.as_bytes();
        let context = *context;
        let function = self.intern(Function {
            context,
            kernel: image.kernels.iter().find(named).ok_or(NOT_FOUND)?.clone(),
            max_shared_bytes: SHARED_BYTES,
            module,
            loaded_in: Vec::new(),
        });
        if let Some(context) = context {
            self.load_code(function, self.healthy(context)?)?;
        }
        Ok(function)
    }

    fn function_of(&mut self, kernel: Handle) -> Result<Handle> {
        let context = self.current()?;
        self.function(kernel, Kind::OfLibrary)?;
        self.load_code(kernel, context)?;
        let mut function = self.functions[kernel].clone();
        function.context = Some(context);
        Ok(self.intern(function))
    }

    fn function(&mut self, handle: Handle, kind: Kind) -> Result<&mut Function> {
        let is_kind = |f: &&mut Function| f.context.is_some() == (kind == Kind::OfContext);
        let function = self.functions.get_mut(handle);
        function.filter(is_kind).ok_or(INVALID_HANDLE)
    }
}

#[cfg(not(old_driver))]
const NO_PARAMETER: &str = "The kernel has no parameter with this index";

impl Function {
    #[cfg(not(old_driver))]
    fn parameter_count(&self) -> Result<usize> {
        require(
            std::env::var_os("STANDIN_COUNTS_PARAMETERS").is_some(),
            NOT_SUPPORTED,
        )?;
        Ok(self.kernel.parameters.len())
    }

    fn attribute(&self, which: u32) -> Result<u32> {
        Ok(match which {
            0 => self.kernel.max_threads,
            4 => (REGISTERS / self.kernel.max_threads).min(255),
            5 | 6 => 90, // PTX and binary versions
            8 => self.max_shared_bytes,
            16.. => return Err(INVALID_VALUE),
            _ => 0,
        })
    }

    fn set_attribute(&mut self, which: u32, value: u32) -> Result {
        if which == 8 {
            require(value <= SHARED_BYTES_OPT_IN, INVALID_VALUE)?;
            self.max_shared_bytes = value;
        }
        Ok(())
    }

    #[cfg(not(old_driver))]
    fn parameter(&self, index: usize, offset: Out<usize>, size: Out<usize>) -> Result {
        let parameter = self.kernel.parameters.get(index).ok_or(INVALID_VALUE)?;
        offset.set(parameter.0);
        size.set(parameter.1);
        Ok(())
    }
}

exports! { call:
    cuModuleLoad @2000 (out: Out<Handle>, path: In<u8>) => {
        let text = std::fs::read_to_string(path.text().ok_or(INVALID_VALUE)?).or(Err(FILE_NOT_FOUND))?;
        out.set(call.load(Kind::OfContext, image::parse(&text)?)?);
    };
    cuModuleLoadData @2000 (out: Out<Handle>, data: In<u8>) => out.set(call.load(Kind::OfContext, image::read(data)?)?);
    cuModuleLoadFatBinary @2000 (out: Out<Handle>, data: In<u8>) => out.set(call.load(Kind::OfContext, image::read(data)?)?);
    cuModuleLoadDataEx @2010 (out: Out<Handle>, data: In<u8>, count: u32, options: usize, values: usize) =>
        out.set(call.load(Kind::OfContext, image::read(data)?)?);
    cuLibraryLoadData @12000
    (out: Out<Handle>, data: In<u8>, jit_options: usize, jit_values: usize, jit_count: u32, options: usize, values: usize, count: u32) =>
        out.set(call.load(Kind::OfLibrary, image::read(data)?)?);
    cuModuleUnload @2000 (module: Handle) => call.unload(module)?;
    cuLibraryUnload @12000 (library: Handle) => call.unload(library)?;
    cuModuleGetLoadingMode @11070 (out: Out<u32>) => out.set(if *EAGER { 1 } else { 2 });
    cuModuleGetFunction @2000 (out: Out<Handle>, module: Handle, name: In<u8>) => out.set(call.find_kernel(module, name)?);
    cuLibraryGetKernel @12000 (out: Out<Handle>, library: Handle, name: In<u8>) => out.set(call.find_kernel(library, name)?);
    #[cfg(not(old_driver))]
    cuModuleEnumerateFunctions @12040 (out: Out<Handle>, room: u32, module: Handle) => out.set(call.first_kernel(module)?);
    cuKernelGetFunction @12000 (out: Out<Handle>, kernel: Handle) => out.set(call.function_of(kernel)?);
    #[cfg(not(old_driver))]
    cuFuncLoad @12040 (function: Handle) => _ = call.function(function, Kind::OfContext)?;
    cuFuncGetModule @11000 (out: Out<Handle>, function: Handle) => out.set(call.function(function, Kind::OfContext)?.module);
    cuFuncGetAttribute @2020 (out: Out<u32>, which: u32, function: Handle) =>
        out.set(call.function(function, Kind::OfContext)?.attribute(which)?);
    cuKernelGetAttribute @12000 (out: Out<u32>, which: u32, kernel: Handle, device: i32) =>
        out.set(call.function(kernel, Kind::OfLibrary)?.attribute(which)?);
    cuFuncSetAttribute @9000 (function: Handle, which: u32, value: u32) =>
        call.function(function, Kind::OfContext)?.set_attribute(which, value)?;
    cuKernelSetAttribute @12000 (which: u32, value: u32, kernel: Handle, device: i32) =>
        call.function(kernel, Kind::OfLibrary)?.set_attribute(which, value)?;
    #[cfg(not(old_driver))]
    cuFuncGetName @12030 (out: Out<usize>, function: Handle) =>
        out.set(call.function(function, Kind::OfContext)?.kernel.name.as_ptr() as usize);
    #[cfg(not(old_driver))]
    cuKernelGetName @12030 (out: Out<usize>, kernel: Handle) =>
        out.set(call.function(kernel, Kind::OfLibrary)?.kernel.name.as_ptr() as usize);
    #[cfg(not(old_driver))]
    cuFuncGetParamInfo @12040 (function: Handle, index: usize, offset: Out<usize>, size: Out<usize>) =>
        call.function(function, Kind::OfContext)?.parameter(index, offset, size).map_err(|code| call.explain(code, NO_PARAMETER))?;
    #[cfg(not(old_driver))]
    cuKernelGetParamInfo @12040 (kernel: Handle, index: usize, offset: Out<usize>, size: Out<usize>) =>
        call.function(kernel, Kind::OfLibrary)?.parameter(index, offset, size).map_err(|code| call.explain(code, NO_PARAMETER))?;
    #[cfg(not(old_driver))]
    cuFuncGetParamCount @13020 (function: Handle, count: Out<usize>) =>
        count.set(call.function(function, Kind::OfContext)?.parameter_count()?);
    #[cfg(not(old_driver))]
    cuKernelGetParamCount @13020 (kernel: Handle, count: Out<usize>) =>
        count.set(call.function(kernel, Kind::OfLibrary)?.parameter_count()?);
}
