//! A stored summary replaces the same part of the history in every build, fork and import.

use everturn_contracts::{
    agent::Agent,
    client::{Client, Earlier},
    context::{Compaction, HistoryPosition, Summary},
    conversation::{Created, Message, ModelCall, Reply},
};
use everturn_conversation::copying::Importer;
use everturn_sdk::{
    Fault, Outcome, Settled,
    testkit::{Sim, simulate},
};
use serde_json::{Value, json};

use crate::world::World;

/// Stores a failed turn and two answered ones, and returns the offset at which the last was answered.
async fn store_three_turns(sim: &Sim) -> u64 {
    let (stream, mut answered_at) = (sim.stream("conversations/c"), 0);
    let reply = |text: &str| Outcome::Succeeded(Reply { text: text.to_owned(), ..Reply::default() });
    sim.append(&stream, Created {}).await;
    for (text, outcome) in [
        ("lost", Outcome::Failed(Fault::new("model_unauthorized", ""))),
        ("one", reply("1")),
        ("two", reply("2")),
    ] {
        let turns = vec![sim.append(&stream, Message::new(text)).await];
        let request = sim.append(&stream, ModelCall { turns, ..ModelCall::default() }).await;
        answered_at = sim.append(&stream, Settled::<ModelCall> { request, attempt: 1, outcome }).await;
    }
    answered_at
}

/// Stores a summary whose request has the fields in `cut`.
async fn store_summary(sim: &Sim, mut cut: Value) {
    let stream = sim.stream("conversations/c");
    (cut["models"], cut["context_window"]) = (json!([]), json!(1000));
    let request = sim.append(&stream, serde_json::from_value::<Compaction>(cut).unwrap()).await;
    let outcome = Outcome::Succeeded(Summary { text: "in short".to_owned(), ..Summary::default() });
    sim.append(&stream, Settled::<Compaction> { request, attempt: 1, outcome }).await;
}

async fn import<'a>(source: &World<'a>) -> World<'a> {
    let (copy, events) = (source.at("imported"), source.handle().read(0, 1000).await.unwrap());
    let mut importer = Importer::new(copy.handle(), events.last().unwrap().offset);
    for event in events {
        importer.push((*event).clone()).await.unwrap();
    }
    importer.flush().await.unwrap();
    copy
}

/// Checks that the conversation, a fork at `turn` and an import all send the model a summary and then `kept`.
async fn assert_every_copy_keeps(world: &World<'_>, turn: u64, kept: &[&str]) {
    let (fork, imported) = (world.fork(&world.fork_at(turn), "fork").await, import(world).await);
    for copy in [&fork, &imported, world] {
        let calls = copy.calls();
        copy.answered("next").await;
        let prompt = copy.last_prompt();
        assert!(copy.calls() == calls + 1 && prompt[0].contains("A summary"), "{prompt:?}");
        assert_eq!(prompt[1..], [kept, &["next"]].concat(), "{}", copy.stream);
    }
}

/// Format 1 forgot the message of any failed first call, and its summaries count entries accordingly.
#[test]
fn a_summary_from_format_1_still_cuts_where_it_did() {
    simulate(async |sim| {
        store_three_turns(sim).await;
        store_summary(sim, json!({"keep_from": 2})).await;
        let world = World::new(sim).await;
        let turn = world.answered("three").await;
        assert_every_copy_keeps(&world, turn, &["two", "2", "three", "re: three"]).await;
    });
}

#[test]
fn a_summary_cuts_at_its_offset_though_the_build_that_wrote_it_counted_other_entries() {
    for keep_from in [1, 3] {
        simulate(async |sim| {
            let offset = store_three_turns(sim).await;
            store_summary(sim, json!({"keep_from": keep_from, "keep_at": {"offset": offset, "index": 0}}))
                .await;
            let world = World::new(sim).await;
            let turn = world.answered("three").await;
            assert_every_copy_keeps(&world, turn, &["two", "2", "three", "re: three"]).await;
        });
    }
}

/// Answers a message, and reports that more than half of the model's window is used.
async fn fill_the_window(world: &World<'_>, message: Message) -> Compaction {
    *world.model.input_tokens.lock() = Some(600);
    world.ask(message).await;
    *world.model.input_tokens.lock() = None;
    world.sim.events::<Compaction>(&world.stream).await.pop().unwrap().event
}

#[test]
fn a_new_summary_stores_the_offset_after_the_last_event_that_it_covers() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.declare("default", Agent { context_window: Some(1000), ..Agent::default() }).await;
        world.answered("one").await;
        let compaction = fill_the_window(&world, Message::new("two")).await;
        let first_reply = sim.events::<Settled<ModelCall>>(&world.stream).await[0].offset;
        assert_eq!(compaction.keep_at, Some(HistoryPosition { offset: first_reply + 1, index: 0 }));
        let turn = world.answered("three").await;
        assert_every_copy_keeps(&world, turn, &["two", "re: two", "three", "re: three"]).await;
    });
}

#[test]
fn a_summary_can_end_within_a_history_that_a_client_sent_in_one_message() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.declare("default", Agent { context_window: Some(1000), ..Agent::default() }).await;
        let earlier = vec![
            Earlier::User { text: "long ".repeat(100), files: Vec::new() },
            Earlier::Assistant { text: "short".to_owned(), calls: Vec::new() },
        ];
        let client = Some(Box::new(Client { earlier, ..Client::default() }));
        world.ask(Message { client, ..Message::new("one") }).await;
        let compaction = fill_the_window(&world, Message::new("two")).await;
        assert_eq!(compaction.keep_at.unwrap().index, 2);
        let turn = world.answered("three").await;
        assert_every_copy_keeps(&world, turn, &["one", "re: one", "two", "re: two", "three", "re: three"])
            .await;
    });
}
