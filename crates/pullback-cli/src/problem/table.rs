//! Named columns of numbers from a CSV file, as spreadsheets and people save one.

use std::cmp::Reverse;
use std::path::Path;

use csv::{ReaderBuilder, StringRecord};
use pullback::Result;

use super::{commas, numbers};
use crate::text::{self, failure, failure_at, listed, quoted};

/// The header must be among this many rows with text.
const HEADER_ROWS: usize = 200;
/// The first wins a tie, so that in a single column a comma stays within its number.
const DELIMITERS: [u8; 3] = [b';', b'\t', b','];
/// No measurement is taken to be this many times as large as its noise, if it could be smaller.
const SHARPEST: f64 = 1e4;

/// What the problem file says that bears on reading the numbers.
#[derive(Clone, Copy, Default)]
pub struct Hints {
    pub decimal: Option<char>,
    /// The largest deviation of the noise, if it does not depend on the table.
    pub sd: Option<f64>,
}

#[derive(Debug)]
pub struct Table {
    pub rows: Vec<Row>,
    /// The first one above the last row. In a single column, it may have stood for a missing value.
    pub empty_line: Option<usize>,
}

/// A row of data: its line, and a value for each column asked for, unless that is missing.
#[derive(Debug, PartialEq)]
pub struct Row {
    pub line: usize,
    pub values: Vec<Option<f64>>,
}

/// The columns `names` of every row below the header.
///
/// The header is the widest row that holds all the names, under any delimiter. What is above it
/// is passed over, as are empty rows and those that begin with "# ".
pub fn read(path: &Path, names: &[&str], hints: Hints) -> Result<Table> {
    let text = text::read(path)?;
    if text.starts_with("PK\u{3}\u{4}") || text.contains('\0') {
        return Err(failure(path, "is not a text file: save it as CSV"));
    }
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let candidates = || {
        DELIMITERS.into_iter().flat_map(|delimiter| {
            records(&text, delimiter).take(HEADER_ROWS).map(move |row| (delimiter, row))
        })
    };
    let found = |row: &StringRecord| names.iter().filter(|n| !places(row, n).is_empty()).count();
    let best =
        candidates().min_by_key(|(_, (_, row))| Reverse((found(row), filled(row), row.len())));
    let (delimiter, (top, header)) = best.ok_or_else(|| failure(path, "is empty"))?;
    let columns = names.iter().map(|name| column(&header, name));
    let columns: Vec<usize> =
        columns.collect::<Result<_, _>>().map_err(|why| failure_at(path, top, why))?;

    let is_comment =
        |row: &StringRecord| ["#", "```"].contains(&row[0].trim()) || row[0].starts_with("# ");
    let rows = records(&text, delimiter).filter(|(line, row)| *line > top && !is_comment(row));
    let rows: Vec<(usize, StringRecord)> = rows.collect();
    if rows.is_empty() {
        return Err(failure(path, format!("has no rows below its header on line {top}")));
    }
    if delimiter == b',' && hints.decimal != Some('.') {
        commas::check(&header, &rows, &columns, hints.decimal)
            .map_err(|(line, why)| failure_at(path, line, why))?;
    }
    let width =
        header.len() - header.iter().rev().take_while(|cell| cell.trim().is_empty()).count();
    let is_too_wide = |row: &StringRecord| {
        let is_ragged = row.len() > header.len().max(rows[0].1.len());
        is_ragged || row.iter().skip(width).any(|cell| !cell.trim().is_empty())
    };
    if let Some((line, row)) = rows.iter().find(|(_, row)| is_too_wide(row)) {
        let message = format!(
            "the row has {} cells, but the header names {width}. If its numbers have decimal \
             commas, part the cells with semicolons; otherwise name every column",
            row.len()
        );
        return Err(failure_at(path, *line, message));
    }

    let cells: Vec<&str> =
        rows.iter().flat_map(|(_, row)| columns.iter().map(|&at| cell(row, at))).collect();
    let blame = |(at, why): (usize, String)| {
        let name = quoted(names[at % names.len()]);
        failure_at(path, rows[at / names.len()].0, format!("in column {name}, {why}"))
    };
    // Semicolons come from the lands of the decimal comma, where 1.234 is over a thousand.
    // It may be so in any file whose commas are free to be decimal marks.
    let is_neutral = delimiter == b'\t' || header.len() == 1;
    let has_points = delimiter == b',' || (is_neutral && !may_be_thousands(&cells, hints.sd));
    let usual = has_points.then_some('.');
    let others = rows.iter().flat_map(|(_, row)| row.iter());
    let mark = hints.decimal.map_or_else(|| numbers::decimal_mark(&cells, others, usual), Ok);
    let mark = mark.map_err(blame)?;
    let value = |(at, cell): (usize, &&str)| match numbers::parse(cell, mark) {
        Some(value) => Ok(Some(value)),
        None if numbers::is_missing(cell) => Ok(None),
        None => Err(blame((at, not_a_number(cell, mark, at < names.len())))),
    };
    let values = cells.iter().enumerate().map(value).collect::<Result<Vec<_>>>()?;
    let is_empty = |line: &str| line.chars().all(|c| c.is_whitespace() || ",;\"".contains(c));
    let mut lines = (1..).zip(text.lines()).take(rows[rows.len() - 1].0).skip(top);
    let rows = rows.iter().zip(values.chunks(names.len()));
    Ok(Table {
        rows: rows.map(|(row, values)| Row { line: row.0, values: values.to_vec() }).collect(),
        empty_line: lines.find(|(_, line)| is_empty(line)).map(|(at, _)| at),
    })
}

