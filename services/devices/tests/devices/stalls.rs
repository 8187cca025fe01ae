//! These tests cover backoff, parking and resuming when a webhook's receiver fails.

use everturn_contracts::egress::{Action, Egress, Rule};
use everturn_devices_contract::limits;
use everturn_devices_contract::webhook::Advanced;
use everturn_sdk::testkit::{Sim, simulate};
use everturn_secrets::Keyring;
use serde_json::json;

use crate::world::{HOUR, MINUTE, SECOND, Trouble, World, keyring};

async fn subscribed(sim: &Sim) -> World<'_> {
    let world = World::new(sim).await;
    world.subscribe(json!({"stream": "app/*"})).await;
    world
}

async fn resume(world: &World<'_>, skip: bool) {
    world.webhooks().resume("w", skip).await.unwrap();
    world.sim.advance(5 * SECOND).await;
}

async fn code(world: &World<'_>) -> String {
    world.subscription().await.stall.unwrap().obstacle.error.code
}

#[test]
fn pauses_grow_until_it_is_parked_at_no_cost_and_resuming_delivers_all_in_order() {
    simulate(async |sim| {
        let world = subscribed(sim).await;
        world.trouble([Trouble::Status(503); limits::WEBHOOK_FAILURES as usize]);
        world.place("a", 1).await;
        world.place("b", 2).await;
        sim.advance(MINUTE).await;
        assert_eq!(world.requests(), 4, "at once, and after 5, 10 and 20 s");
        for _ in 0..limits::WEBHOOK_FAILURES {
            sim.crash_for(2 * HOUR).await;
        }
        let stall = world.subscription().await.stall.unwrap();
        assert_eq!((stall.failures, stall.retry_at), (limits::WEBHOOK_FAILURES, None));
        assert_eq!((stall.obstacle.path.as_str(), stall.obstacle.offset), ("app/orders/a", 1));

        sim.advance(2 * MINUTE).await;
        let requests = sim.requests();
        world.place("a", 3).await;
        assert_eq!((sim.requests(), sim.owed().await.len()), (requests, 0));
        resume(&world, false).await;
        assert_eq!(world.received(), [1, 2, 3]);
        assert!(world.subscription().await.stall.is_none());
    });
}

#[test]
fn a_receiver_that_is_gone_parks_it_at_once_and_a_skip_leaves_out_only_that_event() {
    simulate(async |sim| {
        let world = subscribed(sim).await;
        world.trouble([Trouble::Status(410)]);
        world.place("a", 1).await;
        world.place("a", 2).await;
        sim.crash_for(HOUR).await;
        assert_eq!((code(&world).await.as_str(), world.requests()), ("receiver_gone", 1));
        resume(&world, true).await;
        resume(&world, true).await;
        world.place("a", 3).await;
        assert_eq!(world.received(), [2, 3]);
    });
}

#[test]
fn a_delivery_forgets_earlier_failures_and_a_receiver_can_ask_for_a_longer_pause() {
    simulate(async |sim| {
        let world = subscribed(sim).await;
        world.trouble([
            Trouble::Status(302),
            Trouble::Unreachable,
            Trouble::Status(200),
            Trouble::RetryAfter(2 * MINUTE),
        ]);
        world.place("a", 1).await;
        world.place("a", 2).await;
        sim.advance(2 * MINUTE).await;
        assert_eq!((world.subscription().await.stall.unwrap().failures, world.requests()), (1, 4));
        sim.advance(MINUTE).await;
        assert_eq!(world.received(), [2]);
    });
}

#[test]
fn a_request_that_was_cut_off_is_made_again_under_the_same_id() {
    for cut in ["crash", "silence", "panic", "refused record"] {
        simulate(async |sim| {
            let world = subscribed(sim).await;
            match cut {
                "panic" => world.trouble([Trouble::Hang, Trouble::Panic, Trouble::Panic]),
                "refused record" => sim.refuse_next::<Advanced>(),
                _ => world.trouble([Trouble::Hang]),
            }
            world.place("a", 1).await;
            if cut == "crash" {
                sim.crash().await;
            }
            sim.advance(MINUTE).await;
            let received = world.net.received.lock().clone();
            assert!(received.len() == 2 && received[0] == received[1], "{cut}: {received:?}");
        });
    }
}

#[test]
fn what_a_removal_takes_from_the_backlog_is_never_sent() {
    simulate(async |sim| {
        let world = subscribed(sim).await;
        world.trouble([Trouble::Status(500)]);
        world.place("a", 1).await;
        world.place("b", 2).await;
        sim.remove(&sim.stream("app/orders/a")).await;
        sim.advance(MINUTE).await;
        assert_eq!(world.received(), [json!(2), json!({})]);
        assert_eq!(world.net.received.lock()[1]["type"], "stream/removed");
    });
}

#[test]
fn egress_rules_and_a_missing_key_hold_events_back_and_lose_none() {
    simulate(async |sim| {
        let world = subscribed(sim).await;
        let rules = sim.stream("egress/rules");
        for (number, action) in [(1, Action::Deny), (2, Action::Hold)] {
            let rule = Rule { action, host: "*.test".to_owned(), methods: Vec::new(), path: None };
            sim.append(&rules, Egress { rules: vec![rule] }).await;
            world.place("a", number).await;
            resume(&world, false).await;
            assert_eq!(code(&world).await, "egress_denied");
        }
        world.deploy(Keyring::default()).await;
        sim.append(&rules, Egress::default()).await;
        resume(&world, false).await;
        assert_eq!((code(&world).await.as_str(), world.requests()), ("secret_unavailable", 0));
        world.deploy(keyring()).await;
        sim.advance(MINUTE).await;
        assert_eq!(world.received(), [1, 2]);
    });
}

#[test]
fn an_event_that_is_accepted_with_an_endless_response_is_not_sent_again() {
    simulate(async |sim| {
        let world = subscribed(sim).await;
        world.trouble([Trouble::EndlessBody]);
        world.place("a", 1).await;
        world.place("a", 2).await;
        sim.advance(MINUTE).await;
        assert_eq!((world.requests(), world.received().len()), (2, 2));
        assert!(world.subscription().await.stall.is_none());
    });
}
