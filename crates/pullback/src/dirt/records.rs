//! What is saved of a build's report, and of a mixture.

use super::regression::{Blend, Component};
use super::{BuildReport, LayerReport};
use crate::map::{Affine, Map, PolynomialLayer, Record};
use crate::run::Result;

impl BuildReport {
    pub(super) fn record(&self) -> Result<Record> {
        let layers = self.layers.iter().map(|layer| {
            Record::new("layer_report")
                .with_vector("beta_and_hellinger", &[layer.beta, layer.hellinger])
                .with("kind", layer.kind)?
                .with("ranks", &layer.ranks)?
                .with("evaluations", layer.evaluations)
        });
        Record::new("report")
            .with_parts("layers", layers.collect::<Result<Vec<_>>>()?)
            .with_vector("hellinger_and_log_evidence", &[self.hellinger, self.log_evidence])
            .with("stop", self.stop)?
            .with("finished", self.finished)?
            .with("modes", self.modes)?
            .with("informed_dim", self.informed_dim)?
            .with("evaluations", self.evaluations)?
            .with("seed", self.seed)?
            .with("warnings", &self.warnings)
    }

    pub(super) fn from_record(mut record: Record) -> Result<Self> {
        let layers = record.parts("layers", |mut layer| {
            let [beta, hellinger] = layer.scalars("beta_and_hellinger")?;
            let (kind, ranks) = (layer.value("kind")?, layer.value("ranks")?);
            Ok(LayerReport {
                kind,
                beta,
                ranks,
                evaluations: layer.value("evaluations")?,
                hellinger,
            })
        })?;
        let [hellinger, log_evidence] = record.scalars("hellinger_and_log_evidence")?;
        Ok(Self {
            layers,
            stop: record.value("stop")?,
            finished: record.value("finished")?,
            hellinger,
            log_evidence,
            modes: record.value("modes")?,
            informed_dim: record.value("informed_dim")?,
            evaluations: record.value("evaluations")?,
            seed: record.value("seed")?,
            warnings: record.value("warnings")?,
        })
    }
}

impl Blend {
    pub(super) fn record(&self) -> Result<Record> {
        let components = self.components.iter().map(|component| {
            Record::new("component")
                .with_part("affine", component.affine.record()?)
                .with_part("bend", component.bend.record())
                .with_vector("log_weight", &[component.log_weight])
                .with("order", &component.order)
        });
        let widths: Vec<f64> = self.widths.iter().flat_map(|&(a, b)| [a, b]).collect();
        Ok(Record::new("blend")
            .with_parts("components", components.collect::<Result<Vec<_>>>()?)
            .with_array("widths", &[self.widths.len(), 2], widths)
            .with_vector("prior_share_and_error", &[self.prior_share, self.error]))
    }

    pub(super) fn from_record(mut record: Record, dim: usize) -> Result<Self> {
        let components = record.parts("components", |mut part| {
            let (order, [log_weight]) =
                (part.value::<Vec<usize>>("order")?, part.scalars("log_weight")?);
            let affine = part.part("affine", Affine::from_record)?;
            let bend = part.part("bend", PolynomialLayer::from_record)?;
            let mut sorted = order.clone();
            sorted.sort_unstable();
            part.require(sorted.into_iter().eq(0..dim), "each variable once in its order")?;
            part.require(affine.dim() == dim && bend.dim() == dim, "parts of the map's size")?;
            part.require(log_weight < f64::INFINITY, "a finite weight")?;
            Ok(Component { order, affine, bend, log_weight })
        })?;
        let ([count, columns], widths) = record.array("widths")?;
        let [prior_share, error] = record.scalars("prior_share_and_error")?;
        record.require(count > 0 && columns == 2, "a share and a widening for each width")?;
        record.require((0.0..=1.0).contains(&prior_share), "a prior share from 0 to 1")?;
        let widths = widths.chunks_exact(2).map(|pair| (pair[0], pair[1])).collect();
        Ok(Self { dim, components, widths, prior_share, error })
    }
}
