//! These tests cover writes whose outcome is unknown.

use everturn_fakes::github::Fault;
use everturn_github_contract::limits;
use everturn_sdk::{Outcome, testkit::simulate};

use crate::world::{CREATE, DAY, EDIT, HOUR, LIST, MINUTE, SECOND, Turn, WORKING, World};

/// Starts a turn whose acknowledgement is written but not confirmed, while the comments cannot be
/// read.
async fn park(world: &World<'_>) -> Turn {
    world.github.fail_next(CREATE, Fault::ActThenDrop);
    let turn = world.ask(1).await;
    world.github.fail_always(LIST, Some(Fault::Status(500)));
    world.sim.advance(4 * MINUTE).await;
    turn
}

#[test]
fn an_unknown_write_that_had_landed_is_found_on_a_late_page_and_not_repeated() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        for _ in 0..250 {
            world.github.say(1, "rita", "+1");
        }
        world.github.fail_next(CREATE, Fault::ActThenDrop);
        world.answer(&world.ask(1).await, "Because.").await;
        sim.advance(2 * SECOND).await;
        assert_eq!((world.posted(), world.github.calls(CREATE).len()), (vec!["Because.".to_owned()], 1));
    });
}

#[test]
fn an_unknown_write_that_had_not_landed_is_made_once_it_no_longer_can() {
    for fault in [Fault::Drop, Fault::Hang, Fault::Status(502)] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            world.github.fail_next(CREATE, fault);
            world.answer(&world.ask(1).await, "Because.").await;
            sim.advance(MINUTE).await;

            let creations = world.github.calls(CREATE);
            assert_eq!((world.posted(), creations.len()), (vec!["Because.".to_owned()], 2));
            assert!(creations[1].at.since(creations[0].at) >= 10 * SECOND);
        });
    }
}

#[test]
fn a_write_that_lands_late_is_neither_doubled_nor_put_over_a_newer_one() {
    for call in [CREATE, EDIT] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            world.github.fail_next(call, Fault::DropThenAct(9 * SECOND));
            let turn = world.ask(1).await;
            world.pause(&turn).await;
            world.answer(&turn, "Because.").await;
            sim.advance(MINUTE).await;
            assert_eq!(world.posted(), ["Because."]);
        });
    }
}

#[test]
fn a_marker_that_a_person_pasted_proves_nothing() {
    simulate(async |sim| {
        let world @ World { github, .. } = &World::new(sim).await;
        github.fail_next(CREATE, Fault::Drop);
        let turn = world.ask(1).await;
        let marked = github.calls(CREATE)[0].body["body"].as_str().unwrap().replace(" 0 -->", " reply -->");
        github.say(1, "rita", &marked);
        github.say(1, "helper", &format!("A model may quote it:\n{marked}"));
        github.say(1, "rita", &marked);
        world.deliver(&github.delete(&github.comments()[3], "rita")).await;
        world.answer(&turn, "Because.").await;
        sim.advance(MINUTE).await;

        assert_eq!(world.posted()[1..], ["Because."]);
        assert!(github.comments().iter().all(|comment| comment.history.is_empty()));
    });
}

#[test]
fn a_comment_that_is_deleted_before_it_was_confirmed_is_not_made_again() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.github.fail_next(CREATE, Fault::ActThenDrop);
        let turn = world.ask(1).await;
        let deletion = world.github.delete(&world.github.posts()[0], "ann");
        sim.advance(5 * SECOND).await;
        world.deliver(&deletion).await;
        world.answer(&turn, "Because.").await;
        sim.advance(MINUTE).await;
        assert_eq!((world.posted().len(), world.responses(1).await), (0, vec!["deleted".to_owned()]));
    });
}

#[test]
fn a_reply_that_stays_unknown_is_parked_with_no_fallback_and_confirmed_later() {
    simulate(async |sim| {
        let world @ World { github, .. } = &World::new(sim).await;
        let turn = world.ask(1).await;
        github.fail_next(EDIT, Fault::ActThenDrop);
        github.fail_always(LIST, Some(Fault::Drop));
        world.answer(&turn, "Because.").await;
        sim.advance(4 * MINUTE).await;
        world.stays_quiet().await;
        assert_eq!(world.responses(1).await.len(), 0);

        github.fail_always(LIST, None);
        sim.crash_for(HOUR).await;
        assert_eq!((world.posted(), github.calls(EDIT).len()), (vec!["Because.".to_owned()], 1));
        assert_eq!(world.responses(1).await, ["reply"]);
    });
}

#[test]
fn a_parked_request_gets_no_fallback_until_it_can_be_read_back() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.end(&park(&world).await, Outcome::Expired { last_error: None }).await;
        sim.advance(4 * MINUTE).await;
        assert_eq!(world.posted(), [WORKING]);
        assert_eq!(world.github.calls(LIST).len(), 2 * limits::GITHUB_ATTEMPTS as usize);

        world.github.fail_always(LIST, None);
        world.ask(1).await;
        assert!(world.posted()[0].starts_with("Sorry") && world.posted()[1..] == [WORKING]);
    });
}

#[test]
fn a_doubt_that_lasts_a_day_is_settled_as_uncertain() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.answer(&park(&world).await, "Because.").await;
        sim.advance(4 * MINUTE).await;
        sim.crash_for(DAY).await;
        assert_eq!(world.responses(1).await, ["uncertain"]);
    });
}

#[test]
fn the_next_write_waits_for_the_saved_expiry_of_one_that_was_never_released() {
    simulate(async |sim| {
        let world @ World { github, .. } = &World::new(sim).await;
        for _ in 1..limits::GITHUB_ATTEMPTS {
            github.fail_next(CREATE, Fault::Refuse);
        }
        github.fail_next(CREATE, Fault::Drop);
        world.ask(1).await;
        world.ask(1).await;
        while github.calls(CREATE).len() < limits::GITHUB_ATTEMPTS as usize {
            sim.advance(SECOND).await;
        }
        sim.crash().await;
        sim.advance(MINUTE).await;

        let [.., last, next] = &github.calls(CREATE)[..] else { panic!("too few calls") };
        assert_ne!(last.body, next.body);
        assert_eq!(next.at.since(last.at).as_secs(), 10);
    });
}

#[test]
fn two_idle_minutes_over_settled_paused_and_parked_requests_cost_nothing() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        for number in [1, 2] {
            world.answer(&world.ask(number).await, "Because.").await;
            world.pause(&world.ask(number).await).await;
        }
        world.answer(&park(&world).await, "Unheard.").await;
        sim.advance(4 * MINUTE).await;
        assert_eq!((world.responses(1).await.len(), world.posted().len()), (1, 5));
        world.stays_quiet().await;

        sim.crash().await;
        world.stays_quiet().await;
    });
}
