//! A first guess with layers beneath it.

use std::sync::Arc;

use super::lifted::add_ratios;
use super::tape::Tape;
use super::transport::needs_independence;
use super::{
    Affine, Chain, Conditionals, Direction, Layer, Lifted, Map, ReadMap, Record, Slices, Subset,
    Subspace, check_marginal_size, derivatives_by_chain, through_layers,
};
use crate::run::{Error, Result};

/// Points that go through the layers and the first guess together.
const BLOCK: usize = 256;
/// Points whose ratios are kept on the stack. They are few, since compositions nest deeply.
const FEW: usize = 16;

/// T = Q ∘ S₁ ∘ ⋯ ∘ Sₗ, for any map Q and layers S.
#[derive(Debug, Clone)]
pub struct Composition {
    pub first_guess: Arc<dyn Map>,
    pub layers: Vec<Layer>,
    pub warnings: Vec<String>,
}

impl Composition {
    pub fn new(first_guess: Arc<dyn Map>, layers: Vec<Layer>) -> Self {
        Self { first_guess, layers, warnings: Vec::new() }
    }

    /// `layers` that act on a subspace of the reference space of `outer`.
    pub fn within(
        outer: Arc<dyn Map>,
        subspace: Arc<Subspace>,
        layers: Vec<Layer>,
    ) -> Result<Self> {
        let inner = Arc::new(Self::new(Arc::new(Affine::standard(subspace.dim())?), layers));
        Ok(Self::new(Arc::new(Lifted { outer, subspace: Some(subspace), inner }), Vec::new()))
    }

    pub fn from_record(mut record: Record, read: ReadMap) -> Result<Self> {
        let first_guess = record.part("first_guess", read)?;
        let layers =
            record.parts("layers", |layer| Layer::from_record(layer, first_guess.dim()))?;
        Ok(Self { first_guess, layers, warnings: record.value("warnings")? })
    }

    /// The map of `k` variables, which a train takes in order from the end `subset`.
    fn block(&self, subset: Subset, k: usize) -> Result<Arc<dyn Map>> {
        // Only leading blocks survive the composition of lower triangular maps.
        if subset == Subset::Last && !self.layers.is_empty() {
            if self.layers.len() > 1 {
                let count = self.layers.len();
                let reason = format!(
                    "\"last\" needs a map of one layer, but this has {count}: build it with betas=[1], or put those variables first"
                );
                return Err(Error::invalid("subset", reason));
            }
            if !self.first_guess.is_product() {
                return Err(needs_independence());
            }
        }
        Ok(Arc::new(Self {
            first_guess: self.first_guess.marginal(subset, k)?,
            layers: self
                .layers
                .iter()
                .map(|layer| layer.marginal(subset, k))
                .collect::<Result<_>>()?,
            warnings: self.warnings.clone(),
        }))
    }

    fn apply(
        &self,
        direction: Direction,
        points: &mut [f64],
        log_densities: Option<&mut [f64]>,
    ) -> Result<()> {
        let dim = self.dim();
        let (count, mut few, mut many) = (points.len() / dim, [0.0; FEW], Vec::new());
        let room = if count > FEW {
            many.resize(
                if self.first_guess.has_call_overhead() { count } else { count.min(BLOCK) },
                0.0,
            );
            &mut many[..]
        } else {
            &mut few[..]
        };
        let mut log_densities = log_densities.map(|all| all.chunks_mut(room.len()));
        for points in points.chunks_mut(room.len() * dim) {
            let mut log_densities = log_densities.as_mut().and_then(Iterator::next);
            let log_ratios = &mut room[..points.len() / dim];
            log_ratios.fill(0.0);
            if direction == Direction::Inverse {
                self.first_guess.inverse(points, log_densities.as_deref_mut())?;
            }
            for (points, log_ratios) in
                points.chunks_mut(BLOCK * dim).zip(log_ratios.chunks_mut(BLOCK))
            {
                through_layers(&self.layers, direction, points, log_ratios)?;
            }
            if direction == Direction::Forward {
                self.first_guess.forward(points, log_densities.as_deref_mut())?;
            }
            add_ratios(log_densities, log_ratios);
        }
        Ok(())
    }
}

impl Map for Composition {
    fn dim(&self) -> usize {
        self.first_guess.dim()
    }

    fn forward(&self, points: &mut [f64], log_densities: Option<&mut [f64]>) -> Result<()> {
        self.apply(Direction::Forward, points, log_densities)
    }

    fn inverse(&self, points: &mut [f64], log_densities: Option<&mut [f64]>) -> Result<()> {
        self.apply(Direction::Inverse, points, log_densities)
    }

    derivatives_by_chain!();

    fn chain_gradients(&self, chain: Chain<'_>, gradients: &mut [f64]) -> Result<()> {
        if self.layers.is_empty() || gradients.is_empty() {
            return self.first_guess.chain_gradients(chain, gradients);
        }
        let (dim, each) = (self.dim(), gradients.len() / chain.inputs.len());
        let mut images = chain.images.map(|all| all.chunks(BLOCK * dim));
        let blocks = chain.inputs.chunks(BLOCK * dim).zip(gradients.chunks_mut(BLOCK * dim * each));
        for (inputs, gradients) in blocks {
            let images = images.as_mut().and_then(Iterator::next);
            if chain.is_forward() {
                let tape = Tape::record(&self.layers, chain.direction, (inputs, dim))?;
                let outer = Chain { inputs: tape.side(0), images, ..chain };
                self.first_guess.chain_gradients(outer, gradients)?;
                tape.pull_back(chain, gradients)?;
            } else {
                let [us, xs] = Chain { inputs, images: None, ..chain }.sides(&*self.first_guess)?;
                Tape::record(&self.layers, chain.direction, (&us, dim))?
                    .pull_back(chain, gradients)?;
                self.first_guess.chain_gradients(chain.between(&us, &xs), gradients)?;
            }
        }
        Ok(())
    }

    fn marginal(&self, subset: Subset, k: usize) -> Result<Arc<dyn Map>> {
        check_marginal_size(k, self.dim())?;
        if k == self.dim() {
            return Ok(Arc::new(self.clone()));
        }
        self.block(subset, k)
    }

    fn conditionals(&self, subset: Subset, k: usize) -> Result<Box<dyn Conditionals>> {
        // Of the layers that mix their variables, only a train can be taken from its last one.
        let is_lower = |layer: &Layer| matches!(layer, Layer::Affine(one) if !one.is_product());
        if subset == Subset::Last
            && (self.layers.iter().any(is_lower) || !self.first_guess.is_product())
        {
            let reason = "\"last\" needs one train on a prior with independent variables: build it with betas=[1], or put those variables first";
            return Err(Error::invalid("subset", reason));
        }
        Slices::of(self.block(subset, self.dim())?, subset, k)
    }

    fn is_product(&self) -> bool {
        self.layers.is_empty() && self.first_guess.is_product()
    }

    fn has_call_overhead(&self) -> bool {
        self.first_guess.has_call_overhead()
    }

    fn names(&self) -> Option<&[String]> {
        self.first_guess.names()
    }

    fn warnings(&self) -> &[String] {
        &self.warnings
    }

    fn record(&self) -> Result<Record> {
        let layers = self.layers.iter().map(Layer::record).collect::<Result<Vec<_>>>()?;
        Record::new("composition")
            .with_part("first_guess", self.first_guess.record()?)
            .with_parts("layers", layers)
            .with("warnings", &self.warnings)
    }
}
