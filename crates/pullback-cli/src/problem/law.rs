//! A prior law, written as the call that makes it in Python: "Normal(0, 1)".

use pullback::Result;
use pullback::distribution::Law;

use super::numbers;
use super::section::Entry;
use crate::text::{counted, folded, quoted, suggestion};

type Make = fn(&[f64]) -> Result<Law>;

const FAMILIES: [(&str, &[&str], Make); 14] = [
    ("Normal", &["mean", "sd"], |a| Law::normal(a[0], a[1])),
    ("TruncatedNormal", &["mean", "sd", "lower", "upper"], |a| {
        Law::truncated_normal(a[0], a[1], a[2], a[3])
    }),
    ("HalfNormal", &["scale"], |a| Law::half_normal(a[0])),
    ("Uniform", &["lower", "upper"], |a| Law::uniform(a[0], a[1])),
    ("LogUniform", &["lower", "upper"], |a| Law::log_uniform(a[0], a[1])),
    ("LogNormal", &["mu", "sigma"], |a| Law::log_normal(a[0], a[1])),
    ("Gamma", &["shape", "rate"], |a| Law::gamma(a[0], a[1])),
    ("InverseGamma", &["shape", "scale"], |a| Law::inverse_gamma(a[0], a[1])),
    ("Beta", &["alpha", "beta"], |a| Law::beta(a[0], a[1])),
    ("Exponential", &["rate"], |a| Law::exponential(a[0])),
    ("StudentT", &["df", "loc", "scale"], |a| Law::student_t(a[0], a[1], a[2])),
    ("Cauchy", &["loc", "scale"], |a| Law::cauchy(a[0], a[1])),
    ("HalfCauchy", &["scale"], |a| Law::half_cauchy(a[0])),
    ("Laplace", &["loc", "scale"], |a| Law::laplace(a[0], a[1])),
];

pub fn read(entry: Entry) -> Result<Law> {
    let text = entry.text().map_err(|_| entry.error(r#"needs a law, such as "Uniform(0, 1)""#))?;
    parse(text).map_err(|why| entry.error(format!("cannot be {}: {why}", quoted(text))))
}

fn parse(text: &str) -> Result<Law, String> {
    let call = text.trim().strip_suffix(')').and_then(|call| call.split_once('('));
    let (name, arguments) = call.ok_or(r#"a law is written like "Uniform(0, 1)""#)?;
    let (family, names, make) =
        (FAMILIES.iter().find(|family| folded(family.0) == folded(name)))
            .ok_or_else(|| suggestion(name.trim(), &FAMILIES.map(|family| family.0)))?;
    let signature = format!("{family}({})", names.join(", "));
    let separator = if arguments.contains(';') { ';' } else { ',' };
    let arguments: Vec<&str> =
        arguments.split(separator).filter(|argument| !argument.trim().is_empty()).collect();
    if arguments.len() != names.len() {
        let (wanted, given) = (counted(names.len(), "number"), arguments.len());
        let hint = if given > names.len() { "; write them with decimal points" } else { "" };
        return Err(format!("{signature} takes {wanted}, not {given}{hint}"));
    }
    let mut values = vec![None; names.len()];
    for (position, argument) in arguments.into_iter().enumerate() {
        let (at, number) = match argument.split_once('=') {
            None => (position, argument),
            Some((key, number)) => {
                let at = names.iter().position(|name| *name == folded(key));
                (at.ok_or_else(|| format!("{signature} has no {}", quoted(key.trim())))?, number)
            }
        };
        let infinite = number.trim().parse().ok().filter(|x: &f64| x.is_infinite());
        values[at] = Some(infinite.map_or_else(|| numbers::lone(number.trim()), Ok)?);
    }
    let values: Option<Vec<f64>> = values.into_iter().collect();
    make(&values.ok_or(format!("{signature} takes each argument once"))?).map_err(|e| e.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_family_takes_its_arguments_by_the_names_that_it_prints() {
        for (family, names, _) in FAMILIES {
            let named = names.iter().zip(2..).map(|(name, value)| format!("{name}={value}.0"));
            let call = format!("{family}({})", named.collect::<Vec<_>>().join(", "));
            assert_eq!(parse(&call).unwrap().to_string(), call);
        }
    }

    #[test]
    fn spellings_agree_and_mistakes_are_named() {
        let clean = parse("LogNormal(-0.5, 2)").unwrap().to_string();
        for text in ["log_normal ( -.5,2, )", "LOGNORMAL(−0,5; 2)", "LogNormal(sigma=2, mu=-0.5)"]
        {
            assert_eq!(parse(text).unwrap().to_string(), clean);
        }
        assert_eq!(parse("TruncatedNormal(0, 1, 0, inf)").unwrap().support(), (0.0, f64::INFINITY));
        for (text, expected) in [
            ("Unifrom(0, 1)", "did you mean \"Uniform\""),
            ("Uniform(0,5, 2,5)", "decimal points"),
            ("Uniform(2, 1)", "lower"),
            ("Gamma(2, scale=1)", "has no \"scale\""),
            ("Normal(sd=1, 2)", "each argument once"),
            ("Normal", "written like"),
        ] {
            assert!(parse(text).unwrap_err().contains(expected), "{text}");
        }
    }
}
