use std::fs;

use cuwhy_stacks::{CodeAddress, Disturbance, SourceFrame, Symbolizer};

use crate::native::settled_threads;
use crate::support::{Program, compile, functions, line_of};

/// The main thread's places in the program itself.
fn places(program: &Program) -> Vec<CodeAddress> {
    let native = settled_threads(program, Disturbance::None)
        .swap_remove(0)
        .native;
    native
        .into_iter()
        .filter(|place| place.module.ends_with("program"))
        .collect()
}

fn flat(symbolizer: &mut Symbolizer, places: &[CodeAddress]) -> Vec<SourceFrame> {
    symbolizer.symbolize(places).concat()
}

#[test]
fn without_dwarf_there_are_names_and_no_lines() {
    let program = compile("nested.c", &["-O1"]);
    let frames = flat(&mut Symbolizer::default(), &places(&program));
    assert_eq!(functions(&frames), ["inner", "middle", "main", "_start"]);
    assert!(frames.iter().all(|frame| frame.line.is_none()));
}

#[test]
fn a_stripped_function_does_not_borrow_its_neighbours_name() {
    let program = compile(
        "nested.c",
        &["-O1", "-s", "-Wl,--export-dynamic-symbol=litter"],
    );
    assert_eq!(flat(&mut Symbolizer::default(), &places(&program)), []);
}

#[test]
fn a_compressed_debug_file_is_found_by_its_link() {
    for build_id in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let program = compile("nested.c", &["-g", "-gz", build_id]);
        let debug = program.path.with_extension("debug");
        fs::copy(&program.path, &debug).unwrap();
        // The C compiler's linker comes with `objcopy`.
        let mut strip = std::process::Command::new("objcopy");
        strip
            .arg("--strip-all")
            .arg("--add-gnu-debuglink")
            .arg(&debug)
            .arg(&program.path);
        assert!(strip.status().unwrap().success());
        let places = places(&program);
        assert_eq!(
            flat(&mut Symbolizer::default(), &places)[0].line,
            line_of("nested.c", "// reads")
        );

        fs::copy(&compile("waits.c", &["-g", build_id]).path, &debug).unwrap();
        assert_eq!(flat(&mut Symbolizer::default(), &places), []);
    }
}

#[test]
fn a_damaged_or_missing_file_gives_nothing() {
    let program = compile("nested.c", &["-g"]);
    let places = places(&program);
    let mut symbolizer = Symbolizer::default();
    assert!(!flat(&mut symbolizer, &places).is_empty());

    let bytes = fs::read(&program.path).unwrap();
    for length in [bytes.len() / 2, 40, 0] {
        fs::write(&program.path, &bytes[..length]).unwrap();
        assert_eq!(symbolizer.symbolize(&places), vec![vec![]; places.len()]);
    }
    fs::remove_file(&program.path).unwrap();
    assert_eq!(flat(&mut Symbolizer::default(), &places), []);
}
