//! C++ and Rust names.

pub fn is_mangled(name: &str) -> bool {
    name.starts_with("_Z") || name.starts_with("_R")
}

pub fn demangle(name: &str) -> String {
    if !is_mangled(name) {
        return name.to_owned();
    }
    // What follows is a symbol version or a compiler's note, such as `.cold`.
    let bare = match name.split_once('@') {
        Some((bare, _version)) => bare,
        None => name,
    };
    rust(bare)
        .or_else(|| cpp(bare.split('.').next()?))
        .unwrap_or_else(|| name.to_owned())
}

fn rust(name: &str) -> Option<String> {
    let demangled = rustc_demangle::try_demangle(name).ok()?;
    let without_hash = format!("{demangled:#}");
    // The older Rust scheme differs from C++ only by its hash.
    (name.starts_with("_R") || without_hash != demangled.to_string()).then_some(without_hash)
}

fn cpp(name: &str) -> Option<String> {
    let options = cpp_demangle::DemangleOptions::new().no_return_type();
    cpp_demangle::Symbol::new(name)
        .ok()?
        .demangle_with_options(&options)
        .ok()
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn each_language_gets_its_own_spelling() {
        assert_eq!(demangle("_ZN2at4fillEPfi"), "at::fill(float*, int)");
        assert_eq!(demangle("_ZN2at4fillEPfi.cold"), "at::fill(float*, int)");
        assert_eq!(
            demangle("_ZN4core3fmt5write17h0123456789abcdefE"),
            "core::fmt::write"
        );
        assert_eq!(demangle("_RNvC5crate4main"), "crate::main");
        assert_eq!(demangle("f"), "f");
        assert_eq!(demangle("_Zbroken"), "_Zbroken");
    }
}
