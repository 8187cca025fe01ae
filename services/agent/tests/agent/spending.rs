//! Every request to a model is counted once, however it ends.

use everturn_agent::model::ModelError;
use everturn_contracts::{
    agent::Agent,
    conversation::{CancelRequested, Message},
    model::{Finish, Usage},
    tool::{Kind, Tool},
    turns::Status,
    usage::Spent,
};
use everturn_sdk::testkit::{crash_at_every_step, simulate};
use serde_json::json;

use crate::world::{Act, MINUTE, SECOND, World, busy, call, error_code, say};

/// Returns an agent whose model costs a dollar for a million tokens of input, and five for output.
fn priced() -> Agent {
    Agent { model: "anthropic/claude-haiku-4-5".parse().ok(), ..Agent::default() }
}

#[test]
fn a_turn_has_its_cost_where_the_price_is_known() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        assert_eq!(world.ask(Message::new("one")).await.usage, Some(Usage::new(3, 2)));
        world.declare("default", priced()).await;
        let usage = Usage { cost_usd: Some(0.000_013), ..Usage::new(3, 2) };
        assert_eq!(world.ask(Message::new("two")).await.usage, Some(usage));
        assert_eq!(
            world.overview().await.spending.total(),
            Usage { input_tokens: 6, output_tokens: 4, unpriced_tokens: 5, ..usage }
        );
        assert!(sim.events::<Spent>(&world.stream).await.is_empty(), "a reply accounts for itself");
    });
}

#[test]
fn cancelled_replies_are_estimated_and_use_up_the_budget() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.declare("default", Agent { conversation_token_budget: Some(250), ..priced() }).await;
        let mut turns = Vec::new();
        for _ in 0..4 {
            world.script([Act::SayThenHang("12345678")]);
            let turn = world.say(&"word".repeat(100)).await;
            sim.advance(SECOND).await;
            sim.append(&world.stream, CancelRequested { turn }).await;
            sim.advance(SECOND).await;
            turns.push(world.turn(turn).await);
        }
        assert_eq!(
            turns[0].usage,
            Some(Usage { estimated: true, cost_usd: Some(0.000_11), ..Usage::new(100, 2) })
        );
        assert_eq!((world.calls(), error_code(&turns[2])), (2, "token_budget_exceeded"));
    });
}

#[test]
fn replies_that_fail_their_schema_are_counted_and_kept() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.script(["one", "two", "three"].map(say));
        let turn = world.ask(Message { response_schema: Some(json!({})), ..Message::new("go") }).await;
        assert_eq!((error_code(&turn), turn.usage), ("reply_invalid", Some(Usage::new(9, 6))));
        let kept = sim
            .events::<Spent>(&world.stream)
            .await
            .into_iter()
            .map(|spent| spent.event.discarded_reply.unwrap());
        assert_eq!(Vec::from_iter(kept), ["one", "two", "three"]);
    });
}

#[test]
fn a_request_that_was_refused_costs_nothing_and_one_that_broke_off_or_stalled_does() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let stalled =
            ModelError::Transient { code: "model_stalled", message: String::new(), retry_after: None };
        world.script([Act::Fail(busy(None)), Act::SayThenFail("half"), Act::Fail(stalled), say("whole")]);
        let turn = world.ask(Message::new("12345678")).await;
        assert_eq!(turn.usage, Some(Usage { estimated: true, ..Usage::new(2 + 2 + 3, 1 + 2) }));
    });
}

#[test]
fn each_attempt_is_counted_once_wherever_the_worker_crashes() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        world.script([Act::SayThenFail("half")]);
        let turn = world.ask(Message::new("go")).await;
        let spent = sim.events::<Spent>(&world.stream).await;
        assert_eq!(turn.status, Status::Succeeded);
        assert_eq!(
            Vec::from_iter(spent.iter().map(|spent| spent.event.attempt)),
            Vec::from_iter(1..turn.attempts)
        );
        assert_eq!(turn.usage, Some(world.overview().await.spending.total()));
    });
}

#[test]
fn a_summary_that_is_cut_off_is_counted_and_replaces_nothing() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.declare("default", Agent { context_window: Some(400), ..Agent::default() }).await;
        world
            .model
            .summary_script
            .lock()
            .extend((0..3).map(|_| Act::Call("a stump", Vec::new(), Finish::Length)));
        for _ in 0..2 {
            world.script([say("ok")]);
            world.ask(Message::new("word ".repeat(90))).await;
        }
        assert_eq!(world.overview().await.spending.total(), Usage::new(5 * 3, 5 * 2));
        world.ask(Message::new("now")).await;
        assert!(
            world.last_prompt()[0].starts_with("word") && !world.last_prompt().concat().contains("stump")
        );
    });
}

#[test]
fn no_token_is_counted_twice_through_a_task_or_a_fork() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let delegate = Tool { agent: Some("helper".to_owned()), ..Tool::of_kind(Kind::Agent) };
        world.declare("helper", Agent::default()).await;
        world.equip(Agent::default(), [("delegate", delegate)]).await;
        world.script([call("delegate", r#"{"task": "look"}"#)]);
        let turn = world.say("go").await;
        sim.advance(MINUTE).await;
        let spending = world.overview().await.spending;
        assert_eq!((spending.own, spending.tasks), (Usage::new(6, 4), Usage::new(3, 2)));
        assert_eq!(world.turn(turn).await.usage, Some(spending.total()));

        let fork = world.fork(&world.fork_at(turn), "fork").await;
        fork.ask(Message::new("and then?")).await;
        assert_eq!(fork.overview().await.spending.total(), Usage::new(3, 2));
    });
}
