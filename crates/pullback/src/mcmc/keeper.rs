//! Takes the draws of running chains to a store, and their state with them.

use serde::{Deserialize, Serialize};

use super::recorder::{Recorder, Tail, qoi_names};
use super::run::Stage;
use super::stored::{DRAWS, LOG_DENSITY, STATISTICS};
use super::{MCMCResult, RunState, StoppedBy};
use crate::estimate::{Diagnostics, QuantityDiagnostics, diagnose};
use crate::model::check_quantity_width;
use crate::run::Result;
use crate::store::{QOIS, Session, Table};

/// All that a run needs to go on, apart from its journal and the draws in `tables`.
#[derive(Serialize, Deserialize)]
pub(super) struct Checkpoint<S> {
    pub state: RunState<S>,
    pub stage: Stage,
    pub tables: Vec<Table>,
    pub tail: Tail,
}

pub(super) struct Keeper<'s, S> {
    pub session: &'s Session<'s>,
    /// The draws, their log densities and, once there is one, their quantity of interest.
    pub tables: Vec<Table>,
    /// Warnings for the result that the chains themselves know nothing of.
    pub map_warnings: &'s [String],
    /// A pointer, so that a program that stores nothing compiles no serialiser for its kernels.
    pub encode: fn(&Checkpoint<S>) -> Result<Vec<u8>>,
}

/// The tables of a run without draws.
pub(super) fn empty_tables(names: &[String], chains: usize, expected: usize) -> Vec<Table> {
    let statistics = Table::new(STATISTICS, &[LOG_DENSITY.into()], chains, expected);
    vec![Table::new(DRAWS, names, chains, expected), statistics]
}

impl<S> Keeper<'_, S> {
    pub fn is_due(&self) -> bool {
        self.session.is_due()
    }

    /// Forgets all draws.
    pub fn clear(&mut self) {
        self.tables.iter_mut().for_each(Table::clear);
    }

    /// Writes the new draws of `recorder`, which then has room again, up to `goal` draws in all.
    pub fn spill(&mut self, recorder: &mut Recorder, goal: usize) -> Result<()> {
        let Table { chains, rows, chunk_rows, .. } = self.tables[0];
        let (count, [.., qoi_width]) = (recorder.kept() - rows, recorder.widths());
        // After a failure, all tables must still be equally long.
        let mut tables = self.tables.clone();
        if qoi_width > 0 && tables.len() == 2 {
            tables.push(Table::new(QOIS, &qoi_names(qoi_width), chains, chunk_rows));
        }
        if count > 0 && recorder.widths()[0] == 0 {
            check_quantity_width(tables[0].names.len(), qoi_width)?;
        }
        let potentials = (0..chains).flat_map(|chain| recorder.since(rows, chain)[1]);
        let log_densities: Vec<f64> = potentials.map(|potential| -potential).collect();
        for (at, table) in tables.iter_mut().enumerate() {
            self.session.append(table, count, &|chain| match at {
                1 => &log_densities[chain * count..][..count],
                _ => recorder.since(rows, chain)[at],
            })?;
        }
        self.tables = tables;
        recorder.continue_after(rows + count, &recorder.tail(), goal)
    }

    /// The diagnostics of the draws that have been written.
    pub fn diagnose(&self) -> Result<Vec<Diagnostics>> {
        self.tables[0].check_room()?;
        let mut columns = Vec::new();
        self.session
            .for_each_block(&self.tables[0], &mut |block| columns.extend(diagnose(&block)))?;
        Ok(columns)
    }

    /// Adds the quantity of interest that has been written to `found`.
    pub fn diagnose_qois(&self, found: &mut QuantityDiagnostics) -> Result<()> {
        let Some(table) = self.tables.get(2) else { return Ok(()) };
        self.session.for_each_block(table, &mut |block| found.add(&block))
    }

    /// Commits the draws and `result`, which lacks them, and a checkpoint if `state` is given.
    pub fn save(
        &mut self,
        recorder: &mut Recorder,
        mut result: MCMCResult,
        state: Option<RunState<S>>,
        stage: Stage,
    ) -> Result<()> {
        self.spill(recorder, stage.goal)?;
        result.add_map_warnings(self.map_warnings);
        let is_finished = state.is_some()
            && matches!(
                result.stopped_by,
                StoppedBy::NumSamples | StoppedBy::Ess | StoppedBy::MaxEvaluations
            );
        let checkpoint = state.map(|state| {
            (self.encode)(&Checkpoint {
                state,
                stage,
                tables: self.tables.clone(),
                tail: recorder.tail(),
            })
        });
        let rest = result.contents_without_draws(recorder.kept() > 0)?;
        self.session.save((&self.tables, rest), checkpoint.transpose()?, is_finished)
    }
}