/// Whether cells such as 1.234 could well be whole numbers: one is like 987, or the noise does not
/// speak against it. Whole numbers have no noise below their last digit, or far below their size.
fn may_be_thousands(cells: &[&str], sd: Option<f64>) -> bool {
    let is_small_integer = |cell: &&str| {
        cell.trim_start_matches(['-', '+', '−']).parse().is_ok_and(|whole: u16| whole < 1000)
    };
    let wholes = cells.iter().filter_map(|cell| numbers::parse(cell, ','));
    let largest = wholes.fold(0.0, |largest, whole| whole.abs().max(largest));
    cells.iter().any(is_small_integer) || sd.is_none_or(|sd| sd > (largest / SHARPEST).max(1.0))
}

/// The rows that hold any text, each with its line.
fn records(text: &str, delimiter: u8) -> impl Iterator<Item = (usize, StringRecord)> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true);
    // Text in memory, in rows of any length, can give no error.
    let rows = builder.from_reader(text.as_bytes()).into_records().map_while(Result::ok);
    rows.filter(|row| filled(row) > 0).map(|row| {
        let (line, byte) = row.position().map_or((1, 0), |at| (at.line(), at.byte()));
        // A row's position is that of the empty lines before it.
        let empty = text.bytes().skip(byte as usize).take_while(|&byte| byte == b'\n').count();
        (line as usize + empty, row)
    })
}

pub(super) fn filled(row: &StringRecord) -> usize {
    row.iter().filter(|cell| !cell.trim().is_empty()).count()
}

/// The reader keeps quotes that follow a space.
fn cell(row: &StringRecord, at: usize) -> &str {
    row.get(at).unwrap_or_default().trim().trim_matches('"').trim()
}

/// NumPy writes its header as a comment.
fn titles(row: &StringRecord) -> impl Iterator<Item = &str> {
    (0..row.len()).map(|at| cell(row, at).trim_start_matches('#').trim())
}

/// Where `name` stands, in its own letter case or else in any.
fn places(row: &StringRecord, name: &str) -> Vec<usize> {
    let find = |same: &dyn Fn(&str) -> bool| -> Vec<usize> {
        titles(row).enumerate().filter(|(_, title)| same(title)).map(|(at, _)| at).collect()
    };
    let name = name.trim().trim_start_matches('#').trim();
    let (exact, lower) = (find(&|title| title == name), name.to_lowercase());
    if exact.is_empty() { find(&|title| title.to_lowercase() == lower) } else { exact }
}

