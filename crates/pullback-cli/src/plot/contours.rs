//! Lines around the densest parts of a cloud of points in the unit square.

type Point = (f64, f64);

/// The nodes along each side of the square.
const NODES: usize = 81;

/// For each of `masses`, the segments around the smallest region that holds this share of `points`.
///
/// The density is a kernel estimate whose kernel is shaped like the cloud, so that a thin ridge
/// stays thin. Levels are quantiles of its values at the points (Hyndman 1996, "Computing and
/// graphing highest density regions"), so smoothing does not widen the regions.
pub fn contours<const N: usize>(points: &[Point], masses: [f64; N]) -> [Vec<[Point; 2]>; N] {
    let grid = density(points);
    let mut heights: Vec<f64> = points.iter().map(|&point| height(&grid, point)).collect();
    heights.sort_by(|a, b| b.total_cmp(a));
    masses.map(|mass| match heights.get((mass * heights.len() as f64) as usize) {
        Some(&level) if level > 0.0 => march(&grid, level),
        _ => Vec::new(),
    })
}

/// The four nodes around a point inside the square, each with its bilinear weight.
fn corners((x, y): Point) -> impl Iterator<Item = (usize, f64)> {
    let is_inside = (0.0..1.0).contains(&x) && (0.0..1.0).contains(&y);
    let [x, y] = [x, y].map(|share| if is_inside { share * (NODES - 1) as f64 } else { 0.0 });
    let (at, u, v) = (y as usize * NODES + x as usize, x.fract(), y.fract());
    let weights = [(1.0 - u) * (1.0 - v), u * (1.0 - v), (1.0 - u) * v, u * v];
    [at, at + 1, at + NODES, at + NODES + 1].into_iter().zip(weights).filter(move |_| is_inside)
}

fn height(grid: &[f64], point: Point) -> f64 {
    corners(point).map(|(at, weight)| weight * grid[at]).sum()
}

fn density(points: &[Point]) -> Vec<f64> {
    let mut counts = vec![0.0; NODES * NODES];
    points.iter().flat_map(|&point| corners(point)).for_each(|(at, weight)| counts[at] += weight);
    let total: f64 = counts.iter().sum();
    let nodes = || counts.iter().enumerate().filter(|(_, count)| **count > 0.0);
    let mean = |f: &dyn Fn(f64, f64) -> f64| {
        nodes().map(|(at, n)| n * f((at % NODES) as f64, (at / NODES) as f64)).sum::<f64>() / total
    };
    let (x0, y0) = (mean(&|x, _| x), mean(&|_, y| y));
    // Scott's rule, and at least most of a cell.
    let shrink = total.powf(-1.0 / 3.0);
    let xx = 0.5 + shrink * mean(&|x, _| (x - x0).powi(2));
    let yy = 0.5 + shrink * mean(&|_, y| (y - y0).powi(2));
    let xy = shrink * mean(&|x, y| (x - x0) * (y - y0));
    let reach = (3.0 * xx.max(yy).sqrt()).ceil() as isize;
    let weight = |dx: f64, dy: f64| {
        (-0.5 * (yy * dx * dx - 2.0 * xy * dx * dy + xx * dy * dy) / (xx * yy - xy * xy)).exp()
    };
    let offsets = (-reach..=reach).flat_map(|dy| (-reach..=reach).map(move |dx| (dx, dy)));
    let kernel = offsets.map(|(dx, dy)| (dx, dy, weight(dx as f64, dy as f64)));
    let kernel: Vec<_> = kernel.filter(|entry| entry.2 > 1e-3).collect();
    let mut grid = vec![0.0; NODES * NODES];
    for (at, count) in nodes() {
        for &(dx, dy, weight) in &kernel {
            let (x, y) =
                ((at % NODES).wrapping_add_signed(dx), (at / NODES).wrapping_add_signed(dy));
            if x < NODES && y < NODES {
                grid[y * NODES + x] += count * weight;
            }
        }
    }
    grid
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
