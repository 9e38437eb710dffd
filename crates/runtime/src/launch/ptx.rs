//! The kernels and constants that a PTX text declares. This needs no driver.

use std::collections::BTreeMap;

/// A size is `None` where the declaration is in a form that is not understood.
#[derive(Debug, Default)]
pub(crate) struct Outline {
    pub kernels: BTreeMap<String, Option<Vec<usize>>>,
    pub variables: BTreeMap<String, Option<usize>>,
}

impl Outline {
    pub fn of(ptx: &str) -> Self {
        let (text, mut outline) = (without_comments(ptx), Self::default());
        let after = |keyword: &'static str| {
            let text = &text;
            text.match_indices(keyword).filter_map(move |(at, _)| {
                let (before, after) = (text[..at].chars().next_back(), &text[at + keyword.len()..]);
                let alone = before.is_none_or(|c| c.is_whitespace() || c == ';' || c == '}');
                (alone && after.starts_with(char::is_whitespace)).then_some(after)
            })
        };
        for entry in after(".entry") {
            let head = entry.split(['{', ';', ')']).next().unwrap_or_default();
            let (name, parameters) = head.split_once('(').unwrap_or((head, ""));
            let parameters = parameters.split(',').filter(|it| !it.trim().is_empty());
            let sizes = parameters.map(|it| name_and_size(it).1).collect();
            let name = name.split_whitespace().next().unwrap_or_default();
            outline.kernels.insert(name.into(), sizes);
        }
        for variable in after(".const").chain(after(".global")) {
            let head = variable
                .split(['=', ';', ',', ')'])
                .next()
                .unwrap_or_default();
            let (name, size) = name_and_size(head);
            outline.variables.entry(name.into()).or_insert(size);
        }
        outline
    }
}

/// Quoted paths go too, since they may hold anything.
fn without_comments(mut ptx: &str) -> String {
    let mut text = String::with_capacity(ptx.len());
    while let Some(at) = ptx.find(['/', '"']) {
        text.push_str(&ptx[..at]);
        text.push(' ');
        let (open, close) = match &ptx.as_bytes()[at..] {
            [b'/', b'/', ..] => (2, "\n"),
            [b'/', b'*', ..] => (2, "*/"),
            [b'"', ..] => (1, "\""),
            _ => (1, ""),
        };
        ptx = ptx[at + open..]
            .split_once(close)
            .map_or("", |(_, rest)| rest);
    }
    text + ptx
}

/// Reads a declaration such as `.param .align 4 .b8 name[12]`.
fn name_and_size(declaration: &str) -> (&str, Option<usize>) {
    let mut parts = declaration.split('[');
    let head = parts.next().unwrap_or_default();
    let bits = head.split(['.', ' ', '\t', '\n']).find_map(|word| {
        let bits = word.strip_prefix(['b', 'u', 's', 'f'])?;
        bits.parse::<usize>().ok()
    });
    let element = bits.filter(|_| !head.contains(".v2") && !head.contains(".v4"));
    let size = element.and_then(|bits| {
        parts.try_fold(bits / 8, |size, count| {
            size.checked_mul(count.trim().trim_end_matches(']').trim().parse().ok()?)
        })
    });
    (
        head.split_whitespace().next_back().unwrap_or_default(),
        size,
    )
}

#[cfg(test)]
mod tests {
    use super::Outline;

    #[test]
    fn reads_kernels_and_constants() {
        let outline = Outline::of(
            r#"// .entry commented(.param .u8 x)
            .file 1 "/src/ .entry quoted/*.cu"
            .const .align 4 .b8 gains[12] = {0, 1};
            .visible .global .align 8 .u64 total;
            .visible .entry one(
                .param .u64 .ptr .global .align 1 one_param_0, /* a, b */
                .param .align 4 .b8 one_param_1[12],
                .param .f32 one_param_2
            )
            .maxntid 256, 1, 1
            { ld.const.f32 %f1, [gains]; }
            .entry none() { ret; }
            .entry odd(.param .texref t) { ret; }"#,
        );
        let kernels: Vec<_> = outline
            .kernels
            .iter()
            .map(|(k, v)| (&**k, v.clone()))
            .collect();
        assert_eq!(
            kernels,
            [
                ("none", Some(vec![])),
                ("odd", None),
                ("one", Some(vec![8, 12, 4]))
            ]
        );
        assert_eq!(outline.variables["gains"], Some(12));
        assert_eq!(outline.variables["total"], Some(8));
    }
}
