//! Vectors of numbers as the protocol's implementations write them, which is not always JSON.

use std::fmt::Write;

use serde_json::Value;

/// `values` cut into vectors of these sizes, which add up to its length.
pub fn cut<'a>(mut values: &'a [f64], sizes: &[usize]) -> Vec<&'a [f64]> {
    sizes.iter().map(|&size| values.split_off(..size).unwrap_or_default()).collect()
}

/// A list whose numbers read back bit for bit. The others are spelled as Python's `json` reads them.
pub fn vector(values: &[f64]) -> String {
    let mut text = String::from("[");
    for (at, value) in values.iter().enumerate() {
        text += if at > 0 { "," } else { "" };
        match *value {
            f64::INFINITY => text += "Infinity",
            f64::NEG_INFINITY => text += "-Infinity",
            _ => write!(text, "{value:?}").expect("a string takes any text"),
        }
    }
    text + "]"
}

/// A list of lists.
pub fn vectors(values: &[f64], sizes: &[usize]) -> String {
    format!("[{}]", cut(values, sizes).into_iter().map(vector).collect::<Vec<_>>().join(","))
}

/// Reads JSON, or a printed Python list with `nan`, `-inf`, `None` or `np.float64(1.0)` in it.
pub fn parse(text: &str) -> Option<Value> {
    serde_json::from_str(text).or_else(|_| serde_json::from_str(&with_words_quoted(text))).ok()
}

/// The numbers of a list. `null`, which the C++ server sends for anything not finite, is NaN.
pub fn numbers(list: &Value) -> Option<Vec<f64>> {
    let number = |value: &Value| match value {
        Value::Null => Some(f64::NAN),
        Value::String(word) if word == "None" || word == "null" => Some(f64::NAN),
        Value::String(word) => {
            let scalar = word.strip_prefix("np.").and_then(|call| call.split_once('('));
            scalar.map_or(word.as_str(), |(_, rest)| rest.trim_end_matches(')')).parse().ok()
        }
        _ => value.as_f64(),
    };
    list.as_array()?.iter().map(number).collect()
}

/// Turns every bare word into a string, and numbers too.
fn with_words_quoted(text: &str) -> String {
    let mut quoted = String::with_capacity(text.len());
    let (mut in_string, mut is_escaped, mut in_word) = (false, false, false);
    for letter in text.chars() {
        let is_word = !in_string && !letter.is_whitespace() && !"\"{}[]:,".contains(letter);
        if is_word != std::mem::replace(&mut in_word, is_word) {
            quoted.push('"');
        }
        in_string ^= letter == '"' && !is_escaped;
        is_escaped = in_string && letter == '\\' && !is_escaped;
        quoted.push(letter);
    }
    quoted
}

/// The beginning of a reply, on one line.
pub fn excerpt(text: &str) -> String {
    const LENGTH: usize = 400;
    let letters = text.trim().chars().map(|letter| if letter.is_control() { ' ' } else { letter });
    let more = if letters.clone().nth(LENGTH).is_some() { "..." } else { "" };
    letters.take(LENGTH).chain(more.chars()).collect()
}

#[cfg(test)]
mod tests {
    use pullback::run::{Purpose, fill_normal, stream};

    use super::*;

    fn bits(values: &[f64]) -> Vec<u64> {
        values.iter().map(|value| value.to_bits()).collect()
    }

    #[test]
    fn numbers_come_back_bit_for_bit() {
        let mut values = vec![0.0; 2000];
        fill_normal(&mut stream(1, Purpose::Draws, 0), &mut values);
        values.iter_mut().zip(0..).for_each(|(x, at)| *x *= 10f64.powi(at % 600 - 300));
        values.extend([1e8 + 1e-6, 0.1 + 0.2, 5e-324, -0.0, f64::MAX]);
        for last in [1.0, f64::NEG_INFINITY, f64::INFINITY, f64::NAN] {
            values.push(last);
            assert_eq!(bits(&numbers(&parse(&vector(&values)).unwrap()).unwrap()), bits(&values));
        }
    }

    #[test]
    fn what_servers_print_is_read() {
        let reply = r#"{"a\"inf": 1, "output": [nan, -inf, None, null, 3, np.float64(-1e-05)] }"#;
        let found = numbers(&parse(reply).unwrap()["output"]).unwrap();
        assert_eq!(format!("{found:?}"), "[NaN, -inf, NaN, NaN, 3.0, -1e-5]");
        assert_eq!(numbers(&parse("[1, diverged]").unwrap()), None);
        assert_eq!(parse("500 Internal Server Error"), None);
        assert_eq!(vectors(&[1.0, 2.0], &[2, 0]), "[[1.0,2.0],[]]");
    }
}
