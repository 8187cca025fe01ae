//! A history that the provider refuses.

use everturn_agent::model::ModelError;
use everturn_agent_contract::limits;
use everturn_contracts::{
    agent::Agent,
    context::{Cleared, Compaction, Restarted},
    conversation::{CancelRequested, Message, Policy},
    turns::Status,
};
use everturn_sdk::testkit::{Sim, crash_at_every_step, simulate};

use crate::world::{Act, MINUTE, World, call, error_code, operator, say, tool};

fn overflow() -> Act {
    Act::Fail(ModelError::Overflow { message: "too long, says the provider".to_owned() })
}

/// Returns a conversation whose next message will not fit with the history.
async fn full(sim: &Sim) -> World<'_> {
    let world = World::new(sim).await;
    for number in 0..10 {
        let text = format!("message {number} {}", "x".repeat(290));
        sim.append_undelivered(&world.stream, Message { policy: Policy::Context, ..Message::new(text) })
            .await;
    }
    *world.model.window.lock() = Some(3000);
    world
}

async fn is_latched(world: &World<'_>) -> bool {
    world.overview().await.latch.0.is_some()
}

async fn attempts(world: &World<'_>) -> (usize, usize) {
    (
        world.sim.events::<Compaction>(&world.stream).await.len(),
        world.sim.events::<Restarted>(&world.stream).await.len(),
    )
}

#[test]
fn an_overflow_is_mended_by_compaction_and_the_turn_goes_on_wherever_the_worker_crashes() {
    crash_at_every_step(async |sim| {
        let world = full(sim).await;
        assert_eq!(world.ask(Message::new("hi")).await.text, "re: hi");
        let prompt = world.last_prompt();
        assert!(prompt[0].contains("summary") && prompt[prompt.len() - 2].starts_with("message 9"));
        assert_eq!((attempts(&world).await, is_latched(&world).await), ((1, 0), false));
    });
}

#[test]
fn if_compaction_fails_a_fresh_context_keeps_the_last_messages() {
    simulate(async |sim| {
        let world = full(sim).await;
        let refused = ModelError::Permanent { code: "model_rejected", message: String::new() };
        world.model.summary_script.lock().push_back(Act::Fail(refused));
        let turn = world.ask(Message::new("hi")).await;
        let prompt = world.last_prompt();
        assert!(
            prompt[0].contains("message 0") && prompt[prompt.len() - 2].starts_with("message 9"),
            "{prompt:?}"
        );
        assert_eq!((attempts(&world).await, is_latched(&world).await), ((1, 1), false));
        assert_eq!(
            turn.ended_at.unwrap().since(turn.created_at).as_secs(),
            3,
            "the cooldown, then the reply"
        );
    });
}

#[test]
fn recovery_stops_after_three_attempts_and_the_latch_outlives_restarts_until_an_operator_clears_it() {
    simulate(async |sim| {
        let world = full(sim).await;
        // After the first overflow the model is sent the message alone too, and takes it.
        world.script((0..4).flat_map(|_| [overflow(), say("OK")]));
        assert_eq!(error_code(&world.ask(Message::new("hi")).await), "context_exhausted");
        sim.replay(&[&world.stream]).await;
        assert_eq!(error_code(&world.ask(Message::new("hi")).await), "context_exhausted");
        assert_eq!(
            (attempts(&world).await, is_latched(&world).await),
            ((1, limits::RECOVERY_ATTEMPTS as usize - 1), true)
        );
        let stream = sim.journal().stream(&world.stream);
        assert!(
            stream
                .read_page(0, 1000)
                .await
                .unwrap()
                .iter()
                .all(|event| !event.payload.json().contains("provider"))
        );

        sim.append(&world.stream, Cleared { by: operator() }).await;
        assert!(!is_latched(&world).await);
        world.script([overflow()]);
        assert_eq!(
            (world.ask(Message::new("hi")).await.status, attempts(&world).await.0),
            (Status::Succeeded, 2)
        );
    });
}

#[test]
fn the_latch_outlives_the_turn_that_set_it_and_recovery_waits_for_running_tools() {
    simulate(async |sim| {
        let world = full(sim).await;
        *world.model.window.lock() = None;
        world.equip(Agent::default(), [("slow", tool())]).await;
        world.script([call("slow", r#"{"takes": 100}"#), overflow()]);
        for text in ["one", "two"] {
            let turn = world.say(text).await;
            sim.append(&world.stream, CancelRequested { turn }).await;
        }
        sim.advance(MINUTE).await;
        assert_eq!((attempts(&world).await, is_latched(&world).await), ((0, 0), true));
        sim.advance(MINUTE).await;
        assert_eq!((attempts(&world).await, is_latched(&world).await), ((1, 0), true));
        world.ask(Message::new("three")).await;
        assert!(!is_latched(&world).await);
    });
}

#[test]
fn context_that_is_larger_than_the_window_is_summarised_in_pieces() {
    simulate(async |sim| {
        let world = full(sim).await;
        world.send(Message { policy: Policy::Context, ..Message::new("y".repeat(9000)) }).await;
        let turn = world.say("hi").await;
        sim.advance(2 * MINUTE).await;
        let pieces = world.model.summarised.lock().concat();
        assert_eq!((pieces.contains("message 0"), pieces.matches("yyyyy").count() > 1790), (true, true));
        assert_eq!(world.turn(turn).await.text, "re: hi");
    });
}

#[test]
fn a_history_that_the_provider_keeps_rejecting_is_summarised_but_a_rejected_setting_costs_no_history() {
    for (rejections, status, compactions) in [(2, Status::Succeeded, 1), (3, Status::Failed, 0)] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            let rejected =
                || Act::Fail(ModelError::Permanent { code: "model_rejected", message: "no".to_owned() });
            world.script([say("objectionable")].into_iter().chain((0..rejections).map(|_| rejected())));
            world.ask(Message::new("one")).await;
            assert_eq!(error_code(&world.ask(Message::new("two")).await), "model_rejected");
            assert_eq!(
                (world.ask(Message::new("three")).await.status, attempts(&world).await.0),
                (status, compactions)
            );
        });
    }
}

#[test]
fn an_overflow_that_no_history_would_mend_drops_no_text() {
    simulate(async |sim| {
        let world = full(sim).await;
        world.script((0..4).map(|_| overflow()));
        for _ in 0..2 {
            assert_eq!(error_code(&world.ask(Message::new("hi")).await), "context_window_exceeded");
        }
        assert_eq!(
            (world.ask(Message::new("hi")).await.status, attempts(&world).await),
            (Status::Succeeded, (1, 0))
        );
    });
}

#[test]
fn recovery_in_mid_turn_keeps_the_last_result_and_the_turns_calls_in_mind() {
    for can_summarise in [true, false] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            world.equip(Agent::default(), [("refund", tool()), ("find", tool())]).await;
            let find = || call("find", r#"{"bytes": 900}"#);
            world.script([call("refund", r#"{"order":7}"#), find(), find(), find(), find(), overflow()]);
            let refused = ModelError::Permanent { code: "model_rejected", message: String::new() };
            world.model.summary_script.lock().extend((!can_summarise).then_some(Act::Fail(refused)));
            world.ask(Message::new("refund me")).await;
            let told = [world.last_prompt(), world.model.summarised.lock().clone()].concat().concat();
            assert!(told.contains("refund me") && told.contains(r#"refund {"order":7}"#), "{told}");
            assert!(world.last_prompt().last().unwrap().starts_with("find -> rrr"));
        });
    }
}
