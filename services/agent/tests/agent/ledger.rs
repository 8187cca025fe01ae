//! The ledger counts each token once, and keeps the sums when the conversations are gone.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use everturn_agent::provider::Providers;
use everturn_agent_contract::ledger::{Dimension, Ledger, Question};
use everturn_broker::MemoryBroker;
use everturn_contracts::{
    agent::Agent,
    conversation::{Created, Message, Principal},
    judgement::{self, Judgement},
    model::Usage,
    tool::{Kind, Tool},
    usage::{Attribution, Spent},
};
use everturn_journal::{Append, Config, Journal, NewEvent};
use everturn_sdk::{
    Author, Domain, Host, Mode, Purger, StreamId, Worker, WorkerSettings,
    testkit::{Sim, crash_at_every_step, simulate},
};
use rand::{Rng, SeedableRng, rngs::StdRng};
use serde_json::json;

use crate::world::{Act, MINUTE, SECOND, World, call, say};

use Dimension::{Agent as ByAgent, Day, Model, Tenant, User};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

pub fn principal(tenant: &str, user: &str) -> Principal {
    Principal { tenant: (!tenant.is_empty()).then(|| tenant.to_owned()), user: user.to_owned() }
}

pub fn from(tenant: &str, user: &str, text: &str) -> Message {
    Message { principal: Some(principal(tenant, user)), ..Message::new(text) }
}

pub fn spent(tenant: &str, user: &str, usage: Usage) -> Spent {
    let principal = Some(principal(tenant, user));
    let attribution = Attribution { agent: Some("clerk".to_owned()), principal, operator_pays: true };
    Spent {
        request: 0,
        attempt: 1,
        model: "openai/m".parse().unwrap(),
        usage,
        attribution,
        discarded_reply: None,
    }
}

/// Appends charges in one commit, with no wait for the worker.
pub async fn charge(journal: &Journal, stream: &StreamId, charges: impl IntoIterator<Item = Spent>) {
    let event = |spent| NewEvent::new(Author::Service("test".to_owned()), &spent).unwrap();
    let _committed = journal.stream(stream).append(Append::of(charges.into_iter().map(event))).await.unwrap();
}

/// Reads every page, and returns each group's keys with its input tokens.
async fn ask(journal: &Journal, mut question: Question) -> Vec<(String, u64)> {
    let (ledger, mut found) = (Ledger::of(journal, "default").unwrap(), Vec::new());
    loop {
        let report = ledger.report(&question).await.unwrap();
        assert!(report.groups.len() <= question.limit);
        for group in report.groups {
            let keys = Vec::from_iter(question.group_by.iter().map(|key| group.value(*key).unwrap_or("-")));
            found.push((keys.join(" "), group.counts.input_tokens));
        }
        let Some(next) = report.next else { return found };
        question.cursor = Some(next);
    }
}

async fn input_by(journal: &Journal, group_by: &[Dimension]) -> Vec<String> {
    let question = Question { group_by: group_by.to_vec(), limit: 1000, ..Question::default() };
    ask(journal, question).await.into_iter().map(|(keys, input)| format!("{keys}={input}")).collect()
}

/// Returns whether any commit or document holds this text.
async fn is_stored(sim: &Sim, text: &str) -> bool {
    let mut backup = Vec::new();
    sim.journal().back_up(&mut backup).await.unwrap();
    String::from_utf8_lossy(&backup).contains(text)
}

#[test]
fn a_conversation_that_is_removed_at_its_reply_is_counted_once_wherever_the_worker_crashes() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        world.script([Act::SayThenFail("half"), say("whole")]);
        let turn = world.send(from("acme", "ann", "heliotrope")).await;
        while world.turn(turn).await.status.is_open() {
            sim.advance(SECOND / 5).await;
        }
        let used = world.turn(turn).await.usage.unwrap();
        sim.remove(&world.stream).await;
        sim.advance(8 * SECOND).await;

        let expected = format!("acme ann default openai/usual={}", used.input_tokens);
        assert_eq!(input_by(sim.journal(), &[Tenant, User, ByAgent, Model]).await, [expected]);
        assert!(!is_stored(sim, "heliotrope").await, "the conversation was not purged");
    });
}

