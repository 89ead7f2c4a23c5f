//! A squared tensor train as a layer of a map.

use std::borrow::Cow;
use std::sync::Arc;

use super::{Chain, Direction, Record, Subset};
use crate::run::{Error, Result};
use crate::tensor::{Basis, Flow, LogProduct, Rosenblatt, TensorTrain};

/// The triangular map from N(0, I) to the density ((1 − τ) g²/‖g‖² + τ) ρ, for a tensor train g.
#[derive(Debug, Clone)]
pub struct TrainLayer {
    /// Kept for the marginals of the last variables, which need tables of their own.
    train: Arc<TensorTrain>,
    transport: Rosenblatt,
    /// The end that the transport starts from. After a marginal, the other end is out of reach.
    starts_from: Subset,
}

impl TrainLayer {
    pub fn new(train: TensorTrain, defensive: f64) -> Self {
        let transport = Rosenblatt::new(train.clone(), defensive);
        Self { train: Arc::new(train), transport, starts_from: Subset::First }
    }

    pub fn record(&self) -> Result<Record> {
        let cores = self.train.core_arrays();
        let cores =
            cores.map(|(shape, values)| Record::new("core").with_array("values", &shape, values));
        let (record, bases) = (Record::new("train").with_parts("cores", cores), self.train.bases());
        let record = match bases.iter().all(|basis| *basis == bases[0]) {
            true => record.with("basis", bases[0])?,
            false => record.with("bases", bases)?,
        };
        record
            .with("defensive", self.transport.defensive())?
            .with("variables", self.dim())?
            .with("last", self.starts_from == Subset::Last)
    }

    pub fn from_record(mut record: Record) -> Result<Self> {
        let cores = record.parts("cores", |mut core| core.array("values"))?;
        let bases: Option<Vec<Basis>> = record.value("bases")?;
        let bases = bases.map_or_else(|| record.value("basis").map(|basis| vec![basis]), Ok)?;
        let train = TensorTrain::from_core_arrays(&bases, cores)?;
        let (defensive, k): (f64, usize) = (record.value("defensive")?, record.value("variables")?);
        record.require(defensive > 0.0 && defensive < 1.0, "a defensive share between 0 and 1")?;
        record.require((1..=train.dim()).contains(&k), "a core for each variable")?;
        let subset = if record.value("last")? { Subset::Last } else { Subset::First };
        Self::new(train, defensive).marginal(subset, k)
    }

    pub fn dim(&self) -> usize {
        self.transport.dim()
    }

    pub fn ranks(&self) -> Vec<usize> {
        self.train.ranks()
    }

    /// The layer for the marginal of fewer variables.
    pub fn marginal(&self, subset: Subset, k: usize) -> Result<Self> {
        let transport = if subset == self.starts_from {
            self.transport.leading(k)
        } else if self.transport.dim() == self.train.dim() {
            self.train.check_room()?;
            Rosenblatt::new(self.train.reversed(), self.transport.defensive()).leading(k)
        } else {
            return Err(Error::invalid(
                "subset",
                "must be the same end that this marginal was taken from",
            ));
        };
        Ok(Self { train: self.train.clone(), transport, starts_from: subset })
    }

    /// Transports points of signed tails in place, and multiplies in each one's density ratio to ρ.
    #[inline]
    pub fn transport(&self, direction: Direction, tails: &mut [f64], ratios: &mut [LogProduct]) {
        self.reorder(tails);
        self.transport.transport(flow(direction), tails, ratios);
        self.reorder(tails);
    }

    /// The chain rule at points u and their reference points. The potential is that of p/ρ.
    pub fn pull_back(&self, chain: Chain<'_>, sides: [&[f64]; 2], gradients: &mut [f64]) {
        let mut sides = sides.map(Cow::Borrowed);
        if self.starts_from == Subset::Last {
            sides.iter_mut().for_each(|points| self.reorder(points.to_mut()));
        }
        self.reorder(gradients);
        let (flow, [us, rs]) = (flow(chain.direction), &sides);
        self.transport.pull_back(flow, [us, rs], chain.adds_potential, gradients);
        self.reorder(gradients);
    }

    #[inline]
    fn reorder(&self, points: &mut [f64]) {
        if self.starts_from == Subset::Last {
            points.chunks_exact_mut(self.transport.dim()).for_each(<[f64]>::reverse);
        }
    }
}

#[inline]
fn flow(direction: Direction) -> Flow {
    match direction {
        Direction::Forward => Flow::Quantile,
        Direction::Inverse => Flow::Cdf,
    }
}
