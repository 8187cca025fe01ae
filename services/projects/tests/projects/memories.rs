//! Tests the erasure of what agents remember, with the worker crashing at any step.

use everturn_agent_contract::memory::{
    self, Changed, Joined, NOTES, Operation, Place, Source, Stamp, WrittenBy, file_path, rewrite,
};
use everturn_contracts::conversation::{Created, Principal};
use everturn_projects_contract::{
    erasure::{Erasure, UserErased},
    erasure_record::{Entry, Subject},
};
use everturn_sdk::{
    Batch, Outcome, Settled, Store,
    testkit::{Sim, crash_at_every_step, simulate},
};

use crate::{MINUTE, deploy};

fn user(name: &str) -> Principal {
    Principal { tenant: None, user: name.to_owned() }
}

/// Changes a user's notes as an agent does. `conversations` are the writer's own, and then those that it is a task of.
async fn change(sim: &Sim, owner: &str, conversations: &[&str], operation: Operation) {
    let place =
        |id: &&str| Place { conversation: sim.stream(&format!("conversations/{id}")), incarnation: 0 };
    let places = Vec::from_iter(conversations.iter().map(place));
    let source = Source { time: sim.now(), place: places[0].clone(), turn: 1, parents: places[1..].to_vec() };
    let stamp = Stamp { by: WrittenBy::Agent, time: sim.now(), source: Some(source) };
    let id = memory::stream("default", &user(owner)).unwrap();
    loop {
        let folded = memory::open(&sim.journal().stream(&id)).await.unwrap();
        let splices = folded.state.plan(&file_path("file", NOTES).unwrap(), &operation, &stamp).unwrap();
        let changed =
            Changed { by: WrittenBy::Agent, conversation: Some(places[0].conversation.clone()), splices };
        let batch =
            Batch::new().unkeyed(&Joined { places: places.clone() }).unkeyed(&changed).if_at(folded.offset);
        let stream = Store::unfenced(sim.journal(), "test").open_incarnation(&id, folded.incarnation);
        if stream.write(batch).await.unwrap().offset().is_some() {
            return;
        }
    }
}

async fn remember(sim: &Sim, owner: &str, conversations: &[&str], text: &str) {
    change(sim, owner, conversations, Operation::Append(text.to_owned())).await;
}

async fn notes(sim: &Sim, owner: &str) -> Vec<String> {
    memory::prompt_lines(sim.journal(), "default", &user(owner)).await.unwrap()
}

async fn is_stored(sim: &Sim, text: &str) -> bool {
    let mut backup = Vec::new();
    sim.journal().back_up(&mut backup).await.unwrap();
    String::from_utf8_lossy(&backup).contains(text)
}

fn of_conversation(sim: &Sim, id: &str) -> Erasure {
    Erasure::Conversation { stream: sim.stream(&format!("conversations/{id}")), incarnation: 0 }
}

/// Requests the erasures together, and checks that each succeeds.
async fn erase(sim: &Sim, erasures: impl IntoIterator<Item = Erasure>, meanwhile: impl Future<Output = ()>) {
    let mut streams = Vec::new();
    for (number, erasure) in erasures.into_iter().enumerate() {
        streams.push(sim.stream(&format!("erasures/{number}")));
        sim.append_undelivered(&streams[number], erasure).await;
    }
    futures::future::join(sim.advance(MINUTE), meanwhile).await;
    for stream in streams {
        let settled = sim.events::<Settled<Erasure>>(&stream).await;
        assert!(matches!(&settled[..], [one] if matches!(one.event.outcome, Outcome::Succeeded(_))));
    }
    let copies = sim.journal().stream(&rewrite::copies("default").unwrap());
    assert!(copies.refresh().await.unwrap().is_empty());
}

#[test]
fn erasing_conversations_takes_their_lines_and_bytes_and_no_other_through_any_crash() {
    crash_at_every_step(async |sim| {
        deploy(sim).await;
        remember(sim, "ada", &["one"], "heliotrope, replaced later").await;
        change(sim, "ada", &["kept"], Operation::Write("first".to_owned())).await;
        remember(sim, "ada", &["task", "one"], "heliotrope of a task").await;
        remember(sim, "ada", &["two"], "heliotrope of another erasure").await;
        let stream = sim.journal().stream(&memory::stream("default", &user("ada")).unwrap());
        // This writer comes as soon as the memory has been removed, which may be before it is written back.
        let meanwhile = async {
            stream.read_next(8).await.unwrap();
            remember(sim, "ada", &["kept"], "second").await;
        };
        erase(sim, ["one", "two"].map(|id| of_conversation(sim, id)), meanwhile).await;

        assert_eq!(notes(sim, "ada").await, ["first", "second"]);
        assert!(!is_stored(sim, "heliotrope").await && is_stored(sim, "second").await);
    });
}

#[test]
fn a_user_who_is_erased_during_a_rewrite_stays_erased_through_any_crash() {
    crash_at_every_step(async |sim| {
        deploy(sim).await;
        remember(sim, "ada", &["one"], "heliotrope one").await;
        remember(sim, "ada", &["two"], "heliotrope two").await;
        remember(sim, "bob", &["his"], "his own").await;
        let stream = sim.journal().stream(&memory::stream("default", &user("ada")).unwrap());
        let meanwhile = async {
            stream.read_next(4).await.unwrap();
            sim.append(&sim.stream("erasures/user"), Erasure::Principal(user("ada"))).await;
        };
        erase(sim, [of_conversation(sim, "one")], meanwhile).await;

        assert_eq!((notes(sim, "ada").await.len(), notes(sim, "bob").await), (0, vec!["his own".to_owned()]));
        assert!(!is_stored(sim, "heliotrope").await);
    });
}

#[test]
fn an_erasure_that_is_applied_again_takes_only_what_was_there_by_its_time() {
    simulate(async |sim| {
        deploy(sim).await;
        sim.append(&sim.stream("conversations/his"), Created {}).await;
        remember(sim, "ada", &["old"], "heliotrope").await;
        remember(sim, "bob", &["his"], "heliotrope").await;
        let time = sim.now();
        sim.advance(MINUTE).await;
        for owner in ["ada", "bob"] {
            remember(sim, owner, &["new"], "since then").await;
        }
        for subject in [
            Subject::User { principal: user("ada"), erasure: "user".to_owned() },
            Subject::Stream { path: "conversations/his".to_owned(), erasure: Some("chat".to_owned()) },
        ] {
            let entry =
                Entry { time, era: sim.journal().layout().era.get(), project: "default".to_owned(), subject };
            assert!(entry.apply(sim.journal()).await.unwrap() && !entry.apply(sim.journal()).await.unwrap());
        }
        sim.advance(MINUTE).await;

        assert_eq!([notes(sim, "ada").await, notes(sim, "bob").await], [["since then"]; 2]);
        assert!(!is_stored(sim, "heliotrope").await);
        assert_eq!(sim.events::<UserErased>(&sim.stream("erasures/user")).await[0].event.memory_lines, 1);
    });
}
