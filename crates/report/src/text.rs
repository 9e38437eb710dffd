//! Keeps users' text from steering a terminal, or from reordering the text round it.

use std::borrow::Cow;

/// Users' text as one line, with all that a terminal would obey spelled out.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let spell = |c: char| match c {
        '\t' => "    ".into(),
        _ if is_unsafe(c) => c.escape_default().to_string(),
        _ => c.to_string(),
    };
    text.chars().map(spell).collect::<String>().into()
}

/// The same for pages and traces, which keep line ends and tabs.
pub fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unsafe(character) && !matches!(character, '\n' | '\t') {
            shown.extend(character.escape_unicode());
        } else {
            shown.push(character);
        }
    }
    shown
}

fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
