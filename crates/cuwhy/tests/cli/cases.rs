//! Every program in `cases/standin` gives the finding that it states.

use std::path::Path;

use crate::support::{CUWHY, SCRATCH, assert_lacks};

#[test]
fn every_standin_case_passes() {
    let mut options = cuwhy_cases::Options::new(CUWHY, Path::new(SCRATCH).join("cases"));
    options.standin = Some(cuwhy_standin::directory().into());
    // They sleep most of the time.
    options.jobs = options.jobs.max(4);
    let score = cuwhy_cases::run_all(&options, &["standin/".into()]).unwrap();
    assert!(!score.has_failures(), "{score}");
    assert_lacks(&score.to_string(), "Skipped");
}
