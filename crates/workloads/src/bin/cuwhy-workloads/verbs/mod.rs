pub mod convert;
pub mod copy;
mod draw;
pub mod montecarlo;
mod plants;
pub mod realtime;
pub mod search;
pub mod track;
pub mod triples;

/// A whole number, which may be written as `1e9` or `1_000_000`.
fn whole_number(text: &str) -> Result<u64, String> {
    let text = text.replace('_', "");
    let is_whole = |value: &f64| value.fract() == 0.0 && (0.0..u64::MAX as f64).contains(value);
    let from_float = || text.parse().ok().filter(is_whole).map(|value| value as u64);
    let parsed = text.parse().ok().or_else(from_float);
    parsed.ok_or_else(|| "it must be a whole number, such as 5000 or 1e9".into())
}
