//! A squared tensor train as a layer of a map.

use std::sync::Arc;

use super::{Direction, Subset};
use crate::run::{Error, Result};
use crate::tensor::{Flow, LogProduct, Rosenblatt, TensorTrain};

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

    pub fn ranks(&self) -> Vec<usize> {
        self.train.ranks()
    }

    /// The layer for the marginal of fewer variables.
    pub fn marginal(&self, subset: Subset, k: usize) -> Result<Self> {
        let transport = if subset == self.starts_from {
            self.transport.leading(k)
        } else if self.transport.dim() == self.train.dim() {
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
        let flow = match direction {
            Direction::Forward => Flow::Quantile,
            Direction::Inverse => Flow::Cdf,
        };
        self.reorder(tails);
        self.transport.transport(flow, tails, ratios);
        self.reorder(tails);
    }

    #[inline]
    fn reorder(&self, points: &mut [f64]) {
        if self.starts_from == Subset::Last {
            points.chunks_exact_mut(self.transport.dim()).for_each(<[f64]>::reverse);
        }
    }
}
