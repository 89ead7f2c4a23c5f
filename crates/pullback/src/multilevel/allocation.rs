//! How many draws each term should have.

use super::analysis::Analysis;

/// Each greedy choice lengthens one term by this factor.
const GROWTH: f64 = 1.04;
/// A plan aims at this share of the squared tolerance, so that it seldom needs mending. Each look
/// at the error is a chance to stop on one that is too low by luck.
const MARGIN: f64 = 0.9;
/// No plan goes on beyond this many draws of a term.
const ENDLESS: f64 = 1e15;

/// The counts that reach the `tolerances` at about the least cost, and are at least `counts`.
///
/// It keeps lengthening the term that takes most from the worst entry's squared error for its cost,
/// as in Dodwell, Ketelsen, Scheichl and Teckentrup (2015). Where errors fall as 1 / √N, that ends
/// at Giles's N ∝ √(V τ / C). Entries whose error is unknown play no part.
pub(super) fn allocate(
    analyses: &[Analysis],
    costs: &[f64],
    tolerances: &[f64],
    mut counts: Vec<f64>,
) -> Vec<f64> {
    let share = |term: usize, entry: usize, count: f64| {
        analyses[term].squared_error(entry, count) / tolerances[entry] / tolerances[entry]
    };
    let is_known =
        |&entry: &usize| analyses.iter().all(|term| term.squared_error(entry, 1.0).is_finite());
    let entries: Vec<usize> = (0..tolerances.len()).filter(is_known).collect();
    let mut limit = 1.0;
    loop {
        let total = |&entry: &usize| {
            (entry, counts.iter().enumerate().map(|(term, &count)| share(term, entry, count)).sum())
        };
        let worst = entries.iter().map(total).max_by(|a: &(usize, f64), b| a.1.total_cmp(&b.1));
        let Some((entry, _)) = worst.filter(|worst| worst.1 > limit) else { return counts };
        let gain = |term: usize| {
            let [now, then] = [1.0, GROWTH].map(|factor| share(term, entry, factor * counts[term]));
            (now - then) / (costs[term] * counts[term])
        };
        let best = (0..counts.len()).max_by(|&a, &b| gain(a).total_cmp(&gain(b))).unwrap_or(0);
        (counts[best], limit) = (GROWTH * counts[best], MARGIN);
        if counts[best] > ENDLESS {
            return counts;
        }
    }
}
