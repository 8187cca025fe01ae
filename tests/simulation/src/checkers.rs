//! The promises, judged from the journal and from what the client and the vendor saw.

use std::{collections::BTreeMap, time::Duration};

use everturn_base::{Recorded, Sequence, StreamId, events};
use everturn_broker::Broker;
use everturn_fleet::LEASE;
use everturn_processor::{Outcome, Settled};
use tokio::time::{Instant, sleep};

use super::{
    cluster::Cluster,
    workload::{Ask, Done, NewAsk, Wish, Work},
};

/// Time enough for the longest reminder, a skewed clock, takeovers, and a queue behind one attempt at a time.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Debug, Default)]
pub struct Tally {
    pub seeds: u64,
    acknowledged: usize,
    moves: usize,
    deaths: usize,
    pub uncertain: usize,
    pub repeated: usize,
}

impl Tally {
    pub fn of(cluster: &Cluster, acknowledged: usize, uncertain: usize, repeated: usize) -> Self {
        let (moves, deaths) = (cluster.history.moves.lock().len(), cluster.history.deaths.lock().len());
        Self { seeds: 1, acknowledged, moves, deaths, uncertain, repeated }
    }

    pub fn add(&mut self, other: &Self) {
        self.seeds += other.seeds;
        self.acknowledged += other.acknowledged;
        self.moves += other.moves;
        self.deaths += other.deaths;
        self.uncertain += other.uncertain;
        self.repeated += other.repeated;
    }

    pub fn saw_every_kind(&self) -> bool {
        [self.acknowledged, self.moves, self.deaths, self.uncertain, self.repeated]
            .iter()
            .all(|count| *count > 0)
    }
}

events! {
    enum Any { Ask(Ask), NewAsk(NewAsk), Work(Work), Settled(Settled<Work>), Done(Done) }
}

/// What the journal says became of each ask.
#[derive(Default)]
struct Story {
    asks: Vec<(Ask, StreamId, u64)>,
    outcomes: BTreeMap<u64, Vec<Outcome<u64>>>,
}

async fn story(cluster: &Cluster) -> Story {
    let mut story = Story::default();
    for name in (0..6).map(|number| number.to_string()).chain(["outbox".to_owned()]) {
        let stream = cluster.journal.stream(&StreamId::new("default", ["app", &name]).unwrap());
        stream.refresh().await.unwrap();
        let mut requests = BTreeMap::new();
        for event in stream.read_page(0, 1000).await.unwrap() {
            let Some(Ok(Recorded { event, offset, .. })) = Recorded::decode(&event) else { continue };
            match event {
                Any::Ask(ask) | Any::NewAsk(NewAsk(ask)) => {
                    story.asks.push((ask, stream.id().clone(), offset))
                }
                Any::Work(Work(ask)) => drop(requests.insert(offset, ask.id)),
                Any::Settled(settled) => {
                    story.outcomes.entry(requests[&settled.request]).or_default().push(settled.outcome)
                }
                Any::Done(Done(id)) => story.outcomes.entry(id).or_default().push(Outcome::Succeeded(id)),
            }
        }
    }
    story
}

/// Call it once the faults have stopped. With `was_gentle`, there were only planned moves.
pub async fn judge(cluster: &Cluster, was_gentle: bool) -> Tally {
    let (began, history) = (Instant::now(), &cluster.history);
    while began.elapsed() < PATIENCE {
        sleep(Duration::from_secs(10)).await;
        let story = story(cluster).await;
        if story.asks.iter().all(|(ask, ..)| story.outcomes.contains_key(&ask.id)) {
            break;
        }
    }
    // Late writes land, and workers that were asleep learn that they are dead.
    sleep(LEASE).await;
    let story = story(cluster).await;
    nothing_acknowledged_is_lost_or_doubled(cluster, &story);
    a_former_owner_does_nothing(cluster);
    everything_owed_has_one_outcome(&story);
    let (uncertain, repeated) = effects_match_their_outcomes(cluster, &story);
    assert!(!was_gentle || uncertain + repeated == 0, "a planned move interrupted an attempt");
    let flaws = cluster.journal.verify().await.unwrap().flaws;
    assert!(flaws.is_empty(), "the journal has flaws: {flaws:?}");
    idle_is_free(cluster).await;
    Tally::of(cluster, history.acknowledged.lock().len(), uncertain, repeated)
}

