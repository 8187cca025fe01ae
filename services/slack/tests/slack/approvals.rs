//! These tests cover approvals, which are shown as buttons.

use everturn_contracts::{
    account,
    approval::{self, Asked, Decided, Decider, Needed, Reason, Verdict},
    audit::{self, Act},
    calls::ToolCall,
    conversation::{CancelRequested, Principal},
    turns::OpenTurns,
};
use everturn_fakes::slack::Fault;
use everturn_sdk::{
    Payload,
    testkit::{Sim, crash_at_every_step, simulate},
};
use serde_json::{Value, json};

use crate::world::{DAY, SECOND, Thread, UPDATE, World};

/// Returns a thread whose turn waits for an approval, and the call's offset.
async fn gated<'a>(sim: &'a Sim, approvers: &[&str], arguments: Value) -> (World<'a>, Thread, u64) {
    gated_with_note(sim, approvers, arguments, None).await
}

async fn gated_with_note<'a>(
    sim: &'a Sim,
    approvers: &[&str],
    arguments: Value,
    note: Option<&str>,
) -> (World<'a>, Thread, u64) {
    let world = World::with(sim, json!({"approvers": approvers})).await;
    let thread = world.mention("refund it").await;
    sim.advance(5 * SECOND).await;
    let needed = Needed {
        reason: Reason::Tool,
        expires_at: sim.now() + DAY,
        user_may_approve: true,
        note: note.map(str::to_owned),
    };
    let call = ToolCall { approval: Some(needed), ..world.call_of(&thread, "refund", arguments).await };
    let call = sim.append(&thread.stream, call).await;
    sim.append(&thread.stream, Asked { call, id: approval::id(&thread.stream, call) }).await;
    sim.advance(5 * SECOND).await;
    (world, thread, call)
}

async fn verdicts(sim: &Sim, thread: &Thread) -> Vec<(Verdict, Option<String>)> {
    let decided = sim.events::<Decided>(&thread.stream).await;
    decided.into_iter().map(|decided| (decided.event.verdict, decided.event.by.user)).collect()
}

fn has_buttons(world: &World) -> bool {
    world.slack.posts()[0].blocks.to_string().contains("\"button\"")
}

#[test]
fn whatever_crashes_the_first_approvers_click_wins_and_closes_the_question() {
    crash_at_every_step(async |sim| {
        let (world, thread, _) = gated(sim, &["UBOB", "UCAT"], json!({"to": "<!here>"})).await;
        let question = world.slack.posts().remove(0);
        assert_eq!(question.blocks[1]["text"]["text"], "```\n{\"to\":\"&lt;!here&gt;\"}\n```");
        for (label, user) in [("Reject", "UANN"), ("Approve", "UBOB"), ("Reject", "UCAT")] {
            world.store(&world.slack.click(&question, label, user)).await;
        }
        sim.advance(20 * SECOND).await;

        assert_eq!(verdicts(sim, &thread).await, [(Verdict::Approve, Some("slack:UBOB".to_owned()))]);
        let audited = sim.events::<Act>(&audit::stream(thread.stream.project()).unwrap()).await;
        let audited: Vec<_> = audited.iter().map(|act| (&*act.event.action, &*act.event.by.id)).collect();
        assert_eq!(audited, [("approve_call", "UBOB")]);
        assert_eq!(world.routed().await[1..], ["not_an_approver", "delivered", "approval_closed"]);
        assert_eq!(world.posted(), ["The call to `refund` was approved by <@UBOB>."]);
        assert!(!has_buttons(&world));
    });
}

#[test]
fn there_are_no_buttons_with_no_approvers_or_with_arguments_too_long_to_show() {
    for (approvers, arguments) in [(&[][..], json!({})), (&["UBOB"], json!({"text": "x".repeat(20_000)}))] {
        simulate(async |sim| {
            let (world, thread, call) = gated(sim, approvers, arguments).await;
            assert!(!has_buttons(&world));
            assert!(world.slack.posts()[0].blocks.to_string().contains(&approval::id(&thread.stream, call)));
        });
    }
}

