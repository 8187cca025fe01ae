//! Derives a campaign's faults from its seed.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use super::{Fault, Kind, Round, Target};
use crate::campaign::topology::{REPLICAS, Role, Service};

const KINDS: [Kind; 7] = [
    Kind::Kill,
    Kind::ShortPause,
    Kind::LongPause,
    Kind::Cut,
    Kind::Parting,
    Kind::RollingRestart,
    Kind::FullDisk,
];
/// The number of rounds from one fault that stops the whole installation to the next.
const OUTAGE_EVERY: usize = 10;
const SHARDS: usize = 4;
const BROKERS: usize = 3;

/// Deals every card once before it deals any again.
struct Deck<T> {
    all: Vec<T>,
    left: Vec<T>,
}

impl<T: Copy> Deck<T> {
    fn new(cards: impl IntoIterator<Item = T>) -> Self {
        Self { all: cards.into_iter().collect(), left: Vec::new() }
    }

    fn deal(&mut self, random: &mut StdRng) -> T {
        if self.left.is_empty() {
            self.left.clone_from(&self.all);
            self.left.shuffle(random);
        }
        self.left.pop().unwrap()
    }
}

/// Returns the rounds for a seed. The first rounds hold every kind of fault, and more follow until there are at least
/// `faults` faults.
pub fn schedule(faults: usize, seed: u64, has_containers: bool) -> Vec<Round> {
    let random = &mut StdRng::seed_from_u64(seed);
    let is_possible = |kind: &Kind| has_containers || !kind.needs_containers();
    let kinds = KINDS.into_iter().filter(is_possible);
    let mut for_services = Service::ALL
        .map(|service| (service, Deck::new(kinds.clone().filter(|kind| !kind.is_only_for_brokers()))));
    let mut for_brokers = Deck::new(kinds);
    let outages = [(Kind::Kill, Target::Everything), (Kind::FullDisk, Target::AllBrokers)];
    let mut outages = outages.into_iter().filter(|(kind, _)| is_possible(kind)).cycle();
    let mut pauses = Deck::new([Kind::ShortPause, Kind::LongPause]);
    let mut roles = Deck::new([
        (|_| Role::FleetLeader) as fn(&mut StdRng) -> Role,
        |random| Role::ShardLeader(random.random_range(0..SHARDS)),
        |_| Role::MetaLeader,
        |random| Role::Node(random.random_range(0..BROKERS)),
    ]);

    let (opening, mut rounds) = (for_brokers.all.len(), Vec::<Round>::new());
    while rounds.len() <= opening || rounds.iter().map(Vec::len).sum::<usize>() < faults {
        let is_opening = rounds.len() < opening;
        if !is_opening && (rounds.len() - opening).is_multiple_of(OUTAGE_EVERY) {
            let (kind, target) = outages.next().unwrap();
            rounds.push(vec![fault(random, kind, target)]);
            continue;
        }
        let mut round = Round::new();
        // Workers take over from each other only while the brokers answer, so some rounds spare those.
        if is_opening || random.random_ratio(3, 5) {
            let (kind, role) = match for_brokers.deal(random) {
                kind @ Kind::RollingRestart => (kind, Role::Node(random.random_range(0..BROKERS))),
                kind => (kind, roles.deal(random)(random)),
            };
            round.push(fault(random, kind, Target::Broker(role)));
        }
        // Docker would give a cut-off broker's address to the next container that starts or reconnects.
        // That is no partition: a server that comes back at another address stalls its routes for long.
        let keeps_addresses = round.iter().any(|fault| fault.kind == Kind::Cut);
        for (service, kinds) in &mut for_services {
            let kind = if keeps_addresses { pauses.deal(random) } else { kinds.deal(random) };
            let index = random.random_range(0..REPLICAS);
            round.push(fault(random, kind, Target::Replica(*service, index)));
        }
        rounds.push(round);
    }
    rounds
}

fn fault(random: &mut StdRng, kind: Kind, target: Target) -> Fault {
    let length = match (kind, target) {
        (Kind::RollingRestart, _) | (_, Target::Everything) => 0..500,
        (Kind::ShortPause, _) => 300..1800,
        (Kind::LongPause, _) => 4000..6000,
        (Kind::Kill, _) => 0..5000,
        (Kind::Cut, _) => 1000..6000,
        (Kind::Parting, _) => 1000..8000,
        (Kind::FullDisk, _) => 1000..3000,
    };
    let mut time = |milliseconds| Duration::from_millis(random.random_range(milliseconds));
    Fault { kind, target, delay: time(0..1000), length: time(length) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shortest_schedule_of_any_seed_holds_every_kind_of_fault_and_every_target() {
        for seed in 0..50 {
            let faults = schedule(0, seed, true).concat();
            for kind in KINDS {
                let mut targets = faults.iter().filter(|fault| fault.kind == kind).map(|fault| fault.target);
                for service in Service::ALL.into_iter().filter(|_| !kind.is_only_for_brokers()) {
                    assert!(
                        targets
                            .clone()
                            .any(|target| matches!(target, Target::Replica(hit, _) if hit == service))
                    );
                }
                assert!(targets.any(|target| matches!(target, Target::Broker(_))));
            }
            for name in ["fleet leader", "shard leader", "meta leader", "everything"] {
                assert!(faults.iter().any(|fault| fault.target.name() == name), "seed {seed} spares {name}");
            }
        }
    }

    #[test]
    fn a_seed_fixes_a_schedule_of_at_least_the_length_asked_for() {
        assert!(schedule(200, 7, true).concat().len() >= 200);
        assert_eq!(schedule(200, 7, true), schedule(200, 7, true));
        assert_ne!(schedule(200, 7, true), schedule(200, 8, true));
    }

    #[test]
    fn child_processes_get_no_fault_that_needs_a_container() {
        let faults = schedule(200, 7, false).concat();
        assert!(faults.iter().all(|fault| !fault.kind.needs_containers()));
    }
}
