//! Rows from any number of summaries and files, gathered into one fleet.

use std::collections::HashSet;
use std::sync::Arc;

use super::rows::Row;
use crate::report::Versions;

#[derive(Default)]
pub struct Pool {
    rows: Vec<Row>,
    /// A set of versions is most of a row's memory, and a fleet has few, so rows share them.
    sets: HashSet<Arc<Versions>>,
    versions: HashSet<(String, String)>,
}

impl Pool {
    pub fn add(&mut self, mut row: Row) {
        match self.sets.get(&row.versions) {
            Some(shared) => row.versions = shared.clone(),
            None => {
                self.versions.extend(Versions::clone(&row.versions));
                self.sets.insert(row.versions.clone());
            }
        }
        self.rows.push(row);
    }

    pub fn row_count(&self) -> usize {
        self.rows.len()
    }

    pub fn version_count(&self) -> usize {
        self.versions.len()
    }

    /// A node that several sources name, none of them with a period of another's: it may be several machines.
    /// `starts` holds the number of rows before each source.
    pub fn namesake(&self, starts: &[usize]) -> Option<&str> {
        let source = |index: usize| starts.partition_point(|start| *start <= index);
        let mut order: Vec<_> = self.rows.iter().zip(0..).map(|(row, at)| (&row.node, row.since, source(at))).collect();
        order.sort();
        let doubtful = order.chunk_by(|left, right| left.0 == right.0).find(|own| {
            let shares_a_period = own.windows(2).any(|pair| pair[0].1.is_some() && pair[0].1 == pair[1].1);
            !shares_a_period && own.iter().any(|row| row.2 != own[0].2)
        });
        doubtful.map(|own| own[0].0.as_str())
    }

    /// By node, its newest row last. Of a period that several exports hold, only the longest view stays.
    pub fn into_rows(self) -> Vec<Row> {
        let mut rows = self.rows;
        rows.sort_by(|left, right| (&left.node, left.since).cmp(&(&right.node, right.since)));
        rows.dedup_by(|later, kept| {
            let is_same = later.since.is_some() && (&later.node, later.since) == (&kept.node, kept.since);
            if is_same && later.observed_hours > kept.observed_hours {
                std::mem::swap(later, kept);
            }
            is_same
        });
        rows.sort_by(|left, right| (&left.node, left.last_seen).cmp(&(&right.node, right.last_seen)));
        rows
    }
}

impl Extend<Row> for Pool {
    fn extend<I: IntoIterator<Item = Row>>(&mut self, rows: I) {
        rows.into_iter().for_each(|row| self.add(row));
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    fn period(since: Option<i64>, observed_hours: f64) -> Row {
        let since = since.map(|second| Timestamp::from_second(second).unwrap());
        Row { node: "a".into(), since, observed_hours, ..Row::default() }
    }

    fn pool<const N: usize>(rows: [Row; N]) -> Pool {
        let mut pool = Pool::default();
        pool.extend(rows);
        pool
    }

    #[test]
    fn overlapping_exports_count_a_period_once() {
        assert_eq!(pool([5.0, 9.0, 7.0].map(|hours| period(Some(0), hours))).into_rows(), [period(Some(0), 9.0)]);
        assert_eq!(pool([period(None, 5.0), period(None, 5.0)]).into_rows().len(), 2);
    }

    #[test]
    fn a_shared_period_shows_that_two_files_mean_the_same_node() {
        assert_eq!(pool([0, 1, 0].map(|since| period(Some(since), 1.0))).namesake(&[0, 1]), None);
        assert_eq!(pool([0, 1, 2].map(|since| period(Some(since), 1.0))).namesake(&[0, 1]), Some("a"));
    }
}
