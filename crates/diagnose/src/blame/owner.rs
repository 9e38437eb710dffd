//! Whose code one frame is.

use crate::frameworks::{
    Role, has_role, in_standard_library, is_framework_package, is_generated, is_runtime_call,
    package_of, plain_name,
};
use cuwhy_recording::Frame;

/// From the least to the most likely to be edited.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    /// CUDA's driver and runtime, launch stubs, and the system's libraries.
    Platform,
    /// A GPU framework or library.
    Framework,
    Installed,
    User,
}

fn package_owner(path: &str) -> Option<Owner> {
    // Cython's entries in a traceback have paths that begin at their package.
    let compiled = || {
        let (package, _) = path.split_once('/')?;
        let is_cython = [".pyx", ".pxi", ".pxd"]
            .iter()
            .any(|end| path.ends_with(end));
        (is_cython && !matches!(package, "" | "." | "..")).then_some(package)
    };
    Some(
        match is_framework_package(package_of(path).or_else(compiled)?) {
            true => Owner::Framework,
            false => Owner::Installed,
        },
    )
}

pub fn owner(frame: &Frame) -> Owner {
    let file = frame.file.as_deref().unwrap_or("");
    let Some(module) = frame.module.as_deref() else {
        let is_standard = in_standard_library(file).is_some() || file.starts_with("<frozen");
        // An installed command's entry script is nobody's to edit.
        let is_script = file.rsplit('/').nth(1) == Some("bin") && !file.ends_with(".py");
        return package_owner(file).unwrap_or_else(|| match () {
            () if is_standard || is_script => Owner::Platform,
            () if is_generated(file) || has_role(frame, Role::FrameworkCode) => Owner::Framework,
            () => Owner::User,
        });
    };
    let function = plain_name(frame.function.as_deref().unwrap_or(""));
    // A function with a line of its own is the user's, unless the language reserves its name.
    let is_reserved = frame.line.is_none() || function.starts_with('_');
    if has_role(frame, Role::PlatformCode)
        || in_standard_library(module).is_some_and(|own| own.starts_with("lib-dynload/"))
        || (is_reserved && has_role(frame, Role::PlatformName))
        || (frame.line.is_none() && is_runtime_call(&function))
    {
        Owner::Platform
    } else if has_role(frame, Role::FrameworkCode) {
        Owner::Framework
    } else if let Some(owner) = package_owner(module).or_else(|| package_owner(file)) {
        owner
    } else if is_systems(module) || file.contains("/.cargo/registry/") {
        Owner::Installed
    } else {
        Owner::User
    }
}

/// Whether a library lies where the system's package manager puts them.
fn is_systems(module: &str) -> bool {
    let folder = module
        .strip_prefix("/usr")
        .unwrap_or(module)
        .split('/')
        .take(2);
    matches!(
        Vec::from_iter(folder)[..],
        ["", "lib" | "lib64" | "libexec"]
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn python_frames_are_owned_by_where_they_are_installed() {
        let owner_of = |file: &str| {
            owner(&Frame {
                file: Some(file.into()),
                ..Frame::default()
            })
        };
        assert_eq!(
            owner_of("/v/lib/python3.12/site-packages/torch/_tensor.py"),
            Owner::Framework
        );
        assert_eq!(
            owner_of("/v/lib/python3.12/site-packages/vllm/worker.py"),
            Owner::Installed
        );
        assert_eq!(
            owner_of("/usr/lib/python3.12/threading.py"),
            Owner::Platform
        );
        assert_eq!(owner_of("/home/me/torch/train.py"), Owner::User);
        assert_eq!(owner_of("cupy/cuda/memory.pyx"), Owner::Framework);
        assert_eq!(owner_of("pandas/_libs/index.pyx"), Owner::Installed);
        for own in ["filter.pyx", "/home/me/cupy/filter.pyx", "cupy/train.py"] {
            assert_eq!(owner_of(own), Owner::User);
        }
    }

    #[test]
    fn a_folder_or_a_library_that_only_resembles_a_frameworks_is_the_users() {
        let owner_of = |module: Option<&str>, file: &str| {
            owner(&Frame {
                function: Some("step".into()),
                file: Some(file.into()),
                line: Some(1),
                module: module.map(String::from),
                ..Frame::default()
            })
        };
        for folder in [
            "cub",
            "thrust",
            "cccl",
            "rustc",
            "autotune",
            "checkpoint",
            "torchinductor_tests",
        ] {
            let file = |name| format!("/home/me/{folder}/{name}");
            assert_eq!(owner_of(None, &file("train.py")), Owner::User, "{folder}");
            assert_eq!(
                owner_of(Some("/home/me/app"), &file("main.cu")),
                Owner::User,
                "{folder}"
            );
        }
        for (module, expected) in [
            ("/home/me/libnvme_reader.so", Owner::User),
            ("/home/me/libtorchlight.so", Owner::User),
            ("/library/app", Owner::User),
            ("/l/libcublasLt.so.13", Owner::Framework),
            ("/l/libtorch_cuda.so", Owner::Framework),
            ("/l/libc10.so", Owner::Framework),
            ("/l/libc.so.6", Owner::Platform),
            ("/usr/lib64/libavcodec.so", Owner::Installed),
        ] {
            assert_eq!(owner_of(Some(module), "a.cc"), expected, "{module}");
        }
        let header = "/usr/local/cuda/include/cub/util_device.cuh";
        assert_eq!(owner_of(Some("/home/me/app"), header), Owner::Framework);
    }
}