fn column(header: &StringRecord, name: &str) -> Result<usize, String> {
    let (titles, wanted): (Vec<&str>, _) = (titles(header).collect(), quoted(name));
    match places(header, name)[..] {
        [at] => Ok(at),
        [] if titles.iter().any(|title| numbers::lone(title).is_ok()) => {
            Err(format!("no row names a column {wanted}: put a header above the numbers"))
        }
        [] if titles.iter().any(|title| title.contains('\u{fffd}')) => Err(format!(
            "there is no column {wanted}, and the header is not UTF-8: save it as that"
        )),
        [] => Err(match text::nearest(name, &titles) {
            Some(title) => format!("there is no column {wanted}; did you mean {}?", quoted(title)),
            None => format!("there is no column {wanted} among {}", listed(&titles)),
        }),
        _ => Err(format!("more than one column is named {wanted}")),
    }
}

fn not_a_number(cell: &str, mark: char, is_first_row: bool) -> String {
    let hint = if numbers::lone(cell).is_ok() {
        format!(" with the decimal mark \"{mark}\"")
    } else if is_first_row && !cell.contains(char::is_numeric) && cell.parse::<f64>().is_err() {
        ". If this is a row of units, begin it with \"# \"".into()
    } else {
        " such as -12.5 or 3e-4".into()
    };
    format!("{} is not a finite number{hint}", quoted(cell))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(bytes: impl AsRef<[u8]>, names: &[&str]) -> Result<Vec<Row>, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        read(file.path(), names, Hints::default())
            .map(|table| table.rows)
            .map_err(|error| error.to_string())
    }

    #[test]
    fn saved_files_give_the_clean_values() {
        let clean = "time,count\n0.5,7.312\n1,-1234.5\n";
        let utf16 = "\u{feff}time\tcount\r\n0,5\t7,312\r\n1\t-1234,5".encode_utf16();
        let files = [
            clean.as_bytes(),
            "\u{feff}Count;Time\r\n7,312;0,5\r\n\r\n;\r\n−1.234,5;1\r\n".as_bytes(),
            b"Count\n\nsep=;\ntime ; COUNT ;\r0.5 ; 7.312 ;\r1 ; -1234.5 ;\r",
            b"Run 7, by \"hand\"\n# time, count\n# s, 1/l\n0.5, 7.312\n   \n1,\"-1,234.5\"",
            b"count\n7,312\n-1234,5\n",
            b"```csv\nt,count\n1,7.312\n2,-1234.5\n```\n",
            b"count,\n7.312,\n-1234.5,\n",
            b"\xb5s,count,note\n1,7.312,\"two\nlines\"\n2,-1.2345e3\n",
            &utf16.flat_map(u16::to_le_bytes).collect::<Vec<u8>>(),
        ];
        for file in files {
            let values = table(file, &["count"]).unwrap().into_iter().map(|row| row.values[0]);
            assert_eq!(values.collect::<Vec<_>>(), [Some(7.312), Some(-1234.5)]);
        }
    }

    #[test]
    fn doubts_name_their_line_and_cause() {
        for (file, expected) in [
            ("t;count\r\n\r\n1;1.234\r\n", "line 3: in column \"count\", \"1.234\" could be 1.234"),
            ("t,count\n1,7,3\n", "line 2: the row has 3 cells"),
            ("t,count,note\n1,7,\n2,7,3,\n", "line 3: the row has 4 cells"),
            ("t,count\ns,mg\n1,2\n", "row of units"),
            ("count,t\n1,2\n#DIV/0!,2\n", "line 3: in column \"count\", \"#DIV/0!\""),
            ("t,counts\n1,2\n", "did you mean \"counts\"?"),
            ("Count,COUNT\n1,2\n", "more than one column"),
            ("1,2\n3,4\n", "put a header"),
            ("count\n", "no rows"),
            ("\n", "is empty"),
        ] {
            let message = table(file, &["count"]).unwrap_err();
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn a_missing_value_keeps_its_row() {
        let rows = table("y,Y\n#N/A,1\n2\n", &["Y", "y"]).unwrap();
        assert_eq!(rows[0], Row { line: 2, values: vec![Some(1.0), None] });
        assert_eq!(rows[1], Row { line: 3, values: vec![None, Some(2.0)] });
    }
}
