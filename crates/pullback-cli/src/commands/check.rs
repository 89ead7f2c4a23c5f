//! `pullback check`: what a problem file says, and one evaluation.

use std::path::Path;
use std::time::Instant;

use pullback::model::graph::Piece;
use pullback::{Error, Map, Result};

use crate::output::say;
use crate::problem::{Data, Noise, Problem};
use crate::text::{counted, quoted, suggestion};

/// The observations that are shown beside their predictions.
const SHOWN: usize = 10;
const ELSEWHERE: &str = "To try another point, give --at NAME=VALUE";

pub fn check(path: &Path, at: &[&str]) -> Result<()> {
    let problem = Problem::read(path)?;
    let point = point(&problem, at)?;
    for (name, law) in problem.names().iter().zip(problem.prior.laws()) {
        say(format!("parameter       {name} ~ {law}"))?;
    }
    if let Some(Data { file, cells, observations, .. }) = &problem.data {
        let (count, missing) = (observations.len(), cells - observations.len());
        let missing = if missing > 0 { format!(", and {missing} missing") } else { String::new() };
        say(format!("observations    {count} in {}{missing}", file.display()))?;
    }
    say(format!("model           {}", problem.simulator))?;
    let simulator = problem.open()?;
    say(format!("trying it at    {}", problem.describe(&point)))?;

    let start = Instant::now();
    let outputs = simulator.evaluate(&point[..problem.dim]).map_err(|error| match error {
        Error::Model { source, .. } => Error::Failed(source.to_string()),
        error => error,
    })?;
    say(format!(
        "it gave         {} in {:.2?}",
        counted(outputs.len(), "number"),
        start.elapsed()
    ))?;
    if let Some(data) = &problem.data {
        compare(data, &outputs)?;
    }
    let known = Piece::new(&[problem.dim], &[outputs.len()], move |_| Ok(outputs.clone()))?;
    let value = problem.likelihood_piece(&known)?.evaluate(&point)?[0];
    say(format!("log-likelihood  {value:?}"))?;
    let flaw = match value {
        f64::NEG_INFINITY => "the likelihood is zero there",
        f64::INFINITY => "a log-likelihood cannot be +inf",
        _ if value.is_nan() => "the model gave NaN, which a run takes for zero density",
        _ => return say("The problem is ready for `pullback run`."),
    };
    Err(Error::Failed(format!("{flaw}. {ELSEWHERE}")))
}

/// The priors' medians, or what `at` gives.
fn point(problem: &Problem, at: &[&str]) -> Result<Vec<f64>> {
    let names: Vec<&str> = problem.names().iter().map(String::as_str).collect();
    let mut point = problem.prior.eval_irt(&vec![0.0; names.len()])?.points;
    for given in at {
        let refuse = |why: &str| Error::invalid("--at", format!("{} {why}", quoted(given)));
        let pair =
            given.rsplit_once('=').and_then(|(name, x)| Some((name, x.trim().parse().ok()?)));
        let (name, value) = pair.ok_or_else(|| refuse("is not of the form rate=0.5"))?;
        let place = names.iter().position(|known| *known == name.trim());
        let unknown = || refuse(&format!("names no parameter; {}", suggestion(name, &names)));
        point[place.ok_or_else(unknown)?] = value;
        if problem.prior.log_density(&point) == f64::NEG_INFINITY {
            return Err(refuse("lies outside its prior"));
        }
    }
    Ok(point)
}

fn compare(data: &Data, outputs: &[f64]) -> Result<()> {
    let row = |[line, observed, sd, predicted]: [&str; 4]| {
        say(format!("{line:>8}  {observed:>20}  {sd:>20}  {predicted:>24}"))
    };
    row(["line", "observed", "sd", "predicted"])?;
    // Any that is not finite is shown too, since it decides the likelihood.
    let all = data.observations.iter().enumerate();
    let flawed = all.clone().skip(SHOWN).find(|(_, seen)| !outputs[seen.cell].is_finite());
    for (at, seen) in all.take(SHOWN).chain(flawed) {
        let sd = match &data.noise {
            Noise::Known(sds) => format!("{:?}", sds[at]),
            Noise::Unknown(_) => "inferred".into(),
        };
        let [observed, predicted] = [seen.value, outputs[seen.cell]].map(|x| format!("{x:?}"));
        row([&seen.line.to_string(), &observed, &sd, &predicted])?;
    }
    if data.observations.len() > SHOWN { say(format!("{:>8}", "...")) } else { Ok(()) }
}
