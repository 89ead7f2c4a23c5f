//! Lines around the densest parts of a cloud of points in the unit square.

use pullback::estimate::pictures::{JOINT_NODES as NODES, Joint};

type Point = (f64, f64);

/// For each of `masses`, the segments around the smallest region that holds this share of `points`.
pub fn contours<const N: usize>(points: &[Point], masses: [f64; N]) -> [Vec<[Point; 2]>; N] {
    let Joint { heights, levels } = Joint::new(points, None, points.len() as f64, &masses);
    std::array::from_fn(|at| if levels[at] > 0.0 { march(&heights, levels[at]) } else { vec![] })
}

/// Marching squares.
fn march(grid: &[f64], level: f64) -> Vec<[Point; 2]> {
    let mut segments = Vec::new();
    for (x, y) in (0..NODES - 1).flat_map(|y| (0..NODES - 1).map(move |x| (x, y))) {
        let ring = [(x, y), (x + 1, y), (x + 1, y + 1), (x, y + 1), (x, y)];
        let crossing = |edge: &[(usize, usize)]| {
            let [from, to] = [edge[0], edge[1]].map(|(x, y)| grid[y * NODES + x] - level);
            let along = |a: usize, b: usize| {
                (a as f64 + (b as f64 - a as f64) * from / (from - to)) / (NODES - 1) as f64
            };
            ((from < 0.0) != (to < 0.0))
                .then(|| (along(edge[0].0, edge[1].0), along(edge[0].1, edge[1].1)))
        };
        let crossings: Vec<Point> = ring.windows(2).filter_map(crossing).collect();
        segments.extend(crossings.chunks_exact(2).map(|pair| [pair[0], pair[1]]));
    }
    segments
}

#[cfg(test)]
mod tests {
    use pullback::run::{Purpose, fill_normal, stream};

    use super::*;

    #[test]
    fn those_of_a_gaussian_are_its_ellipses() {
        let mut normals = vec![0.0; 40_000];
        fill_normal(&mut stream(1, Purpose::Draws, 0), &mut normals);
        let place = |z: &[f64]| (0.5 + 0.1 * z[0], 0.5 + 0.08 * z[0] + 0.05 * z[1]);
        let points: Vec<Point> = normals.chunks(2).map(place).collect();
        for (mass, segments) in [0.5, 0.9].into_iter().zip(contours(&points, [0.5, 0.9])) {
            let radius = |(x, y): Point| {
                let first = (x - 0.5) / 0.1;
                first.hypot((y - 0.5 - 0.08 * first) / 0.05)
            };
            let mean = segments.iter().map(|s| radius(s[0])).sum::<f64>() / segments.len() as f64;
            // The radius of a quantile of 20,000 points has a standard error near 0.01.
            assert!((mean - (-2.0 * f64::ln(1.0 - mass)).sqrt()).abs() < 0.04, "{mean}");
        }
    }
}
