//! These tests cover polling for updates when there is no webhook.

use everturn_descriptor::hooks::read_status;
use everturn_fakes::telegram::Fault;
use everturn_sdk::testkit::{crash_at_every_step, simulate};
use serde_json::json;

use crate::world::{MINUTE, SECOND, World};

const POLL: &str = "getUpdates";

#[test]
fn no_crash_confirms_an_update_that_is_not_stored_or_stores_one_twice() {
    crash_at_every_step(async |sim| {
        let world = World::with(sim, json!({"secret_token": null})).await;
        world.telegram.push(&world.ann_says("one"));
        world.telegram.push(&world.ann_says("two"));
        sim.advance(20 * SECOND).await;

        assert_eq!(world.heard(&world.chat).await, ["one", "two"]);
        assert_eq!(world.telegram.unconfirmed(), 0);
    });
}

#[test]
fn polling_gets_past_errors_nonsense_and_strangers_and_takes_ids_that_begin_again_lower() {
    simulate(async |sim| {
        let world = World::with(sim, json!({"secret_token": null})).await;
        let low = world.ann_says("low");
        for fault in [Fault::Hang, Fault::Error(409, "Conflict"), Fault::RateLimited(5), Fault::Status(502)] {
            world.telegram.fail_next(POLL, fault);
        }
        world.telegram.push(&world.ann_says("high"));
        world.telegram.push(&world.telegram.say(13, 13, "a stranger's"));
        world.telegram.push(&json!({"update_id": 900, "message": "nonsense"}));
        sim.advance(3 * MINUTE).await;
        assert_eq!(world.telegram.unconfirmed(), 0);

        world.telegram.push(&low);
        sim.advance(SECOND).await;
        assert_eq!(world.heard(&world.chat).await, ["high", "low"]);
    });
}

#[test]
fn an_idle_poller_asks_once_a_poll_and_a_secret_token_ends_it() {
    simulate(async |sim| {
        let world = World::with(sim, json!({"secret_token": null})).await;
        sim.advance(MINUTE).await;
        assert_eq!(world.telegram.calls("").len(), 3);

        world.connect(json!({})).await;
        sim.advance(MINUTE).await;
        assert_eq!(world.telegram.calls(POLL).len(), 3);
    });
}

#[test]
fn a_poll_that_is_refused_shows_in_the_connections_status_until_one_works() {
    simulate(async |sim| {
        let world = World::with(sim, json!({"secret_token": null})).await;
        let connection = world.connections().open("default", "bot").await.unwrap().unwrap().connection;
        for (fault, problems) in [(Some(Fault::Error(409, "Conflict")), 1), (None, 0)] {
            world.telegram.fail_always(POLL, fault);
            sim.advance(5 * MINUTE).await;
            let report = read_status(sim.journal(), "default", "bot", &connection).await.unwrap();
            assert_eq!(report.problems.len(), problems);
        }
    });
}
