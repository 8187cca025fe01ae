//! These tests cover reviews and their check runs.

use everturn_fakes::github::{FakeGitHub, Fault};
use everturn_github::Review;
use everturn_sdk::{
    Outcome,
    testkit::{Sim, crash_at_every_step, simulate},
};

use crate::world::{CREATE, MINUTE, SECOND, Turn, World};

async fn pull_request(sim: &Sim) -> World<'_> {
    let world = World::with(sim, FakeGitHub::app_connection).await;
    world.github.set_head(1, "a1", "+first");
    world
}

async fn review(world: &World<'_>) -> Turn {
    world.store(&world.github.say(1, "ann", "@helper, please review.")).await;
    world.sim.advance(20 * SECOND).await;
    world.last_turn(1).await
}

/// Returns each check run's commit, and its conclusion or else its status.
fn runs(world: &World<'_>) -> Vec<String> {
    let word = |run: serde_json::Value| {
        let state = run["conclusion"].as_str().or(run["status"].as_str());
        format!("{} {}", run["head_sha"].as_str().unwrap(), state.unwrap())
    };
    world.github.check_runs().into_iter().map(word).collect()
}

#[test]
fn whatever_crashes_a_review_has_one_check_run_on_its_commit() {
    crash_at_every_step(async |sim| {
        let world = pull_request(sim).await;
        let turn = review(&world).await;
        assert_eq!(runs(&world), ["a1 in_progress"]);

        world.answer(&turn, "Looks fine.").await;
        sim.advance(20 * SECOND).await;
        assert_eq!(
            (runs(&world), world.posted()),
            (vec!["a1 neutral".to_owned()], vec!["Looks fine.".to_owned()])
        );
        assert_eq!(world.github.check_runs()[0]["output"]["summary"], "Looks fine.");
        assert_eq!(world.answered::<Review>(1).await, ["reply"]);
    });
}

#[test]
fn a_result_for_a_stale_head_is_marked_so_in_both_places() {
    simulate(async |sim| {
        let world = pull_request(sim).await;
        let turn = review(&world).await;
        world.github.set_head(1, "b2", "+second");
        world.answer(&turn, &"語".repeat(30_000)).await;

        let stale = "**Stale:** this review is of a1, and the head is now b2.";
        assert_eq!(runs(&world), ["a1 skipped"]);
        assert!(world.github.check_runs()[0]["output"]["summary"].as_str().unwrap().starts_with(stale));
        assert!(world.posted()[0].starts_with(stale));
    });
}

#[test]
fn a_check_run_and_a_comment_each_go_on_without_the_other() {
    for (refused, run_count, comment_count) in [(CREATE, 1, 0), ("POST /repos/acme/site/check-runs", 0, 1)] {
        simulate(async |sim| {
            let world = pull_request(sim).await;
            world.github.fail_always(refused, Some(Fault::Status(403)));
            world.answer(&review(&world).await, "Looks fine.").await;
            assert_eq!(runs(&world), vec!["a1 neutral"; run_count]);
            assert_eq!(world.posted(), vec!["Looks fine."; comment_count]);
        });
    }
}

#[test]
fn a_check_run_in_doubt_is_told_from_an_earlier_one_and_a_failed_review_ends_it() {
    simulate(async |sim| {
        let world = pull_request(sim).await;
        world.answer(&review(&world).await, "Looks fine.").await;
        world.github.fail_next("POST /repos/acme/site/check-runs", Fault::Drop);
        world.github.fail_next("POST /repos/acme/site/check-runs", Fault::ActThenDrop);
        world.end(&review(&world).await, Outcome::Expired { last_error: None }).await;
        sim.advance(MINUTE).await;
        assert_eq!(runs(&world), ["a1 neutral", "a1 cancelled"]);
    });
}

#[test]
fn a_plain_question_is_no_review_and_a_token_reviews_by_comment_alone() {
    simulate(async |sim| {
        let world @ World { github, .. } = &pull_request(sim).await;
        world.ask(1).await;
        world.connect(github.connection(), serde_json::json!({})).await;
        world.store(&github.request_review(1, "ann", "rita")).await;
        world.deliver(&github.request_review(1, "ann", "helper")).await;
        github.set_head(1, "b2", "+second");
        world.answer(&world.last_turn(1).await, "Looks fine.").await;

        assert_eq!(world.routed().await, ["delivered", "not_directed", "delivered"]);
        assert!(world.posted()[1].starts_with("**Stale:**"));
        assert_eq!(github.calls("check-runs"), []);
    });
}