#[test]
fn tasks_summaries_and_judgements_count_once_and_forks_and_replays_add_nothing() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let delegate = Tool { agent: Some("helper".to_owned()), ..Tool::of_kind(Kind::Agent) };
        world.declare("helper", Agent::default()).await;
        world.declare("judge", Agent::default()).await;
        world.equip(Agent::default(), [("delegate", delegate)]).await;
        world.script([call("delegate", r#"{"task": "look"}"#)]);
        let turn = world.ask(from("acme", "ann", "go")).await.id.parse().unwrap();
        world.fork(&world.fork_at(turn), "fork").await;

        world.declare("brief", Agent { context_window: Some(400), ..Agent::default() }).await;
        let long = world.at("long");
        sim.append(&long.stream, Created {}).await;
        for _ in 0..2 {
            world.script([say("ok")]);
            long.ask(Message { agent: Some("brief".to_owned()), ..from("", "bob", &"word ".repeat(90)) })
                .await;
        }
        assert_eq!(world.model.summarised.lock().len(), 1);

        let router = sim.journal().stream(&sim.stream("app/router"));
        let question =
            judgement::Question { instructions: "Judge".into(), input: "x".into(), schema: json!({}) };
        let question = router.put_blob(&serde_json::to_vec(&question).unwrap().into()).await.unwrap();
        world.script([say("{}")]);
        sim.append(router.id(), Judgement { about: 0, agent: "judge".into(), question, deadline_seconds: 9 })
            .await;
        sim.advance(5 * SECOND).await;

        let expected = ["- - judge=3", "acme ann default=6", "acme ann helper=3", "- bob brief=9"];
        assert_eq!(input_by(sim.journal(), &[Tenant, User, ByAgent]).await, expected);
        assert_eq!(input_by(sim.journal(), &[Model]).await, ["openai/usual=21"]);
        sim.replay(&[]).await;
        sim.advance(5 * SECOND).await;
        assert_eq!(input_by(sim.journal(), &[Tenant, User, ByAgent]).await, expected);
    });
}

#[test]
fn a_reply_that_is_cut_off_by_its_conversations_removal_is_charged_to_the_tenant() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.script([Act::SayThenHang("12345678")]);
        world.send(from("acme", "annabel", &"word".repeat(100))).await;
        sim.remove(&world.stream).await;
        sim.advance(5 * SECOND).await;
        assert_eq!(input_by(sim.journal(), &[Tenant, User]).await, ["acme -=100"]);
        assert!(!is_stored(sim, "annabel").await);
    });
}

#[test]
fn what_a_worker_had_not_stored_when_its_partitions_moved_is_counted_once() {
    simulate(async |sim| {
        let _world = World::new(sim).await;
        for round in 1..=3 {
            // The events of the largest commit are in a blob.
            let discarded_reply = Some("x".repeat(200_000 * round));
            sim.append(&sim.stream("app/a"), Spent { discarded_reply, ..spent("", "ann", Usage::new(1, 0)) })
                .await;
            sim.set_mode(Mode::Standby).await;
            sim.append(&sim.stream("app/a"), spent("", "ann", Usage::new(10, 0))).await;
            let _successor = World::new(sim).await;
        }
        sim.advance(10 * SECOND).await;
        assert_eq!(input_by(sim.journal(), &[User]).await, ["ann=33"]);
    });
}

#[test]
fn a_purge_counts_for_itself_when_no_worker_does() {
    simulate(async |sim| {
        sim.deploy(|| Domain::new("purges").with(Purger)).await;
        // Some of these share a partition with the last, and were written before it.
        for name in ["a", "b", "c", "d", "e", "gone"] {
            sim.append(&sim.stream(&format!("app/{name}")), spent("", name, Usage::new(1, 0))).await;
        }
        sim.remove(&sim.stream("app/gone")).await;
        sim.advance(5 * SECOND).await;
        assert!(input_by(sim.journal(), &[User]).await.contains(&"gone=1".to_owned()));
        let _world = World::new(sim).await;
        sim.advance(5 * SECOND).await;
        assert_eq!(input_by(sim.journal(), &[User]).await, ["a=1", "b=1", "c=1", "d=1", "e=1", "gone=1"]);
    });
}

