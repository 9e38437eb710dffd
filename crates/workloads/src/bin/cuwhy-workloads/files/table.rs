//! Tables of points and of pairs, with or without a title and a header.

use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};

/// In the order in which they are tried. A space stands for any run of white space.
const DELIMITERS: [char; 4] = ['\t', ';', ',', ' '];
/// What a column of row numbers is called.
const ROW_LABELS: [&str; 7] = ["", "id", "index", "n", "no", "nr", "point"];

fn split(line: &str, delimiter: char) -> Vec<&str> {
    let mut quoted = false;
    let fields = line.split(|letter: char| {
        quoted ^= letter == '"';
        !quoted && (letter == delimiter || delimiter == ' ' && letter.is_whitespace())
    });
    let fields = fields.filter(|field| delimiter != ' ' || !field.is_empty());
    let mut fields: Vec<_> = fields
        .map(|field| field.trim().trim_matches('"').trim())
        .collect();
    while fields.last() == Some(&"") {
        fields.pop();
    }
    fields
}

fn number(field: &str) -> Option<f64> {
    field
        .replace(',', ".")
        .replace('\u{2212}', "-")
        .parse()
        .ok()
}

fn numbers_in(fields: &[&str]) -> usize {
    fields
        .iter()
        .filter(|field| number(field).is_some())
        .count()
}

/// A spreadsheet's `#DIV/0!` or `#N/A` begins like a comment, but stands for a number.
fn starts_with_cell_error(text: &str) -> bool {
    let first = text.split(DELIMITERS).next().unwrap_or("");
    let is_error = first.ends_with(['!', '?']) || ["#N/A", "#N/D", "#NV"].contains(&first);
    first.starts_with('#') && is_error && !first.contains(char::is_lowercase)
}

fn is_comment(text: &str) -> bool {
    text.starts_with('#') && !starts_with_cell_error(text)
}

fn is_units_row(text: &str) -> bool {
    let is_missing = |field| ["na", "n/a", "null", "none", "?"].contains(&field);
    !text.contains(|letter: char| letter.is_ascii_digit())
        && !text.to_lowercase().split(DELIMITERS).any(is_missing)
}

/// A first row with a slip in it must not pass for a title, and so go missing.
fn is_damaged_row(text: &str) -> bool {
    starts_with_cell_error(text)
        || DELIMITERS.into_iter().any(|delimiter| {
            let fields = split(text, delimiter);
            let is_prose =
                delimiter == ' ' && fields.first().is_some_and(|it| number(it).is_none());
            fields.len() >= 2 && !is_prose && 2 * numbers_in(&fields) >= fields.len()
        })
}

/// Whether the comma could be one of thousands, as in `1,234`.
fn may_be_grouped(field: &str) -> bool {
    let parts = field.trim_start_matches(['-', '+']).split_once(',');
    parts.is_some_and(|(whole, rest)| {
        (1..=3).contains(&whole.len()) && !whole.starts_with('0') && rest.len() == 3
    })
}

/// A header's word without its unit: `X (mm)` is `x`.
fn column_name(field: &str) -> String {
    let field = field.trim_start_matches(['#', '/', ' ']);
    field
        .split([' ', '(', '[', '_'])
        .next()
        .unwrap_or("")
        .to_lowercase()
}

/// The columns that the header gives these names, as long as it has the first two.
fn named_columns(header: &[&str], names: &[&str]) -> Option<Vec<usize>> {
    let find = |name: &&str| header.iter().position(|field| column_name(field) == *name);
    Some(names.iter().map_while(find).collect::<Vec<_>>()).filter(|columns| columns.len() >= 2)
}

/// A row's line, and its numbers. Those that the file does not have are zero.
type Row = (usize, [f64; 3]);

struct Table<'a> {
    lines: Vec<(usize, &'a str)>,
    names: &'a [&'a str],
    decimal_comma: bool,
}

