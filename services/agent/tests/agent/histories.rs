//! Any history, cut anywhere by a crash, a cancel or a compaction, makes a request that every provider takes.

use everturn_agent::model::ModelError;
use everturn_agent_contract::limits;
use everturn_contracts::{
    agent::Agent,
    approval::Verdict,
    calls::{Gate, Resolved},
    context::Cleared,
    conversation::{CancelRequested, Message, Policy},
    model::Finish,
    tool::{Kind, Tool},
    turns::Status,
};
use everturn_sdk::testkit::simulate;
use proptest::{prelude::*, test_runner::RngSeed};

use crate::world::{Act, MINUTE, SECOND, World, busy, call, operator, say, tool};

fn act(kind: u8) -> Act {
    match kind {
        0 => say(""),
        1 => say(&"long ".repeat(150)),
        2 => Act::SayThenFail("half"),
        3 => Act::SayThenHang("half"),
        4 => Act::Fail(busy(None)),
        5 => Act::Fail(ModelError::Overflow { message: String::new() }),
        6 => Act::Fail(ModelError::Permanent { code: "model_rejected", message: String::new() }),
        7 => call("work", r#"{"takes": 3, "bytes": 30000}"#),
        8 => call("work", r#"{"times_out": true}"#),
        9 => call("gated", "{}"),
        10 => call("ask", r#"{"task": "help"}"#),
        11 => {
            Act::Call("so", vec![("work", r#"{"takes": 2}"#), ("no such", ""), ("gated", "{}")], Finish::Stop)
        }
        12 => Act::Call(
            "",
            vec![("work", r#"{"bytes": 0}"#), ("work", r#"{"path":"a","text":"xx"#)],
            Finish::Length,
        ),
        13 => Act::Call("", Vec::new(), Finish::Paused),
        14 => call("stay_silent", ""),
        _ => Act::Search { response: None, is_ended: kind.is_multiple_of(2), then: Box::new(act(kind - 13)) },
    }
}

async fn disturb(world: &World<'_>, kind: u8) {
    let (sim, overview) = (world.sim, world.overview().await);
    let pending = overview.calls.open.iter().find(|(_, call)| matches!(call.gate, Gate::Pending { .. }));
    match kind {
        0..=4 => {
            let policy = [Policy::Interrupt, Policy::Context].get(kind as usize).copied().unwrap_or_default();
            world.send(Message { policy, ..Message::new("word ".repeat(20 * kind as usize + 1)) }).await;
        }
        5 => sim.crash().await,
        6 if let Some(turn) = overview.turns.0.keys().next() => {
            sim.append(&world.stream, CancelRequested { turn: *turn }).await;
        }
        7 | 8 if let Some((call, _)) = pending => {
            world
                .decide(&world.stream, *call, if kind == 7 { Verdict::Approve } else { Verdict::Reject })
                .await;
        }
        9 if let Some(call) = overview.calls.uncertain.keys().next() => {
            sim.append(&world.stream, Resolved { call: *call, happened: true, result: None, by: operator() })
                .await;
        }
        _ => sim.advance(SECOND * u32::from(kind - 5)).await,
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_history_renders_as_a_valid_request_and_the_conversation_goes_on(
        acts in prop::collection::vec(0..27_u8, 5..30),
        disturbances in prop::collection::vec(0..12_u8, 10..40),
    ) {
        simulate(async |sim| {
            let world = World::new(sim).await;
            let ask = Tool { agent: Some("default".to_owned()), ..Tool::of_kind(Kind::Agent) };
            let agent = Agent { context_window: Some(600), may_stay_silent: true, ..Agent::default() };
            world.equip(agent, [("work", tool()), ("gated", Tool { approval: Some(true), ..tool() }), ("ask", ask)]).await;
            world.script(acts.iter().copied().map(act));
            for kind in &disturbances {
                disturb(&world, *kind).await;
            }

            world.model.script.lock().clear();
            for turn in world.overview().await.turns.0.into_keys() {
                sim.append(&world.stream, CancelRequested { turn }).await;
            }
            if world.overview().await.latch.0.is_some_and(|latch| latch.attempts == limits::RECOVERY_ATTEMPTS) {
                sim.append(&world.stream, Cleared { by: operator() }).await;
            }
            let turn = world.say("hi").await;
            sim.advance(2 * MINUTE).await;
            let turn = world.turn(turn).await;
            assert_eq!(turn.status, Status::Succeeded, "{:?}", turn.error);
            assert_eq!(sim.journal().verify().await.unwrap().open_obligations, 0);
        });
    }
}
