//! The real agent, tools and projects domains making refunds, while people approve, reject and cancel.

mod judge;
mod vendors;

use std::{sync::Arc, time::Duration};

use everturn_agent::provider::Providers;
use everturn_base::{Author, Event, StreamId, retry::Backoff};
use everturn_contracts::{
    agent::Agent,
    approval::{Decided, Decider, Reason, Verdict},
    calls::Gate,
    conversation::{self, CancelRequested, Created, Message},
    overview::Overview,
    tool::{Kind, Tool},
};
use everturn_journal::{Append, Error, Journal, NewEvent};
use everturn_processor::{Domain, WorkerSettings};
use everturn_testkit::with_virtual_time;
use tokio::{task::JoinSet, time::sleep};

use self::vendors::{Bank, Careless};
use everturn_simulation::{
    checkers::{self, Tally},
    cluster::Cluster,
    crew::Crew,
    for_seeds,
};

const STEPS: u64 = 30;
const CONVERSATIONS: u64 = 4;
/// The number of two-second rounds within which every turn must end, once the faults have stopped.
const CALM_ROUNDS: usize = 100;

fn conversations() -> impl Iterator<Item = StreamId> {
    (0..CONVERSATIONS).map(|number| conversation::stream("default", &number.to_string()).unwrap())
}

#[test]
fn tools_and_approvals_keep_the_promises_for_every_seed() {
    for_seeds("0..40", run);
}

#[test]
fn one_seed_gives_one_run() {
    for seed in 0..4 {
        assert!(run(seed).1 == run(seed).1, "seed {seed} gave two runs");
    }
}

/// Returns what happened, and a digest of the whole run.
fn run(seed: u64) -> (Tally, String) {
    with_virtual_time(async {
        let (mut cluster, bank) = (Cluster::new(seed, 2).await, Arc::new(Bank::default()));
        let (weather, is_gentle) = (cluster.weather.clone(), seed.is_multiple_of(4));
        declare(&cluster.journal).await;
        let mut crews = [0, 1, 2].map(|which| {
            let (weather, bank) = (weather.clone(), bank.clone());
            Crew::new(&mut cluster, is_gentle, move |cluster| {
                cluster.start_domain(weather.millis(10_000), WorkerSettings::default(), |_| {
                    domain(which, bank.clone())
                })
            })
        });
        weather.set_storm(if is_gentle { 0 } else { [0, 2, 10][weather.below(3) as usize] });

        let (mut chores, mut asked) = (JoinSet::new(), 0);
        for cents in 1..=STEPS {
            let stream = conversations().nth(weather.below(CONVERSATIONS) as usize).unwrap();
            if weather.below(3) == 0 {
                // Each message has its own principal, so that no two are answered together.
                let principal = Some(conversation::Principal { tenant: None, user: cents.to_string() });
                let message = Message { principal, ..Message::new(cents.to_string()) };
                chores.spawn(tell(
                    cluster.client.clone(),
                    stream.clone(),
                    keyed(&message, format!("message/{cents}")),
                ));
                asked += 1;
            }
            attend(&cluster, &stream, &mut chores).await;
            for crew in &mut crews {
                crew.disturb(&mut cluster, &mut chores).await;
            }
            sleep(weather.millis(800)).await;
        }

        weather.set_storm(0);
        chores.join_all().await;
        crews.iter_mut().for_each(|crew| crew.calm(&mut cluster));
        for _ in 0..CALM_ROUNDS {
            let (mut chores, mut is_busy) = (JoinSet::new(), false);
            for stream in conversations() {
                is_busy |= attend(&cluster, &stream, &mut chores).await;
            }
            chores.join_all().await;
            sleep(Duration::from_secs(2)).await;
            if !is_busy {
                break;
            }
        }
        let tally = judge::judge(&cluster, &bank, asked, is_gentle).await;
        (tally, checkers::digest(&cluster).await)
    })
}

fn domain(which: usize, bank: Arc<Bank>) -> Domain {
    match which {
        0 => everturn_agent::domain(
            "openai/careless".parse().unwrap(),
            Arc::new(Careless),
            Arc::new(Providers::new(&Default::default(), &Default::default(), Default::default()).unwrap()),
        ),
        1 => everturn_tools::domain(&Default::default(), Default::default(), bank),
        _ => everturn_projects::domain(Default::default()),
    }
}

async fn declare(journal: &Journal) {
    let put = async |path: &str, event| {
        tell(journal.clone(), StreamId::parse("default", path).unwrap(), event).await
    };
    for (name, approval) in [("refund", false), ("gated", true)] {
        let tool = Tool {
            url: Some("http://bank.test/".to_owned()),
            approval: Some(approval),
            ..Tool::of_kind(Kind::Http)
        };
        put(&format!("tools/{name}"), keyed(&tool, String::new())).await;
    }
    let agent = Agent { tools: vec!["refund".to_owned(), "gated".to_owned()], ..Agent::default() };
    put("agents/default", keyed(&agent, String::new())).await;
    for stream in conversations() {
        put(&stream.path(), keyed(&Created {}, String::new())).await;
    }
}

/// Acts as the people who look at a conversation, two of whom may answer at once. Returns whether it has open work.
async fn attend(cluster: &Cluster, stream: &StreamId, chores: &mut JoinSet<()>) -> bool {
    let (handle, weather) = (cluster.journal.stream(stream), &cluster.weather);
    handle.refresh().await.unwrap();
    let overview = handle.view::<Overview>("overview").await.unwrap().state;
    let mut say = |event| drop(chores.spawn(tell(cluster.client.clone(), stream.clone(), event)));
    for (call, open) in
        overview.calls.open.iter().filter(|(_, open)| matches!(open.gate, Gate::Pending { .. }))
    {
        let is_second_try =
            open.request.approval.as_ref().is_some_and(|it| it.reason == Reason::EarlierCallUncertain);
        for person in 0..=weather.below(2) {
            let verdict =
                if is_second_try || weather.below(4) == 0 { Verdict::Reject } else { Verdict::Approve };
            let by = Decider { token: person.to_string(), user: None };
            say(keyed(
                &Decided { call: *call, verdict, by, comment: None, arguments: None },
                format!("verdict/{call}/{person}"),
            ));
        }
    }
    if let Some(turn) = overview.turns.0.keys().next().filter(|_| weather.below(8) == 0) {
        say(keyed(&CancelRequested { turn: *turn }, format!("cancel/{turn}")));
    }
    !overview.turns.0.is_empty() || !overview.calls.open.is_empty()
}

fn keyed(event: &impl Event, key: String) -> NewEvent {
    NewEvent::new(Author::Service("gateway".to_owned()), event).unwrap().with_key(key)
}

async fn tell(journal: Journal, stream: StreamId, event: NewEvent) {
    let mut retries = Backoff::BROKER.start();
    while let Err(error) = journal.stream(&stream).append(Append::of([event.clone()])).await {
        assert!(matches!(error, Error::Unavailable(_)), "{error}");
        retries.pause().await;
    }
}
