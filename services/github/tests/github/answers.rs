//! These tests cover how a comment follows its turn's state.

use everturn_contracts::{
    approval::{self, Asked},
    calls::{Origin, Target, ToolCall},
    conversation::{CancelRequested, Message, Reply},
    model::Finish,
};
use everturn_fakes::{Gate, github::Fault};
use everturn_sdk::{Outcome, testkit::simulate};

use crate::world::{CREATE, DAY, EDIT, MINUTE, Turn, WORKING, World, reply};

#[test]
fn one_comment_acknowledges_a_request_and_becomes_its_answer() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let turn = world.ask(1).await;
        assert_eq!((world.posted(), world.responses(1).await.len()), (vec![WORKING.to_owned()], 0));

        world.answer(&turn, "**Because**, @ann and @acme/all.").await;
        assert_eq!(world.posted(), ["**Because**, @ann and @\u{200b}acme/all."]);
        assert_eq!(world.responses(1).await, ["reply"]);
    });
}

#[test]
fn a_reply_of_any_length_is_accepted() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.answer(&world.ask(1).await, &"😀 ".repeat(50_000)).await;
        assert!(world.posted()[0].starts_with("_This answer is too long"));
        assert_eq!(world.responses(1).await, ["reply"]);
    });
}

#[test]
fn a_turn_that_ends_with_no_reply_says_so() {
    let failure = everturn_sdk::Fault::new("model_rejected", "a provider's words");
    for (outcome, said) in [
        (Outcome::Failed(failure), "Sorry, I could not answer that (`model_rejected`). Please try again."),
        (
            Outcome::Expired { last_error: None },
            "Sorry, I could not answer that (`deadline_exceeded`). Please try again.",
        ),
        (
            Outcome::Cancelled { output: "Half a".to_owned() },
            "This request was cancelled before I could answer it.",
        ),
        (Outcome::Succeeded(reply(" \n")), "Sorry, I ended with no answer. Please try again."),
    ] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            world.end(&world.ask(1).await, outcome).await;
            assert_eq!(world.posted(), [said]);
            assert_eq!(world.responses(1).await, ["fallback"]);
        });
    }
}

#[test]
fn a_deliberate_silence_takes_the_acknowledgement_away() {
    for fault in [
        None,
        Some((CREATE, Fault::Refuse)),
        Some((CREATE, Fault::ActThenDrop)),
        Some(("DELETE", Fault::ActThenDrop)),
    ] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            if let Some((call, fault)) = fault {
                world.github.fail_next(call, fault);
            }
            world
                .end(&world.ask(1).await, Outcome::Succeeded(Reply { finish: Finish::Silent, ..reply("") }))
                .await;
            sim.advance(MINUTE).await;
            assert_eq!((world.posted().len(), world.responses(1).await), (0, vec!["silence".to_owned()]));
        });
    }
}

#[test]
fn only_its_own_turn_closes_a_request() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let (first, second) = (world.ask(1).await, world.ask(1).await);
        let unasked = async || Turn(first.0.clone(), sim.append(&first.0, Message::new("by the API")).await);
        sim.append(&first.0, CancelRequested { turn: unasked().await.1 }).await;
        world.answer(&unasked().await, "Unasked.").await;
        world.answer(&second, "Second.").await;
        assert_eq!(world.posted(), [WORKING, "Second.", "Unasked."]);

        world.answer(&first, "First.").await;
        sim.append(&first.0, CancelRequested { turn: first.1 }).await;
        assert_eq!(world.posted(), ["First.", "Second.", "Unasked."]);
        assert_eq!(world.responses(1).await, ["reply"; 3]);
    });
}

#[test]
fn a_message_from_the_api_that_is_answered_with_a_request_gets_no_comment_of_its_own() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.answer(&world.ask(1).await, "First.").await;
        let unasked = sim.append(&world.issue(1), Message::new("by the API")).await;
        let Turn(issue, asked) = world.ask(1).await;
        let both = Outcome::Succeeded(reply("Both."));
        sim.append(&issue, world.think_together(&issue, vec![unasked, asked], both).await).await;
        assert_eq!(world.posted(), ["First.", "Both."]);
    });
}

