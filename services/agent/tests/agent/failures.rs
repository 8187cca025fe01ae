use everturn_agent::model::ModelError;
use everturn_contracts::{agent::Agent, conversation::Message, turns::Status};
use everturn_sdk::{limits, testkit::simulate};

use crate::world::{Act, MINUTE, SECOND, World, busy, error_code};

fn unauthorized() -> Act {
    Act::Fail(ModelError::Permanent { code: "model_unauthorized", message: "bad key".to_owned() })
}

fn with_fallback() -> Agent {
    Agent { fallback_models: vec!["anthropic/spare".parse().unwrap()], ..Agent::default() }
}

#[test]
fn failures_with_no_output_are_retried_until_the_deadline() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.script((0..100).map(|_| Act::Fail(busy(None))));
        let id = world.say("one").await;
        sim.advance(9 * MINUTE).await;
        let turn = world.turn(id).await;
        assert_eq!((turn.status, turn.last_error.unwrap().message.as_str()), (Status::Running, "overloaded"));
        sim.advance(MINUTE).await;
        assert_eq!(error_code(&world.turn(id).await), "model_unavailable");
        assert!(
            (20..26).contains(&world.calls()),
            "{} calls, with pauses of up to 30 s and a quarter",
            world.calls()
        );
    });
}

#[test]
fn retry_after_is_obeyed() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.script([Act::Fail(busy(Some(MINUTE)))]);
        world.say("one").await;
        sim.advance(MINUTE - SECOND).await;
        assert_eq!(world.calls(), 1);
        sim.advance(SECOND).await;
        assert_eq!(world.calls(), 2);
    });
}

#[test]
fn attempts_that_had_begun_to_answer_stop_at_three() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.script([
            Act::SayThenFail("a"),
            Act::Fail(busy(None)),
            Act::SayThenFail("b"),
            Act::SayThenFail("c"),
        ]);
        let turn = world.ask(Message::new("one")).await;
        assert_eq!((turn.status, turn.text.as_str(), world.calls()), (Status::Failed, "", 4));
    });
}

#[test]
fn a_permanent_error_fails_the_turn_at_once_and_the_next_message_works() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.declare("default", with_fallback()).await;
        world.script([Act::Fail(ModelError::Permanent { code: "model_rejected", message: String::new() })]);
        assert_eq!((error_code(&world.ask(Message::new("one")).await), world.calls()), ("model_rejected", 1));
        assert_eq!(world.ask(Message::new("two")).await.text, "re: two");
        assert_eq!(world.last_prompt(), ["two"]);
    });
}

#[test]
fn a_fallback_answers_when_the_model_fails_before_or_in_mid_reply() {
    for act in [Act::Fail(busy(Some(10 * MINUTE))), Act::SayThenFail("half")] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            world.declare("default", with_fallback()).await;
            world.script([act]);
            let turn = world.ask(Message::new("one")).await;
            assert_eq!((turn.text.as_str(), turn.model.as_deref()), ("re: one", Some("anthropic/spare")));
            assert_eq!(world.models_asked(), ["openai/usual", "anthropic/spare"]);
        });
    }
}

#[test]
fn an_unusable_fallback_does_not_end_the_retries() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.declare("default", with_fallback()).await;
        world.script([Act::Fail(busy(None)), unauthorized()]);
        assert_eq!(world.ask(Message::new("one")).await.model.as_deref(), Some("openai/usual"));
    });
}

#[test]
fn one_message_larger_than_the_window_fails_alone_with_the_cause() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        *world.model.window.lock() = Some(1000);
        // The smaller message is first sent together with the next one.
        for bytes in [20_000, 2000] {
            world.say("one").await;
            let (large, next) = (world.say(&"x".repeat(bytes)).await, world.say("two").await);
            sim.advance(MINUTE).await;
            assert_eq!(error_code(&world.turn(large).await), "context_window_exceeded");
            assert_eq!(world.turn(next).await.text, "re: two");
            assert!(world.last_prompt().ends_with(&["one", "re: one", "two"].map(String::from)));
        }
    });
}

#[test]
fn a_message_that_clearly_exceeds_the_declared_window_is_not_sent() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.declare("default", Agent { context_window: Some(100), ..Agent::default() }).await;
        assert_eq!(
            (error_code(&world.ask(Message::new("x".repeat(500))).await), world.calls()),
            ("context_window_exceeded", 0)
        );
    });
}

#[test]
fn a_reply_may_fill_the_output_limit_and_no_more() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.script(
            [limits::OUTPUT_BYTES, limits::OUTPUT_BYTES + 1].map(|bytes| Act::Say("\u{1}".repeat(bytes))),
        );
        assert_eq!(world.ask(Message::new("one")).await.text.len(), limits::OUTPUT_BYTES);
        assert_eq!(error_code(&world.ask(Message::new("two")).await), "output_too_long");
    });
}

#[test]
fn one_models_retry_after_holds_back_that_model_alone() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.declare("default", with_fallback()).await;
        world.script([Act::Fail(busy(Some(60 * MINUTE))), Act::Fail(busy(None))]);
        assert_eq!(world.ask(Message::new("one")).await.text, "re: one");
        assert_eq!(world.models_asked(), ["openai/usual", "anthropic/spare", "anthropic/spare"]);
    });
}
