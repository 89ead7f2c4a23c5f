//! Numbers as people and spreadsheets write them, with either decimal mark.

use crate::text::quoted;

/// Whether `text` is how a missing value is written.
pub fn is_missing(text: &str) -> bool {
    ["", "na", "n/a", "#n/a", "nan", "null", "-"].contains(&text.to_lowercase().as_str())
}

/// The value of `text` if `decimal` is its decimal mark. The other mark, a space or an apostrophe
/// may part thousands.
pub fn parse(text: &str, decimal: char) -> Option<f64> {
    let text = text.trim().replace('−', "-");
    let (sign, text) = text.split_at(usize::from(text.starts_with(['-', '+'])));
    let (mantissa, exponent) = text.split_once(['e', 'E', 'd', 'D']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once(decimal).unwrap_or((mantissa, ""));
    let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let groups: Vec<&str> =
        whole.split(|c: char| ".,'’".contains(c) || (c.is_whitespace() && c != '\t')).collect();
    let is_grouped = (1..=3).contains(&groups[0].len())
        && !groups[0].starts_with('0')
        && groups[1..].iter().all(|group| group.len() == 3)
        && mantissa == text;
    let whole = groups.concat();
    if !(is_digits(&whole) && is_digits(fraction) && (groups.len() == 1 || is_grouped)) {
        return None;
    }
    format!("{sign}{whole}.{fraction}e{exponent}").parse().ok().filter(|x: &f64| x.is_finite())
}

/// The decimal mark that `text` must have, if it reads with only one.
fn evidence(text: &str) -> Option<char> {
    match (parse(text, '.'), parse(text, ',')) {
        (Some(_), None) => Some('.'),
        (None, Some(_)) => Some(','),
        _ => None,
    }
}

fn is_ambiguous(text: &str) -> bool {
    matches!((parse(text, '.'), parse(text, ',')), (Some(one), Some(other)) if one != other)
}

/// The decimal mark of `cells`, or else the position of the cell in doubt and the reason.
///
/// `others` are the rest of the table, which is asked only if the cells themselves cannot tell.
/// They can vouch only for a comma, since dates and labels such as 15.03 have points anywhere.
/// If nothing can tell, `usual` serves, unless it would make a mark part thousands.
pub fn decimal_mark<'a>(
    cells: &[&str],
    others: impl Iterator<Item = &'a str>,
    usual: Option<char>,
) -> Result<char, (usize, String)> {
    let witnesses = || cells.iter().enumerate().filter_map(|(at, c)| Some((at, evidence(c)?)));
    let first = witnesses().next();
    if let Some((one, mark)) = first
        && let Some((at, _)) = witnesses().find(|other| other.1 != mark)
    {
        let (one, other) = (quoted(cells[one]), quoted(cells[at]));
        return Err((
            at,
            format!("{other} has another decimal mark than {one}: use one throughout"),
        ));
    }
    let doubtful: Vec<usize> = (0..cells.len()).filter(|&at| is_ambiguous(cells[at])).collect();
    let Some(&first_doubtful) = doubtful.first() else {
        return Ok(first.map_or('.', |(_, mark)| mark));
    };
    let unanimous = || {
        let mut marks = others.filter_map(evidence);
        marks.next().filter(|&mark| mark == ',' && marks.all(|other| other == mark))
    };
    let doubt = |at: usize| {
        let [point, comma] = ['.', ','].map(|mark| parse(cells[at], mark).unwrap_or_default());
        let (cell, fix) = (quoted(cells[at]), r#"say decimal = "." or "," under [observations]"#);
        (at, format!("{cell} could be {point} or {comma}: {fix}"))
    };
    let mark = first.map(|(_, mark)| mark).or_else(unanimous).or(usual);
    let mark = mark.ok_or_else(|| doubt(first_doubtful))?;
    // Among "7,3" and "2,5", a hand may have typed "1.234" for 1,234.
    let other = if mark == '.' { ',' } else { '.' };
    let groups_thousands = witnesses().any(|(at, _)| cells[at].contains(other));
    match doubtful.into_iter().find(|&at| cells[at].contains(other)) {
        Some(at) if !groups_thousands => Err(doubt(at)),
        _ => Ok(mark),
    }
}

/// A number on its own, which no neighbour can explain.
pub fn lone(text: &str) -> Result<f64, String> {
    match decimal_mark(&[text], std::iter::empty(), Some('.')) {
        Ok(mark) => parse(text, mark).ok_or_else(|| format!("{} is not a number", quoted(text))),
        Err(_) => Err(format!("{} is ambiguous: use a decimal point, and no comma", quoted(text))),
    }
}

#[cfg(test)]
mod tests {
    use pullback::run::{Purpose, fill_normal, stream};

    use super::*;

    #[test]
    fn every_double_reads_back_with_either_mark() {
        let mut values = [0.0; 600];
        fill_normal(&mut stream(1, Purpose::Draws, 0), &mut values);
        for (power, value) in (-300..).zip(values) {
            let value = value * 10f64.powi(power);
            for text in [format!("{value}"), format!("{value:E}")] {
                assert_eq!(parse(&text, '.'), Some(value));
                assert_eq!(parse(&text.replace('.', ","), ','), Some(value));
            }
        }
    }

    #[test]
    fn thousands_need_whole_groups() {
        for text in ["1,234.5", "1.234,5", "1\u{a0}234,5", "1'234.5", "1.2345D+03", "+1234,5"] {
            assert_eq!(lone(text), Ok(1234.5), "{text}");
        }
        for text in ["", ".", "-", "1,23.4", "1 2", "nan", "inf", "1e999", "1e", "--1", "1,234"] {
            assert!(lone(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_mark_is_settled_by_evidence_or_not_at_all() {
        let mark = |cells: &[&str], others: &[&'static str], usual| {
            decimal_mark(cells, others.iter().copied(), usual).map_err(|(at, _)| at)
        };
        assert_eq!(mark(&["1,234", "7,3"], &[], Some('.')), Ok(','));
        assert_eq!(mark(&["1,234"], &["0,5"], None), Ok(','));
        assert_eq!(mark(&["1.234", "2.345,5"], &[], None), Ok(','));
        assert_eq!(mark(&["1.234"], &[], Some('.')), Ok('.'));
        assert_eq!(mark(&["5", "1.234"], &[], None), Err(1));
        assert_eq!(mark(&["1,234"], &[], Some('.')), Err(0));
        assert_eq!(mark(&["7,3", "1.234"], &[], None), Err(1));
        assert_eq!(mark(&["7,3", "2", "1.5"], &[], None), Err(2));
    }
}
