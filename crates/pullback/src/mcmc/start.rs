//! Where chains begin.

use crate::model::{States, Target};
use crate::run::{Error, Purpose, Result, Stream, check, fill_normal, stream};

/// A start at zero density is redrawn in batches of 1, 2, 4, ... points, this many times.
const REDRAW_ROUNDS: usize = 11;

/// Where chains begin. A start that was not given is redrawn if its density is zero.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Start {
    /// Each chain at its own draw from the map, or else the prior, or else N(0, I).
    #[default]
    Drawn,
    /// The first chain at the image of the reference mean, and the others as for `Drawn`.
    ///
    /// That point can have a far larger weight than a typical one, and would then hold the chain.
    /// If the chain has not left it in 20 steps, they are dropped and it begins again from a draw.
    ReferenceMean,
    /// `x0`: one point for all chains or one for each, in the user's coordinates.
    At(Vec<Vec<f64>>),
    /// `r0`: the same, in the reference coordinates of the map or else the prior.
    AtReference(Vec<Vec<f64>>),
}

impl Start {
    /// The evaluated first states.
    pub(crate) fn states(&self, target: &mut Target, chains: usize, seed: u64) -> Result<States> {
        let dim = target.problem().dim();
        let mut states = States::new(dim);
        let room = states.reset(chains)?;
        let (name, rows) = match self {
            Self::At(rows) => ("x0", rows),
            Self::AtReference(rows) => ("r0", rows),
            Self::Drawn | Self::ReferenceMean => {
                let mut streams: Vec<_> = (0..chains).map(|at| start_stream(seed, at)).collect();
                for (position, stream) in room.chunks_exact_mut(dim).zip(&mut streams) {
                    fill_normal(stream, position);
                }
                if *self == Self::ReferenceMean {
                    room[..dim].fill(0.0);
                }
                target.evaluate_draws(&mut states)?;
                for (chain, stream) in streams.iter_mut().enumerate() {
                    if !states.densities()[chain].is_positive() {
                        redraw(&mut states, chain, target, stream)?;
                    }
                }
                return Ok(states);
            }
        };
        check_rows(name, rows, chains, dim)?;
        for (position, row) in room.chunks_exact_mut(dim).zip(rows.iter().cycle()) {
            position.copy_from_slice(row);
        }
        match self {
            Self::At(_) => target.evaluate_points(&mut states)?,
            _ => target.evaluate_draws(&mut states)?,
        }
        match states.densities().iter().position(|densities| !densities.is_positive()) {
            None => Ok(states),
            Some(chain) => Err(Error::invalid(
                name,
                format!(
                    "must have positive density, but the density is zero or NaN at {:?}",
                    rows[chain % rows.len()]
                ),
            )),
        }
    }
}

pub(super) fn start_stream(seed: u64, chain: usize) -> Stream {
    stream(seed, Purpose::Start, chain as u64)
}

/// Moves one chain to a fresh draw of positive density.
pub(super) fn redraw(
    states: &mut States,
    chain: usize,
    target: &mut Target,
    stream: &mut Stream,
) -> Result<()> {
    let mut draws = States::new(states.dim());
    for round in 0..REDRAW_ROUNDS {
        fill_normal(stream, draws.reset(1 << round)?);
        target.evaluate_draws(&mut draws)?;
        if let Some(found) = draws.densities().iter().position(|draw| draw.is_positive()) {
            states.replace(chain, &draws, found);
            return Ok(());
        }
    }
    Err(Error::Failed(format!(
        "the density is zero or NaN at all {} points tried as a start: check the model, or give a start of positive density",
        1 << REDRAW_ROUNDS
    )))
}

fn check_rows(name: &str, rows: &[Vec<f64>], chains: usize, dim: usize) -> Result<()> {
    let reason = if rows.len() != 1 && rows.len() != chains {
        format!(
            "must have one row, or one for each chain, but has {} and chains is {chains}",
            rows.len()
        )
    } else if let Some(row) = rows.iter().find(|row| row.len() != dim) {
        format!("must have {dim} coordinates, not {}", row.len())
    } else {
        return check::all_finite(name, rows.iter().flatten());
    };
    Err(Error::invalid(name, reason))
}
