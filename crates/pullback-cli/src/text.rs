//! Reading users' files, and words for messages.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use pullback::{Error, Result};

const MAX_FILE_BYTES: u64 = 64 << 20;

/// A file's text. A byte-order mark gives its encoding, and is dropped; without one it is UTF-8.
pub fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| failure(path, format!("cannot be read: {error}")))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(failure(path, format!("is larger than {} MiB", MAX_FILE_BYTES >> 20)));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// `reason` continues a sentence that begins with the path.
pub fn failure(path: &Path, reason: impl AsRef<str>) -> Error {
    Error::Failed(format!("{} {}", path.display(), reason.as_ref()))
}

pub fn failure_at(path: &Path, line: usize, message: impl AsRef<str>) -> Error {
    Error::Failed(format!("{}, line {line}: {}", path.display(), message.as_ref()))
}

/// A word without what people vary: letter case, hyphens, underscores and spaces.
pub fn folded(word: &str) -> String {
    word.to_lowercase().chars().filter(|c| !"-_".contains(*c) && !c.is_whitespace()).collect()
}

/// The choice that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, choices: &[&'a str]) -> Option<&'a str> {
    let word = folded(&shortened(word));
    let distance = |choice: &str| strsim::osa_distance(&word, &folded(&shortened(choice)));
    let best = choices.iter().copied().min_by_key(|choice| distance(choice))?;
    let length = word.chars().count().max(best.chars().count());
    (3 * distance(best) <= length).then_some(best)
}

/// "did you mean ...?", or else all the choices.
pub fn suggestion(word: &str, choices: &[&str]) -> String {
    match nearest(word, choices) {
        Some(choice) => format!("did you mean {}?", quoted(choice)),
        None => format!("the choices are {}", listed(choices)),
    }
}

pub fn listed(words: &[impl AsRef<str>]) -> String {
    const MOST: usize = 20;
    let mut shown: Vec<String> = words.iter().take(MOST).map(|w| quoted(w.as_ref())).collect();
    shown.extend((words.len() > MOST).then(|| format!("and {} more", words.len() - MOST)));
    shown.join(", ")
}

/// A user's text in quotes, cut short if long, and with control characters spelled out.
pub fn quoted(text: &str) -> String {
    format!("{:?}", shortened(text))
}

fn shortened(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}

/// "1 number" or "2 numbers".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
