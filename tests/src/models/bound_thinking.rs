//! Claude refuses thinking once anything that preceded it has changed. Turns go on with their history.

use everturn_fakes::Request;
use serde_json::json;

use super::rig::{CLAUDE, Rig, city_schema, thought_and, thought_and_call};
use crate::support::until;

fn thinking_blocks(request: &Request) -> usize {
    request.body["messages"].to_string().matches(r#""type":"thinking""#).count()
}

#[tokio::test]
async fn bound_thinking_is_sent_back_until_the_instructions_or_the_tools_change() {
    let rig = Rig::start().await;
    rig.model().respond_with(|_| thought_and("Yes."));
    let mut agent = json!({"model": CLAUDE, "instructions": "Be brief.", "tools": ["archive"]});
    rig.declare("c", agent.clone()).await;
    rig.model().script(thought_and_call("archive"));
    rig.say("c", "First.").await;
    rig.say("c", "Second.").await;
    assert_eq!(thinking_blocks(&rig.last_request()), 2, "a large result changed the prefix");

    // The last change goes back to the first prefix, but the thinking between is of other prefixes.
    for (field, value) in [
        ("instructions", json!("Be long.")),
        ("tools", json!(["archive", "weather"])),
        ("tools", json!(["archive"])),
        ("instructions", json!("Be brief.")),
    ] {
        agent[field] = value;
        rig.declare("c", agent.clone()).await;
        rig.say("c", "After a change.").await;
        rig.say("c", "And again.").await;
        let request = rig.last_request();
        assert_eq!(request.messages[0].1, "First.");
        assert!(thinking_blocks(&request) >= 1, "the newest thinking is still valid");
    }
    rig.assert_nothing_was_refused();
}

#[tokio::test]
async fn bound_thinking_survives_a_compaction() {
    let rig = Rig::start().await;
    rig.model().respond_with(|_| thought_and("Yes."));
    rig.declare("c", json!({"model": CLAUDE, "context_window": 4000})).await;
    rig.say("c", "First.").await;
    until("a summary to replace the first message", async || {
        rig.say("c", &"More words. ".repeat(100)).await;
        let events = rig.api().each("streams/conversations/c?limit=1000", "type").await;
        events.iter().any(|kind| kind.as_str().unwrap().ends_with("compaction-settled")).then_some(())
    })
    .await;
    rig.say("c", "After.").await;
    rig.say("c", "Last.").await;
    let request = rig.last_request();
    assert!(request.messages.iter().all(|(_, text)| text != "First."));
    assert!(thinking_blocks(&request) >= 1, "the thinking since the summary is still valid");
    rig.assert_nothing_was_refused();
}

#[tokio::test]
async fn bound_thinking_survives_a_reply_that_fails_its_schema() {
    let rig = Rig::start().await;
    rig.model().respond_with(|_| thought_and(r#"{"city": "Oslo"}"#));
    rig.declare("c", json!({"model": CLAUDE, "response_schema": city_schema(), "tools": ["weather"]})).await;
    rig.say("c", "First.").await;
    rig.model().script(thought_and("Oslo, I think."));
    rig.model().script(thought_and_call("weather"));
    rig.say("c", "Second.").await;
    rig.say("c", "Third.").await;
    assert_eq!(rig.last_request().messages[0].1, "First.");
    rig.assert_nothing_was_refused();
}

#[tokio::test]
async fn a_binding_model_under_an_unknown_name_is_refused_only_once() {
    let rig = Rig::start().await;
    rig.model().deploy("ours", "claude-opus-5-5");
    rig.model().respond_with(|_| thought_and("Yes."));
    for instructions in ["One.", "Two.", "Three.", "Four."] {
        rig.declare("c", json!({"model": "anthropic/ours", "instructions": instructions})).await;
        rig.say("c", instructions).await;
    }
    assert_eq!(rig.last_request().messages.len(), 7);
    assert_eq!(rig.refusals().len(), 1, "{:#?}", rig.refusals());
}
