//! The keys of a problem file, with errors that give the line and suggest the fix.

use std::path::Path;
use std::time::Duration;

use pullback::{Error, Result};
use serde_json::Value;
use toml::de::{DeTable, DeValue};

use super::numbers;
use crate::text::{self, failure, failure_at, folded, quoted, suggestion};

/// Each section and its keys. Those of the first are the user's own.
const SECTIONS: [(&str, &[&str]); 5] = [
    ("parameters", &[]),
    (
        "model",
        &[
            "command",
            "scratch",
            "url",
            "name",
            "config",
            "reconnect",
            "output",
            "concurrency",
            "timeout",
            "retries",
            "on_error",
            "tolerance",
        ],
    ),
    ("observations", &["file", "column", "decimal", "skip_missing"]),
    ("noise", &["sd", "column", "relative", "prior"]),
    (
        "method",
        &[
            "name",
            "ess",
            "seed",
            "max_evaluations",
            "max_seconds",
            "chains",
            "num_samples",
            "burn_in",
            "thin",
        ],
    ),
];

/// Words that are no slip of the finger, but mean one of ours.
const SYNONYMS: [(&str, &[&str]); 6] = [
    ("parameters", &["prior", "priors", "params"]),
    ("observations", &["data"]),
    ("command", &["program", "executable", "cmd"]),
    ("concurrency", &["workers", "jobs", "threads", "processes"]),
    ("file", &["path", "csv"]),
    ("sd", &["sigma", "std", "stddev"]),
];

#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub path: &'a Path,
    pub text: &'a str,
}

/// A table's entries, in the file's order.
pub struct Section<'a> {
    source: Source<'a>,
    name: &'static str,
    pub entries: Vec<Entry<'a>>,
}

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    source: Source<'a>,
    pub key: &'a str,
    offset: usize,
    value: &'a DeValue<'a>,
}

impl<'a> Source<'a> {
    pub fn parse(self) -> Result<DeTable<'a>> {
        if let Some(offset) = self.text.find(['\u{fffd}', '\0']) {
            // Such a byte in a comment changes nothing.
            let lines = self.text.lines().map(|line| line.split('#').next().unwrap_or_default());
            if lines.into_iter().any(|line| line.contains(['\u{fffd}', '\0'])) {
                return Err(self.error(offset, "the file is not UTF-8: save it as that"));
            }
        }
        DeTable::parse(self.text).map(|table| table.into_inner()).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let line = self.text.split('\n').nth(self.line(offset) - 1).unwrap_or_default().trim();
            let why = likely_cause(line).unwrap_or(error.message());
            self.error(offset, format!("{why}, in {}", quoted(line)))
        })
    }

    fn line(self, offset: usize) -> usize {
        1 + self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
    }

    fn error(self, offset: usize, message: impl AsRef<str>) -> Error {
        failure_at(self.path, self.line(offset), message)
    }
}

/// What a line that is not TOML most likely suffers from.
fn likely_cause(line: &str) -> Option<&'static str> {
    let value = line.split_once('=').map_or("", |(_, value)| value);
    let value = value.split('#').next().unwrap_or_default().trim();
    Some(if line.contains('\r') {
        "the lines end in a bare carriage return: save the file with LF or CRLF line ends"
    } else if line.starts_with("```") {
        "a code fence is not part of the file: delete it"
    } else if line.contains(['\u{a0}', '\u{202f}']) {
        "there is a no-break space: retype the spaces"
    } else if line.contains(['“', '”', '„', '‘', '’']) {
        "quotes must be straight, as in \"text\""
    } else if value.contains('\\') {
        "text with backslashes needs single quotes, as in 'C:\\data'"
    } else if value.contains(',') && numbers::parse(value, ',').is_some() {
        "a number takes a decimal point, and no comma"
    } else if value.starts_with('.') && numbers::parse(value, '.').is_some() {
        "a number needs a digit before its point"
    } else if value.starts_with(char::is_alphabetic) && !["true", "false"].contains(&value) {
        "text must be in quotes, and true or false in lower case"
    } else {
        return None;
    })
}

impl<'a> Section<'a> {
    /// The whole file, whose keys are the sections.
    pub fn root(source: Source<'a>, table: &'a DeTable<'a>) -> Result<Self> {
        Self::new(source, "", table).checked(&SECTIONS.map(|section| section.0))
    }

