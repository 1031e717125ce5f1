//! The revised simplex method for covering programmes, whose columns the caller finds as it goes.

const TOLERANCE: f64 = 1e-9;

pub(super) struct Column<T> {
    pub cost: f64,
    pub entries: Vec<(usize, f64)>,
    /// `None` for a row's surplus.
    pub tag: Option<T>,
}

/// Minimises the cost of columns that add up to at least a demand. It is feasible at every step.
pub(super) struct Cover<T> {
    rows: usize,
    /// The basis's inverse, row by row.
    inverse: Vec<f64>,
    tags: Vec<Option<T>>,
    levels: Vec<f64>,
    duals: Vec<f64>,
    /// Multiplications so far.
    pub work: usize,
}

impl<T> Cover<T> {
    /// Starts from one column for each row, given as its cost, its one entry and its tag.
    pub fn new(demand: &[f64], start: impl Iterator<Item = (f64, f64, T)>) -> Self {
        let rows = demand.len();
        let inverse = vec![0.0; rows * rows];
        let mut cover =
            Self { rows, inverse, tags: Vec::new(), levels: Vec::new(), duals: Vec::new(), work: 0 };
        for (row, (cost, entry, tag)) in start.enumerate() {
            cover.inverse[row * rows + row] = 1.0 / entry;
            cover.tags.push(Some(tag));
            cover.levels.push(demand[row] / entry);
            cover.duals.push(cost / entry);
        }
        cover
    }

    pub fn duals(&self) -> &[f64] {
        &self.duals
    }

    /// The columns in use, each with its level.
    pub fn solution(&self) -> impl Iterator<Item = (&T, f64)> {
        let tagged =
            self.tags.iter().zip(&self.levels).filter_map(|(tag, level)| Some((tag.as_ref()?, *level)));
        tagged.filter(|(_, level)| *level > TOLERANCE)
    }

    /// Brings in the surplus of rows that are cheaper to overshoot.
    pub fn drop_negative_duals(&mut self) {
        for _ in 0..self.rows {
            let Some(row) = self.duals.iter().position(|dual| *dual < -TOLERANCE) else { return };
            self.enter(Column { cost: 0.0, entries: vec![(row, -1.0)], tag: None });
        }
    }

    /// Pivots in a column that is worth more than it costs.
    pub fn enter(&mut self, column: Column<T>) {
        let rows = self.rows;
        let product = |row: &[f64]| column.entries.iter().map(|(at, entry)| row[*at] * entry).sum::<f64>();
        let direction: Vec<f64> = self.inverse.chunks(rows).map(product).collect();
        self.work += rows * column.entries.len();
        // Among near ties the largest pivot leaves, which keeps the inverse accurate.
        let ratio = |row: &usize| (self.levels[*row] + TOLERANCE) / direction[*row];
        let limiting = (0..rows).filter(|row| direction[*row] > 1e-7);
        let Some(leaving) = limiting.min_by(|a, b| ratio(a).total_cmp(&ratio(b))) else { return };

        let level = self.levels[leaving] / direction[leaving];
        let pivot_row: Vec<f64> =
            self.inverse[leaving * rows..][..rows].iter().map(|entry| entry / direction[leaving]).collect();
        let reduced_cost = column.cost - product(&self.duals);
        super::add(&mut self.duals, &pivot_row, reduced_cost);
        for (row, entries) in self.inverse.chunks_mut(rows).enumerate() {
            if direction[row].abs() > 1e-13 {
                super::add(entries, &pivot_row, -direction[row]);
                self.levels[row] = (self.levels[row] - level * direction[row]).max(0.0);
                self.work += rows;
            }
        }
        self.inverse[leaving * rows..][..rows].copy_from_slice(&pivot_row);
        self.levels[leaving] = level;
        self.tags[leaving] = column.tag;
    }
}
