//! A program's arguments, with places for the parameters.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::text::{nearest, quoted};

/// Stands for the problem file's folder, unless a parameter has this name.
const FOLDER: &str = "folder";

#[derive(Clone)]
pub struct CommandLine {
    words: Vec<String>,
    arguments: Vec<Vec<Part>>,
    /// The problem file's, and absolute.
    pub folder: PathBuf,
}

#[derive(Clone)]
enum Part {
    Text(OsString),
    Parameter(usize),
}

impl CommandLine {
    /// `words` is not empty. An error continues a sentence about the key `command`.
    pub fn new(words: &[String], names: &[&str], folder: &Path) -> Result<Self, String> {
        let folder = std::path::absolute(folder.join(".")).map_err(|error| error.to_string())?;
        let arguments = words[1..].iter().map(|word| parts(word, names, &folder));
        Ok(Self { words: words.to_vec(), arguments: arguments.collect::<Result<_, _>>()?, folder })
    }

    /// The program's name, as the user wrote it.
    pub fn program(&self) -> &str {
        &self.words[0]
    }

    pub fn at(&self, x: &[f64]) -> Command {
        // A bare name is looked up on the PATH.
        let mut command = match Path::new(self.program()).components().count() {
            0 | 1 => Command::new(self.program()),
            _ => Command::new(self.folder.join(self.program())),
        };
        for parts in &self.arguments {
            let texts = parts.iter().map(|part| match part {
                Part::Text(text) => text.clone(),
                Part::Parameter(at) => format!("{:?}", x[*at]).into(),
            });
            command.arg(texts.collect::<OsString>());
        }
        command
    }
}

fn parts(mut word: &str, names: &[&str], folder: &Path) -> Result<Vec<Part>, String> {
    let mut parts = Vec::new();
    while let Some((before, rest)) = word.split_once('{') {
        let (name, after) = rest.split_once('}').unwrap_or(("", rest));
        parts.push(Part::Text(before.into()));
        word = after;
        if before.ends_with('$') && (names.contains(&name) || name == FOLDER) {
            // A shell would read $5.25 as its fifth argument and ".25".
            return Err(format!(
                "has ${{{name}}}, which would leave a $ before the value: write {{{name}}}, or \
                 ${name} for a variable of the shell"
            ));
        } else if let Some(at) = names.iter().position(|known| *known == name) {
            parts.push(Part::Parameter(at));
        } else if name == FOLDER {
            parts.push(Part::Text(folder.into()));
        } else if let Some(meant) = nearest(name, names).filter(|_| !name.contains('{')) {
            return Err(format!(
                "has {{{name}}}, which is no parameter; did you mean {{{meant}}}?"
            ));
        } else {
            parts.push(Part::Text("{".into()));
            word = rest;
        }
    }
    parts.push(Part::Text(word.into()));
    Ok(parts)
}

impl fmt::Display for CommandLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}]", self.words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_are_filled_in_and_other_braces_stay() {
        let line = |words: &[&str]| {
            let words: Vec<String> = words.iter().map(|word| word.to_string()).collect();
            CommandLine::new(&words, &["rate", "a b"], Path::new(""))
        };
        let words = ["awk", "--rate={rate},{a b}", r#"{"k": {rate}}"#, "{print $1} {", "$HOME; *"];
        let command = line(&words).unwrap().at(&[0.1 + 0.2, 1e-7]);
        let expected = ["--rate=0.30000000000000004,1e-7", r#"{"k": 0.30000000000000004}"#];
        assert_eq!(command.get_args().collect::<Vec<_>>(), [&expected, &words[3..]].concat());
        assert!(line(&["a", "{Rat}"]).err().unwrap().ends_with("did you mean {rate}?"));
    }
}
