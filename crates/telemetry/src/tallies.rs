//! Counters and histograms that go with their pool and class. The recorder would keep them for ever.

use std::collections::BTreeMap;
use std::io;

use imbl::OrdMap;
use joiner_planner::Snapshot;
use smol_str::SmolStr;

use crate::page::Page;

/// An empty name stands for none.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Owner {
    pub pool: SmolStr,
    pub class: SmolStr,
}

/// A metric's name, and its labels as the page has them.
pub(crate) type Id = (String, String);

/// Cheap to clone.
#[derive(Clone, Default)]
pub(crate) struct Tallies(OrdMap<Owner, OrdMap<Id, Tally>>);

#[derive(Clone, Default)]
struct Tally {
    count: u64,
    sum: f64,
    /// Each bound, with how many values were no greater. A counter has none.
    buckets: Vec<(f64, u64)>,
}

impl Tallies {
    pub fn count(&mut self, owner: &Owner, id: Id) {
        self.record(owner, id, &[], 0.0);
    }

    pub fn record(&mut self, owner: &Owner, id: Id, bounds: &[f64], value: f64) {
        let empty = || Tally { buckets: bounds.iter().map(|&bound| (bound, 0)).collect(), ..Tally::default() };
        let tally = self.0.entry(owner.clone()).or_default().entry(id).or_insert_with(empty);
        (tally.count, tally.sum) = (tally.count + 1, tally.sum + value);
        tally.buckets.iter_mut().for_each(|(bound, count)| *count += u64::from(value <= *bound));
    }

    /// A pool's claims may drain for long after it has gone. A class waits for its own.
    pub fn forget_departed(&mut self, cluster: &Snapshot) {
        let lives = |Owner { pool, class }: &Owner| {
            (pool.is_empty() || cluster.pools.contains_key(pool) || cluster.claims_in(pool).next().is_some())
                && (class.is_empty() || cluster.node_classes.contains_key(class))
        };
        for owner in self.0.keys().filter(|owner| !lives(owner)).cloned().collect::<Vec<_>>() {
            self.0.remove(&owner);
        }
    }

    pub fn render(&self, page: &mut Page) -> io::Result<()> {
        let mut by_name = BTreeMap::<&str, Vec<(&str, &Tally)>>::new();
        for ((name, labels), tally) in self.0.values().flatten() {
            by_name.entry(name).or_default().push((labels, tally));
        }
        for (name, all) in by_name {
            let is_counter = all[0].1.buckets.is_empty();
            let mut metric = page.stream_as(name, if is_counter { "counter" } else { "histogram" });
            for (labels, Tally { count, sum, buckets }) in all {
                if is_counter {
                    metric.add(&[labels], *count as f64)?;
                    continue;
                }
                let bounded = buckets.iter().map(|(bound, count)| (bound.to_string(), count));
                for (bound, count) in bounded.chain([("+Inf".into(), count)]) {
                    metric.add_part("_bucket", &[labels, &format!("le=\"{bound}\",")], *count as f64)?;
                }
                metric.add_part("_sum", &[labels], *sum)?;
                metric.add_part("_count", &[labels], *count as f64)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_histograms_buckets_are_cumulative() {
        let (mut tallies, mut out) = (Tallies::default(), Vec::new());
        for value in [0.5, 0.75, 9.0] {
            tallies.record(&Owner::default(), ("wait".into(), "a=\"b\",".into()), &[0.5, 1.0], value);
        }
        tallies.count(&Owner::default(), ("ends_total".into(), String::new()));
        tallies.render(&mut Page::new(&mut out)).unwrap();
        let expected = [
            "# TYPE ends_total counter",
            "ends_total 1",
            "# TYPE wait histogram",
            r#"wait_bucket{a="b",le="0.5"} 1"#,
            r#"wait_bucket{a="b",le="1"} 2"#,
            r#"wait_bucket{a="b",le="+Inf"} 3"#,
            r#"wait_sum{a="b"} 10.25"#,
            r#"wait_count{a="b"} 3"#,
        ];
        assert_eq!(String::from_utf8(out).unwrap().lines().collect::<Vec<_>>(), expected);
    }
}
