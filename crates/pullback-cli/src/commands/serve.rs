//! `pullback serve`.

use std::path::Path;
use std::time::Duration;

use clap::ArgMatches;
use pullback::Result;
use pullback::model::graph::Piece;
use pullback::run::thread_count;
use pullback::saved::SavedMap;
use pullback_umbridge::{Server, ServerOptions, map_models};

use crate::output::{note, say};
use crate::problem::Problem;
use crate::signals;

/// Time for the programs that are still running to be killed.
const GRACE: Duration = Duration::from_secs(3);

pub fn serve(path: &Path, given: &ArgMatches) -> Result<()> {
    let (models, concurrency) = if super::is_problem(path) {
        problem_models(&Problem::read(path)?)?
    } else {
        (map_models("map", SavedMap::load(path)?.into_map())?, thread_count())
    };
    let describe = |(name, piece): &(String, Piece)| {
        format!("  {name}: from sizes {:?} to {:?}", piece.input_sizes(), piece.output_sizes())
    };
    let (lines, default) =
        (models.iter().map(describe).collect::<Vec<_>>(), ServerOptions::default());
    let options = ServerOptions {
        host: given.get_one("host").cloned().unwrap_or(default.host),
        port: *given.get_one("port").unwrap_or(&default.port),
        max_request_bytes: *given
            .get_one("max-request-bytes")
            .unwrap_or(&default.max_request_bytes),
        concurrency,
    };
    let server = Server::start(models, &options)?;
    if !server.address().ip().is_loopback() {
        note(format!("warning: whoever can reach {} can run these models", server.address()));
    }
    say(format!("serving at {}\n{}", server.url(), lines.join("\n")))?;
    // A signal is how a server is meant to end.
    drop(server.wait(signals::check));
    server.close();
    server.wait_until_idle(GRACE);
    Ok(())
}

/// The models, and how many calls of them may run at once.
fn problem_models(problem: &Problem) -> Result<(Vec<(String, Piece)>, usize)> {
    let simulator = problem.open()?;
    let likelihood = problem.likelihood_piece(&simulator)?;
    let (prior, inner) = (problem.prior.clone(), likelihood.clone());
    let posterior = Piece::new(&[likelihood.dim()], &[1], move |x| match prior.log_density(x) {
        f64::NEG_INFINITY => Ok(vec![f64::NEG_INFINITY]),
        log_prior => Ok(vec![log_prior + inner.evaluate(x)?[0]]),
    })?;
    let forward = problem.data.is_some().then_some(("forward", simulator));
    let models = [("log_likelihood", likelihood), ("log_posterior", posterior)];
    let models = forward.into_iter().chain(models).map(|(name, piece)| (name.into(), piece));
    Ok((models.collect(), problem.simulator.concurrency()))
}
