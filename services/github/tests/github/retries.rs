//! These tests cover writes that are known not to have happened, because of refusals, limits or lost
//! permissions.

use everturn_fakes::{
    Gate,
    github::{Call, Fault},
};
use everturn_github_contract::limits;
use everturn_sdk::testkit::simulate;
use serde_json::json;

use crate::world::{CREATE, DAY, EDIT, HOUR, LIST, MINUTE, SECOND, WORKING, World};

fn gaps(calls: &[Call]) -> Vec<u64> {
    calls.windows(2).map(|pair| pair[1].at.since(pair[0].at).as_secs()).collect()
}

#[test]
fn a_write_is_tried_eight_times_with_growing_pauses() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let turn = world.ask(1).await;
        world.github.fail_always(EDIT, Some(Fault::Refuse));
        world.answer(&turn, "Because.").await;
        sim.advance(4 * MINUTE).await;
        world.stays_quiet().await;

        let gaps = gaps(&world.github.calls(EDIT));
        assert!(gaps.len() == 7 && gaps.is_sorted_by(|earlier, later| earlier < later), "{gaps:?}");
        assert_eq!(world.responses(1).await.len(), 0);

        sim.crash_for(DAY).await;
        assert_eq!(world.responses(1).await, ["expired"]);
    });
}

#[test]
fn an_answer_that_used_up_its_attempts_is_written_an_hour_later_or_with_the_next_request() {
    for is_asked_again in [false, true] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            let turn = world.ask(1).await;
            for _ in 0..limits::GITHUB_ATTEMPTS {
                world.github.fail_next(EDIT, Fault::Refuse);
            }
            world.answer(&turn, "Because.").await;
            sim.advance(4 * MINUTE).await;
            assert_eq!(world.posted(), [WORKING]);

            if is_asked_again {
                world.ask(1).await;
            } else {
                sim.crash_for(HOUR).await;
            }
            assert_eq!(world.posted()[0], "Because.");
            assert_eq!(world.responses(1).await, ["reply"]);
        });
    }
}

#[test]
fn a_response_fails_at_once_if_github_refuses_its_fallback_too() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.github.fail_always(EDIT, Some(Fault::Status(422)));
        world.answer(&world.ask(1).await, "Because.").await;
        assert_eq!(world.responses(1).await, ["github_refused"]);
        assert_eq!(world.github.calls(EDIT).len(), 2);
    });
}

#[test]
fn an_acknowledgement_that_was_given_up_does_not_cost_the_answer() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        for _ in 0..limits::GITHUB_ATTEMPTS {
            world.github.fail_next(CREATE, Fault::Refuse);
        }
        let turn = world.ask(1).await;
        sim.advance(4 * MINUTE).await;
        assert_eq!(world.posted().len(), 0);
        world.answer(&turn, "Because.").await;
        assert_eq!(world.posted(), ["Because."]);
    });
}

#[test]
fn a_secondary_limit_holds_every_issue_for_as_long_as_it_says() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let turns = [world.ask(1).await, world.ask(2).await];
        world.github.fail_next(EDIT, Fault::Limited(Some(90)));
        for turn in &turns {
            world.answer(turn, "Because.").await;
        }
        sim.advance(95 * SECOND).await;
        assert_eq!((world.posted(), world.github.ignored_pauses()), (vec!["Because.".to_owned(); 2], 0));
    });
}

#[test]
fn a_secondary_limit_that_names_no_time_is_given_a_minute_and_then_more() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        for _ in 0..2 {
            world.github.fail_next(CREATE, Fault::Limited(None));
        }
        world.ask(1).await;
        sim.advance(4 * MINUTE).await;
        assert_eq!(gaps(&world.github.calls(CREATE)), [60, 120]);
        assert_eq!(world.posted(), [WORKING]);
    });
}

#[test]
fn a_limit_that_comes_as_a_failed_validation_is_waited_out_and_costs_no_reply() {
    for error in [json!({"code": "abuse"}), json!({"code": "custom", "message": "was submitted too quickly"})]
    {
        simulate(async |sim| {
            let world = World::new(sim).await;
            world.github.fail_next(EDIT, Fault::Invalid(error.clone()));
            world.answer(&world.ask(1).await, "Because.").await;
            sim.advance(2 * MINUTE).await;
            assert_eq!(world.posted(), ["Because."]);
            assert_eq!(gaps(&world.github.calls(EDIT)), [60]);
        });
    }
}

#[test]
fn nothing_is_sent_between_the_end_of_the_primary_limit_and_its_reset() {
    // The last request is the bot's own, or somebody else's with the same token.
    for (remaining, edits) in [(1, 2), (0, 3)] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            let turns = [world.ask(1).await, world.ask(1).await];
            world.github.ration(remaining, 5 * MINUTE);
            for turn in &turns {
                world.answer(turn, "Because.").await;
            }
            sim.advance(5 * MINUTE + 5 * SECOND).await;
            assert_eq!(world.posted(), ["Because."; 2]);
            assert_eq!(world.github.calls(EDIT).len(), edits);
        });
    }
}

#[test]
fn lost_permission_cancels_a_response_at_once() {
    for status in [403, 404] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            world.github.fail_next(CREATE, Fault::Status(status));
            world.answer(&world.ask(1).await, "Because.").await;
            world.stays_quiet().await;
            assert_eq!((world.posted().len(), world.responses(1).await), (0, vec!["cancelled".to_owned()]));
        });
    }
}

#[test]
fn a_reply_that_github_will_never_take_leaves_a_fallback() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.github.fail_next(EDIT, Fault::Status(422));
        world.answer(&world.ask(1).await, "Because.").await;
        assert!(world.posted()[0].contains("GitHub refused my answer"));
        assert_eq!(world.responses(1).await, ["fallback"]);
    });
}

#[test]
fn a_reply_outlasts_a_token_that_is_wrong_for_a_while() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let turn = world.ask(1).await;
        world.connect(world.github.connection(), json!({"token": "wrong"})).await;
        world.answer(&turn, "Because.").await;
        sim.advance(20 * SECOND).await;
        world.connect(world.github.connection(), json!({})).await;
        sim.advance(MINUTE).await;
        assert_eq!(world.posted(), ["Because."]);
    });
}

#[test]
fn authority_that_is_withdrawn_between_two_requests_stops_the_second() {
    for is_deleted in [true, false] {
        simulate(async |sim| {
            let (world, gate) = (World::new(sim).await, Gate::new());
            world.github.fail_next(CREATE, Fault::Status(500));
            world.ask(1).await;
            world.github.fail_next(LIST, Fault::ActThenHold(gate.clone()));
            sim.advance(2 * SECOND).await;
            if is_deleted {
                world.connections().delete("default", "hub").await.unwrap();
            } else {
                world.connect(world.github.connection(), json!({"allowed_repositories": ["a/b"]})).await;
            }
            gate.open();
            sim.advance(MINUTE).await;
            assert_eq!((world.github.calls(LIST).len(), world.github.calls(CREATE).len()), (2, 1));
            assert_eq!(world.responses(1).await, ["cancelled"]);
        });
    }
}

#[test]
fn a_redirect_is_followed_only_within_the_api() {
    for (host, posts) in [("github.test", 1), ("elsewhere.test", 0)] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            let url = format!("http://{host}/api/v3/repos/acme/site/issues/1/comments");
            world.github.fail_next(CREATE, Fault::Moved(url));
            world.ask(1).await;
            assert_eq!((world.posted().len(), world.github.calls(CREATE).len()), (posts, posts + 1));
        });
    }
}