#[test]
fn a_paused_turn_shows_a_notice_is_then_quiet_and_is_answered_once_resumed() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let turn = world.ask(1).await;
        world.github.fail_next(EDIT, Fault::Refuse);
        world.pause(&turn).await;
        assert_eq!(world.posted(), [WORKING]);

        sim.advance(MINUTE).await;
        assert!(world.posted()[0].contains("paused"));
        world.stays_quiet().await;
        sim.crash_for(30 * DAY).await;
        assert_eq!((world.github.calls(EDIT).len(), world.responses(1).await.len()), (2, 0));

        world.resume(&turn).await;
        assert_eq!(world.posted(), [WORKING]);
        world.answer(&turn, "At last.").await;
        assert_eq!(world.posted(), ["At last."]);
    });
}

#[test]
fn a_turn_that_waits_for_an_approval_says_so_and_keeps_the_call_private() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let Turn(issue, turn) = world.ask(1).await;
        let call = ToolCall {
            turns: vec![turn],
            origin: Origin::Model { request: turn, index: 0 },
            tool: "refund".to_owned(),
            arguments: Default::default(),
            target: Target::ReadResult,
            principal: None,
            doubted: Default::default(),
            repeatable: false,
            timeout_seconds: 60,
            approval: None,
            handling: Default::default(),
        };
        let call = sim.append(&issue, call).await;
        sim.append(&issue, Asked { call, id: approval::id(&issue, call) }).await;
        assert_eq!(
            world.posted(),
            ["I am waiting for a person's approval, and will then put my answer here."]
        );
        assert_eq!(world.responses(1).await.len(), 0);
    });
}

#[test]
fn a_change_in_the_middle_of_a_write_waits_for_it_and_only_the_newest_follows() {
    simulate(async |sim| {
        let (world, gate) = (World::new(sim).await, Gate::new());
        let turn = world.ask(1).await;
        world.github.fail_next(EDIT, Fault::ActThenHold(gate.clone()));
        world.pause(&turn).await;
        world.resume(&turn).await;
        world.answer(&turn, "Because.").await;
        assert_eq!(world.github.calls(EDIT).len(), 1);

        gate.open();
        sim.settle().await;
        assert_eq!((world.posted(), world.github.calls(EDIT).len()), (vec!["Because.".to_owned()], 2));
    });
}

#[test]
fn writes_to_one_issue_go_one_at_a_time_and_the_release_wakes_the_next() {
    simulate(async |sim| {
        let (world, gate) = (World::new(sim).await, Gate::new());
        world.pause(&world.ask(1).await).await;
        world.github.fail_next(CREATE, Fault::ActThenHold(gate.clone()));
        for number in [1, 1, 1, 2] {
            world.ask(number).await;
        }
        let numbers = || world.github.posts().iter().map(|post| post.number).collect::<Vec<_>>();
        let requests = sim.requests();
        sim.advance(MINUTE / 6).await;
        assert_eq!((numbers(), sim.requests()), (vec![1, 1, 2], requests));

        gate.open();
        sim.settle().await;
        assert_eq!((numbers(), world.github.calls(EDIT).len()), (vec![1, 1, 2, 1, 1], 1));
    });
}

#[test]
fn a_comment_that_a_person_deleted_is_not_made_again() {
    for is_told in [false, true] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            let turn = world.ask(1).await;
            let deletion = world.github.delete(&world.github.posts()[0], "ann");
            if is_told {
                world.deliver(&deletion).await;
            }
            world.pause(&turn).await;
            world.answer(&turn, "Because.").await;
            assert_eq!((world.posted().len(), world.github.calls(EDIT).len()), (0, usize::from(!is_told)));
            assert_eq!(world.responses(1).await, ["deleted"]);
        });
    }
}