impl Table<'_> {
    /// The first row of numbers, its delimiter, and the fields of the header above it.
    fn find_start(&self) -> Result<(usize, char, Vec<&str>)> {
        let mut above = "";
        for (index, &(line, text)) in self.lines.iter().enumerate() {
            let mut follows_header = false;
            for delimiter in DELIMITERS {
                let fields = split(text, delimiter);
                let mut header = split(above.trim_start_matches(['#', ' ']), delimiter);
                if above.starts_with(delimiter) && delimiter != ' ' {
                    header = split(above, delimiter);
                }
                let is_named = named_columns(&header, self.names).is_some();
                follows_header |= is_named && header.len() == fields.len() && delimiter != ' ';
                let needed = if is_named { 2 } else { fields.len().max(2) };
                if numbers_in(&fields) >= needed && !is_comment(text) {
                    return Ok((index, delimiter, header));
                }
            }
            if !follows_header {
                above = text;
            } else if !(is_comment(text) || is_units_row(text)) {
                bail!("line {line}: {text:?} is under the header, and is not numbers");
            }
            ensure!(
                !is_damaged_row(text) || is_comment(text),
                "line {line}: {text:?} is not all numbers; if it has other columns, add a header that names {}",
                self.names.join(", ")
            );
        }
        let has_nul = self.lines.iter().any(|(_, text)| text.contains('\0'));
        ensure!(!has_nul, "it is not text; save it as CSV in UTF-8");
        bail!("it has no row of two or more numbers")
    }

    fn rows(&self) -> Result<Vec<Row>> {
        let (start, delimiter, header) = self.find_start()?;
        let (first_line, first) = self.lines[start];
        let width = split(first, delimiter).len();
        let named = named_columns(&header, self.names);
        let is_labelled = header.len() == width && ROW_LABELS.contains(&&*column_name(header[0]));
        ensure!(
            named.is_none() || width <= header.len(),
            "line {first_line} has {width} columns, and its header has {}",
            header.len()
        );
        let widths = if named.is_some() {
            0..=header.len()
        } else {
            width..=width
        };
        let columns = named.unwrap_or_else(|| (usize::from(is_labelled)..width).collect());
        ensure!(
            (2..=self.names.len()).contains(&columns.len()),
            "line {first_line} has {width} columns; add a header that names {}",
            self.names.join(", ")
        );
        let (mut rows, mut marks) = (Vec::new(), Marks::default());
        for &(line, text) in self.lines[start..]
            .iter()
            .filter(|(_, text)| !is_comment(text))
        {
            let row = parse_row(&split(text, delimiter), &widths, &columns, |field| {
                marks.note(line, field)
            });
            rows.push((line, row.with_context(|| format!("line {line}"))?));
        }
        // Spreadsheets write semicolons where the comma is the decimal mark.
        marks.check(self.decimal_comma || delimiter == ';')?;
        Ok(rows)
    }
}

fn parse_row(
    fields: &[&str],
    widths: &RangeInclusive<usize>,
    columns: &[usize],
    mut note: impl FnMut(&str),
) -> Result<[f64; 3]> {
    let (found, expected) = (fields.len(), widths.end());
    let fits = widths.contains(&found) && columns.iter().all(|&column| column < found);
    ensure!(fits, "it has {found} columns, and the table has {expected}");
    let mut row = [0.0; 3];
    for (value, field) in row
        .iter_mut()
        .zip(columns.iter().map(|&column| fields[column]))
    {
        let parsed = number(field).filter(|&value| (value as f32).is_finite());
        *value = parsed.ok_or_else(|| anyhow!("{field:?} is not a finite number"))?;
        note(field);
    }
    Ok(row)
}

/// The first numbers with a point and with a comma, to tell decimal marks from those of thousands.
#[derive(Default)]
struct Marks {
    point: Option<(usize, String)>,
    comma: Option<(usize, String)>,
    comma_is_decimal: bool,
}

impl Marks {
    fn note(&mut self, line: usize, field: &str) {
        if field.contains('.') {
            self.point.get_or_insert_with(|| (line, field.into()));
        } else if field.contains(',') {
            self.comma.get_or_insert_with(|| (line, field.into()));
            self.comma_is_decimal |= !may_be_grouped(field);
        }
    }

    fn check(&self, decimal_comma: bool) -> Result<()> {
        match (&self.comma, &self.point) {
            (Some((line, comma)), Some((other, point))) => bail!(
                "line {line} has {comma:?} and line {other} has {point:?}; \
                 use one decimal mark, and none for thousands"
            ),
            (Some((line, comma)), None) if !(decimal_comma || self.comma_is_decimal) => bail!(
                "line {line}: the comma in {comma:?} may mark decimals or thousands; \
                 pass --decimal-comma, or save the numbers without it"
            ),
            _ => Ok(()),
        }
    }
}

fn read(path: &Path, names: &[&str], decimal_comma: bool) -> Result<Vec<Row>> {
    let lines = super::lines(path)?;
    let lines: Vec<_> = lines
        .iter()
        .map(|(number, line)| (*number, String::from_utf8_lossy(line)))
        .collect();
    let is_filler = |letter: char| letter.is_whitespace() || ";,\"".contains(letter);
    let lines = lines.iter().map(|(number, line)| (*number, &**line));
    let lines = lines
        .filter(|(_, line)| !line.chars().all(is_filler))
        .collect();
    let rows = Table {
        lines,
        names,
        decimal_comma,
    }
    .rows();
    rows.with_context(|| path.display().to_string())
}

/// Rows of `x` and `y`, and perhaps `z` if `names` has it.
pub fn points(path: &Path, names: &[&str], decimal_comma: bool) -> Result<Vec<[f32; 3]>> {
    let rows = read(path, names, decimal_comma)?.into_iter();
    Ok(rows.map(|(_, row)| row.map(|at| at as f32)).collect())
}

/// Rows of `i` and `j`, which count `points` from 0.
pub fn pairs(path: &Path, points: usize) -> Result<Vec<[u32; 2]>> {
    let pair = |(line, [i, j, _]): Row| {
        let is_stray = |value: &f64| value.fract() != 0.0 || !(0.0..points as f64).contains(value);
        if let Some(stray) = [i, j].into_iter().find(is_stray) {
            let (path, last) = (path.display(), points - 1);
            bail!("{path}: line {line}: there is no point {stray}; they are numbered 0 to {last}");
        }
        Ok([i as u32, j as u32])
    };
    read(path, &["i", "j"], false)?
        .into_iter()
        .map(pair)
        .collect()
}
