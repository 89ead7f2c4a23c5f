//! A bar on a terminal, and plain lines in a log.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressState, ProgressStyle};
use pullback::model::graph::Piece;
use pullback::{Error, Model, Monitor, Progress, Result};

use crate::output::note;
use crate::problem::describe;
use crate::signals;

const BEFORE_DRAWS: &str = "{spinner} {elapsed_precise} {calls}  {wide_msg}";
const DRAWS: &str = "{spinner} {elapsed_precise} {calls}  [{bar:20}] {wide_msg}";
const TICK: Duration = Duration::from_millis(200);
/// Later failures are only counted.
const FAILURES_SHOWN: u64 = 3;

pub struct Display {
    bar: ProgressBar,
    is_quiet: bool,
    is_drawing: Cell<bool>,
    start: Instant,
    counts: Arc<Counts>,
}

/// Of this process's calls; those that a store replays are not among them.
#[derive(Default)]
struct Counts {
    calls: AtomicU64,
    failures: AtomicU64,
    microseconds: AtomicU64,
}

impl Display {
    pub fn new(is_quiet: bool) -> Self {
        let bar = if is_quiet { ProgressBar::hidden() } else { ProgressBar::no_length() };
        let (is_drawing, start, counts) = (Cell::new(false), Instant::now(), Arc::default());
        let display = Self { bar, is_quiet, is_drawing, start, counts };
        display.set_style(BEFORE_DRAWS);
        display.bar.enable_steady_tick(TICK);
        display
    }

    /// `simulator`, with its calls counted. If failures do not stop the run, the first are shown.
    pub fn watch(&self, simulator: Piece, names: &[String], rejects: bool) -> Result<Piece> {
        let (counts, bar, names) = (self.counts.clone(), self.bar.clone(), names.to_vec());
        let inner = simulator.clone();
        let watched = Piece::new(simulator.input_sizes(), simulator.output_sizes(), move |x| {
            let (start, outcome) = (Instant::now(), inner.evaluate(x));
            counts.microseconds.fetch_add(start.elapsed().as_micros() as u64, Ordering::Relaxed);
            if let Ok(_) | Err(Error::Model { .. }) = outcome {
                counts.calls.fetch_add(1, Ordering::Relaxed);
            }
            if let Err(Error::Model { source, .. }) = &outcome
                && counts.failures.fetch_add(1, Ordering::Relaxed) < FAILURES_SHOWN
                && rejects
            {
                let point = describe(&names, x);
                bar.suspend(|| note(format!("warning: rejected {point}: {source}")));
            }
            outcome
        })?;
        let watched = watched.overlapping_as(&simulator);
        Ok(match simulator.has_gradient() {
            true => watched.with_gradient(move |x, s| simulator.gradient(x, s)),
            false => watched,
        })
    }

    /// Takes the bar away, and says how well the calls overlapped.
    pub fn finish(&self) {
        self.bar.finish_and_clear();
        let (calls, time) = (self.counts.calls.load(Ordering::Relaxed), self.start.elapsed());
        let work = Duration::from_micros(self.counts.microseconds.load(Ordering::Relaxed));
        if calls > 0 && !self.is_quiet {
            let (each, overlap) = (work.div_f64(calls as f64), work.div_duration_f64(time));
            let counts = &self.counts;
            note(format!("{counts} in {time:.1?}: {each:.1?} each, and {overlap:.1} at a time"));
        }
    }

    fn set_style(&self, template: &str) {
        let counts = self.counts.clone();
        let calls = move |_: &ProgressState, line: &mut dyn std::fmt::Write| {
            let _ = write!(line, "{counts}");
        };
        let style = ProgressStyle::with_template(template).expect("the templates are valid");
        self.bar.set_style(style.with_key("calls", calls).progress_chars("=> "));
    }
}

impl std::fmt::Display for Counts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [calls, failures] = [&self.calls, &self.failures].map(|n| n.load(Ordering::Relaxed));
        f.write_str(&crate::text::counted(calls as usize, "model call"))?;
        if failures > 0 { write!(f, " ({failures} failed)") } else { Ok(()) }
    }
}

impl Monitor for Display {
    fn report(&self, progress: &Progress) {
        let draws = match *progress {
            Progress::Sampling { done, total, .. } => Some((done as u64, total as u64)),
            _ => None,
        };
        if let Some((done, total)) = draws {
            self.bar.set_length(total);
            self.bar.set_position(done);
        }
        if self.is_drawing.replace(draws.is_some()) != draws.is_some() {
            self.set_style(if draws.is_some() { DRAWS } else { BEFORE_DRAWS });
        }
        self.bar.set_message(progress.to_string());
        if self.bar.is_hidden() && !self.is_quiet {
            note(progress);
        }
    }

    fn check(&self) -> Result<()> {
        signals::check()
    }
}
