use everturn_contracts::limits;
use everturn_contracts::{
    agent::Agent,
    approval::{Reason, Verdict},
    calls::{Refused, Resolved, ToolCall},
    conversation::{CancelRequested, Message, Policy, Principal, PrincipalSet},
    egress::{Action, Egress, Rule},
    model::Finish,
    mounts::{Function, Listing, Mounted, Unmounted},
    tool::{Kind, Tool},
    turns::Status,
};
use everturn_sdk::{
    Outcome, Settled,
    system::DefinitionDeleted,
    testkit::{crash_at_every_step, simulate},
};
use serde_json::json;

use crate::world::{Act, MINUTE, SECOND, World, call, error_code, operator, tool};

async fn with_refunds<'a>(sim: &'a everturn_sdk::testkit::Sim, refund: Tool) -> World<'a> {
    let world = World::new(sim).await;
    world.equip(Agent::default(), [("refund", refund)]).await;
    world
}

async fn refusals(world: &World<'_>) -> Vec<String> {
    world
        .sim
        .events::<Refused>(&world.stream)
        .await
        .into_iter()
        .map(|refused| refused.event.error.code)
        .collect()
}

fn offered(world: &World) -> Vec<String> {
    world
        .model
        .prompts
        .lock()
        .last()
        .unwrap()
        .functions
        .iter()
        .map(|function| function.name.clone())
        .collect()
}