#[test]
fn many_turns_share_one_write_and_an_idle_ledger_makes_none() {
    simulate(async |sim| {
        let _world = World::new(sim).await;
        for user in 0..20 {
            sim.append(
                &sim.stream(&format!("app/{user}")),
                spent("acme", &user.to_string(), Usage::new(1, 0)),
            )
            .await;
        }
        sim.advance(MINUTE).await;
        assert_eq!(sim.story().iter().filter(|line| line.contains(".tallies.")).count(), 1);
        let requests = sim.requests();
        sim.advance(MINUTE).await;
        assert_eq!(sim.requests(), requests);
        assert_eq!(input_by(sim.journal(), &[Tenant]).await, ["acme=20"]);
    });
}

#[test]
fn no_crash_while_rows_move_between_documents_changes_a_sum_or_hides_an_id_from_erasure() {
    crash_at_every_step(async |sim| {
        let _world = World::new(sim).await;
        // Each commit has more users than a head holds, so two runs are written and then merged.
        for _ in 0..2 {
            let users = (0..65).map(|user| spent("", &format!("user-{user}."), Usage::new(1, 0)));
            charge(sim.journal(), &sim.stream("app/many"), users).await;
            sim.advance(3 * SECOND).await;
        }
        sim.remove(&sim.stream("app/many")).await;
        sim.advance(5 * SECOND).await;
        Ledger::of(sim.journal(), "default").unwrap().erase(&principal("", "user-7.")).await.unwrap();

        let groups = input_by(sim.journal(), &[User]).await;
        assert_eq!((groups.len(), groups[0].as_str()), (65, "-=2"));
        assert!(groups.iter().all(|group| group.ends_with("=2")), "{groups:?}");
        assert!(!is_stored(sim, "user-7.").await);
    });
}

#[test]
fn the_rows_of_many_users_count_as_the_projects_storage_until_the_ledger_is_removed() {
    simulate(async |sim| {
        let _world = World::new(sim).await;
        let users = (0..65).map(|user| spent("", &format!("user-{user}."), Usage::new(1, 0)));
        charge(sim.journal(), &sim.stream("app/many"), users).await;
        sim.advance(5 * SECOND).await;
        assert!(sim.journal().storage_use("default").await.unwrap().blob_bytes > 65 * 32);
        Ledger::of(sim.journal(), "default").unwrap().remove("test").await.unwrap();
        assert_eq!(sim.journal().storage_use("default").await.unwrap().blob_bytes, 0);
    });
}

#[test]
fn every_question_gets_the_answer_that_a_plain_sum_of_the_charges_gives() {
    simulate(async |sim| {
        let (_world, mut random) = (World::new(sim).await, StdRng::seed_from_u64(1));
        // Each holds the values of the five dimensions, in their order, and the tokens.
        let mut charges = Vec::<([String; 5], u64)>::new();
        for _ in 0..4 {
            let (day, mut batch) = (sim.now().to_string()[..10].to_owned(), Vec::new());
            for _ in 0..200 {
                let tenant = ["", "t\"1", "t 2", "日本"][random.random_range(0..4)];
                let (user, tokens) =
                    (format!("u{}", random.random_range(0..60)), random.random_range(1..100));
                let model = ["openai/a", "openai/b"][random.random_range(0..2)];
                batch.push(Spent {
                    model: model.parse().unwrap(),
                    ..spent(tenant, &user, Usage::new(tokens, 0))
                });
                charges.push(([user, tenant.into(), day.clone(), "clerk".into(), model.into()], tokens));
            }
            charge(sim.journal(), &sim.stream("app/many"), batch).await;
            sim.advance(2 * SECOND).await;
            sim.crash_for(7 * DAY).await;
        }
        Ledger::of(sim.journal(), "default").unwrap().erase(&principal("t 2", "u5")).await.unwrap();
        for (values, _) in charges.iter_mut().filter(|(values, _)| values[..2] == ["u5", "t 2"]) {
            values[0].clear();
        }

        let days = ["2027-01-01", "2027-01-22", "2027-01-30", "2027-02-28"];
        for _ in 0..60 {
            let mut sometimes = |value: &str| random.random_bool(0.3).then(|| value.to_owned());
            let (tenant, user) = (sometimes("t 2"), sometimes("u5"));
            let group_by =
                [User, Tenant, Day, ByAgent, Model].into_iter().filter(|_| random.random_bool(0.4));
            let group_by = Vec::from_iter(group_by);
            let (from, to) = (days[random.random_range(0..2)], days[random.random_range(2..4)]);
            let mut sums = BTreeMap::<Vec<&str>, u64>::new();
            for (values, tokens) in &charges {
                let is_wanted =
                    |id: &Option<String>, at: Dimension| id.iter().all(|id| *id == values[at as usize]);
                if is_wanted(&tenant, Tenant) && is_wanted(&user, User) && (from..=to).contains(&&*values[2])
                {
                    *sums.entry(group_by.iter().map(|key| &*values[*key as usize]).collect()).or_default() +=
                        tokens;
                }
            }
            let shown = |keys: &[&str]| {
                Vec::from_iter(keys.iter().map(|key| if key.is_empty() { "-" } else { key })).join(" ")
            };
            let expected = Vec::from_iter(sums.iter().map(|(keys, tokens)| (shown(keys), *tokens)));
            let (from, to, limit) = (Some(from.to_owned()), Some(to.to_owned()), expected.len() / 3 + 1);
            let question = Question { group_by, from, to, tenant, user, cursor: None, limit };
            assert_eq!(ask(sim.journal(), question.clone()).await, expected, "{question:?}");
        }
    });
}

