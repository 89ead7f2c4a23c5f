//! The sections `[observations]` and `[noise]`.

use std::path::{Path, PathBuf};

use pullback::Result;
use pullback::distribution::Law;

use super::section::{Entry, Section};
use super::{law, table};
use crate::text::{counted, failure, failure_at, quoted};

/// The observations, row after row, and their noise.
pub struct Data {
    pub file: PathBuf,
    /// The numbers that the model must give: one for each cell, missing ones included.
    pub cells: usize,
    /// That count and where it comes from, as a clause.
    pub extent: String,
    pub observations: Vec<Observation>,
    pub noise: Noise,
}

pub struct Observation {
    /// Its place among the model's outputs.
    pub cell: usize,
    pub line: usize,
    pub value: f64,
}

pub enum Noise {
    /// A standard deviation for each observation.
    Known(Vec<f64>),
    /// The prior of one standard deviation for all, which is inferred.
    Unknown(Box<Law>),
}

impl Data {
    pub fn read(section: &Section, noise: &Section, folder: &Path) -> Result<Self> {
        let file = folder.join(section.one_of(&["file"])?.1.text()?);
        let mut names = section.one_of(&["column"])?.1.each(Entry::text)?;
        let decimal = section.read("decimal", |entry| entry.choice(&[(".", '.'), (",", ',')]))?;
        let skips = section.read("skip_missing", Entry::flag)?.unwrap_or(false);
        let (width, (kind, entry)) =
            (names.len(), noise.one_of(&["sd", "column", "relative", "prior"])?);
        let (mut scales, mut unknown) = (Vec::new(), None);
        match kind {
            "column" => names.extend(for_each_column(entry, Entry::text, width)?),
            "sd" | "relative" => scales = for_each_column(entry, Entry::positive, width)?,
            _ => unknown = Some(noise_law(entry)?),
        }
        let sd = match &unknown {
            Some(law) => Some(law.forward(0.0)?),
            None => scales.iter().copied().reduce(f64::max).filter(|_| kind == "sd"),
        };
        let table::Table { rows, empty_line } =
            table::read(&file, &names, table::Hints { decimal, sd })?;

        let (mut observations, mut sds) = (Vec::new(), Vec::new());
        for cell in 0..rows.len() * width {
            let (table::Row { line, values }, column) = (&rows[cell / width], cell % width);
            let blame = |column: usize, why: &str| {
                failure_at(&file, *line, format!("column {} {why}", quoted(names[column])))
            };
            let value = match values[column] {
                Some(value) => value,
                None if skips => continue,
                None => {
                    let fix = "fill it in, or say skip_missing = true under [observations]";
                    let units = r##". If this is a row of units, begin it with "# ""##;
                    let units = if cell < width { units } else { "" };
                    return Err(blame(column, &format!("has no number: {fix}{units}")));
                }
            };
            observations.push(Observation { cell, line: *line, value });
            sds.extend(match kind {
                "sd" => Some(scales[column]),
                "relative" if value == 0.0 => {
                    return Err(blame(column, "is 0, so relative noise would be 0 too"));
                }
                "relative" => Some(scales[column] * value.abs()),
                "column" => Some(
                    (values[width + column].filter(|&sd| sd > 0.0))
                        .ok_or_else(|| blame(width + column, "needs a positive deviation"))?,
                ),
                _ => None,
            });
        }
        if observations.is_empty() {
            return Err(failure(&file, "has only missing observations"));
        }
        let noise = unknown.map_or(Noise::Known(sds), |law| Noise::Unknown(Box::new(law)));
        let (cells, last) = (rows.len() * width, rows[rows.len() - 1].line);
        let gap = empty_line.map_or(String::new(), |line| {
            format!(" (line {line} is empty, and does not count: write NA for a missing value)")
        });
        let count = counted(cells, "observation");
        let extent = format!("{} has {count}, down to line {last}{gap}", file.display());
        Ok(Self { file, cells, extent, observations, noise })
    }
}

/// One value for all columns of observations, or one for each.
fn for_each_column<'a, T: Clone>(
    entry: Entry<'a>,
    read: fn(Entry<'a>) -> Result<T>,
    width: usize,
) -> Result<Vec<T>> {
    let given = entry.each(read)?;
    if given.len() != 1 && given.len() != width {
        let (given, columns) = (given.len(), counted(width, "column"));
        return Err(entry.error(format!("has {given} entries, for {columns} of observations")));
    }
    Ok(given.into_iter().cycle().take(width).collect())
}

fn noise_law(entry: Entry) -> Result<Law> {
    let law = law::read(entry)?;
    if law.support().0 < 0.0 {
        return Err(entry.error(r#"must be a law of positive numbers, such as "HalfNormal(1)""#));
    }
    Ok(law)
}
