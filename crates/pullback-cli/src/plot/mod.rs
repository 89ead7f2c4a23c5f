//! Corner and trace plots.

mod contours;
mod corner;
mod svg;
mod trace;

pub use corner::corner;
pub use trace::trace;

/// One parameter's draws, one chain after another. There is at least one.
pub struct Column {
    pub name: String,
    pub values: Vec<f64>,
}

impl Column {
    /// The draws at these shares of their order.
    fn quantiles<const N: usize>(&self, levels: [f64; N]) -> [f64; N] {
        let (mut values, last) = (self.values.clone(), self.values.len() - 1);
        levels.map(|level| {
            *values.select_nth_unstable_by((level * last as f64).round() as usize, f64::total_cmp).1
        })
    }
}
