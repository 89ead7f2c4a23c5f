//! From the names of parameters to the names of arrays, which are also those of directories.

use std::collections::HashSet;
use std::ops::Range;

/// File systems allow 255 bytes, and a suffix may be added.
const LONGEST_NAME: usize = 120;
/// The names that ArviZ and Zarr keep for themselves.
const RESERVED: [&str; 5] = ["chain", "draw", "sample", "pred_id", "zarr.json"];

/// One array: a parameter, or a run of them named `x[0]`, `x[1]`, ...
#[derive(Debug, PartialEq)]
pub struct Variable {
    /// What the user calls it.
    pub name: String,
    /// That name, changed as little as it takes to be a directory of its own on any system.
    pub key: String,
    /// The coordinates that it holds.
    pub columns: Range<usize>,
    /// Whether it has a dimension of its own.
    pub is_vector: bool,
}

impl Variable {
    /// The name of a vector's own dimension.
    pub fn axis(&self) -> String {
        format!("{}_dim_0", self.key)
    }
}

/// The arrays that hold coordinates with these names.
pub fn variables(names: &[String]) -> Vec<Variable> {
    let mut taken: HashSet<String> = RESERVED.map(String::from).into();
    let (mut variables, mut start) = (Vec::new(), 0);
    while start < names.len() {
        let stem = names[start].strip_suffix("[0]");
        let len = stem.map_or(1, |stem| {
            let rest = names[start..].iter().enumerate();
            rest.take_while(|(at, name)| **name == format!("{stem}[{at}]")).count()
        });
        let name = stem.unwrap_or(&names[start]);
        let mut variable = Variable {
            name: name.into(),
            key: escape(name),
            columns: start..start + len,
            is_vector: stem.is_some(),
        };
        // macOS and Windows take two names that differ in case alone for one.
        let claims = |variable: &Variable| {
            let axis = variable.is_vector.then(|| variable.axis());
            axis.into_iter().chain([variable.key.clone()]).map(|key| key.to_lowercase())
        };
        if claims(&variable).any(|key| taken.contains(&key)) {
            // No escaped name holds a tilde.
            variable.key += &format!("~{start}");
        }
        taken.extend(claims(&variable));
        variables.push(variable);
        start += len;
    }
    variables
}

/// Writes `%` and the hexadecimal bytes for each character that a path cannot safely hold.
fn escape(name: &str) -> String {
    let first_word = name.split(['.', ' ']).next().unwrap_or_default().to_lowercase();
    let is_device = match first_word.strip_suffix(|last: char| last.is_numeric()) {
        Some(word) => ["com", "lpt"].contains(&word),
        None => ["con", "prn", "aux", "nul"].contains(&&*first_word),
    };
    let mut key = String::new();
    for (at, letter) in name.char_indices() {
        let is_end = at == 0 || at + letter.len_utf8() == name.len();
        let is_plain = letter.is_alphanumeric() || "_-+=,()[]{}@^".contains(letter);
        let is_safe = (is_plain || (!is_end && ". ".contains(letter))) && !(at == 0 && is_device);
        if key.len() >= LONGEST_NAME {
            return key + "%";
        } else if is_safe {
            key.push(letter);
        } else {
            key.extend(letter.encode_utf8(&mut [0; 4]).bytes().map(|byte| format!("%{byte:02X}")));
        }
    }
    if key.is_empty() { "%".into() } else { key }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn keys(names: &[&str]) -> Vec<String> {
        let names: Vec<String> = names.iter().map(|&name| name.into()).collect();
        variables(&names).into_iter().map(|variable| variable.key).collect()
    }

    #[test]
    fn plain_names_stay_and_vectors_are_gathered() {
        assert_eq!(keys(&["σ", "x[0]", "x[1]", "x[3]", "k 1.5"]), ["σ", "x", "x[3]", "k 1.5"]);
        assert_eq!(
            keys(&["../a", "R", "r", "draw", "", "aux", "y_dim_0", "y[0]"]),
            ["%2E.%2Fa", "R", "r~2", "draw~3", "%", "%61ux", "y_dim_0", "y~7"]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_names_give_distinct_single_components(
            names in prop::collection::vec(r"([aA./\\~%\x00 ]{0,2}|\PC{0,300})(\[0\]|_dim_0|~1)?", 1..8),
        ) {
            let mut seen = HashSet::new();
            for variable in variables(&names) {
                let key = &variable.key;
                prop_assert!(key.len() < 200 && !key.is_empty() && !key.starts_with('.'));
                prop_assert!(!key.contains(['/', '\\', ':', '\0']));
                prop_assert!(seen.insert(key.to_lowercase()));
                prop_assert!(!variable.is_vector || seen.insert(variable.axis().to_lowercase()));
            }
        }
    }
}