    fn new(source: Source<'a>, name: &'static str, table: &'a DeTable<'a>) -> Self {
        let entries = table.iter().map(|(key, value)| Entry {
            source,
            key: key.get_ref(),
            offset: key.span().start,
            value: value.get_ref(),
        });
        let mut entries: Vec<Entry> = entries.collect();
        entries.sort_by_key(|entry| entry.offset);
        Self { source, name, entries }
    }

    fn checked(self, known: &[&str]) -> Result<Self> {
        let is = |entry: &Entry, key: &&str| folded(key) == folded(entry.key);
        for entry in self.entries.iter().filter(|_| !known.is_empty()) {
            if self.get(entry.key).is_some_and(|first| first.offset != entry.offset) {
                return Err(entry.error("is given twice"));
            }
            if known.iter().any(|key| is(entry, key)) {
                continue;
            }
            let holds = |(_, keys): &&(&str, &[&str])| keys.iter().any(|key| is(entry, key));
            let synonym = SYNONYMS.iter().filter(holds).find(|(ours, _)| known.contains(ours));
            let advice = match (synonym, SECTIONS.iter().find(holds)) {
                (Some((ours, _)), _) => suggestion(ours, known),
                (_, Some((home, _))) => format!("it belongs under [{home}]"),
                _ => suggestion(entry.key, known),
            };
            return Err(match self.name {
                "" => entry.error(format!("is not a section; {advice}")),
                name => entry.error(format!("is not a key of [{name}]; {advice}")),
            });
        }
        Ok(self)
    }

    /// One of the file's sections, without entries if it is absent.
    pub fn section(&self, name: &'static str) -> Result<Self> {
        let known = SECTIONS.iter().find(|section| section.0 == name).map_or(&[][..], |s| s.1);
        match self.get(name).map(|entry| (entry, entry.value)) {
            None => Ok(Self { source: self.source, name, entries: Vec::new() }),
            Some((_, DeValue::Table(table))) => Self::new(self.source, name, table).checked(known),
            Some((entry, _)) => Err(entry.error(format!("must be a section, written [{name}]"))),
        }
    }

    pub fn get(&self, key: &str) -> Option<Entry<'a>> {
        self.entries.iter().find(|entry| folded(entry.key) == folded(key)).copied()
    }

    /// The value of `key`, if it is there.
    pub fn read<T>(&self, key: &str, read: fn(Entry<'a>) -> Result<T>) -> Result<Option<T>> {
        self.get(key).map(read).transpose()
    }

    /// The one of `keys` that is given, and which it is.
    pub fn one_of<'k>(&self, keys: &[&'k str]) -> Result<(&'k str, Entry<'a>)> {
        let mut given = keys.iter().filter_map(|&key| Some((key, self.get(key)?)));
        match (given.next(), given.next()) {
            (Some(only), None) => Ok(only),
            (Some((first, _)), Some((_, second))) => {
                Err(second.error(format!("cannot go with {first:?}: keep one")))
            }
            _ if keys.len() == 1 => Err(self.lacks(&format!("the key {:?}", keys[0]))),
            _ => Err(self.lacks(&format!("one of the keys {}", text::listed(keys)))),
        }
    }

    /// Refuses keys that would have no effect.
    pub fn refuse(&self, keys: &[&str], reason: &str) -> Result<()> {
        keys.iter().find_map(|key| self.get(key)).map_or(Ok(()), |entry| Err(entry.error(reason)))
    }

    pub fn lacks(&self, what: &str) -> Error {
        failure(self.source.path, format!("needs {what} under [{}]", self.name))
    }
}

impl<'a> Entry<'a> {
    /// `reason` continues a sentence that begins with the key.
    pub fn error(self, reason: impl AsRef<str>) -> Error {
        self.source.error(self.offset, format!("{} {}", quoted(self.key), reason.as_ref()))
    }

    fn must_be(self, what: &str) -> Error {
        let found = self.to_json().map_or(self.value.type_str().into(), |json| json.to_string());
        self.error(format!("must be {what}, not {}", found.chars().take(80).collect::<String>()))
    }

