//! Which points of a batch need work of their own.
//!
//! A triangular map treats equal leading coordinates alike, and the points of a cross have long
//! runs of them. So a point waits until it parts from the one before it, and then takes a copy of
//! that one's state.

#[derive(Default)]
pub struct Roster {
    /// For each point, the coordinate at which it joins, and from then on its slot.
    partings: Vec<usize>,
    slots: Vec<usize>,
    /// The point in each slot. The last one is repeated to fill its group.
    pub points: Vec<usize>,
    joined: usize,
}

impl Roster {
    #[inline(always)]
    pub fn reset(&mut self, values: &[f64], count: usize, dim: usize) {
        self.partings.clear();
        self.partings.resize(count, 0);
        for point in 1..count {
            let (before, this) = values[(point - 1) * dim..][..2 * dim - 1].split_at(dim);
            let shared = before.iter().zip(this).take_while(|(a, b)| a.to_bits() == b.to_bits());
            self.partings[point] = shared.count();
        }
        self.slots.resize(count, 0);
        self.joined = 0;
    }

    /// Gives slots to the points that join at `coordinate`. After the first coordinate, each is
    /// announced by `fork([old slot, new slot], [old point, new point])`.
    #[inline(always)]
    pub fn admit(
        &mut self,
        coordinate: usize,
        group: usize,
        mut fork: impl FnMut([usize; 2], [usize; 2]),
    ) {
        if self.joined == self.partings.len() {
            return;
        }
        self.points.truncate(self.joined);
        let mut leader = 0;
        for (point, &parting) in self.partings.iter().enumerate() {
            if parting < coordinate {
                leader = point;
            } else if parting == coordinate {
                self.slots[point] = self.points.len();
                self.points.push(point);
                if coordinate > 0 {
                    fork([self.slots[leader], self.slots[point]], [leader, point]);
                }
            }
        }
        self.joined = self.points.len();
        let last = self.points[self.joined - 1];
        for spare in self.joined..self.joined.next_multiple_of(group) {
            self.points.push(last);
            if coordinate > 0 {
                fork([self.joined - 1, spare], [last, last]);
            }
        }
    }

    /// A point's slot, once it has joined.
    #[inline(always)]
    pub fn slot(&self, point: usize) -> usize {
        self.slots[point]
    }
}
