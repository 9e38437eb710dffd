//! Recordings from a real GPU, in format version 1, give the same reports as ever.

use std::path::Path;

use crate::support::*;

#[test]
fn real_recordings_give_their_snapshots() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let folders =
        ["recordings", "tests/recordings"].map(|folder| root.join(folder).read_dir().unwrap());
    let (sandbox, mut count) = (Sandbox::new(), 0);
    for recording in folders
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path())
    {
        let explain = sandbox
            .command(&[CUWHY, "explain", recording.to_str().unwrap()])
            .finish();
        let name = recording.file_name().unwrap().to_str().unwrap();
        assert_eq!(explain.assert_exit(0).err, "", "{name} did not open whole");
        insta::assert_snapshot!(name, explain.out, name);
        count += 1;
    }
    assert!(count > 20);
}

#[test]
fn the_manuals_page_of_findings_is_current() {
    let page = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/findings.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&page, cuwhy_report::manual::page()).unwrap();
    }
    let is_current = std::fs::read_to_string(page).unwrap() == cuwhy_report::manual::page();
    assert!(is_current, "run the tests with UPDATE_DOCS=1");
}
