//! Tables that were split at commas which may be decimal marks, as in "7,3" under "Mass, kg".

use csv::StringRecord;

use super::numbers;
use super::table::filled;
use crate::text::{listed, quoted};

/// Refuses such a table, with the line in doubt. `columns` are those that the problem names.
pub fn check(
    header: &StringRecord,
    rows: &[(usize, StringRecord)],
    columns: &[usize],
    decimal: Option<char>,
) -> Result<(), (usize, String)> {
    let Some((line, example)) = rows.iter().find(|(_, row)| filled(row) > 1) else { return Ok(()) };
    let rows: Vec<&StringRecord> = rows.iter().map(|(_, row)| row).collect();
    let parted_otherwise = rows.iter().filter(|row| has_other_delimiter(row)).count();
    let has_sign = decimal == Some(',')
        || header.iter().skip(1).any(|title| title.starts_with(char::is_whitespace))
        || rows.iter().any(|row| is_unlike_integers(row))
        || (filled(header) == 2 && !columns.contains(&1) && may_be_one_column(&rows));
    if (has_other_delimiter(header) && 2 * parted_otherwise >= rows.len())
        || (has_sign && rows.iter().all(|row| is_only_numbers(row)))
    {
        let whole = unsplit(header);
        let titles: Vec<&str> = whole.split([';', '\t']).map(str::trim).collect();
        let message = format!(
            "the commas in {} look like decimal marks, under the header {}: give each column's \
             whole name. If commas do part the cells, say decimal = \".\" under [observations]",
            quoted(&unsplit(example)),
            listed(&titles)
        );
        return Err((*line, message));
    }
    Ok(())
}

fn unsplit(row: &StringRecord) -> String {
    row.iter().collect::<Vec<_>>().join(",")
}

fn has_other_delimiter(row: &StringRecord) -> bool {
    row.iter().any(|cell| cell.trim().contains([';', '\t', '|']))
}

/// Whether the row reads as numbers with decimal commas. So does one of two integers.
fn is_only_numbers(row: &StringRecord) -> bool {
    unsplit(row).split([';', '\t', '|', ' ']).all(|word| {
        numbers::is_missing(word) || (!word.ends_with(',') && numbers::parse(word, ',').is_some())
    })
}

/// Whether the row is like "6,05", or like "6" with nothing in the second column.
fn is_unlike_integers(row: &StringRecord) -> bool {
    match row.get(1) {
        Some(second) => second.len() > 1 && second.starts_with('0'),
        None => numbers::parse(&row[0], ',').is_some(),
    }
}

/// Whether two columns may be the two halves of one. The first must then hold an integer, and the
/// second must not count up as 5, 10, 15 does, with a zero at an end that decimals would not have.
fn may_be_one_column(rows: &[&StringRecord]) -> bool {
    let counts: Vec<u64> = rows.iter().filter_map(|row| row.get(1)?.trim().parse().ok()).collect();
    let digits = |count: Option<&u64>| count.map(|count| count.to_string().len());
    let counts_up = counts.len() > 2
        && counts.is_sorted_by(|one, next| one < next)
        && digits(counts.first()) < digits(counts.last())
        && counts[1..].iter().any(|count| count % 10 == 0);
    !counts_up && rows.iter().any(|row| row[0].trim().replace('−', "-").parse::<i64>().is_ok())
}