#[test]
fn a_restore_keeps_the_sums_and_counts_what_the_backup_had_not_although_sequences_change() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let (gone, kept) = (sim.stream("app/gone"), sim.stream("app/kept"));
        for stream in [&gone; 9].into_iter().chain([&kept]) {
            sim.append(stream, spent("", "ann", Usage::new(1, 0))).await;
        }
        sim.remove(&gone).await;
        sim.advance(5 * SECOND).await;
        charge(sim.journal(), &kept, [spent("", "ann", Usage::new(100, 0))]).await;
        let mut backup = Vec::new();
        sim.journal().back_up(&mut backup).await.unwrap();

        let (host, broker) = (Host::simulated(99, sim.now()), Arc::new(MemoryBroker::default()));
        Journal::restore(host.clone(), broker.clone(), &Config::new("sim"), backup.into()).await.unwrap();
        let restored = Journal::open(host.clone(), broker, &Config::new("sim")).await.unwrap();
        assert_eq!(input_by(&restored, &[User]).await, ["ann=10"]);
        let providers = Providers::new(&Default::default(), &Default::default(), Default::default()).unwrap();
        let domain = everturn_agent::domain(Default::default(), world.model.clone(), Arc::new(providers));
        let (worker, journal) = (Worker::new(domain, WorkerSettings::default()), restored.clone());
        let _working = host.spawn(async move { worker.run(journal).await.unwrap() });
        charge(&restored, &kept, [spent("", "ann", Usage::new(1000, 0))]).await;
        sim.advance(10 * SECOND).await;
        assert_eq!(input_by(&restored, &[User]).await, ["ann=1110"]);
    });
}

#[test]
fn a_removed_ledger_stays_empty_through_a_replay_and_counts_what_comes_later() {
    simulate(async |sim| {
        let _world = World::new(sim).await;
        let (stream, ledger) = (sim.stream("app/a"), Ledger::of(sim.journal(), "default").unwrap());
        sim.append(&stream, spent("", "counted", Usage::new(1, 0))).await;
        sim.advance(5 * SECOND).await;
        sim.append(&stream, spent("", "waiting", Usage::new(1, 0))).await;
        ledger.remove("test").await.unwrap();
        sim.append(&stream, spent("", "later", Usage::new(1, 0))).await;
        sim.advance(5 * SECOND).await;
        assert_eq!(input_by(sim.journal(), &[User]).await, ["later=1"]);
        sim.replay(&[]).await;
        sim.advance(5 * SECOND).await;
        assert_eq!(input_by(sim.journal(), &[User]).await, ["later=1"]);
    });
}
