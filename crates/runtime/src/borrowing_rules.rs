//! What must not compile. Each case differs in one way from this one, which does.
//!
//! ```
//! # use cuwhy_runtime::*;
//! fn f(device: &Device, k: Kernel<(In<Buffer<u8>>, Out<Buffer<u8>>)>, mut a: Buffer<u8>) -> Result<u8> {
//!     let mut b = Buffer::zeroed(device, 1);
//!     a.write()?[0] = 1;
//!     device.run((&a, &mut b), move |job, (a, b)| job.launch(&k, 1, (a, b)))?;
//!     Ok(b.read()?[0])
//! }
//! ```
//!
//! A stale read, through a host view that is held across a job's write:
//!
//! ```compile_fail,E0502
//! # use cuwhy_runtime::*;
//! fn f(device: &Device, mut a: Buffer<u8>) -> Result<u8> {
//!     let view = a.read()?;
//!     device.run(&mut a, |_, _| Ok(()))?;
//!     Ok(view[0])
//! }
//! ```
//!
//! A host write while a job reads:
//!
//! ```compile_fail,E0502
//! # use cuwhy_runtime::*;
//! fn f(device: &Device, mut a: Image<u8>) -> Result<()> {
//!     let mut view = a.write()?;
//!     device.run(&a, |job, a| job.upload(a))?;
//!     Ok(view[(0, 0)] = 1)
//! }
//! ```
//!
//! A use after free:
//!
//! ```compile_fail,E0505
//! # use cuwhy_runtime::*;
//! fn f(a: Buffer<u8>) -> Result<u8> {
//!     let view = a.read()?;
//!     drop(a);
//!     Ok(view[0])
//! }
//! ```
//!
//! A job that borrows what it could outlive:
//!
//! ```compile_fail,E0373
//! # use cuwhy_runtime::*;
//! fn f(device: &Device, a: Buffer<u8>) -> Result<()> {
//!     device.submit(|job| job.upload(&a)).wait()
//! }
//! ```
//!
//! A read of a buffer that a submitted job owns:
//!
//! ```compile_fail,E0382
//! # use cuwhy_runtime::*;
//! fn f(device: &Device, a: Buffer<u8>) -> Result<u8> {
//!     let _handle = device.submit(move |job| job.upload(&a));
//!     Ok(a.read()?[0])
//! }
//! ```
//!
//! One buffer as a kernel's input and its output:
//!
//! ```compile_fail,E0502
//! # use cuwhy_runtime::*;
//! fn f(job: &Job, k: Kernel<(In<Buffer<u8>>, Out<Buffer<u8>>)>, mut a: Buffer<u8>) -> Result<()> {
//!     job.launch(&k, 1, (&a, &mut a))
//! }
//! ```
//!
//! A kernel's write through a shared borrow:
//!
//! ```compile_fail,E0308
//! # use cuwhy_runtime::*;
//! fn f(job: &Job, k: Kernel<(Out<Buffer<u8>>,)>, a: Buffer<u8>) -> Result<()> {
//!     job.launch(&k, 1, (&a,))
//! }
//! ```
//!
//! Memory that is not the runtime's:
//!
//! ```compile_fail,E0308
//! # use cuwhy_runtime::*;
//! fn f(job: &Job, k: Kernel<(In<Buffer<u8>>,)>, a: Vec<u8>) -> Result<()> {
//!     job.launch(&k, 1, (&a,))
//! }
//! ```
//!
//! A raw pointer, which could be another device's:
//!
//! ```compile_fail,E0277
//! # use cuwhy_runtime::*;
//! fn f(module: &Module) {
//!     let _ = module.kernel::<(*mut f32,)>("k");
//! }
//! ```
//!
//! One device's job, used on another thread:
//!
//! ```compile_fail,E0277
//! # use cuwhy_runtime::*;
//! fn f(job: &Job) {
//!     std::thread::scope(|scope| drop(scope.spawn(|| job.synchronize())));
//! }
//! ```
//!
//! A kernel that nobody vouched for:
//!
//! ```compile_fail,E0133
//! # use cuwhy_runtime::*;
//! fn f(module: &Module) -> Kernel<()> {
//!     module.kernel("k").declare()
//! }
//! ```