    pub fn text(self) -> Result<&'a str> {
        let text = self.value.as_str().filter(|text| !text.trim().is_empty());
        text.ok_or_else(|| self.must_be("text in quotes"))
    }

    /// The entries of a list that is not empty, or this one alone.
    pub fn each<T>(self, read: impl Fn(Self) -> Result<T>) -> Result<Vec<T>> {
        match self.value {
            DeValue::Array(list) if list.is_empty() => Err(self.error("must not be empty")),
            DeValue::Array(list) => {
                list.iter().map(|value| read(Self { value: value.get_ref(), ..self })).collect()
            }
            _ => Ok(vec![read(self)?]),
        }
    }

    /// Text, or a number as it is written.
    pub fn word(self) -> Result<String> {
        match self.value {
            DeValue::String(text) => Ok(text.to_string()),
            DeValue::Integer(number) => Ok(number.to_string()),
            DeValue::Float(number) => Ok(number.to_string()),
            _ => Err(self.must_be("text in quotes")),
        }
    }

    pub fn is_list(self) -> bool {
        self.value.is_array()
    }

    pub fn flag(self) -> Result<bool> {
        self.value.as_bool().ok_or_else(|| self.must_be("true or false"))
    }

    fn number(self) -> Result<f64> {
        match self.value.as_str() {
            Some(text) => {
                numbers::lone(text).map_err(|why| self.error(format!("must be a number: {why}")))
            }
            None => self.to_json().and_then(|json| json.as_f64()).ok_or(self.must_be("a number")),
        }
    }

    pub fn positive(self) -> Result<f64> {
        Some(self.number()?).filter(|&x| x > 0.0).ok_or_else(|| self.must_be("positive"))
    }

    /// A positive number, or `inf`.
    pub fn limit(self) -> Result<f64> {
        match self.word().is_ok_and(|word| word.parse() == Ok(f64::INFINITY)) {
            true => Ok(f64::INFINITY),
            false => self.positive(),
        }
    }

    pub fn seconds(self) -> Result<Duration> {
        Ok(Duration::try_from_secs_f64(self.limit()?).unwrap_or(Duration::MAX))
    }

    /// A whole number from 0, also if written as 1e6.
    pub fn whole<T: TryFrom<u64>>(self) -> Result<T> {
        let exact = self.word().ok().and_then(|word| word.trim().parse::<u64>().ok());
        let rounded = self.number().ok().filter(|x| x.fract() == 0.0 && (0.0..9e15).contains(x));
        let value = exact.or(rounded.map(|x| x as u64));
        let value = value.ok_or_else(|| self.must_be("a whole number that is not negative"))?;
        value.try_into().map_err(|_| self.error("is too large"))
    }

    /// A whole number from 1.
    pub fn count(self) -> Result<usize> {
        Some(self.whole()?).filter(|&count| count > 0).ok_or_else(|| self.must_be("at least 1"))
    }

    pub fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Result<T> {
        let word = self.text()?;
        let found = choices.iter().find(|(name, _)| folded(name) == folded(word));
        found.map(|choice| choice.1).ok_or_else(|| {
            let names: Vec<&str> = choices.iter().map(|choice| choice.0).collect();
            self.error(format!("cannot be {}; {}", quoted(word), suggestion(word, &names)))
        })
    }

    pub fn object(self) -> Result<serde_json::Map<String, Value>> {
        match self.to_json() {
            Some(Value::Object(object)) => Ok(object),
            _ => Err(self.must_be("a table such as { level = 2 }, without dates, inf or nan")),
        }
    }

    fn to_json(self) -> Option<Value> {
        let inner = |value: &'a DeValue<'a>| Self { value, ..self }.to_json();
        Some(match self.value {
            DeValue::String(text) => text.as_ref().into(),
            DeValue::Integer(n) => i64::from_str_radix(n.as_str(), n.radix()).ok()?.into(),
            DeValue::Float(x) => serde_json::Number::from_f64(x.as_str().parse().ok()?)?.into(),
            DeValue::Boolean(flag) => (*flag).into(),
            DeValue::Datetime(_) => return None,
            DeValue::Array(list) => {
                list.iter().map(|v| inner(v.get_ref())).collect::<Option<_>>()?
            }
            DeValue::Table(table) => (table.iter())
                .map(|(key, value)| Some((key.get_ref().to_string(), inner(value.get_ref())?)))
                .collect::<Option<_>>()?,
        })
    }
}
