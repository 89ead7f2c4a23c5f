//! What makes two calls the same run.

use std::fmt::Debug;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::map::Map;
use crate::model::Problem;
use crate::run::{Purpose, Result, fill_normal, stream};

/// Longer values are cut, and end in a digest of the whole.
const LONGEST_VALUE: usize = 160;
/// The reference points at which a map is compared.
const PROBES: usize = 4;

/// A method, and the name and value of each setting on which its result depends.
///
/// A store refuses a call whose settings differ from its own. A name that only one side has is not
/// compared, so that a later version can add a setting.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    method: String,
    values: Vec<(String, String)>,
}

impl Settings {
    /// No settings yet, for the method that users know by this name.
    pub fn new(method: &str) -> Self {
        Self { method: method.into(), values: Vec::new() }
    }

    /// Adds a setting by its `Debug` form, which must be the same in every process.
    pub fn with(self, name: &str, value: impl Debug) -> Self {
        self.with_text(name, &format!("{value:?}"))
    }

    /// Adds each field of a struct that derives `Debug`, except `seed` and `max_time`, which are the
    /// store's to keep.
    pub fn with_fields(mut self, options: &impl Debug) -> Self {
        let mut fields: Vec<(String, String)> = Vec::new();
        for line in format!("{options:#?}").lines().filter_map(|line| line.strip_prefix("    ")) {
            match (line.split_once(": "), fields.last_mut()) {
                (Some((name, value)), _) if !name.starts_with(' ') => {
                    fields.push((name.into(), value.into()));
                }
                (_, Some((_, value))) => value.push_str(line.trim_start()),
                _ => {}
            }
        }
        for (name, value) in fields.iter().filter(|(name, _)| name != "seed" && name != "max_time")
        {
            let value = value.replace(",)", ")").replace(",]", "]").replace(",}", "}");
            self = self.with_text(name, value.trim_end_matches(','));
        }
        self
    }

    /// Adds a prior or another map, by its names and by what it does at a few points: to 8 digits,
    /// and to a thousandth of their spread, which may be far less.
    pub fn with_map(self, name: &str, map: &dyn Map) -> Result<Self> {
        let mut points = vec![0.0; PROBES * map.dim()];
        fill_normal(&mut stream(0, Purpose::Draws, 0), &mut points);
        map.forward(&mut points, None)?;
        let images: String = points.iter().map(|x| format!("{x:.7e}")).collect();
        let digest = xxh3_64(format!("{:?}{images}", map.names()).as_bytes());
        let (first, second) = points.split_at(map.dim());
        let details = first.iter().zip(second).map(|(x, other)| {
            let unit = 10_f64.powf((x - other).abs().log10().floor() - 3.0);
            format!("{} {} ", (x / unit).round(), (other / unit).round())
        });
        let detail = xxh3_64(details.collect::<String>().as_bytes());
        Ok(self
            .with_text(name, &format!("<{} variables, digest {digest:016x}>", map.dim()))
            .with_text(&format!("{name} in detail"), &format!("{detail:016x}")))
    }

    /// Adds all of a problem but the values of its functions. Each name ends in `suffix`, which
    /// tells the problems of one run apart.
    pub fn with_problem(self, problem: &Problem, suffix: &str) -> Result<Self> {
        let mut this = self
            .with(&format!("dim{suffix}"), problem.dim())
            .with(&format!("gradient{suffix}"), problem.has_gradient())
            .with(&format!("qoi{suffix}"), problem.qoi().is_some());
        for (name, map) in [("prior", problem.prior()), ("map", problem.map())] {
            let name = format!("{name}{suffix}");
            this = match map {
                Some(map) => this.with_map(&name, map)?,
                None => this.with_text(&name, "None"),
            };
        }
        Ok(this)
    }

    /// The method's name.
    pub fn method(&self) -> &str {
        &self.method
    }

    /// Each name and its value.
    pub fn values(&self) -> &[(String, String)] {
        &self.values
    }

    fn with_text(mut self, name: &str, text: &str) -> Self {
        let text = text.strip_prefix("Some(").and_then(|t| t.strip_suffix(')')).unwrap_or(text);
        let value = match text.char_indices().nth(LONGEST_VALUE) {
            Some((end, _)) => {
                format!("{}... (digest {:016x})", &text[..end], xxh3_64(text.as_bytes()))
            }
            None => text.into(),
        };
        self.values.push((name.into(), value));
        self
    }

    /// Takes on the names that `call` adds, or says how it differs.
    pub(super) fn admit(&mut self, call: Settings) -> Result<(), String> {
        if self.method != call.method {
            return Err(format!("holds a run of {}, not of {}", self.method, call.method));
        }
        let mut differences = Vec::new();
        for (name, value) in call.values {
            match self.values.iter_mut().find(|(own, _)| *own == name) {
                None => self.values.push((name, value)),
                Some((_, own)) if *own == value => {}
                // A run that raises has met no failure but its last, so it could as well have rejected.
                Some((_, own)) if name == "on_error" && own == "Raise" => *own = value,
                Some((_, own)) => differences.push(format!("{name} was {own}, and is now {value}")),
            }
        }
        if differences.is_empty() {
            return Ok(());
        }
        Err(format!("holds a run with other settings: {}", differences.join("; ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DirtOptions;

    #[test]
    fn fields_are_compared_by_name_however_long() {
        let settings = |last: f64, seed| {
            let betas = Some([vec![0.125; 99], vec![last]].concat());
            let options = DirtOptions { betas, rank: Some(3), seed, ..Default::default() };
            Settings::new("DIRT").with_fields(&options)
        };
        let mut own = settings(1.0, None);
        assert!(own.values().contains(&("rank".into(), "3".into())), "{own:?}");
        assert_eq!(own.admit(settings(1.0, Some(1)).with("new", true)), Ok(()));
        assert!(own.admit(settings(0.5, None)).unwrap_err().contains(": betas was [0.125,0.125"));
        assert!(own.admit(Settings::new("DIRT").with("new", false)).is_err());
    }
}
