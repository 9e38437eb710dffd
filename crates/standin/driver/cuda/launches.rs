//! Kernel launches: their limits, their arguments, and the operations that they become.

use crate::call::Call;
use crate::devices::*;
use crate::engine::Op;
use crate::errors::*;
use crate::graphs::Node;
use crate::image::{Kernel, Operand};
use crate::modules::Function;
use crate::pointers::In;
use crate::table::Handle;
use std::sync::LazyLock;

static BLOCKING: LazyLock<bool> =
    LazyLock::new(|| std::env::var("CUDA_LAUNCH_BLOCKING").is_ok_and(|value| value == "1"));

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Shape {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
}

/// A list of pointers to the values, or `extra`, which names one buffer that holds them all.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Arguments {
    list: In<In<u8>>,
    extra: In<In<u8>>,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Config {
    shape: Shape,
    stream: Handle,
}

fn volume(sides: [u32; 3]) -> u128 {
    sides.map(u128::from).iter().product()
}

impl Shape {
    fn new(grid: [u32; 3], block: [u32; 3], shared_bytes: u32) -> Self {
        Self {
            grid,
            block,
            shared_bytes,
        }
    }

    fn broken_limit(&self, function: &Function) -> Option<(i32, String)> {
        let fits =
            |sides: [u32; 3], most: [u32; 3]| (0..3).all(|i| (1..=most[i]).contains(&sides[i]));
        let Self { grid, block, .. } = *self;
        Some(
            if !fits(block, MAX_BLOCK) || volume(block) > MAX_THREADS.into() {
                (
                    INVALID_VALUE,
                    format!("Block dimensions {block:?} are outside the device's limits"),
                )
            } else if !fits(grid, MAX_GRID) {
                (
                    INVALID_VALUE,
                    format!("Grid dimensions {grid:?} are outside the device's limits"),
                )
            } else if self.shared_bytes > function.max_shared_bytes {
                (
                    INVALID_VALUE,
                    "The launch asks for more shared memory than the kernel may use".into(),
                )
            } else if volume(block) > function.kernel.max_threads.into() {
                (
                    LAUNCH_OUT_OF_RESOURCES,
                    "The block needs more registers than there are".into(),
                )
            } else {
                return None;
            },
        )
    }
}

impl Arguments {
    fn buffer(&self) -> Option<In<u8>> {
        const BUFFER_POINTER: usize = 1;
        let key = |index: usize| self.extra.at_byte::<usize>(index * size_of::<usize>());
        let mut keys = (0..)
            .step_by(2)
            .take_while(|&i| key(i).is_some_and(|key| key != 0));
        self.extra
            .at(keys.find(|&i| key(i) == Some(BUFFER_POINTER))? + 1)
    }

    fn value(&self, kernel: &Kernel, index: usize) -> Option<u64> {
        let (offset, size) = kernel.parameters[index];
        let in_buffer = || Some(self.buffer()?.skip_bytes(offset));
        let value = self.list.at(index).or_else(in_buffer)?;
        match size {
            4 => value.at_byte::<u32>(0).map(u64::from),
            _ => value.at_byte(0),
        }
    }
}

impl Call {
    pub fn kernel_ops(
        &mut self,
        handle: Handle,
        context: Handle,
        shape: Shape,
        arguments: Arguments,
    ) -> Result<Vec<Op>> {
        let function = self.functions.get(handle).ok_or(INVALID_HANDLE)?;
        if function.context.is_some_and(|own| own != context) {
            let why = "The function and the stream belong to different contexts";
            return Err(self.explain(INVALID_HANDLE, why));
        }
        if let Some((code, why)) = shape.broken_limit(function) {
            return Err(self.explain(code, &why));
        }
        self.load_code(handle, context)?;
        let kernel = &self.functions[handle].kernel;
        if kernel.name == c"cuwhy_mark" {
            let value = |index| arguments.value(kernel, index).ok_or(INVALID_VALUE);
            return Ok(vec![Op::Mark(value(0)? + 32 * value(1)?, value(2)?)]);
        }
        let ops = kernel.steps.iter().map(|step| {
            Ok((step.make)(match step.operand {
                Operand::Constant(value) => value,
                Operand::Parameter(index) => arguments.value(kernel, index).ok_or(INVALID_VALUE)?,
            }))
        });
        ops.collect()
    }

    fn launch(
        &mut self,
        function: Handle,
        shape: Shape,
        stream: Handle,
        arguments: Arguments,
    ) -> Result {
        let (stream, context) = self.stream(stream)?;
        let ops = self.kernel_ops(function, context, shape, arguments)?;
        if self.capture_of(stream).is_some() {
            return self.capture_node(stream, Node { ops, function });
        }
        self.submit(stream, ops)?;
        if *BLOCKING {
            let end = self.end_of(stream);
            self.wait(context, |driver| driver.reached(end))?;
        }
        Ok(())
    }
}

exports! { call:
    cuLaunchKernel / cuLaunchKernel_ptsz @4000 (
        function: Handle, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32,
        stream: Handle, list: In<In<u8>>, extra: In<In<u8>>
    ) => call.launch(function, Shape::new([gx, gy, gz], [bx, by, bz], shared), stream, Arguments { list, extra })?;
    cuLaunchKernelEx / cuLaunchKernelEx_ptsz @11060 (config: In<Config>, function: Handle, list: In<In<u8>>, extra: In<In<u8>>) => {
        let config = config.get().ok_or(INVALID_VALUE)?;
        call.launch(function, config.shape, config.stream, Arguments { list, extra })?;
    };
    cuLaunchCooperativeKernel / cuLaunchCooperativeKernel_ptsz @9000 (
        function: Handle, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32,
        stream: Handle, list: In<In<u8>>
    ) => {
        let shape = Shape::new([gx, gy, gz], [bx, by, bz], shared);
        let resident = u128::from(MULTIPROCESSORS * THREADS_PER_MULTIPROCESSOR);
        require(volume(shape.grid).saturating_mul(volume(shape.block)) <= resident, COOPERATIVE_LAUNCH_TOO_LARGE)?;
        call.launch(function, shape, stream, Arguments { list, extra: In::null() })?;
    };
}
