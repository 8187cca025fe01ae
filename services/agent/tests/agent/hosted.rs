//! Tools that the provider runs.

use everturn_agent::model::ModelError;
use everturn_contracts::{
    agent::Agent,
    conversation::{HostedCall, Message},
    model::Finish,
    turns::Status,
};
use everturn_sdk::{
    Outcome, Settled,
    testkit::{crash_at_every_step, simulate},
};

use crate::world::{Act, MINUTE, World, busy, call, say, tool};

fn search(response: Option<&'static str>, is_ended: bool, then: Act) -> Act {
    Act::Search { response, is_ended, then: Box::new(then) }
}

async fn outcomes(world: &World<'_>) -> Vec<String> {
    let settled = world.sim.events::<Settled<HostedCall>>(&world.stream).await;
    let outcomes = settled.into_iter().map(|settled| match settled.event.outcome {
        Outcome::Succeeded(result) => result.text,
        Outcome::Failed(fault) => fault.code,
        other => panic!("{other:?}"),
    });
    outcomes.collect()
}

/// Checks that no model call or tool call was requested or started while a hosted call had no outcome.
async fn assert_reconciled_before_going_on(world: &World<'_>) {
    let stream = world.sim.journal().stream(&world.stream);
    stream.refresh().await.unwrap();
    let mut open = 0;
    for event in stream.read_page(0, 1000).await.unwrap() {
        match event.event_type.as_str() {
            "agent/hosted-call-requested" => open += 1,
            "agent/hosted-call-settled" => open -= 1,
            "agent/model-call-requested" | "agent/model-call-started" | "tool/call-requested" => {
                assert_eq!(open, 0)
            }
            _ => {}
        }
    }
    assert_eq!(open, 0);
}

#[test]
fn a_hosted_call_is_recorded_and_never_run_here_even_if_a_tool_has_its_name() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.equip(Agent::default(), [("web_search", tool())]).await;
        world.script([search(None, true, say("It rains."))]);
        assert_eq!(world.ask(Message::new("go")).await.text, "It rains.");
        assert_eq!(
            (outcomes(&world).await, world.performed(), world.calls()),
            (vec!["wet".to_owned()], 0, 1)
        );
    });
}

#[test]
fn nothing_goes_on_before_a_hosted_call_is_reconciled_wherever_the_worker_crashes() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        world.equip(Agent::default(), [("refund", tool()), ("check", tool())]).await;
        world.script([
            search(None, false, Act::Fail(busy(None))),
            search(None, false, Act::Call("", Vec::new(), Finish::Paused)),
            search(None, true, call("refund", "{}")),
            search(None, false, call("check", "{}")),
        ]);
        assert_eq!(world.ask(Message::new("go")).await.status, Status::Succeeded);
        assert_reconciled_before_going_on(&world).await;
    });
}

#[test]
fn a_hosted_call_that_a_crash_cut_off_is_read_back_or_else_interrupted() {
    for (response, outcome, note) in
        [(Some("resp"), "sunny", "has succeeded"), (None, "interrupted", "cut off")]
    {
        simulate(async |sim| {
            let world = World::new(sim).await;
            world.model.read_backs.lock().extend([Err(busy(None)), Ok(Some(Ok("sunny".to_owned())))]);
            world.script([search(response, false, Act::SayThenHang(""))]);
            let turn = world.say("go").await;
            sim.advance(MINUTE).await;
            assert!(outcomes(&world).await.is_empty(), "its own attempt is still waiting for it");
            sim.crash().await;
            sim.advance(MINUTE).await;
            assert_eq!(outcomes(&world).await, [outcome]);
            assert!(world.turn(turn).await.text.contains(note));
            assert_reconciled_before_going_on(&world).await;
        });
    }
}

#[test]
fn a_deferred_call_stays_open_until_the_next_reply_brings_its_result() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.script([Act::Defer, Act::Fail(busy(None)), Act::Resume]);
        assert_eq!(world.ask(Message::new("go")).await.text, "It rains.");
        assert_eq!(
            (outcomes(&world).await, world.last_prompt()),
            (vec!["wet".to_owned()], vec!["go".to_owned()])
        );

        let refusal = ModelError::Permanent { code: "model_rejected", message: String::new() };
        world.script([Act::Defer, Act::Fail(refusal)]);
        assert_eq!(world.ask(Message::new("again")).await.status, Status::Failed);
        assert_eq!(outcomes(&world).await, ["wet", "interrupted"]);
    });
}

#[test]
fn a_count_that_is_summed_over_hosted_passes_is_not_taken_for_the_historys_size() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        *world.model.input_tokens.lock() = Some(120_000);
        for _ in 0..4 {
            world.script([search(None, true, say("It rains."))]);
            world.ask(Message::new("go")).await;
        }
        assert_eq!(world.model.summarised.lock().len(), 0);
        world.ask(Message::new("plainly")).await;
        assert_eq!(world.model.summarised.lock().len(), 1);
    });
}
