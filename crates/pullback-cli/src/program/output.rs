//! The numbers that a program prints.

use crate::text::quoted;

/// All numbers of `text`, less what follows a `#`. Spaces, commas, semicolons and brackets part them.
pub fn numbers(text: &str) -> Result<Vec<f64>, String> {
    let mut values = Vec::new();
    for (line, at) in text.lines().zip(1..) {
        let data = line.split('#').next().unwrap_or_default();
        let words = data.split(|c: char| c.is_whitespace() || ",;[]".contains(c));
        for word in words.filter(|word| !word.is_empty()) {
            values.push(word.parse().ok().or_else(|| fortran(word)).ok_or_else(|| {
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
        for text in ["1\n*****", "1\n2024-100", "1\n1.0-2.0", "1\n1.0-2.00", "1\ndone"] {
            assert!(numbers(text).unwrap_err().contains("in line 2"), "{text}");
        }
    }
}
