//! `pullback summary`.

use pullback::Result;
use pullback::store::{StoredRun, Verdict};
use serde_json::{Value, json};

use super::Quiet;
use crate::Exit;
use crate::output::say;

pub fn summary(run: &StoredRun, as_json: bool) -> Result<Exit> {
    let mut verdict = run.verdict(&Quiet)?;
    verdict.converged &= run.is_finished();
    say(if as_json { format!("{:#}", to_json(run, &verdict)) } else { to_text(run, &verdict) })?;
    Ok(if verdict.converged { Exit::Success } else { Exit::NotConverged })
}

fn to_text(run: &StoredRun, Verdict { summary, converged, .. }: &Verdict) -> String {
    let mut lines =
        if summary.rows.is_empty() { summary.notes.clone() } else { vec![summary.to_string()] };
    lines.extend(run.evidence().map(|(log, error)| format!("log evidence {log:.3} ± {error:.3}")));
    let verdict = if *converged { "converged" } else { "NOT converged" };
    let (status, evaluations, seed) = (run.status().name(), run.evaluations(), run.seed());
    // Until there is a result, the store has no count.
    let cost =
        if evaluations > 0 { format!("after {evaluations} evaluations ") } else { "".into() };
    lines.push(format!("{status} and {verdict}, {cost}with seed {seed}"));
    lines.join("\n")
}

/// A number that is not finite becomes null.
fn to_json(run: &StoredRun, verdict: &Verdict) -> Value {
    let parameters = verdict.summary.rows.iter().map(|row| {
        json!({
            "name": row.name,
            "mean": row.mean,
            "sd": row.sd,
            "standard_error": row.standard_error,
            "q05": row.quantiles[0],
            "q50": row.quantiles[1],
            "q95": row.quantiles[2],
            "ess": row.ess,
            "rhat": row.rhat,
        })
    });
    json!({
        "status": run.status().name(),
        "method": run.settings().method(),
        // Many readers of JSON would round a number of 64 bits.
        "seed": run.seed().to_string(),
        "evaluations": run.evaluations(),
        "chains": run.draws().map(|draws| draws.chains()),
        "draws_per_chain": run.draws().map(|draws| draws.chain_len()),
        "converged": verdict.converged,
        "warnings": verdict.warnings,
        "log_evidence": run.evidence().map(|evidence| evidence.0),
        "log_evidence_error": run.evidence().map(|evidence| evidence.1),
        "parameters": parameters.collect::<Vec<_>>(),
    })
}
