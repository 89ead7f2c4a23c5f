//! Graphs that end in a sum of densities, and what samplers can take from them.

use std::sync::Arc;

use super::Piece;
use super::glue::zipped;
use super::wiring::{Node, Wiring, gather};
use crate::map::Map;
use crate::model::Model;
use crate::run::Result;

/// What a piece is known to be.
#[derive(Clone)]
pub(super) enum Role {
    Unknown,
    Sum,
    /// A log density, or a graph that ends in a sum of them.
    Density,
    /// The log density of this affine map.
    Gaussian(Arc<dyn Map>),
    /// [`Piece::normal_density`].
    Normal,
}

impl Wiring {
    /// The densities that the one output is a sum of, each with the number of times that it is added.
    pub fn terms(&self) -> Option<Vec<(&Node, f64)>> {
        let ([output], first) = (&self.outputs[..], self.input_names.len()) else { return None };
        let (mut weights, mut terms) = (vec![0.0; self.nodes.len()], Vec::new());
        weights[output.owner.checked_sub(first)?] = 1.0;
        for (at, node) in self.nodes.iter().enumerate().rev() {
            match node.piece.role {
                _ if weights[at] == 0.0 || node.sources.is_empty() => {}
                Role::Unknown => return None,
                Role::Sum => {
                    for source in &node.sources {
                        weights[source.owner.checked_sub(first)?] += weights[at];
                    }
                }
                _ => terms.push((node, weights[at])),
            }
        }
        (!terms.is_empty()).then_some(terms)
    }

    /// The number of residuals, or 0 unless every term is Gaussian with a fixed covariance.
    pub fn residual_count(&self) -> usize {
        let is_constant = |owner: usize| {
            let at = owner.checked_sub(self.input_names.len());
            at.is_some_and(|at| self.nodes[at].sources.is_empty())
        };
        let count = |(node, _): (&Node, f64)| match node.piece.role {
            Role::Normal if !is_constant(node.sources[2].owner) => None,
            Role::Gaussian(_) | Role::Normal => Some(node.sources[0].span.len()),
            _ => None,
        };
        self.terms().and_then(|terms| terms.into_iter().map(count).sum()).unwrap_or(0)
    }

    /// The whitened residuals of all terms, end to end. There must be some.
    pub fn residuals(&self, tape: &[f64]) -> Result<Vec<f64>> {
        let mut residuals = Vec::new();
        for (node, weight) in self.terms().unwrap_or_default() {
            let (mut own, size) = (gather(tape, &node.sources), node.sources[0].span.len());
            if let Role::Gaussian(map) = &node.piece.role {
                map.inverse(&mut own, None)?;
            } else {
                let sd = own[2 * size].sqrt();
                own = zipped(&own[..size], &own[size..], |x, mean| (x - mean) / sd);
            }
            residuals.extend(own.iter().map(|residual| residual * weight.sqrt()));
        }
        Ok(residuals)
    }
}

impl Piece {
    pub(super) fn with_role(mut self, role: Role) -> Self {
        self.has_density |= !matches!(role, Role::Unknown | Role::Sum);
        self.role = role;
        self
    }

    /// Whether a graph's Gauss–Newton Hessian leaves out no term, and takes no differences of a model.
    pub(super) fn has_gauss_newton(&self) -> bool {
        self.wiring.is_some() && matches!(self.role, Role::Density) && self.has_first_derivatives()
    }

    /// Whether neither Jv nor Jᵀs takes differences.
    pub(super) fn has_first_derivatives(&self) -> bool {
        if let Some(wiring) = &self.wiring {
            return wiring.nodes.iter().all(|node| node.piece.has_first_derivatives());
        }
        let is_supplied = self.apply_jacobian.is_some() || self.jacobian.is_some();
        self.has_gradient() && (is_supplied || self.output_dim() == 1 || self.dim() == 0)
    }
}
