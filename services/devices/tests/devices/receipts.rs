//! These tests show that a timer asks for receipts, and only while a ticket is open.

use everturn_fakes::expo::Fault;
use everturn_sdk::testkit::{crash_at_every_step, simulate};

use crate::world::{HOUR, MINUTE, RECEIPTS, SECOND, World};

#[test]
fn receipts_are_read_together_after_a_quarter_of_an_hour_and_then_nothing_is_owed_or_replayed() {
    simulate(async |sim| {
        let world = World::with_phone(sim).await;
        world.enrol("tablet").await;
        let notification = world.hello().await;
        sim.advance(MINUTE).await;
        let requests = sim.requests();
        sim.advance(13 * MINUTE).await;
        assert_eq!((sim.requests(), world.net.expo.requests(RECEIPTS)), (requests, 0));
        sim.crash().await;
        sim.advance(2 * MINUTE).await;
        assert_eq!(world.pushes(&notification).await, ["handedover"; 2]);
        assert!(sim.owed().await.is_empty());

        sim.replay(&[&world.conversation, &notification]).await;
        assert_eq!(world.requests(), 3);
    });
}

#[test]
fn a_receipt_that_never_comes_is_asked_for_ever_more_seldom_and_for_a_day_at_most() {
    simulate(async |sim| {
        let world = World::with_phone(sim).await;
        world.net.expo.delay_receipts(48 * HOUR);
        let notification = world.hello().await;
        for _ in 0..30 {
            sim.crash_for(HOUR).await;
        }
        sim.advance(MINUTE).await;
        assert_eq!(world.pushes(&notification).await, ["accepted"]);
        assert!((4..=5).contains(&world.net.expo.requests(RECEIPTS)), "{}", world.requests());
        assert!(sim.owed().await.is_empty());
    });
}

#[test]
fn a_check_that_fails_is_made_again() {
    simulate(async |sim| {
        let world = World::with_phone(sim).await;
        let notification = world.hello().await;
        world.net.expo.script([Fault::Status(503), Fault::ActThenHang, Fault::Status(429)]);
        sim.crash_for(15 * MINUTE).await;
        sim.advance(MINUTE).await;
        assert_eq!(world.pushes(&notification).await, ["accepted"]);
        sim.crash_for(HOUR).await;
        assert_eq!(world.pushes(&notification).await, ["handedover"]);
    });
}

#[test]
fn a_receipt_clears_a_token_only_at_the_revision_that_was_used_whatever_crashes() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        let tokens = [world.enrol("old").await, world.enrol("renewed").await];
        let notification = world.hello().await;
        sim.advance(5 * SECOND).await;
        for token in tokens.iter() {
            world.net.expo.uninstall(token);
        }
        assert_eq!(world.enrol("renewed").await, tokens[1]);
        sim.crash_for(15 * MINUTE).await;
        sim.advance(5 * SECOND).await;

        let pushes = world.pushes(&notification).await;
        assert!(
            pushes.iter().all(|push| ["device_not_registered", "uncertain"].contains(&push.as_str())),
            "{pushes:?}"
        );
        assert_eq!(world.is_registered("old").await, pushes[0] == "uncertain");
        assert!(world.is_registered("renewed").await);
    });
}
