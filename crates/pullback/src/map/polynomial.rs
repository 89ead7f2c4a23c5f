//! A triangular layer whose conditionals have sparse polynomials for parameters.

mod gradients;

use super::{Direction, Record};
use crate::math::column::{Column, vectorised};
use crate::run::Result;

/// Points that are worked on together.
pub const WIDTH: usize = 32;
/// The highest degree of a term.
pub const DEGREE: usize = 4;
/// Beyond this size of F/2 a conditional goes on straight, so that its tails are Gaussian.
const CURVED: f64 = 5.0;
/// Bounds on each [`Role`]. They keep every result finite, however far a polynomial runs off.
const LIMITS: [f64; 4] = [1e50, 20.0, 3.0, 1.0];
/// How far each may go beyond its values where there are data.
const LEEWAY: [f64; 4] = [1e50, 1.5, 0.5, 0.3];
/// The same for the inputs, as a share of their range.
const MARGIN: f64 = 0.15;

/// The parameter of a conditional that a term adds to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Role {
    /// μ
    Shift,
    /// S
    Sharpness,
    /// ε
    Skew,
    /// δ
    Lightness,
}

impl Role {
    pub const ALL: [Self; 4] = [Self::Shift, Self::Sharpness, Self::Skew, Self::Lightness];
}

/// A product of inputs, the highest first. Input 0 is the number 1, and input j + 1 is variable j.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Monomial([u16; DEGREE]);

impl Monomial {
    pub fn degree(self) -> usize {
        self.0.iter().filter(|&&input| input > 0).count()
    }

    /// The product with one more input, unless its degree would be too high.
    pub fn times(mut self, input: usize) -> Option<Self> {
        if input > 0 {
            if self.0[DEGREE - 1] > 0 {
                return None;
            }
            self.0[DEGREE - 1] = input as u16;
            self.0.sort_unstable_by(|a, b| b.cmp(a));
        }
        Some(self)
    }

