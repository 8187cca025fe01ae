//! Tests what an operator does in a customer's conversation.

use everturn_fakes::{FakeTool, Reply, ToolReply};
use reqwest::Method;
use serde_json::json;

use super::{
    Scene,
    browser::{ENTER, SELECT_ALL},
};

impl Scene {
    pub(super) async fn an_operator_takes_over_replies_as_a_person_and_hands_back_and_off(&self) {
        let (browser, api) = (&self.browser, &self.api);
        api.put("agents/cards", json!({"tools": ["ask_user"]})).await;
        api.ask("ticket", json!({"text": "Help", "principal": {"user": "ann"}})).await;
        self.go("conversations/ticket").await;
        browser.sees(".roles [aria-pressed=true]", "Reply as a person").await;
        browser.press(".controls [title^='Pause the agent']", "").await;
        browser.sees(".notices", "taken over").await;
        let turn = api.send("ticket", "A person, please").await;
        browser.write(".composer input:not([hidden])", "Bea").await;
        browser.write(".composer textarea", &format!("Here I am{ENTER}")).await;
        browser.sees(".person-reply", "Here I am").await;
        assert_eq!(api.reaches(&turn, "succeeded").await["text"], "Here I am");
        let last = api.get("conversations/ticket/messages").await["items"][3].take();
        assert_eq!((&last["role"], &last["person"]["name"]), (&json!("assistant"), &json!("Bea")));

        browser.press(".notices button", "Hand back").await;
        browser.lacks(".notices .notice").await;
        browser.press(".controls [title^='Hand off']", "").await;
        browser.write("dialog select", "cards").await;
        browser.press("dialog button", "Hand off").await;
        browser.sees(".aside", "Handed off to cards").await;
        self.model.script(Reply::call("ask_user", json!({"question": "Which card?", "choices": ["Visa"]})));
        browser.press(".roles button", "Write as the user").await;
        self.say("Charge me").await;
        browser.press(".question summary", "Answer as the user").await;
        browser.press(".question button", "Visa").await;
        browser.sees(".question .badge", "answered").await;
        browser.lacks(".progress").await;
    }

    pub(super) async fn an_operator_reads_a_guards_note_and_edits_a_call_and_a_reply(&self) {
        let (browser, api, guard) = (&self.browser, &self.api, FakeTool::start().await);
        guard.otherwise(ToolReply::ok(json!({"verdict": "ask", "reason": "That is a lot."}).to_string()));
        api.put("tools/judge", json!({"kind": "http", "url": guard.url("/judge")})).await;
        let guards = json!([{"tool": "judge", "on": "call"}, {"tool": "judge", "on": "reply"}]);
        api.put("agents/careful", json!({"tools": ["refund"], "guards": guards})).await;
        self.model.script(Reply::call("refund", json!({"cents": 900})));
        self.model.script(Reply::text("You get it all"));
        let made = self.tool.requests().len();
        api.done(Method::POST, "conversations/edits/messages", json!({"text": "Pay", "agent": "careful"}))
            .await;

        self.go("inbox").await;
        browser.sees(".item .notice", "That is a lot.").await;
        browser.press(".item button", "Edit").await;
        browser.write(".item textarea", &format!("{SELECT_ALL}{{")).await;
        browser.press(".item button", "Approve as edited").await;
        browser.sees(".item .notice", "not JSON").await;
        browser.write(".item textarea", r#""cents": 90}"#).await;
        browser.press(".item button", "Approve as edited").await;
        assert_eq!(self.tool.received(made + 1).await[made].body, r#"{"cents":90}"#);

        self.go("conversations/edits").await;
        browser.sees(".call .badge", "edited").await;
        browser.sees(".needs-person", "The agent's reply").await;
        browser.press(".needs-person button", "Edit").await;
        browser.write(".call textarea", &format!("{SELECT_ALL}You get a tenth")).await;
        browser.press(".call button", "Approve as edited").await;
        browser.sees(".ruling", "You get a tenth").await;
        assert_eq!(api.each("conversations/edits/messages", "text").await, ["Pay", "You get a tenth"]);
    }
}
