//! Calls that a guard holds, and arguments that a guard or an approver has changed.

use everturn_contracts::{
    approval::{Decided, Decider, Verdict},
    calls::ToolCall,
    guard::CallPassed,
};
use everturn_sdk::testkit::simulate;
use serde_json::{Value, json};

use crate::world::{MINUTE, World, gist};

fn passed(call: u64, arguments: Value) -> CallPassed {
    serde_json::from_value(json!({"call": call, "arguments": arguments})).unwrap()
}

#[test]
fn a_scripts_calls_wait_for_the_agents_guards_and_are_sent_as_a_guard_rewrote_them() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.refund(json!({})).await;
        let script = json!({"kind": "script", "source": "return tools.refund({cents: 900})", "capabilities": ["refund"]});
        let mut job = world.declare("job", script, json!({})).await;
        let guards =
            json!([{"tool": "limits", "on": "call"}, {"tool": "other", "on": "call", "tools": ["mail"]}]);
        job.handling.inner_guards = serde_json::from_value(guards).unwrap();
        let job = world.request(&job).await;
        sim.advance(MINUTE).await;
        let made = sim.events::<ToolCall>(&world.stream).await.pop().unwrap();
        assert_eq!((made.event.handling.guards, world.requests().len()), (vec!["limits".to_owned()], 0));
        sim.append(&world.stream, passed(made.offset, json!({"cents": 50}))).await;
        assert_eq!(gist(world.ended(job).await), r#"{"cents":50}"#);
    });
}

#[test]
fn every_kind_of_tool_gets_the_arguments_that_an_approver_has_edited() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let parameters = json!({"properties": {"id": {}}});
        for (tool, wanted) in [
            (json!({"kind": "http", "url": "https://shop.example/"}), r#"{"id":2,"cents":5}"#),
            (
                json!({"kind": "http", "url": "https://shop.example/{id}", "parameters": parameters}),
                r#"{"cents":5}"#,
            ),
            (json!({"kind": "script", "source": "return args"}), r#"{"id":2,"cents":5}"#),
        ] {
            let mut call = world.declare("pay", tool, json!({"id": 1, "cents": 900})).await;
            let expires_at = sim.journal().host().now() + 60 * MINUTE;
            call.approval =
                serde_json::from_value(json!({"reason": "tool", "expires_at": expires_at})).unwrap();
            let (call, by) = (world.request(&call).await, Decider { token: "admin".to_owned(), user: None });
            let arguments = serde_json::from_str(r#"{"id":2,"cents":5}"#).unwrap();
            sim.append(
                &world.stream,
                Decided { call, verdict: Verdict::Approve, by, comment: None, arguments },
            )
            .await;
            assert_eq!(gist(world.ended(call).await), wanted);
        }
        assert_eq!(world.requests()[1].url.path(), "/2");
    });
}
