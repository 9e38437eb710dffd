//! Symbols as people write them.

use std::fmt;

use cpp_demangle::{DemangleOptions, Symbol};

use crate::budget::Budget;

/// With parameter types, such as `scale(float*, int)`.
pub fn signature(symbol: &str, budget: &Budget) -> Option<String> {
    demangle(symbol, DemangleOptions::new(), budget)
}

/// Without parameter types, such as `scale`.
pub fn function(symbol: &str, budget: &Budget) -> Option<String> {
    // A kernel's private copy of a function is `$kernel$function`, and the linker's is `function$3`.
    let own_name = symbol
        .split('$')
        .nth(if symbol.starts_with('$') { 2 } else { 0 });
    let options = DemangleOptions::new().no_params();
    demangle(own_name.unwrap_or(symbol), options, budget)
}

/// With `-rdc`, nvcc calls a file's private kernel `__nv_static_LENGTH_FILE_SYMBOL`.
pub fn without_file_prefix(symbol: &str) -> &str {
    let own = || {
        let (length, rest) = symbol.strip_prefix("__nv_static_")?.split_once('_')?;
        rest.get(length.parse().ok()?..)?.strip_prefix('_')
    };
    own().unwrap_or(symbol)
}

fn demangle(symbol: &str, options: DemangleOptions, budget: &Budget) -> Option<String> {
    let symbol = without_file_prefix(symbol);
    let mut name = Capped(String::new());
    // Without the prefix, a kernel called `f` would be read as the type `float`.
    let demangled = symbol.starts_with("_Z")
        && !is_slow_to_parse(symbol)
        && Symbol::new(symbol).is_ok_and(|parsed| {
            let options = options.no_return_type();
            parsed.structured_demangle(&mut name, &options).is_ok()
        });
    budget.spend(symbol.len() + name.0.len())?;
    Some(if demangled { name.0 } else { symbol.to_owned() })
}

/// Inside a conversion operator (`cv`), the demangler parses the arguments of each template
/// parameter (`T_I`, `T0_I`, ...) twice, so nesting them takes exponential time.
fn is_slow_to_parse(symbol: &str) -> bool {
    let conversion = symbol.split_once("cv").map_or("", |(_, rest)| rest);
    let parameters = conversion.split('T').skip(1);
    let with_arguments = parameters.filter(|rest| {
        rest.trim_start_matches(|digit: char| digit.is_ascii_digit())
            .starts_with("_I")
    });
    with_arguments.count() > 4
}

/// Back references let a short symbol stand for a name of exponential length.
struct Capped(String);

impl fmt::Write for Capped {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > 64 << 10 {
            return Err(fmt::Error);
        }
        self.0.push_str(text);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_lose_the_compilers_decorations() {
        let budget = Budget::for_input(0);
        for (symbol, expected) in [
            ("$_Z6calledPViPi$_Z5awaitPVi", "await"),
            ("_Z5awaitPVi$3", "await"),
            (
                "$__internal_1_$__cuda_sm70_warpsync",
                "__cuda_sm70_warpsync",
            ),
            (
                "__nv_static_27__1c2d554a_6_zoo_cu_d3dd509f__Z5checki",
                "check",
            ),
            ("f", "f"),
            ("_Znonsense", "_Znonsense"),
        ] {
            assert_eq!(function(symbol, &budget).unwrap(), expected);
        }
    }

    #[test]
    fn a_name_that_explodes_stays_mangled() {
        let mut symbol = String::from("_Z1f1aIiiE");
        for earlier in "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars() {
            symbol += &format!("S_IS{earlier}_S{earlier}_E");
        }
        assert_eq!(signature(&symbol, &Budget::for_input(0)).unwrap(), symbol);
    }

    #[test]
    fn a_name_that_takes_forever_stays_mangled() {
        let symbol = format!("_Zcv{}i{}", "T_I".repeat(24), "E".repeat(24));
        assert!(is_slow_to_parse(&symbol));
        assert_eq!(signature(&symbol, &Budget::for_input(0)).unwrap(), symbol);
        assert!(!is_slow_to_parse("_ZN2cv4recvIfEEvPT_"));
    }
}
