//! Reads the kernel's own line from what the driver printed for a failed assert.

use crate::frameworks::is_generated;
use crate::names::base_name;
use cuwhy_recording::Process;

pub fn printed_assert(process: &Process) -> Option<String> {
    assert_in_words(process.end.assertion.as_deref()?)
}

/// From ``FILE:LINE: FUNCTION: block: [0,0,0], thread: [1,0,0] Assertion `CONDITION` failed.``
fn assert_in_words(printed: &str) -> Option<String> {
    let (source, rest) = printed.split_once(": block: ")?;
    let (who, condition) = rest.split_once(" Assertion ")?;
    let condition = condition.trim_end().strip_suffix(" failed.")?;
    let place = source.split(": ").next()?;
    let (file, _) = place.rsplit_once(':')?;
    let place = match is_generated(file) {
        true => String::new(),
        false => format!(" at {}", base_name(place)),
    };
    let who = who.replace(':', "");
    Some(format!(
        "the assert {condition} failed{place}, in block {who}"
    ))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_condition_and_its_place_are_quoted_without_the_function() {
        let printed = "/src/Loss.cu:250: void f(T *) [with T = c10::Half]: block: [0,0,0], \
            thread: [3,0,0] Assertion `t >= 0 && t < n_classes` failed.\n";
        assert_eq!(
            super::assert_in_words(printed).unwrap(),
            "the assert `t >= 0 && t < n_classes` failed at Loss.cu:250, in block [0,0,0], thread [3,0,0]"
        );
        assert_eq!(super::assert_in_words("`x` failed."), None);
    }
}
