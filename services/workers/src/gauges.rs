//! Reports how much work each agent and tool has, for alerts and autoscalers.

use std::collections::{BTreeMap, BTreeSet};

use everturn_workers_contract::limits;
use parking_lot::Mutex;

use crate::exchange::Load;

/// A project and a name.
type Labels = (String, String);

/// Remembers every series that has been reported, because a gauge keeps its last value for as long as the process runs.
#[derive(Default)]
pub struct Gauges(Mutex<BTreeSet<Labels>>);

impl Gauges {
    pub fn publish(&self, loads: BTreeMap<Labels, Load>) {
        for ((project, name), load) in self.series(loads) {
            let labels = [("project", project), ("name", name)];
            metrics::gauge!("everturn_unclaimed_work", &labels).set(load.unclaimed as f64);
            metrics::gauge!("everturn_leased_work", &labels).set(load.leased as f64);
        }
    }

    /// Returns each series' value. The one with empty labels is always there, and holds the work past the limit.
    fn series(&self, loads: BTreeMap<Labels, Load>) -> BTreeMap<Labels, Load> {
        let mut known = self.0.lock();
        let every = known.iter().cloned().chain([Labels::default()]);
        let mut series = BTreeMap::from_iter(every.map(|labels| (labels, Load::default())));
        for (labels, load) in loads {
            if known.len() < limits::MEASURED_NAMES {
                known.insert(labels.clone());
            }
            let sum =
                series.entry(if known.contains(&labels) { labels } else { Labels::default() }).or_default();
            sum.unclaimed += load.unclaimed;
            sum.leased += load.leased;
        }
        series
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_past_the_limit_on_series_is_summed_and_work_that_is_done_reads_zero() {
        let (gauges, load) = (Gauges::default(), Load { unclaimed: 2, leased: 1 });
        let names = (0..limits::MEASURED_NAMES + 3).map(|name| (("shop".to_owned(), name.to_string()), load));
        let busy = gauges.series(names.collect());
        assert_eq!(busy.len(), limits::MEASURED_NAMES + 1);
        assert_eq!(busy[&Labels::default()], Load { unclaimed: 6, leased: 3 });

        let idle = gauges.series(BTreeMap::new());
        assert!(idle.keys().eq(busy.keys()) && idle.values().all(|load| *load == Load::default()));
    }
}