fn nothing_acknowledged_is_lost_or_doubled(cluster: &Cluster, story: &Story) {
    let mut told = cluster.history.acknowledged.lock().clone();
    let mut stored = story.asks.clone();
    told.sort_by_key(|(ask, ..)| ask.id);
    stored.sort_by_key(|(ask, ..)| ask.id);
    assert_eq!(stored, told, "the journal differs from what the client was told");
}

fn a_former_owner_does_nothing(cluster: &Cluster) {
    let (moves, deaths) = (cluster.history.moves.lock(), cluster.history.deaths.lock());
    let was_dead = |epoch: u64, at: Instant| {
        let (_, owner) = moves.iter().find(|(moved, _)| *moved == epoch).expect("an epoch that no move gave");
        // The window that nobody can close. The fence and the `started` event cover it.
        let window = if cluster.history.unnoticed.lock().contains(owner) { LEASE } else { Duration::ZERO };
        deaths.iter().any(|(worker, died)| worker == owner && *died + window < at)
    };
    for call in cluster.history.calls.lock().iter() {
        assert!(!was_dead(call.epoch.revision, call.at), "a former owner acted on {}: {call:?}", call.stream);
    }
    for (subject, text, at) in cluster.history.frames.lock().iter() {
        let epoch = text.split(' ').next().unwrap().parse().unwrap();
        assert!(!was_dead(epoch, *at), "a former owner published to {subject}");
    }
}

fn everything_owed_has_one_outcome(story: &Story) {
    for (ask, stream, _) in &story.asks {
        let outcomes = story.outcomes.get(&ask.id).map_or(0, Vec::len);
        assert_eq!(outcomes, 1, "{ask:?} on {stream} has not exactly one outcome");
    }
}

/// Returns how many payments are uncertain, and how many harmless calls were repeats.
fn effects_match_their_outcomes(cluster: &Cluster, story: &Story) -> (usize, usize) {
    let (calls, mut uncertain, mut repeated) = (cluster.history.calls.lock(), 0, 0);
    for (ask, ..) in &story.asks {
        let runs = calls.iter().filter(|call| call.ask == ask.id).count();
        match (ask.wish, &story.outcomes[&ask.id][0], runs) {
            (Wish::Pay, Outcome::Uncertain(_), 0 | 1) => uncertain += 1,
            (Wish::Pay, Outcome::Succeeded(_), 1)
            | (Wish::Remind | Wish::Forward, Outcome::Succeeded(_), 0) => {}
            (Wish::Think, Outcome::Succeeded(_), 1..) => repeated += runs - 1,
            (_, outcome, _) => panic!("{ask:?} ran {runs} times and ended as {outcome:?}"),
        }
    }
    (uncertain, repeated)
}

pub async fn idle_is_free(cluster: &Cluster) {
    let heads = async || {
        futures::future::try_join_all(
            (0..cluster.journal.layout().shards).map(|it| cluster.journal.shard_head(it)),
        )
        .await
    };
    let (before, moves) = (heads().await.unwrap(), cluster.history.moves.lock().len());
    sleep(LEASE).await;
    assert_eq!(
        (heads().await.unwrap(), cluster.history.moves.lock().len()),
        (before, moves),
        "the fleet does not come to rest"
    );
}

/// Every commit, with its id and time.
pub async fn digest(cluster: &Cluster) -> String {
    let commits = async |shard| cluster.broker.read(shard, ">", Sequence::FIRST, usize::MAX).await.unwrap();
    format!("{:?} {:?}", commits("sim_journal_0").await, commits("sim_journal_1").await)
}
