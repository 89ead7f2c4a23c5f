//! `pullback export`: a row for each draw, read from the store a few at a time.

use std::fmt::Write as _;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use pullback::store::StoredRun;
use pullback::{Error, Result};

use super::{Quiet, posterior};
use crate::{output, signals};

/// The numbers that are in memory at a time.
const BLOCK: usize = 1 << 20;

pub fn export(run: &StoredRun, path: &Path, force: bool) -> Result<()> {
    let draws = posterior(run)?;
    let (dim, length) = (draws.names().len(), draws.chain_len());
    let statistics = run.table("sample_stats").filter(|table| table.chain_len() == length);
    let tables: Vec<_> = [draws].into_iter().chain(statistics).collect();
    let own = |name: &str| {
        let free = |name: &String| !draws.names().contains(name);
        (0..).map(|count| name.to_owned() + &"_".repeat(count)).find(free).unwrap_or_default()
    };
    let mut names = vec![own("chain"), own("draw")];
    names.extend_from_slice(draws.names());
    names.extend(statistics.iter().flat_map(|table| table.names()).map(|name| own(name)));

    let fill = |file: &mut dyn Write| {
        let mut put =
            |text: &str| file.write_all(text.as_bytes()).map_err(|e| Error::file(path, e));
        tables.iter().try_for_each(|table| table.verify(&Quiet))?;
        put(&(names.iter().map(|name| as_text(name)).collect::<Vec<_>>().join(",") + "\n"))?;
        let step = (BLOCK / dim).max(1);
        let starts =
            (0..draws.chains()).flat_map(|c| (0..length).step_by(step).map(move |s| (c, s)));
        for (chain, start) in starts {
            signals::check()?;
            let rows = start..length.min(start + step);
            let blocks = tables.iter().map(|table| table.rows(chain, rows.clone()));
            let blocks = blocks.collect::<Result<Vec<_>>>()?;
            for (at, draw) in rows.clone().enumerate() {
                let mut line = format!("{chain},{draw}");
                for block in &blocks {
                    let width = block.len() / rows.len();
                    for value in &block[at * width..][..width] {
                        write!(line, ",{value:?}").expect("a string takes any text");
                    }
                }
                put(&(line + "\n"))?;
            }
        }
        file.flush().map_err(|error| Error::file(path, error))
    };
    match path == Path::new("-") {
        true => fill(&mut BufWriter::new(io::stdout().lock())),
        false => output::write_with(path, force, fill),
    }
}

/// A quoted cell that no spreadsheet takes for a formula, even one that parts cells at semicolons
/// or tabs. An apostrophe goes before any sign that could begin one.
fn as_text(name: &str) -> String {
    let (mut cell, mut may_begin) = (String::from('"'), true);
    for letter in name.chars() {
        if may_begin && "=+-@＝＋－＠".contains(letter) {
            cell.push('\'');
        }
        cell.extend(std::iter::repeat_n(letter, if letter == '"' { 2 } else { 1 }));
        let is_blank = letter.is_whitespace() || letter == '"';
        may_begin = ";,\t\r\n".contains(letter) || (may_begin && is_blank);
    }
    cell + "\""
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_cannot_become_formulas() {
        assert_eq!(as_text("k-1 = \"a\", σ"), "\"k-1 = \"\"a\"\", σ\"");
        assert_eq!(as_text("=1+1"), "\"'=1+1\"");
        assert_eq!(as_text(" @a; -b\t+c"), "\" '@a; '-b\t'+c\"");
    }
}
