//! Compiling CUDA source with whichever NVRTC is installed.
//!
//! cudarc looks only for the NVRTC of the CUDA version that it was built for, so this loads its own.

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::PathBuf;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use libloading::Library;

use crate::{Error, ErrorKind, Result};

type Program = *mut c_void;
type Strings = *const *const c_char;
type Create = unsafe extern "C" fn(
    *mut Program,
    *const c_char,
    *const c_char,
    c_int,
    Strings,
    Strings,
) -> u32;
type Compile = unsafe extern "C" fn(Program, c_int, Strings) -> u32;
type Fetch<T> = unsafe extern "C" fn(Program, *mut T) -> u32;
type Store<T> = unsafe extern "C" fn(*mut T) -> u32;

/// The files to try, best first. An NVRTC newer than the driver makes code that does not load.
fn candidates(driver_major: u32) -> Vec<PathBuf> {
    let roots = ["CUDA_PATH", "CUDA_HOME"].map(std::env::var_os);
    let roots = roots
        .into_iter()
        .flatten()
        .chain(["/usr/local/cuda".into()]);
    let mut folders = vec![PathBuf::new()];
    for root in roots.map(PathBuf::from) {
        folders.extend(["lib64", "lib", "bin", "bin/x64"].map(|folder| root.join(folder)));
    }
    let names = (12..=driver_major).rev().map(|major| match cfg!(windows) {
        true => format!("nvrtc64_{major}0_0.dll"),
        false => format!("libnvrtc.so.{major}"),
    });
    let paths = names.flat_map(|name| folders.iter().map(move |folder| folder.join(&name)));
    paths.collect()
}

fn library(driver_major: u32) -> Result<&'static Library> {
    static LIBRARY: OnceLock<Option<Library>> = OnceLock::new();
    let library = LIBRARY.get_or_init(|| {
        let mut paths = candidates(driver_major).into_iter();
        // SAFETY: loading NVRTC runs only its own initialisers.
        paths.find_map(|path| unsafe { Library::new(path.as_os_str()) }.ok())
    });
    library.as_ref().ok_or_else(|| {
        let message = format!(
            "compiling CUDA source needs NVRTC for CUDA 12 to {driver_major}: put it on the \
             library path, or set CUDA_PATH to a toolkit"
        );
        Error::new(ErrorKind::Unavailable, message)
    })
}

/// # Safety
/// `F` is the type of `name` in nvrtc.h.
unsafe fn symbol<F: Copy>(library: &Library, name: &str) -> Result<F> {
    // SAFETY: the caller's promise.
    let found = unsafe { library.get::<F>(name.as_bytes()) };
    let missing = |_| Error::new(ErrorKind::Unavailable, format!("NVRTC lacks {name}"));
    found.map(|function| *function).map_err(missing)
}

/// Reads the program's `ProgramLog`, `CUBIN` or `PTX`.
///
/// # Safety
/// The program is alive.
unsafe fn output(library: &Library, program: Program, what: &str) -> Result<Vec<u8>> {
    // SAFETY: all three outputs have getters of these types, and the room is what NVRTC asked for.
    unsafe {
        let mut size = 0;
        symbol::<Fetch<usize>>(library, &format!("nvrtcGet{what}Size"))?(program, &mut size);
        let mut bytes = vec![0; size];
        if size > 0 {
            symbol::<Fetch<u8>>(library, &format!("nvrtcGet{what}"))?(program, bytes.as_mut_ptr());
        }
        Ok(bytes)
    }
}

fn supported_architectures(library: &Library) -> Result<Vec<c_int>> {
    // SAFETY: the types are those of nvrtc.h, and the room is what NVRTC asked for.
    unsafe {
        let mut count = 0;
        symbol::<Store<c_int>>(library, "nvrtcGetNumSupportedArchs")?(&mut count);
        let mut all = vec![0; count as usize];
        symbol::<Store<c_int>>(library, "nvrtcGetSupportedArchs")?(all.as_mut_ptr());
        Ok(all)
    }
}

/// Gives a cubin for the architecture, or PTX if the GPU is newer than NVRTC. The PTX comes
/// beside it in either case, unless an option has turned it off.
pub fn compile(
    source: &str,
    options: &[String],
    sm: u32,
    driver_major: u32,
) -> Result<(Vec<u8>, Option<String>)> {
    let library = library(driver_major)?;
    let supported = supported_architectures(library)?.into_iter();
    let nearest = supported.filter(|&known| known as u32 <= sm).max();
    let (target, product) = match nearest {
        Some(older) if (older as u32) < sm => (format!("-arch=compute_{older}"), "PTX"),
        _ => (format!("-arch=sm_{sm}"), "CUBIN"),
    };
    let c_string = |text: &str| {
        CString::new(text).map_err(|_| Error::invalid("the source or an option holds a NUL"))
    };
    let source = c_string(source)?;
    let options = [target.as_str(), "-lineinfo"]
        .into_iter()
        .chain(options.iter().map(String::as_str));
    let options: Vec<_> = options.map(c_string).collect::<Result<_>>()?;
    let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();

    // SAFETY: the types are those of nvrtc.h, the strings outlive the calls, and the program is
    // destroyed last.
    let (status, log, image, ptx) = unsafe {
        let create = symbol::<Create>(library, "nvrtcCreateProgram")?;
        let compile = symbol::<Compile>(library, "nvrtcCompileProgram")?;
        let destroy = symbol::<Store<Program>>(library, "nvrtcDestroyProgram")?;
        let (mut program, name) = (null_mut(), c"source.cu".as_ptr());
        // If this fails, the calls below refuse the null program.
        create(&mut program, source.as_ptr(), name, 0, null(), null());
        let status = compile(program, options.len() as c_int, options.as_ptr());
        let log = output(library, program, "ProgramLog");
        let image = output(library, program, product);
        let ptx = output(library, program, "PTX");
        destroy(&mut program);
        (status, log?, image?, ptx?)
    };
    if status != 0 {
        let log = String::from_utf8_lossy(&log);
        let log = log.trim_end_matches(['\0', '\n']);
        let message = format!("the source does not compile (NVRTC error {status}):\n{log}");
        return Err(Error::new(ErrorKind::Module, message));
    }
    let ptx = String::from_utf8_lossy(&ptx)
        .trim_end_matches('\0')
        .to_string();
    Ok((image, Some(ptx).filter(|ptx| ptx.contains(".entry"))))
}
