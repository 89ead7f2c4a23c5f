//! The numbers that a program prints.

use crate::text::quoted;

/// All numbers of `text`, less what follows a `#`. Spaces, commas, semicolons and brackets part them.
pub fn numbers(text: &str) -> Result<Vec<f64>, String> {
    let mut values = Vec::new();
    for (line, at) in text.lines().zip(1..) {
        let is_comment = |at: usize| !(line[..at].ends_with("1.") && is_old_c(&line[at..]));
        let comment = line.match_indices('#').map(|(at, _)| at).find(|&at| is_comment(at));
        let data = &line[..comment.unwrap_or(line.len())];
        let words = data.split(|c: char| c.is_whitespace() || ",;[]".contains(c));
        for word in words.filter(|word| !word.is_empty()) {
            let value = word.parse().ok().or_else(|| not_finite(word)).or_else(|| fortran(word));
            values.push(value.ok_or_else(|| {
                format!(
                    "printed {}, which is not a number, in line {at}: {}. Other text must go to \
                     stderr, or follow a #",
                    quoted(word),
                    quoted(line.trim())
                )
            })?);
        }
    }
    Ok(values)
}

/// Whether `text` would hold `wanted` numbers if its commas were decimal marks.
pub fn has_decimal_commas(text: &str, wanted: usize) -> bool {
    numbers(&text.replace(',', ".")).is_ok_and(|values| values.len() == wanted)
}

/// Older C libraries for Windows write 1.#INF, -1.#IND or 1.#QNAN, and round these to 1.#IO or 1.#J.
fn is_old_c(after_point: &str) -> bool {
    ["#I", "#J", "#Q", "#R", "#S", "#$"].iter().any(|mark| after_point.starts_with(mark))
}

/// Those words, and C's nan(ind). One that is rounded beyond telling is NaN.
fn not_finite(word: &str) -> Option<f64> {
    let (sign, rest) = word.split_at(usize::from(word.starts_with(['-', '+'])));
    match rest.strip_prefix("1.").filter(|rest| is_old_c(rest)) {
        Some(rest) if rest.starts_with("#INF") => format!("{sign}inf").parse().ok(),
        Some(_) => Some(f64::NAN),
        None => rest.to_lowercase().starts_with("nan(").then_some(f64::NAN),
    }
}

/// Fortran writes 1.5D+03, and leaves the letter out of an exponent of three digits: 1.5-103.
fn fortran(word: &str) -> Option<f64> {
    if word.contains(['d', 'D']) {
        return word.replace(['d', 'D'], "e").parse().ok();
    }
    let (mantissa, exponent) = word.split_at(word.rfind(['+', '-'])?);
    let is_fortran = mantissa.contains('.') && exponent.len() == 4;
    format!("{mantissa}e{exponent}").parse().ok().filter(|_| is_fortran)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_forms_of_c_fortran_and_python_are_read() {
        let found = numbers("# t = 3\r\n 1.5D+03 -0.25-103\n[1e-3, -Infinity]; -nan # end\n");
        assert_eq!(format!("{:?}", found.unwrap()), "[1500.0, -2.5e-104, 0.001, -inf, NaN]");
        let found = numbers("-1.#INF00e+000 1.#QNAN -1.#J -nan(ind) 1.#in metres");
        assert_eq!(format!("{:?}", found.unwrap()), "[-inf, NaN, NaN, NaN, 1.0]");
        for text in ["1\n*****", "1\n2024-100", "1\n1.0-2.0", "1\n1.0-2.00", "1\ndone"] {
            assert!(numbers(text).unwrap_err().contains("in line 2"), "{text}");
        }
    }
}
