//! `pullback run`.

use std::path::Path;

use pullback::store::{OutOfTime, Store, StoredRun};
use pullback::{Error, OnError, Result, saved};

use super::progress::Display;
use super::summary::summary;
use crate::Exit;
use crate::output::{self, note};
use crate::problem::{Method, Problem};

/// `map` is where to save the map, and whether another file may be replaced.
pub fn run(
    path: &Path,
    store: Option<&Path>,
    map: Option<(&Path, bool)>,
    quiet: bool,
) -> Result<Exit> {
    let problem = Problem::read(path)?;
    if map.is_some() && !matches!(problem.method, Method::Sample(_)) {
        return Err(Error::invalid("--map", r#"needs the method "sample", which builds one"#));
    }
    let simulator = problem.open()?;
    let store = store.unwrap_or(&problem.store.path);
    if !quiet && store.exists() {
        note(format!("taking up the run in {}", store.display()));
    }
    let kept = Store { path: store.into(), ..problem.store.clone() };

    let display = Display::new(quiet);
    let simulator =
        display.watch(simulator, problem.names(), problem.on_error == OnError::Reject)?;
    let outcome = (problem.likelihood(&simulator))
        .and_then(|likelihood| problem.method.run(&*likelihood, &problem.prior, &kept, &display));
    display.finish();

    let resumable = format!("The work is kept in {}; the same command goes on", store.display());
    let built = match outcome {
        Ok(built) => built,
        Err(error) if OutOfTime::caused(&error) => {
            note(format!("max_seconds has passed. {resumable}."));
            return Ok(Exit::OutOfTime);
        }
        Err(Error::Interrupted(cause)) => {
            return Err(Error::Interrupted(format!("{cause}. {resumable}.").into()));
        }
        Err(Error::Model { source, point, .. }) => {
            return Err(Error::Failed(format!(
                "the model failed at {}: {source}\n{resumable} once the model is mended, or with \
                 retries or on_error = \"reject\" under [model].",
                problem.describe(&point)
            )));
        }
        Err(error) => return Err(error),
    };
    let exit = summary(&StoredRun::load(store)?, false)?;
    if let Some(((file, force), map)) = map.zip(built) {
        let bytes = saved::to_bytes(&map)?;
        if std::fs::read(file).ok().as_ref() != Some(&bytes) {
            output::write(file, force, bytes)?;
        }
    }
    Ok(exit)
}
