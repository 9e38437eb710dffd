//! A launch wrapper launches whatever its caller hands it.
//!
//! What was handed over shows in the kernel's name: it is the kernel itself, or a lambda or a
//! functor among its template's arguments. The caller that names it tells this launch from the others.

use crate::blame::NEAR_LINES;
use crate::names::{has_word, last_name, short_name, words_before};
use cuwhy_recording::{Frame, Symbols};

/// How many frames lie below the one that handed over the kernel with this signature.
pub fn wrappers(chain: &[&Frame], signature: &str, symbols: &Symbols) -> Option<usize> {
    let (launcher, callers) = chain.split_first().filter(|_| chain.len() > 1)?;
    let text = |frame: &Frame, line: u32| {
        let file = frame.file.as_deref().unwrap_or("");
        symbols.source_line(file, line).unwrap_or("")
    };
    let own_text = |frame: &Frame| text(frame, frame.line.unwrap_or(0));
    let (_, generic) = signature.split_once('<').unwrap_or_default();
    if generic.contains("lambda") {
        // A lambda's type is named after the function that holds it.
        let holds =
            |frame: &Frame| has_word(generic, &last_name(frame.function.as_deref().unwrap_or("")));
        chain.iter().position(|frame| holds(frame))
    } else {
        let (kernel, line) = (last_name(signature), launcher.line?);
        let mut near = line.saturating_sub(NEAR_LINES)..=line.saturating_add(NEAR_LINES);
        let is_named = own_text(launcher).is_empty()
            || near.any(|line| text(launcher, line).contains(&kernel));
        let functors =
            Vec::from_iter(functors(generic).filter(|name| !has_word(own_text(launcher), name)));
        let caller = callers.iter().position(|frame| {
            let mut passed = words_before(own_text(frame), &[',', ')', '<', '>', '"', '\'']);
            let mut made = words_before(own_text(frame), &['{', '(']);
            (!is_named && passed.any(|word| word == kernel))
                || made.any(|word| functors.iter().any(|name| name == word))
        });
        Some(caller? + 1)
    }
}

/// The classes among a template's arguments that the kernel also takes by value.
fn functors(generic: &str) -> impl Iterator<Item = String> {
    let (arguments, parameters) = generic.split_once(">(").unwrap_or_default();
    let by_value = parameters
        .split([',', ')'])
        .filter(|parameter| !parameter.contains('*'));
    let classes = by_value.map(|parameter| last_name(&short_name(parameter)));
    classes.filter(move |name| name.starts_with(char::is_uppercase) && has_word(arguments, name))
}

#[cfg(test)]
mod tests {
    use crate::blame::location_of;
    use crate::testing::*;
    use cuwhy_recording::Frame;

    /// The line that is blamed where `main` calls `launch` on line 20, and that launches on line 10.
    fn blamed(signature: &str, launcher: &str, caller: &str) -> u32 {
        let mut sketch = Sketch::running();
        let mut launch = sketch.launch(signature, 2, 10);
        let function = Some("void launch<T>(T)".into());
        launch.site = sketch.site(&[
            Frame {
                function,
                ..own(10)
            },
            own(20),
        ]);
        let lines = [(10, launcher.into()), (20, caller.into())].into();
        (sketch.process.symbols.sources).insert("/home/me/main.cu".into(), lines);
        location_of(&sketch.process, &launch).unwrap().line.unwrap()
    }

    #[test]
    fn the_caller_that_hands_over_a_kernel_a_lambda_or_a_functor_is_blamed() {
        let each = "each<<<g, b>>>(n, f);";
        for (signature, launcher, caller) in [
            (
                "ns::blur(float*)",
                "kernel<<<g, b>>>(x);",
                "launch(ns::blur, image);",
            ),
            (
                "void blur<3>(float*)",
                "kernel<<<g, b>>>(x);",
                "launch(blur<3>, image);",
            ),
            ("blur", "kernels[name](grid, x)", "launch('blur', image)"),
            (
                "void each<main::{lambda(int)#2}>(int, main::{lambda(int)#2})",
                each,
                "});",
            ),
            (
                "void each<Blur>(int, Blur)",
                each,
                "launch(n, Blur{image});",
            ),
        ] {
            assert_eq!(blamed(signature, launcher, caller), 20, "{signature}");
        }
    }

    #[test]
    fn a_line_that_chooses_its_own_kernel_is_blamed() {
        let each = "each<<<g, b>>>(n, f);";
        for (signature, launcher, caller) in [
            ("blur(float*)", "blur<<<g, b>>>(x);", "launch(image, blur);"),
            ("blur(float*)", "", "launch(image, blur);"),
            ("blur", "best[grid](x)", "y = blur(image, blur=2)"),
            (
                "void each<launch()::{lambda(int)#1}>(int, launch()::{lambda(int)#1})",
                each,
                "",
            ),
            ("void each<Cell>(int, Cell*)", each, "launch(Cell(3));"),
            ("void each<float>(int, float)", each, "launch(float(3));"),
        ] {
            assert_eq!(blamed(signature, launcher, caller), 10, "{signature}");
        }
    }
}
