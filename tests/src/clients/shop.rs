//! A desk whose agents ask questions, export in the background, and have their replies rewritten by a guard.

use everturn_fakes::{FakeTool, Gate, Reply, ToolReply};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    api::desk::{Desk, holding},
    support::api::{Api, answer},
};

/// What the guard makes of every reply of the agent `guarded`.
pub const REWRITTEN: &str = "Rewritten.";
pub const PNG: &[u8] = b"\x89PNG\r\n\x1a\nchart";

pub struct Shop {
    pub desk: Desk,
    pub guard: FakeTool,
}

/// Returns a client with a chat token for this conversation and agent.
pub async fn browser(api: &Api, conversation: &str, agent: &str) -> Api {
    let wanted = json!({"scope": "chat", "conversation": conversation, "agent": agent});
    holding(api, &api.done(Method::POST, "tokens", wanted).await)
}

pub fn asking() -> Reply {
    Reply::stream()
        .delta("One thing.")
        .call("ask_user", json!({"question": "Which size?", "choices": ["S", "M"]}))
        .finish()
}

pub fn rewrite() -> ToolReply {
    ToolReply::ok(json!({"verdict": "rewrite", "text": REWRITTEN}).to_string())
}

impl Shop {
    pub async fn open() -> Self {
        let (desk, guard) =
            (Desk::open(json!({"approval": true, "user_may_approve": true})).await, FakeTool::start().await);
        guard.otherwise(rewrite());
        let http = |url: String, mut tool: Value| {
            (tool["kind"], tool["url"]) = ("http".into(), url.into());
            tool
        };
        for (path, definition) in [
            ("tools/check", http(guard.url("/"), json!({}))),
            ("tools/chart", http(desk.tool.url("/"), json!({"show_result": true}))),
            ("tools/export", http(desk.tool.url("/"), json!({"background": true, "show_result": true}))),
            ("agents/default", json!({"tools": ["refund", "ask_user", "chart", "export"]})),
            ("agents/guarded", json!({"tools": ["ask_user"], "guards": [{"tool": "check", "on": "reply"}]})),
        ] {
            desk.api.put(path, definition).await;
        }
        Self { desk, guard }
    }

    /// Makes the model call `chart`, which gives an image, and then say `Here.`
    pub fn script_chart(&self) {
        self.desk.tool.script([ToolReply::ok(PNG).with_header("content-type", "image/png")]);
        self.desk.site.model.script(Reply::call("chart", json!({"of": "sales"})));
        self.desk.site.model.script(Reply::text("Here."));
    }

    /// Makes the model call `export`, whose job reports later, and then say `Begun.` once the gate opens.
    pub fn script_export(&self) -> Gate {
        let gate = Gate::new();
        self.desk.tool.script([ToolReply::status(202, "")]);
        self.desk.site.model.script(Reply::call("export", json!({})));
        self.desk.site.model.script(Reply::stream().wait(&gate).delta("Begun.").finish());
        gate
    }

    /// Reports as the job of the tool's `number`th request. `route` follows its callback's address.
    pub async fn report(&self, number: usize, route: &str, report: Value) {
        let (request, api) = (self.desk.tool.received(number).await.remove(number - 1), &self.desk.api);
        let (_, rest) = request.header("everturn-callback").unwrap().split_once("/callbacks/").unwrap();
        let (status, answer) =
            answer(api.http.post(format!("{}/callbacks/{rest}{route}", api.url)).json(&report)).await;
        assert!(status < 300, "{answer}");
    }
}