#[test]
fn calls_run_in_parallel_and_their_results_go_back_in_order() {
    simulate(async |sim| {
        let world = with_refunds(sim, tool()).await;
        let calls =
            vec![("refund", r#"{"takes": 8, "bytes": 1}"#), ("refund", r#"{"takes": 7, "bytes": 2}"#)];
        world.script([Act::Call("One moment.", calls, Finish::Stop)]);
        let turn = world.ask(Message::new("go")).await;
        assert_eq!(world.last_prompt(), ["go", "One moment.", "refund -> r", "refund -> rr"]);
        assert_eq!(turn.text, "One moment.\n\nre: refund -> rr");
        assert_eq!(
            (turn.ended_at.unwrap().since(turn.created_at).as_secs(), turn.usage.unwrap().total()),
            (9, 10)
        );
    });
}

#[test]
fn a_tool_runs_at_most_once_and_the_turn_ends_wherever_the_worker_crashes() {
    crash_at_every_step(async |sim| {
        let world = with_refunds(sim, tool()).await;
        world.script([call("refund", r#"{"takes": 1}"#)]);
        assert_eq!(world.ask(Message::new("go")).await.status, Status::Succeeded);
        let results = world.last_prompt().iter().filter(|line| line.starts_with("refund ->")).count();
        assert!(world.performed() <= results && results <= 1);
    });
}

#[test]
fn a_bad_call_is_never_run_and_goes_back_as_an_error() {
    simulate(async |sim| {
        let parameters =
            json!({"properties": {"cents": {"type": "integer", "maximum": 100}}, "required": ["cents"]});
        let world = with_refunds(sim, Tool { parameters: Some(parameters), ..tool() }).await;
        let calls = vec![
            ("refund", r#"{"cents": 101}"#),
            ("refund", r#"{"cents": 1, "cents": 500}"#),
            ("refund", ""),
            ("refund", "[1]"),
            ("refund", "{cents"),
            ("refnud", "{}"),
            ("refund", r#"{"cents": 1}"#),
        ];
        world.script([Act::Call("", calls, Finish::Length)]);
        assert_eq!(world.ask(Message::new("go")).await.status, Status::Succeeded);
        assert_eq!(refusals(&world).await[4..], ["invalid_arguments", "tool_not_found", "arguments_cut"]);
        assert_eq!((world.performed(), world.last_prompt().len()), (0, 8));
        assert!(world.last_prompt()[1].contains("at /cents: 101 is greater than the maximum of 100"));
    });
}

#[test]
fn a_reply_with_thousands_of_calls_runs_only_the_first_ones() {
    simulate(async |sim| {
        let world = with_refunds(sim, tool()).await;
        world.script([Act::Call("", vec![("refund", "{}"); 5000], Finish::Stop)]);
        assert_eq!(world.ask(Message::new("go")).await.status, Status::Succeeded);
        assert_eq!(world.performed(), limits::CALLS_PER_STEP);
    });
}

#[test]
fn after_an_uncertain_call_the_tool_needs_a_person_until_an_operator_resolves_it() {
    simulate(async |sim| {
        let world = with_refunds(sim, Tool { user_may_approve: true, ..tool() }).await;
        world.script([call("refund", r#"{"times_out": true}"#), call("refund", "{}")]);
        world.ask(Message::new("go")).await;
        assert!(world.last_prompt()[1].contains("may or may not have taken effect"));
        let [first, second] = &sim.events::<ToolCall>(&world.stream).await[..] else { panic!() };
        let needed = second.event.approval.as_ref().unwrap();
        assert_eq!(
            (needed.reason, needed.user_may_approve, world.performed()),
            (Reason::EarlierCallUncertain, false, 1)
        );
        world.decide(&world.stream, second.offset, Verdict::Reject).await;

        let resolved = Resolved { call: first.offset, happened: false, result: None, by: operator() };
        sim.append(&world.stream, resolved).await;
        world.script([call("refund", "{}")]);
        assert_eq!(
            (world.ask(Message::new("again")).await.status, world.performed()),
            (Status::Succeeded, 2)
        );
        assert!(world.last_prompt().iter().any(|line| line.contains("it did not take effect")));
    });
}

#[test]
fn a_call_that_the_model_chose_before_it_heard_of_the_resolution_still_needs_a_person() {
    simulate(async |sim| {
        let world = with_refunds(sim, tool()).await;
        let slow = Act::Search { response: None, is_ended: true, then: Box::new(call("refund", "{}")) };
        world.script([call("refund", r#"{"times_out": true}"#), slow]);
        world.say("go").await;
        let call = world.last_tool_call(&world.stream).await.offset;
        sim.append(&world.stream, Resolved { call, happened: true, result: None, by: operator() }).await;
        sim.advance(MINUTE).await;
        assert!(world.last_tool_call(&world.stream).await.event.approval.is_some());
        assert_eq!(world.performed(), 1);
    });
}

#[test]
fn a_gated_call_that_is_cancelled_never_runs_and_the_conversation_goes_on() {
    for interrupts in [false, true] {
        simulate(async |sim| {
            let world = with_refunds(sim, Tool { approval: Some(true), ..tool() }).await;
            world.script([call("refund", "{}")]);
            let turn = world.say("go").await;
            let call = world.last_tool_call(&world.stream).await.offset;
            if !interrupts {
                sim.append(&world.stream, CancelRequested { turn }).await;
            }
            let policy = if interrupts { Policy::Interrupt } else { Policy::Queue };
            assert_eq!(world.ask(Message { policy, ..Message::new("hi") }).await.text, "re: hi");
            world.decide(&world.stream, call, Verdict::Approve).await;
            assert_eq!((world.turn(turn).await.status, world.performed()), (Status::Cancelled, 0));
            assert!(world.last_prompt()[1].contains("was not run"));
        });
    }
}

#[test]
fn a_call_that_outlives_its_cancelled_turn_is_doubted_until_the_model_hears_its_result() {
    simulate(async |sim| {
        let world = with_refunds(sim, tool()).await;
        world.script([call("refund", r#"{"takes": 100}"#), call("refund", "{}")]);
        let turn = world.say("go").await;
        sim.append(&world.stream, CancelRequested { turn }).await;
        assert_eq!(world.turn(turn).await.status, Status::Cancelled);
        world.say("again").await;
        assert!(world.last_prompt()[1].contains("may have taken effect"));
        sim.advance(2 * MINUTE).await;
        world.decide(&world.stream, world.last_tool_call(&world.stream).await.offset, Verdict::Reject).await;
        assert!(world.last_prompt().last().unwrap().contains("refund has succeeded"));
        assert_eq!(world.performed(), 1);
    });
}

#[test]
fn a_turn_that_fails_after_a_call_leaves_that_call_in_the_history() {
    simulate(async |sim| {
        let world = with_refunds(sim, tool()).await;
        let error = everturn_agent::model::ModelError::Permanent {
            code: "model_unauthorized",
            message: String::new(),
        };
        world.script([call("refund", "{}"), Act::Fail(error)]);
        assert_eq!(error_code(&world.ask(Message::new("go")).await), "model_unauthorized");
        world.ask(Message::new("well?")).await;
        assert_eq!(world.last_prompt(), ["go", "refund -> done", "well?"]);
    });
}

#[test]
fn a_call_that_no_host_takes_ends_by_itself() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.equip(Agent::default(), [("orphan", tool())]).await;
        world.script([call("orphan", "{}")]);
        let turn = world.say("go").await;
        sim.crash_for(21 * MINUTE).await;
        sim.advance(2 * SECOND).await;
        assert!(world.turn(turn).await.text.contains("tool_unavailable"));
    });
}

#[test]
fn a_host_that_is_late_with_a_known_result_is_heard_before_the_call_is_called_uncertain() {
    for (takes, result) in [(650, "done"), (700, "uncertain")] {
        simulate(async |sim| {
            let world = with_refunds(sim, Tool { timeout_seconds: Some(1), ..tool() }).await;
            world.script([call("refund", format!(r#"{{"takes": {takes}}}"#).leak())]);
            let turn = world.say("go").await;
            sim.advance(15 * MINUTE).await;
            assert!(world.turn(turn).await.text.contains(result));
        });
    }
}

#[test]
fn a_large_result_is_cut_to_fit_with_a_way_to_read_on() {
    for (context_window, shown) in [(None, limits::EXCERPT_BYTES), (Some(2000), 2000)] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            world.equip(Agent { context_window, ..Agent::default() }, [("refund", tool())]).await;
            world.script([call("refund", r#"{"bytes": 4000000}"#)]);
            assert_eq!(world.ask(Message::new("go")).await.status, Status::Succeeded);
            let result = sim.events::<Settled<ToolCall>>(&world.stream).await[0].offset;
            let way = format!(
                r#"of 4000000 bytes. To read on, call read_result with {{"result": {result}, "from": {shown}}}.]"#
            );
            assert!(world.last_prompt()[1].ends_with(&way) && world.last_prompt()[1].len() < shown + 200);
            assert_eq!(
                (offered(&world), world.calls()),
                (["refund", "read_result"].map(String::from).into(), 2)
            );
        });
    }
}

#[test]
fn a_mount_hides_the_projects_tool_and_a_late_revocation_spares_a_newer_mount() {
    simulate(async |sim| {
        let world = with_refunds(sim, tool()).await;
        let mount = async |name: &str| {
            sim.append(&world.stream, Mounted { name: name.to_owned(), tool: tool() }).await
        };
        let unmount =
            async |revision| sim.append(&world.stream, Unmounted { name: "own".to_owned(), revision }).await;
        let (old, new, refund) = (mount("own").await, mount("own").await, mount("refund").await);
        unmount(old).await;
        world.script([call("refund", "{}")]);
        world.ask(Message::new("go")).await;
        assert_eq!(offered(&world), ["refund", "own", "read_result"]);
        assert_eq!(
            world.host.performed.lock()[0].target.tool().map(|it| (it.is_mounted, it.revision)),
            Some((true, refund))
        );
        unmount(new).await;
        world.ask(Message::new("go")).await;
        assert_eq!(offered(&world), ["refund", "read_result"]);
    });
}

#[test]
fn a_revoked_tool_is_neither_offered_nor_run() {
    simulate(async |sim| {
        let world = with_refunds(sim, tool()).await;
        sim.append(&sim.stream("tools/refund"), DefinitionDeleted {}).await;
        world.script([call("refund", "{}")]);
        world.ask(Message::new("go")).await;
        assert_eq!((offered(&world).len(), refusals(&world).await), (0, vec!["tool_not_found".to_owned()]));
    });
}

#[test]
fn egress_rules_deny_or_hold_a_call_and_a_chosen_address_needs_one() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.equip(Agent::default(), [("refund", tool()), ("get", Tool::of_kind(Kind::Fetch))]).await;
        let rule =
            |action, host: &str| Rule { action, host: host.to_owned(), methods: Vec::new(), path: None };
        let rules = vec![
            rule(Action::Deny, "tool.test"),
            rule(Action::Hold, "held.test"),
            rule(Action::Allow, "open.test"),
        ];
        sim.append(&sim.stream("egress/rules"), Egress { rules }).await;
        let calls = vec![
            ("refund", "{}"),
            ("get", r#"{"url": "https://other.test"}"#),
            ("get", r#"{"url": "https://open.test", "headers": {"Everturn-Signature": "x"}}"#),
            ("get", r#"{"url": "https://open.test"}"#),
            ("get", r#"{"url": "https://HELD.test./x"}"#),
        ];
        world.script([Act::Call("", calls, Finish::Stop)]);
        world.say("go").await;
        assert_eq!(refusals(&world).await, ["egress_denied", "egress_denied", "invalid_arguments"]);
        let held = world.last_tool_call(&world.stream).await.event.approval.unwrap();
        assert_eq!((held.reason, world.performed()), (Reason::EgressRule, 1));
    });
}

#[test]
fn a_call_carries_the_conversations_principal_whatever_a_message_says() {
    simulate(async |sim| {
        let world = with_refunds(sim, tool()).await;
        let user = |user: &str| Principal { tenant: None, user: user.to_owned() };
        for name in ["first", "second"] {
            sim.append(&world.stream, PrincipalSet { principal: user(name) }).await;
        }
        world.script([call("refund", r#"{"principal": "model"}"#)]);
        world.ask(Message { principal: Some(user("third")), ..Message::new("go") }).await;
        assert_eq!(world.host.performed.lock()[0].principal, Some(user("first")));
    });
}

#[test]
fn a_server_is_listed_once_and_one_that_does_not_answer_is_left_out_of_that_turn() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.equip(Agent::default(), [("shop", Tool { kind: Kind::Mcp, ..tool() })]).await;
        let turn = world.say("one").await;
        sim.advance(2 * MINUTE).await;
        assert_eq!(world.turn(turn).await.text, "re: one");
        assert!(world.last_prompt()[0].contains("shop are unavailable"));
        assert_eq!(world.turn(turn).await.warnings[0].code, "tool_unavailable");

        world.say("two").await;
        let request = sim.events::<Listing>(&world.stream).await[1].offset;
        let function = |name: &str| Function {
            name: name.to_owned(),
            description: String::new(),
            parameters: json!({}),
        };
        let outcome = Outcome::Succeeded(vec![function("find"), function("a.b"), function("a/b")]);
        sim.append(&world.stream, Settled::<Listing> { request, attempt: 1, outcome }).await;
        world.ask(Message::new("three")).await;
        let names = offered(&world);
        assert!(
            names[0] == "shop__find" && names[1] != names[2] && names[2].starts_with("shop__a_b_"),
            "{names:?}"
        );
        assert!(world.last_prompt().iter().any(|line| line.contains("unavailable are back")));
        assert_eq!(sim.events::<Listing>(&world.stream).await.len(), 2);
    });
}
