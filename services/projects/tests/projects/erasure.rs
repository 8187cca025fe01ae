//! Erasure and retention, whenever the worker dies.

use std::time::Duration;

use everturn_base::system::DependentAdded;
use everturn_contracts::{
    conversation::{Created, Principal, PrincipalSet},
    erasure::Erasure,
    retention::Retention,
    schedule::{Kept, Owner, Schedule},
};
use everturn_processor::{Outcome, Settled, StreamId};
use everturn_testkit::{Sim, crash_at_every_step, simulate};

use crate::{MINUTE, deploy};

const PERIOD: Duration = Duration::from_secs(3600);

async fn exists(sim: &Sim, stream: &StreamId) -> bool {
    !sim.journal().stream(stream).refresh().await.unwrap().is_empty()
}

#[test]
fn no_crash_leaves_an_erasure_half_done() {
    crash_at_every_step(async |sim| {
        deploy(sim).await;
        let [chat, task, other, erasure] =
            ["conversations/chat", "conversations/task", "conversations/other", "erasures/1"]
                .map(|path| sim.stream(path));
        let principal = Principal { tenant: None, user: "ada".to_owned() };
        sim.append(&chat, PrincipalSet { principal: principal.clone() }).await;
        sim.append(&chat, DependentAdded { stream: task.clone() }).await;
        sim.append(&task, Created {}).await;
        sim.append(&other, Created {}).await;
        sim.append(&erasure, Erasure::Principal(principal)).await;
        sim.advance(MINUTE).await;

        let settled = sim.events::<Settled<Erasure>>(&erasure).await;
        assert!(matches!(&settled[..], [one] if matches!(one.event.outcome, Outcome::Succeeded(_))));
        assert!(!exists(sim, &chat).await && !exists(sim, &task).await && exists(sim, &other).await);
        // The erasure's own events, the other conversation's, and two tombstones.
        let own = sim.journal().stream(&erasure).refresh().await.unwrap().offset;
        assert_eq!(sim.journal().verify().await.unwrap().events, own + 3);
    });
}

#[test]
fn a_fork_that_is_made_while_its_user_is_being_erased_is_erased_too() {
    simulate(async |sim| {
        deploy(sim).await;
        let principal = Principal { tenant: None, user: "ada".to_owned() };
        let theirs = PrincipalSet { principal: principal.clone() };
        // So many that the erasure is still at work when the fork appears.
        let chats = Vec::from_iter((0..100).map(|number| sim.stream(&format!("conversations/c{number}"))));
        for chat in &chats {
            sim.append(chat, theirs.clone()).await;
        }
        let (fork, erasure) = (sim.stream("conversations/fork"), sim.stream("erasures/1"));
        let first = sim.journal().stream(chats.iter().min().unwrap());
        let forking = async {
            // Its tombstone shows that the search is over.
            first.read_next(1).await.unwrap();
            sim.append(&fork, theirs.clone()).await;
        };
        futures::future::join(forking, sim.append(&erasure, Erasure::Principal(principal))).await;
        sim.advance(MINUTE).await;

        let settled = sim.events::<Settled<Erasure>>(&erasure).await;
        assert!(matches!(&settled[..], [one] if matches!(one.event.outcome, Outcome::Succeeded(101))));
        assert!(!exists(sim, &fork).await);
    });
}

#[test]
fn retention_sleeps_until_a_conversation_is_due_and_for_good_once_it_is_off() {
    simulate(async |sim| {
        deploy(sim).await;
        let [first, second, policy] =
            ["conversations/first", "conversations/second", "retention/conversations"]
                .map(|path| sim.stream(path));
        sim.append(&first, Created {}).await;
        sim.append(&policy, Retention { finished_seconds: Some(3600) }).await;
        sim.advance(PERIOD / 10).await;
        let requests = sim.requests();
        sim.append(&second, Created {}).await;
        sim.advance(PERIOD * 8 / 10).await;
        assert_eq!(sim.requests(), requests);

        sim.crash().await;
        sim.advance(PERIOD * 11 / 100).await;
        assert!(!exists(sim, &first).await && exists(sim, &second).await);

        sim.append(&policy, Retention::default()).await;
        sim.advance(PERIOD).await;
        assert!(exists(sim, &second).await && sim.owed().await.is_empty());
    });
}

#[test]
fn retention_spares_a_conversation_until_its_agents_reminder_is_gone() {
    simulate(async |sim| {
        deploy(sim).await;
        let chat = sim.stream("conversations/chat");
        let schedule = Owner { conversation: chat.clone(), call: 1 }.schedule().unwrap();
        sim.append(&chat, Kept { name: "renewal".to_owned(), call: 1 }).await;
        let (conversation, text) = (Some("chat".to_owned()), Some("Renew it".to_owned()));
        let at = Some(sim.now() + PERIOD * 10);
        sim.append(&schedule, Schedule { at, conversation, text, ..Schedule::default() }).await;
        sim.append(&sim.stream("retention/conversations"), Retention { finished_seconds: Some(60) }).await;
        sim.advance(3 * MINUTE).await;
        assert!(exists(sim, &chat).await);

        sim.remove(&schedule).await;
        sim.advance(2 * MINUTE).await;
        assert!(!exists(sim, &chat).await);
    });
}
