//! Computes which worker should own each partition. Workers of different builds must agree on this.

use std::collections::BTreeMap;

/// Returns each partition's next owner. The workers' shares differ by one at most, and a partition stays with its
/// owner unless that has too many or is not active. The plan stays the same while its moves land, in any order.
pub(crate) fn spread<'a>(active: &[&'a str], owners: &[Option<&str>]) -> Vec<Option<&'a str>> {
    let Some(least) = owners.len().checked_div(active.len()) else { return vec![None; owners.len()] };
    let owned = |worker| owners.iter().filter(|owner| **owner == Some(worker)).count();
    let mut ranked = active.to_vec();
    ranked.sort_by_cached_key(|worker| (owned(*worker) <= least, *worker));
    let share = |rank| least + usize::from(rank < owners.len() % active.len());
    let mut room: BTreeMap<_, _> = ranked.into_iter().zip((0..).map(share)).collect();

    let mut keep = |owner: &str| {
        let (worker, room) = room.iter_mut().find(|(worker, room)| **worker == owner && **room > 0)?;
        *room -= 1;
        Some(*worker)
    };
    let kept: Vec<_> = owners.iter().map(|owner| owner.and_then(&mut keep)).collect();
    let mut takers = room.into_iter().flat_map(|(worker, room)| std::iter::repeat_n(worker, room));
    kept.into_iter().map(|owner| owner.or_else(|| takers.next())).collect()
}

#[cfg(test)]
mod tests {
    use proptest::{option, prelude::*, sample, test_runner::RngSeed};

    use super::spread;

    const WORKERS: [&str; 7] = ["a", "b", "c", "d", "e", "f", "g"];

    fn shares(active: &[&str], owners: &[Option<&str>]) -> Vec<usize> {
        active.iter().map(|worker| owners.iter().filter(|owner| **owner == Some(worker)).count()).collect()
    }

    #[test]
    fn with_no_active_worker_nobody_owns_anything() {
        assert_eq!(spread(&[], &[Some("a"), None]), [None, None]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn shares_are_even_moves_are_fewest_and_the_plan_holds_while_they_land(
            active in sample::subsequence(&WORKERS, 1..=7),
            partitions in prop::collection::vec((option::of(sample::select(&WORKERS[..])), any::<bool>()), 1..70),
        ) {
            let (owners, has_landed): (Vec<_>, Vec<_>) = partitions.into_iter().unzip();
            let plan = spread(&active, &owners);
            let (least, larger) = (owners.len() / active.len(), owners.len() % active.len());
            prop_assert!(shares(&active, &plan).iter().all(|share| (least..=least + 1).contains(share)));
            prop_assert_eq!(shares(&active, &plan).iter().sum::<usize>(), owners.len());

            let before = shares(&active, &owners);
            let most_kept = before.iter().map(|share| least.min(*share)).sum::<usize>()
                + larger.min(before.iter().filter(|share| **share > least).count());
            prop_assert_eq!(plan.iter().zip(&owners).filter(|(next, last)| next == last).count(), most_kept);

            let midway = Vec::from_iter((0..plan.len()).map(|at| if has_landed[at] { plan[at] } else { owners[at] }));
            prop_assert_eq!(spread(&active, &midway), plan);
        }
    }
}
