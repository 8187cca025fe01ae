//! The tests that every processor has, and when a call may start.

use everturn_contracts::{
    approval::{Needed, Reason},
    calls::{Target, ToolCall},
    conversation::{CancelRequested, Message},
    mounts::{Mounted, Unmounted},
    tool::ToolRef,
};
use everturn_sdk::{
    Settled, Started, limits,
    system::DefinitionDeleted,
    testkit::{crash_at_every_step, simulate},
};
use serde_json::json;

use crate::world::{Act, MINUTE, TURN, URL, World, gist, tool};

const DONE: &str = r#"{"cents":5}"#;

fn gated(world: &World, call: ToolCall) -> ToolCall {
    let expires_at = world.sim.now() + 24 * 60 * MINUTE;
    ToolCall {
        approval: Some(Needed { reason: Reason::Tool, expires_at, user_may_approve: false, note: None }),
        ..call
    }
}

#[test]
fn a_dangerous_call_is_sent_once_at_most_wherever_the_worker_crashes() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        world.put_secret("key", "sesame-1234", &[]).await;
        let call = world.refund(json!({"headers": {"x-key": "{{secret:key}}"}})).await;
        match (gist(world.run(&call).await).as_str(), world.requests().len()) {
            (DONE, 1) | ("uncertain worker_lost", 0 | 1) => {}
            other => panic!("{other:?}"),
        }
    });
}

#[test]
fn a_repeatable_call_succeeds_under_one_key_wherever_the_worker_crashes() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        world.script([Act::Status(503, String::new())]);
        assert_eq!(gist(world.run(&world.refund(json!({"repeatable": true})).await).await), DONE);
        let key = |request| world.header(request, "idempotency-key").unwrap();
        assert!((1..world.requests().len()).all(|request| key(request) == key(0)));
    });
}

#[test]
fn a_crash_before_the_attempt_costs_nothing() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let call = sim.append_undelivered(&world.stream, world.refund(json!({})).await).await;
        sim.crash().await;
        assert_eq!((gist(world.ended(call).await).as_str(), world.requests().len()), (DONE, 1));
    });
}

#[test]
fn a_crash_during_the_attempt_leaves_it_uncertain() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.script([Act::Take(MINUTE)]);
        let call = world.request(&world.refund(json!({})).await).await;
        sim.crash().await;
        assert_eq!(gist(world.ended(call).await), "uncertain worker_lost");
        assert_eq!(world.requests().len(), 1);
    });
}

#[test]
fn a_call_that_became_overdue_while_no_worker_ran_is_never_sent_and_expires() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let call = sim.append_undelivered(&world.stream, world.refund(json!({})).await).await;
        sim.crash_for(21 * MINUTE).await;
        sim.advance(MINUTE).await;
        assert_eq!(world.outcome(call).await, None);
        sim.crash_for(120 * MINUTE).await;
        assert_eq!((gist(world.ended(call).await).as_str(), world.requests().len()), ("expired", 0));
    });
}

#[test]
fn nothing_is_sent_until_a_started_event_is_stored_and_a_result_outlasts_refused_appends() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        for _ in 0..3 {
            sim.refuse_next::<Started<ToolCall>>();
            sim.refuse_next::<Settled<ToolCall>>();
        }
        let outcome = world.run(&world.refund(json!({})).await).await;
        assert_eq!((gist(outcome).as_str(), world.requests().len()), (DONE, 1));
    });
}

#[test]
fn a_crash_loop_ends_the_call_and_the_next_one_works() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.script((0..limits::LOST_ATTEMPTS).map(|_| Act::Panic));
        let call = world.refund(json!({"repeatable": true})).await;
        assert_eq!(gist(world.run(&call).await), "uncertain worker_lost");
        assert_eq!(gist(world.run(&call).await), DONE);
    });
}

#[test]
fn a_full_replay_sends_nothing_and_appends_nothing() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.run(&world.refund(json!({})).await).await;
        sim.replay(&[&world.stream]).await;
        assert_eq!(world.requests().len(), 1);
    });
}

#[test]
fn a_tool_that_takes_five_minutes_is_dispatched_once() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.script([Act::Take(5 * MINUTE)]);
        let outcome = world.run(&world.refund(json!({})).await).await;
        assert_eq!((gist(outcome).as_str(), world.requests().len()), (DONE, 1));
    });
}

#[test]
fn a_turn_without_tools_does_not_wake_the_host() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let before = sim.requests();
        sim.append(&world.stream, Message::new("hello")).await;
        assert_eq!(sim.requests(), before);
    });
}

#[test]
fn a_gated_call_waits_for_hours_and_starts_once_approved() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let call = world.request(&gated(&world, world.refund(json!({})).await)).await;
        sim.crash_for(23 * 60 * MINUTE).await;
        assert_eq!(world.requests().len(), 0);
        world.approve(call).await;
        assert_eq!(gist(world.ended(call).await), DONE);
    });
}

#[test]
fn a_cancel_closes_a_gated_call_and_lets_a_running_one_finish() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.script([Act::Take(MINUTE)]);
        let call = world.refund(json!({})).await;
        let (running, waiting) = (world.request(&call).await, world.request(&gated(&world, call)).await);
        sim.append(&world.stream, CancelRequested { turn: TURN }).await;
        world.approve(waiting).await;
        assert_eq!(gist(world.ended(waiting).await), "cancelled");
        assert_eq!((gist(world.ended(running).await).as_str(), world.requests().len()), (DONE, 1));
    });
}

#[test]
fn a_call_keeps_its_revision_and_does_not_survive_a_deletion() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let call = world.refund(json!({})).await;
        world.declare("refund", json!({"kind": "http", "url": "https://new.example/"}), json!({})).await;
        world.run(&call).await;
        assert_eq!(world.requests()[0].url.as_str(), URL);
        sim.append(&sim.stream("tools/refund"), DefinitionDeleted {}).await;
        let declared_again = world.refund(json!({})).await;
        assert_eq!(gist(world.run(&call).await), "failed tool_revoked");
        assert_eq!(gist(world.run(&declared_again).await), DONE);
    });
}

#[test]
fn a_late_revocation_spares_a_newer_mount() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let (name, call) = ("refund".to_owned(), world.refund(json!({})).await);
        let mount = Mounted { name: name.clone(), tool: tool(json!({"kind": "http", "url": URL})) };
        let (old, new) =
            (sim.append(&world.stream, mount.clone()).await, sim.append(&world.stream, mount).await);
        let run = async |revision| {
            let target = Target::Http(ToolRef { name: name.clone(), revision, is_mounted: true });
            gist(world.run(&ToolCall { target, ..call.clone() }).await)
        };
        assert_eq!(run(old).await, DONE);
        sim.append(&world.stream, Unmounted { name: name.clone(), revision: old }).await;
        assert_eq!([run(old).await, run(new).await], ["failed tool_revoked", DONE]);
        sim.append(&world.stream, Unmounted { name: name.clone(), revision: new }).await;
        assert_eq!(run(new).await, "failed tool_revoked");
    });
}
