//! Holds a model against the draws of its store, where no replay will ask for their points.

use super::examiner::{Answer, Examiner};
use super::journaled::Channel;
use super::spread::spread_rows;
use super::{JournaledModel, JournaledQuantity, Session, StoredRun, StoredTable};
use crate::model::Problem;
use crate::run::{Error, Result};

/// For a finished run that has kept its journal, which knows the model's answer at each draw.
pub fn try_by_journal(run: &StoredRun, channel: &Channel, dim: usize) -> Result<()> {
    let mut answers = Vec::new();
    for table in run.tables().filter(|table| table.names().len() == dim) {
        for place in spread_rows(table, channel.examiner.most - answers.len())? {
            answers.extend(channel.recall(&row(table, place)?)?);
        }
    }
    channel.examiner.try_answers(&answers)
}

impl Session<'_> {
    /// For chains, whose journal goes back only to their checkpoint. Their tables are the draws, the
    /// log densities and perhaps the quantity of interest.
    pub(crate) fn try_draws(
        &self,
        problem: &Problem,
        model: &JournaledModel,
        qoi: Option<&JournaledQuantity>,
    ) -> Result<()> {
        let run = self.stored(None);
        let tables: Vec<StoredTable> = run.tables().collect();
        let [draws, log_densities, ref qois @ ..] = tables[..] else { return Ok(()) };
        let attempt = || {
            let places = spread_rows(draws, model.examiner().most)?;
            let try_each = |examiner: &Examiner, read: &dyn Fn(Vec<f64>, _) -> Result<_>| {
                let places = places.iter().take(examiner.most);
                let answers = places.filter_map(|&place| {
                    row(draws, place).and_then(|point| read(point, place)).transpose()
                });
                examiner.try_answers(&answers.collect::<Result<Vec<Answer>>>()?)
            };
            try_each(model.examiner(), &|point, place| {
                let value = problem.model_value(&point, row(log_densities, place)?[0])?;
                Ok(value.map(|(value, doubt)| Answer { point, outputs: vec![value], doubt }))
            })?;
            let Some((qoi, &qois)) = qoi.zip(qois.first()) else { return Ok(()) };
            try_each(qoi.examiner(), &|point, place| {
                Ok(Some(Answer { point, outputs: row(qois, place)?, doubt: 0.0 }))
            })
        };
        // Rows are read without their checksums, and damage must not be blamed on the model.
        attempt().or_else(|error| match error {
            Error::Interrupted(_) => Err(error),
            _ => tables.iter().try_for_each(|table| table.verify(self)).and(Err(error)),
        })
    }
}

fn row(table: StoredTable, (chain, row): (usize, usize)) -> Result<Vec<f64>> {
    table.rows(chain, row..row + 1)
}
