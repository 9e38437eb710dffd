//! What the findings mean: one for the terminal, or all as a page of the manual.

use cuwhy_diagnose::{About, CATALOG};

pub fn one(about: &About) -> String {
    let About {
        code,
        meaning,
        line,
        fix,
    } = about;
    format!("{code}\n\n{meaning}\n\nLine: {line}.\nWhat to do: {fix}.\n")
}

pub fn page() -> String {
    let mut page = String::from(
        "# Findings\n\n`cuwhy explain CODE` prints the same text. \"Line\" is what `host_location` points at.\n",
    );
    for (family, members) in CATALOG {
        page += &format!("\n## {family}\n");
        for About {
            code,
            meaning,
            line,
            fix,
        } in *members
        {
            let entry = format!("{meaning}\n\n- Line: {line}.\n- What to do: {fix}.");
            page += &format!("\n### `{code}`\n\n{}\n", entry.replace('<', "&lt;"));
        }
    }
    page
}