#[test]
fn a_verdict_from_elsewhere_or_a_cancel_closes_the_question() {
    for is_cancelled in [false, true] {
        simulate(async |sim| {
            let (world, thread, call) = gated(sim, &["UBOB"], json!({})).await;
            let question = world.slack.posts().remove(0);
            if is_cancelled {
                let turn = *sim.state::<OpenTurns>(&thread.stream).await.0.keys().next().unwrap();
                sim.append(&thread.stream, CancelRequested { turn }).await;
            } else {
                let by = Decider { token: "admin".to_owned(), user: Some("slack:UBOB".to_owned()) };
                sim.append(
                    &thread.stream,
                    Decided { call, verdict: Verdict::Reject, by, comment: None, arguments: None },
                )
                .await;
            }
            world.deliver(&world.slack.click(&question, "Approve", "UBOB")).await;

            let ending = if is_cancelled { "cancelled" } else { "rejected" };
            assert_eq!(world.posted(), [format!("The call to `refund` was {ending}.")]);
            assert_eq!(world.routed().await[1], "approval_closed");
        });
    }
}

#[test]
fn an_approval_shows_the_guards_note_and_ends_with_the_arguments_in_force() {
    simulate(async |sim| {
        let note = format!("<!here> too much {}", "&".repeat(4000));
        let (world, thread, call) = gated_with_note(sim, &["UBOB"], json!({"cents": 900}), Some(&note)).await;
        assert!(world.slack.posts()[0].blocks.to_string().contains("approval: &lt;!here&gt; too much"));

        let by = Decider { token: "admin".to_owned(), user: None };
        let arguments = Some(Payload::new(&json!({"cents": 500})).unwrap());
        sim.append(&thread.stream, Decided { call, verdict: Verdict::Approve, by, comment: None, arguments })
            .await;
        sim.advance(5 * SECOND).await;
        let shown = world.slack.posts()[0].blocks.to_string();
        assert!(shown.contains("were changed") && shown.contains("500") && !shown.contains("900"), "{shown}");
    });
}

#[test]
fn a_click_counts_only_in_the_thread_that_waits_for_it() {
    simulate(async |sim| {
        let (world, thread, _) = gated(sim, &["UBOB"], json!({})).await;
        let mut click = world.slack.click(&world.slack.posts()[0], "Approve", "UBOB");
        click["message"]["thread_ts"] = world.mention("another").await.ts.into();
        world.deliver(&click).await;
        assert_eq!(verdicts(sim, &thread).await, []);
    });
}

#[test]
fn waiting_for_a_person_costs_nothing() {
    simulate(async |sim| {
        let (world, thread, _) = gated(sim, &["UBOB"], json!({})).await;
        sim.advance(120 * SECOND).await;
        let before = (sim.requests(), world.slack.calls(""));
        sim.advance(600 * SECOND).await;
        assert_eq!((sim.requests(), world.slack.calls("")), before);
        assert_eq!(world.slack.status("C1", &thread.ts), "");
    });
}

#[test]
fn a_question_that_cannot_be_closed_holds_up_no_reply() {
    for fault in [Fault::Hang, Fault::Status(500), Fault::RateLimited(600)] {
        simulate(async |sim| {
            let (world, thread, _) = gated(sim, &["UBOB"], json!({})).await;
            world.slack.fail_always(UPDATE, Some(fault));
            let turn = *sim.state::<OpenTurns>(&thread.stream).await.0.keys().next().unwrap();
            sim.append(&thread.stream, CancelRequested { turn }).await;
            world.follow_up(&thread, "UANN", "never mind").await;
            world.answer(&thread, "fine").await;
            sim.advance(2 * SECOND).await;
            assert_eq!(world.posted().last().unwrap(), "fine", "{fault:?}");
        });
    }
}

#[test]
fn the_link_to_connect_an_account_goes_to_its_user_and_never_to_the_thread() {
    simulate(async |sim| {
        let (world, thread, _) = gated(sim, &[], json!({})).await;
        let gated = sim.events::<ToolCall>(&thread.stream).await.remove(0).event;
        let principal = Some(Principal { tenant: None, user: "slack:UANN".to_owned() });
        let call = sim.append(&thread.stream, ToolCall { approval: None, principal, ..gated }).await;
        let request = account::Request {
            id: approval::id(&thread.stream, call),
            integration: "notes".to_owned(),
            url: Some("https://agents.example/connect/default/secret".to_owned()),
            shared: true,
            expires_at: sim.now() + DAY,
        };
        sim.append(&thread.stream, account::Needed { call, request }).await;
        sim.advance(20 * SECOND).await;

        let posts = world.slack.posts();
        assert!(posts[1].text.starts_with("I need your `notes` account") && posts[1].thread_ts.is_some());
        let with_link = posts.iter().filter(|post| post.text.contains("/connect/default/secret"));
        assert_eq!(Vec::from_iter(with_link.map(|post| post.channel.as_str())), ["UANN"]);
    });
}