    #[inline(always)]
    pub fn at<const N: usize>(self, inputs: &[Column<N>]) -> Column<N> {
        let [a, b, c, d] = self.0;
        let (a, b) = (&inputs[usize::from(a)].0, &inputs[usize::from(b)].0);
        let (c, d) = (&inputs[usize::from(c)].0, &inputs[usize::from(d)].0);
        Column::from_fn(
            #[inline(always)]
            |i| (a[i] * b[i]) * (c[i] * d[i]),
        )
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Term {
    pub role: Role,
    pub monomial: Monomial,
    pub coefficient: f64,
}

/// The law of one variable r, given the earlier ones.
///
/// With F = (r − μ) exp S, the variable z = 2 sinh(exp δ asinh(F/2) − ε) is N(0, 1). This is the
/// law of Jones and Pewsey (2009), "Sinh-arcsinh distributions". Without terms it is N(0, 1) itself.
#[derive(Debug, Clone, PartialEq)]
pub struct Conditional {
    pub terms: Vec<Term>,
    /// Later conditionals see r held to this range, where there were data to fit them.
    range: (f64, f64),
    /// What each parameter is held to.
    bounds: [(f64, f64); 4],
}

/// What a conditional makes of r.
pub struct Scored<const N: usize> {
    pub z: Column<N>,
    /// log ∂z/∂r.
    pub log_slope: Column<N>,
    /// The derivative of the log density in each [`Role`].
    pub sensitivities: [Column<N>; 4],
    /// ∂z/∂r, the derivative of z in each role, and that of the potential in r.
    slope: Column<N>,
    slopes: [Column<N>; 4],
    potential_slope: Column<N>,
}

impl Conditional {
    /// The input that later conditionals get for r.
    #[inline(always)]
    pub fn input<const N: usize>(&self, r: Column<N>) -> Column<N> {
        r.clamp(self.range.0, self.range.1)
    }

    #[inline(always)]
    fn parameters<const N: usize>(&self, inputs: &[Column<N>]) -> [Column<N>; 4] {
        let mut sums = [Column::ZERO; 4];
        for term in &self.terms {
            sums[term.role as usize] += term.monomial.at(inputs) * term.coefficient;
        }
        for (sum, (low, high)) in sums.iter_mut().zip(self.bounds) {
            *sum = sum.clamp(low, high);
        }
        sums
    }

    #[inline(always)]
    pub fn score<const N: usize>(&self, inputs: &[Column<N>], r: Column<N>) -> Scored<N> {
        let parameters = self.parameters(inputs);
        let [shift, sharpness, skew, lightness] = parameters;
        let (scale, power) = (sharpness.exp(), lightness.exp());
        let half = (r - shift) * scale * 0.5;
        let held = half.clamp(-CURVED, CURVED);
        let (beyond, (inner, inner_cosh)) = (half - held, held.asinh());
        let (sinh, cosh) = (inner * power - skew).sinh_cosh();
        let stretch = power / inner_cosh * 2.0;
        let z = sinh * 2.0 + cosh * stretch * beyond;
        let by_outer = sinh / cosh - z * (cosh * 2.0 + sinh * stretch * beyond);
        let by_beyond = z * cosh * stretch * -1.0;
        let by_held = (by_outer * power - held / inner_cosh) / inner_cosh;
        let by_half =
            Column::from_fn(|i| if beyond.0[i] == 0.0 { by_held.0[i] } else { by_beyond.0[i] });
        let mut sensitivities = [
            by_half * scale * -0.5,
            by_half * half + 1.0,
            by_outer * -1.0,
            by_outer * power * inner + by_beyond * beyond + 1.0,
        ];
        let (slope, by_angle) =
            (cosh * stretch * scale * 0.5, cosh * 2.0 + sinh * stretch * beyond);
        let mut slopes = [
            slope * -1.0,
            cosh * stretch * half,
            by_angle * -1.0,
            by_angle * power * inner + cosh * stretch * beyond,
        ];
        let potential_slope = sensitivities[Role::Shift as usize];
        for (role, (values, (low, high))) in parameters.iter().zip(self.bounds).enumerate() {
            let is_free = |value: f64| (low < value) & (value < high);
            for slopes in [&mut sensitivities[role], &mut slopes[role]] {
                *slopes = Column::from_fn(|i| if is_free(values.0[i]) { slopes.0[i] } else { 0.0 });
            }
        }
        let log_slope = sharpness + lightness + (cosh / inner_cosh).ln();
        Scored { z, log_slope, sensitivities, slope, slopes, potential_slope }
    }

    /// r and log ∂z/∂r.
    #[inline(always)]
    fn draw<const N: usize>(&self, inputs: &[Column<N>], z: Column<N>) -> (Column<N>, Column<N>) {
        let [shift, sharpness, skew, lightness] = self.parameters(inputs);
        let power = lightness.exp();
        let (outer, _) = (z * 0.5).asinh();
        let inner = ((outer + skew) / power).clamp(-CURVED.asinh(), CURVED.asinh());
        let (held, inner_cosh) = inner.sinh_cosh();
        let (sinh, cosh) = (inner * power - skew).sinh_cosh();
        let half = held + (z * 0.5 - sinh) * inner_cosh / (cosh * power);
        (shift + half * 2.0 / sharpness.exp(), sharpness + lightness + (cosh / inner_cosh).ln())
    }
}

/// A lower triangular map from z ~ N(0, I) to r, with a [`Conditional`] for each variable.
///
/// Both directions and the density have closed forms on the whole space.
#[derive(Debug, Clone, PartialEq)]
pub struct PolynomialLayer(pub Vec<Conditional>);

impl PolynomialLayer {
    /// The identity, with a constant term in every role.
    pub fn identity(dim: usize) -> Self {
        let constant = |role| Term { role, monomial: Monomial::default(), coefficient: 0.0 };
        let (terms, bounds) =
            (Role::ALL.map(constant).to_vec(), LIMITS.map(|limit| (-limit, limit)));
        Self(vec![Conditional { terms, range: (-8.0, 8.0), bounds }; dim])
    }

    /// A row of `terms` holds the variable, the role, the inputs and the coefficient. `limits` holds
    /// each variable's range, and then the bounds of each role.
    pub fn record(&self) -> Record {
        let (mut terms, mut limits) = (Vec::new(), Vec::new());
        for (j, conditional) in self.0.iter().enumerate() {
            for Term { role, monomial, coefficient } in &conditional.terms {
                terms.extend([j as f64, f64::from(*role as u8)]);
                terms.extend(monomial.0.map(f64::from));
                terms.push(*coefficient);
            }
            let pairs = [conditional.range].into_iter().chain(conditional.bounds);
            limits.extend(pairs.flat_map(<[f64; 2]>::from));
        }
        Record::new("polynomial")
            .with_array("terms", &[self.term_count(), DEGREE + 3], terms)
            .with_array("limits", &[self.dim(), 5, 2], limits)
    }

    pub fn from_record(mut record: Record) -> Result<Self> {
        let (([_, columns], terms), ([_, pairs, ends], limits)) =
            (record.array("terms")?, record.array("limits")?);
        record
            .require((columns, pairs, ends) == (DEGREE + 3, 5, 2), "tables of the usual width")?;
        let limits: Vec<_> = limits.chunks_exact(2).map(|pair| (pair[0], pair[1])).collect();
        record.require(limits.iter().all(|(low, high)| low <= high), "limits that rise")?;
        let bare =
            |&[range, bounds @ ..]: &[_; 5]| Conditional { terms: Vec::new(), range, bounds };
        let mut conditionals: Vec<_> = limits.as_chunks().0.iter().map(bare).collect();
        for &[j, role, inputs @ .., coefficient] in terms.as_chunks::<{ DEGREE + 3 }>().0 {
            let place = Role::ALL.get(role as usize).zip(conditionals.get_mut(j as usize));
            let (&role, conditional) =
                (place.filter(|_| inputs.iter().all(|&input| input <= j)))
                    .ok_or_else(|| record.fault("has a term that is out of place"))?;
            let monomial = Monomial(inputs.map(|input| input as u16));
            conditional.terms.push(Term { role, monomial, coefficient });
        }
        Ok(Self(conditionals))
    }

    /// Keeps the polynomials from running off, away from the points `rs` that they are fitted to.
    pub fn confine(&mut self, rs: &[f64]) {
        let dim = self.dim();
        let widen = |(low, high): (f64, f64), value: f64| (low.min(value), high.max(value));
        for (j, conditional) in self.0.iter_mut().enumerate() {
            let (low, high) = rs.iter().skip(j).step_by(dim).copied().fold((-2.0, 2.0), widen);
            conditional.range = (low - MARGIN * (high - low), high + MARGIN * (high - low));
        }
        let mut spans = vec![[(f64::MAX, f64::MIN); 4]; dim];
        let mut inputs = vec![Column::<WIDTH>::ONE; dim + 1];
        vectorised(
            #[inline(always)]
            || {
                for rs in rs.chunks(WIDTH * dim) {
                    for (j, (conditional, spans)) in self.0.iter().zip(&mut spans).enumerate() {
                        for (span, values) in spans.iter_mut().zip(conditional.parameters(&inputs))
                        {
                            *span = values.0[..rs.len() / dim].iter().copied().fold(*span, widen);
                        }
                        inputs[j + 1] = Column::gather(rs, dim, j);
                    }
                }
            },
        );
        for (conditional, spans) in self.0.iter_mut().zip(spans).filter(|_| !rs.is_empty()) {
            conditional.bounds = std::array::from_fn(|role| {
                let ((low, high), limit) = (spans[role], LIMITS[role]);
                ((low - LEEWAY[role]).max(-limit), (high + LEEWAY[role]).min(limit))
            });
        }
    }

    pub fn dim(&self) -> usize {
        self.0.len()
    }

    pub fn term_count(&self) -> usize {
        self.0.iter().map(|conditional| conditional.terms.len()).sum()
    }

    /// Transports points in place, and adds log det ∂z/∂r to each one's sum.
    pub fn transport(&self, direction: Direction, points: &mut [f64], sums: &mut [f64]) {
        vectorised(
            #[inline(always)]
            || match sums.len() {
                0..4 => self.in_blocks::<1>(direction, points, sums),
                _ => self.in_blocks::<WIDTH>(direction, points, sums),
            },
        );
    }

    #[inline(always)]
    fn in_blocks<const N: usize>(
        &self,
        direction: Direction,
        points: &mut [f64],
        sums: &mut [f64],
    ) {
        let dim = self.dim();
        let mut inputs = vec![Column::<N>::ONE; dim + 1];
        for (points, sums) in points.chunks_mut(N * dim).zip(sums.chunks_mut(N)) {
            let mut total = Column::ZERO;
            for (j, conditional) in self.0.iter().enumerate() {
                let given = Column::gather(points, dim, j).clamp(-1e100, 1e100);
                let (r, image, log_slope) = if direction == Direction::Forward {
                    let (r, log_slope) = conditional.draw(&inputs, given);
                    (r, r, log_slope)
                } else {
                    let Scored { z, log_slope, .. } = conditional.score(&inputs, given);
                    (given, z, log_slope)
                };
                image.clamp(-1e100, 1e100).scatter(points, dim, j);
                inputs[j + 1] = conditional.input(r);
                total += log_slope;
            }
            sums.iter_mut().zip(total.0).for_each(|(sum, value)| *sum += value);
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;
    use crate::run::{Purpose, Stream, fill_normal, stream};

    const DIM: usize = 4;

    fn random_layer(stream: &mut Stream) -> PolynomialLayer {
        let mut layer = PolynomialLayer::identity(DIM);
        for (j, conditional) in layer.0.iter_mut().enumerate() {
            conditional.range = (-1.5, 2.0);
            for role in Role::ALL.repeat(2) {
                let monomial = (0..DEGREE)
                    .fold(Monomial::default(), |m, _| m.times(stream.random_range(0..=j)).unwrap());
                let coefficient = stream.random_range(-0.03..0.03);
                conditional.terms.push(Term { role, monomial, coefficient });
            }
        }
        layer
    }

    #[test]
    fn the_directions_are_inverse_and_a_point_has_the_same_bits_in_any_batch() {
        let stream = &mut stream(1, Purpose::Draws, 0);
        for _ in 0..20 {
            let (layer, mut zs) = (random_layer(stream), vec![0.0; 50 * DIM]);
            fill_normal(stream, &mut zs);
            zs.iter_mut().for_each(|z| *z *= 5.0);
            let (mut points, mut there, mut back) = (zs.clone(), [0.0; 50], [0.0; 50]);
            layer.transport(Direction::Forward, &mut points, &mut there);
            let (mut alone, mut sum) = (zs[..DIM].to_vec(), [0.0]);
            layer.transport(Direction::Forward, &mut alone, &mut sum);
            assert_eq!((&alone[..], sum[0]), (&points[..DIM], there[0]));
            layer.transport(Direction::Inverse, &mut points, &mut back);
            for (a, b) in points.iter().chain(&back).zip(zs.iter().chain(&there)) {
                assert!((a - b).abs() < 1e-12, "{a} against {b}");
            }
        }
    }

    #[test]
    fn slopes_and_sensitivities_agree_with_differences() {
        const STEP: f64 = 1e-5;
        let stream = &mut stream(2, Purpose::Draws, 0);
        for _ in 0..20 {
            let conditional = random_layer(stream).0.pop().unwrap();
            let mut inputs = vec![Column::<1>::ONE; DIM];
            inputs[1..].iter_mut().for_each(|input| input.0[0] = stream.random_range(-1.5..2.0));
            let r = Column([stream.random_range(-20.0..20.0)]);
            let scored = conditional.score(&inputs, r);
            let z = |step: f64| conditional.score(&inputs, r + step).z.0[0];
            let slope = (z(STEP) - z(-STEP)) / (2.0 * STEP);
            assert!((slope.ln() - scored.log_slope.0[0]).abs() < 1e-8);
            for role in 0..4 {
                let log_density = |step: f64| {
                    let mut moved = conditional.clone();
                    moved.terms[role].coefficient += step;
                    let Scored { z, log_slope, .. } = moved.score(&inputs, r);
                    (log_slope - z * z * 0.5).0[0]
                };
                let slope = (log_density(STEP) - log_density(-STEP)) / (2.0 * STEP);
                assert!(
                    (slope - scored.sensitivities[role].0[0]).abs() < 1e-6 * (1.0 + slope.abs())
                );
            }
        }
    }
}
