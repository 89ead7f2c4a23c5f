//! A problem file: priors, a simulator, observations with their noise, and a method.

mod commas;
mod data;
mod law;
mod likelihood;
mod method;
mod numbers;
mod section;
mod simulator;
mod table;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use pullback::distribution::Prior;
use pullback::model::graph::Piece;
use pullback::store::Store;
use pullback::{Map, OnError, Result};

use crate::text::{self, failure};
pub use data::{Data, Noise};
pub use method::Method;
use section::{Entry, Section, Source};
use simulator::Simulator;

/// The parameter that a prior on the noise adds.
const NOISE_SD: &str = "noise_sd";

pub struct Problem {
    /// That of the simulator's parameters, and then of an unknown noise.
    pub prior: Arc<Prior>,
    /// The number of the simulator's parameters.
    pub dim: usize,
    pub simulator: Simulator,
    pub on_error: OnError,
    /// Where the run is kept unless the user says otherwise, and on what terms.
    pub store: Store,
    /// `None` if the simulator gives the log-likelihood.
    pub data: Option<Data>,
    pub method: Method,
}

impl Problem {
    /// Reads the file and its observations. Paths in it start from its own folder.
    pub fn read(path: &Path) -> Result<Self> {
        if !path.exists() {
            return Err(failure(path, "does not exist; `pullback init` writes one to start from"));
        }
        let (text, folder) = (text::read(path)?, path.parent().unwrap_or(Path::new("")));
        let source = Source { path, text: &text };
        let table = source.parse()?;
        let root = Section::root(source, &table)?;
        let sections = ["parameters", "model", "observations", "noise", "method"];
        let [parameters, model, observations, noise, method] = sections.map(|s| root.section(s));
        let (parameters, model, observations, noise, method) =
            (parameters?, model?, observations?, noise?, method?);

        let names: Vec<&str> = parameters.entries.iter().map(|entry| entry.key).collect();
        if names.is_empty() {
            return Err(parameters.lacks(r#"a line such as rate = "Uniform(0, 1)""#));
        }
        let is_unfit = |name: &str| name.trim().is_empty() || name.contains(char::is_control);
        if let Some(entry) = parameters.entries.iter().find(|entry| is_unfit(entry.key)) {
            return Err(entry.error("is no name: it is empty, or has a control character"));
        }
        let laws = parameters.entries.iter().map(|&entry| Ok((entry.key, law::read(entry)?)));
        let mut laws = laws.collect::<Result<Vec<_>>>()?;
        let simulator = Simulator::read(&model, &names, folder)?;
        let policies = [("stop", OnError::Raise), ("reject", OnError::Reject)];
        let on_error = model.get("on_error").map_or(Ok(OnError::Raise), |e| e.choice(&policies))?;
        let mut store = Store::new(default_store(path));
        store.tolerance = model.read("tolerance", Entry::limit)?.unwrap_or(store.tolerance);
        store.max_time = method.read("max_seconds", Entry::seconds)?;
        let method = Method::read(&method, on_error)?;

        let outputs = [("predictions", true), ("log-likelihood", false)];
        let data = if model.get("output").map_or(Ok(true), |entry| entry.choice(&outputs))? {
            Some(Data::read(&observations, &noise, folder)?)
        } else {
            root.refuse(&["observations", "noise"], "has no use beside a log-likelihood")?;
            None
        };
        if let Some(Data { noise: Noise::Unknown(law), .. }) = &data {
            parameters
                .refuse(&[NOISE_SD], "is the name of the noise's deviation: choose another")?;
            laws.push((NOISE_SD, (**law).clone()));
        }
        let prior = Arc::new(Prior::named(laws)?);
        Ok(Self { prior, dim: names.len(), simulator, on_error, store, data, method })
    }

    pub fn names(&self) -> &[String] {
        self.prior.names().unwrap_or_default()
    }

    /// The simulator as a piece. This is where servers are first contacted.
    pub fn open(&self) -> Result<Piece> {
        let need = match &self.data {
            Some(data) => (data.cells, data.extent.clone()),
            None => (1, "a log-likelihood is one number".into()),
        };
        self.simulator.open(self.dim, need)
    }

    /// "rate = 0.5, size = 2.0"
    pub fn describe(&self, point: &[f64]) -> String {
        describe(self.names(), point)
    }
}

pub fn default_store(problem: &Path) -> PathBuf {
    problem.with_extension("zarr")
}

/// The observations that a problem file names, even if the rest of it is at fault.
pub fn observations_file(problem: &Path) -> Option<PathBuf> {
    let text = text::read(problem).ok()?;
    let source = Source { path: problem, text: &text };
    let table = source.parse().ok()?;
    let section = Section::root(source, &table).ok()?.section("observations").ok()?;
    Some(problem.parent()?.join(section.get("file")?.text().ok()?))
}

pub fn describe(names: &[String], point: &[f64]) -> String {
    let pairs = names.iter().zip(point).map(|(name, value)| format!("{name} = {value:?}"));
    pairs.collect::<Vec<_>>().join(", ")
}
