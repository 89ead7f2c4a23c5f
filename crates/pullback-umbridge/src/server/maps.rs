//! A map's directions and density as models.

use std::sync::Arc;

use pullback::map::Transported;
use pullback::model::graph::Piece;
use pullback::{Map, Result};

/// The models that serve `map`, for [`Server::start`](crate::Server::start).
///
/// | Model | Input | Outputs |
/// |---|---|---|
/// | `name` | r | x = T(r), and log p(x) |
/// | `name_inverse`, if the map has one | x | r, and log p(x) |
/// | `name_log_density`, if the map can tell | x | log p(x) |
pub fn map_models(name: &str, map: Arc<dyn Map>) -> Result<Vec<(String, Piece)>> {
    let (dim, forward, inverse) = (map.dim(), map.clone(), map.clone());
    let centre = map.eval_irt(&vec![0.0; dim])?.points;
    let joined = |Transported { mut points, potentials }| {
        points.push(-potentials[0]);
        points
    };
    let piece = Piece::new(&[dim], &[dim, 1], move |r| forward.eval_irt(r).map(joined))?;
    let mut models = vec![(name.to_owned(), piece)];
    if map.eval_rt(&centre).is_ok() {
        let piece = Piece::new(&[dim], &[dim, 1], move |x| inverse.eval_rt(x).map(joined))?;
        models.push((format!("{name}_inverse"), piece));
    }
    if map.eval_potential(&centre).is_ok() {
        models.push((format!("{name}_log_density"), Piece::density(map)?));
    }
    Ok(models)
}
