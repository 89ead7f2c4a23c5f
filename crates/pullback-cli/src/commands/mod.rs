//! One function for each of the command's verbs.

mod check;
mod export;
mod plot;
mod progress;
mod run;
mod serve;
mod summary;

use std::path::{Path, PathBuf};

use clap::ArgMatches;
use pullback::store::{StoredRun, StoredTable};
use pullback::{Monitor, Result};

use crate::problem::{default_store, observations_file};
use crate::text::failure;
use crate::{Exit, output, signals};

pub fn dispatch(matches: &ArgMatches) -> Result<Exit> {
    let (verb, given) = matches.subcommand().expect("a subcommand is required");
    let path: &PathBuf = given.get_one("path").expect("it has a default");
    let option = |name| given.get_one::<PathBuf>(name).map(PathBuf::as_path);
    let list =
        |name| given.get_many(name).unwrap_or_default().map(String::as_str).collect::<Vec<_>>();
    let force = || given.get_flag("force");
    match verb {
        "run" => {
            let map = option("map").map(|map| (map, force()));
            return run::run(path, option("store"), map, given.get_flag("quiet"));
        }
        "summary" => return summary::summary(&load(path)?, given.get_flag("json")),
        "init" => output::write(path, force(), include_str!("../template.toml")),
        "check" => check::check(path, &list("at")),
        "plot" => {
            let (run, names) = (load(path)?, list("parameter"));
            plot::plot(&run, option("output").unwrap_or(&stem(path)), &names, force())
        }
        "export" => {
            let default = suffixed(&stem(path), "-draws.csv");
            export::export(&load(path)?, option("output").unwrap_or(&default), force())
        }
        _ => serve::serve(path, given),
    }
    .map(|()| Exit::Success)
}

/// Reports nothing, but hears Ctrl-C.
struct Quiet;

impl Monitor for Quiet {
    fn check(&self) -> Result<()> {
        signals::check()
    }
}

fn is_problem(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml"))
}

/// The store at `path`, or that of the problem there.
fn load(path: &Path) -> Result<StoredRun> {
    let store = if is_problem(path) { default_store(path) } else { path.into() };
    if !store.exists() {
        return Err(failure(&store, "does not exist; `pullback run` makes it"));
    }
    if is_problem(path) {
        output::note(format!("reading {}", store.display()));
        warn_of_edits(path, &store);
    }
    StoredRun::load(store)
}

fn warn_of_edits(problem: &Path, store: &Path) {
    let modified = |path: &Path| path.metadata().and_then(|found| found.modified()).ok();
    // Zarr's attributes hold the run's status, so they are written with its results.
    let Some(written) = modified(&store.join(".zattrs")) else { return };
    for file in std::iter::once(problem.to_owned()).chain(observations_file(problem)) {
        if modified(&file).is_some_and(|edited| edited > written) {
            output::note(format!(
                "warning: {} is newer than {}, whose results may be those of another problem. \
                 If you ran it with --store, name that store here",
                file.display(),
                store.display()
            ));
        }
    }
}

/// Draws of equal weight, of which there is at least one.
fn posterior(run: &StoredRun) -> Result<StoredTable<'_>> {
    match run.table("posterior").filter(|draws| draws.chain_len() > 0) {
        Some(draws) => {
            if !run.is_finished() {
                output::note("warning: the run has not finished, so these draws may change");
            }
            Ok(draws)
        }
        None if run.is_finished() => Err(failure(run.path(), "holds no draws of equal weight")),
        None => Err(failure(run.path(), "holds no draws yet")),
    }
}

/// `path` without its ending, or a slash after that.
fn stem(path: &Path) -> PathBuf {
    path.components().as_path().with_extension("")
}

fn suffixed(stem: &Path, suffix: &str) -> PathBuf {
    let mut name = stem.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
