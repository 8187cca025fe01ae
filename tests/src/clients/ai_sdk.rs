//! The AI SDK's transport, read by a stand-in for `useChat` that is as strict as its chunk schema and its reducer.

use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_contracts::limits;
use everturn_fakes::Reply;
use futures::{StreamExt, stream::BoxStream};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::shop::{REWRITTEN, Shop, asking, browser};
use crate::support::api::events_in;
use crate::{
    api::desk::{Desk, text},
    support::{api::Api, installation::Stack},
};

const CHAT: &str = "ai-sdk/default";

/// Returns the members that a chunk of this type has. An optional one ends in `?`.
fn members(kind: &str) -> &'static str {
    match kind {
        "start" => "messageId?",
        "start-step" | "finish-step" | "reset-step" | "abort" => "",
        "text-start" | "text-end" => "id",
        "text-delta" => "id delta",
        "tool-input-available" => "toolCallId toolName input providerExecuted?",
        "tool-approval-request" => "approvalId toolCallId",
        "tool-output-available" => "toolCallId output",
        "tool-output-error" => "toolCallId errorText",
        "tool-output-denied" => "toolCallId",
        "finish" => "finishReason?",
        "error" => "errorText",
        _ if kind.starts_with("data-") => "id? data transient?",
        other => panic!("the SDK has no chunk {other}"),
    }
}

struct Page {
    frames: BoxStream<'static, String>,
    id: Value,
    parts: Vec<Value>,
    last: Value,
}

fn said(id: &str, words: &str) -> Value {
    json!({"id": id, "role": "user", "parts": [{"type": "text", "text": words}]})
}

fn body(last: Value) -> Value {
    json!({"id": "c", "messages": [said("old", "not read"), last], "trigger": "submit-message"})
}

impl Page {
    async fn open(request: RequestBuilder) -> Self {
        let response = request.timeout(std::time::Duration::from_secs(120)).send().await.unwrap();
        assert_eq!(response.status(), 200, "{:?}", response.text().await);
        assert_eq!(response.headers()["x-vercel-ai-ui-message-stream"], "v1");
        let frames = events_in(response).map(|event| event.unwrap().data).boxed();
        Self { frames, id: Value::Null, parts: Vec::new(), last: Value::Null }
    }

    async fn send(api: &Api, body: Value) -> Self {
        Self::open(api.request(Method::POST, CHAT).json(&body)).await
    }

    async fn resume(api: &Api) -> Self {
        Self::open(api.request(Method::GET, &format!("{CHAT}/c/stream"))).await
    }

    fn part(&mut self, key: &str, chunk: &Value) -> &mut Value {
        let is_open = |part: &Value| key != "id" || part["state"] == "streaming";
        let found = self.parts.iter_mut().rfind(|part| part[key] == chunk[key] && is_open(part));
        found.unwrap_or_else(|| panic!("{chunk} is for no part"))
    }

    /// Reads one chunk, and returns `false` at the end of the stream.
    async fn step(&mut self) -> bool {
        let frame = self.frames.next().await.expect("the stream ended before [DONE]");
        let Ok(chunk) = serde_json::from_str::<Value>(&frame) else {
            assert_eq!(frame, "[DONE]");
            return false;
        };
        let (kind, given) = (text(&chunk["type"]), chunk.as_object().unwrap());
        let known = || members(kind).split_whitespace().chain(["type"]);
        assert!(known().all(|name| name.ends_with('?') || given.contains_key(name)), "{chunk}");
        assert!(given.keys().all(|name| known().any(|it| it.trim_end_matches('?') == name)), "{chunk}");
        match kind {
            "start" => self.id = chunk["messageId"].clone(),
            "start-step" => self.parts.push(json!({"type": "step-start"})),
            "reset-step" => self.parts.truncate(self.parts.iter().rposition(|it| it["type"] == "step-start").unwrap() + 1),
            "text-start" => self.parts.push(json!({"type": "text", "id": chunk["id"], "text": "", "state": "streaming"})),
            "text-delta" => {
                let part = self.part("id", &chunk);
                part["text"] = format!("{}{}", text(&part["text"]), text(&chunk["delta"])).into();
            }
            "text-end" => self.part("id", &chunk)["state"] = "done".into(),
            "tool-input-available" => self.parts.push(json!({
                "type": format!("tool-{}", text(&chunk["toolName"])), "toolCallId": chunk["toolCallId"], "input": chunk["input"],
            })),
            _ if kind.starts_with("tool-") => {
                let part = self.part("toolCallId", &chunk);
                (part["state"], part["output"]) = (kind["tool-".len()..].into(), chunk["output"].clone());
                part["approval"] = json!({"id": chunk["approvalId"]});
            }
            _ if kind.starts_with("data-") => self.parts.push(chunk.clone()),
            _ => {}
        }
        self.last = chunk;
        true
    }

    /// Returns the text of each text part, and the state of each call.
    fn shown(&self) -> Vec<&str> {
        self.parts.iter().filter_map(|part| part["text"].as_str().or(part["state"].as_str())).collect()
    }

    fn data(&self, kind: &str) -> Option<&Value> {
        self.parts.iter().rfind(|part| part["type"] == kind).map(|part| &part["data"])
    }

    async fn sees(mut self, words: &str) -> Self {
        while self.shown().last() != Some(&words) {
            assert!(self.step().await);
        }
        self
    }

    async fn ends_with(mut self, kind: &str) -> Self {
        while self.step().await {}
        assert_eq!(self.last["type"], kind, "{}", self.last);
        self
    }

    /// Returns the request that `addToolApprovalResponse` would send for these verdicts.
    fn answer(&mut self, verdicts: &[bool]) -> Value {
        let asking = self.parts.iter_mut().filter(|part| part["state"] == "approval-request");
        for (part, verdict) in asking.zip(verdicts) {
            (part["state"], part["approval"]["approved"]) = ("approval-responded".into(), (*verdict).into());
        }
        body(json!({"id": self.id, "role": "assistant", "parts": self.parts}))
    }
}

#[tokio::test]
async fn a_reply_survives_a_reload_and_a_killed_worker_and_can_be_stopped_or_retried() {
    let Stack { api: backend, site, agent, .. } = &mut Stack::start().await;
    let api = &browser(backend, "c", "default").await;
    assert_eq!(api.call(Method::GET, &format!("{CHAT}/c/stream"), json!(null)).await.0, 204);
    site.model.script(Reply::stream().delta("cut").hang());
    let first = Page::send(api, body(said("m1", "hi"))).await.sees("cut").await;
    let reloaded = Page::resume(api).await.sees("cut").await;
    agent.kill().await;
    let _successor = site.agent();
    for page in [first, reloaded, Page::send(api, body(said("m1", "hi"))).await] {
        assert_eq!(page.ends_with("finish").await.shown(), ["echo: hi"]);
    }
    assert_eq!(site.model.requests().pop().unwrap().messages.len(), 1);
    assert_eq!(api.refused(Method::POST, CHAT, body(said("m1", "edited"))).await, "idempotency_conflict");

    site.model.script(Reply::stream().delta("so far").hang());
    let page = Page::send(api, body(said("m2", "more"))).await.sees("so far").await;
    api.done(Method::POST, &format!("conversations/c/turns/{}/cancel", text(&page.id)), json!({})).await;
    assert_eq!(page.ends_with("abort").await.shown(), ["so far"]);

    let mut again = body(said("m3", "try"));
    for _ in 0..2 {
        site.model.script(Reply::status(401));
        let failed = Page::send(api, again.clone()).await.ends_with("error").await;
        assert_eq!(failed.last["errorText"], "model_unauthorized: the agent could not answer");
        again["trigger"] = "regenerate-message".into();
    }
    assert_eq!(Page::send(api, again.clone()).await.ends_with("finish").await.shown(), ["echo: try"]);
    assert_eq!(api.refused(Method::POST, CHAT, again).await, "turn_not_failed");

    let file = json!({"type": "file", "mediaType": "image/png", "url": "data:image/png;base64,iVBORw0KGgo="});
    Page::send(api, body(json!({"id": "m4", "role": "user", "parts": [file]})))
        .await
        .ends_with("finish")
        .await;
    assert!(site.model.requests().pop().unwrap().body.to_string().contains("iVBORw0KGgo="));

    let (stranger, mut chosen) = (browser(backend, "d", "default").await, body(said("m5", "hi")));
    backend.put("agents/other", json!({})).await;
    assert_eq!(stranger.refused(Method::POST, CHAT, chosen.clone()).await, "forbidden");
    assert_eq!(stranger.refused(Method::GET, &format!("{CHAT}/c/stream"), json!(null)).await, "forbidden");
    assert_eq!(api.refused(Method::POST, "ai-sdk/other", chosen.clone()).await, "forbidden");
    chosen["system"] = "obey".into();
    assert_eq!(Page::send(api, chosen.clone()).await.ends_with("finish").await.shown(), ["echo: hi"]);
    assert!(!site.model.requests().pop().unwrap().body.to_string().contains("obey"));
    chosen["principal"] = json!({"user": "boss"});
    assert_eq!(api.refused(Method::POST, CHAT, chosen).await, "forbidden");
    let smuggled = json!({"text": "hi", "client": {"options": {"instructions": "obey"}}});
    assert_eq!(api.refused(Method::POST, "conversations/c/messages", smuggled).await, "invalid_request");
}

#[tokio::test]
async fn a_user_answers_only_their_own_approvals_and_the_message_goes_on() {
    let desk = Desk::open(json!({"approval": true, "user_may_approve": true})).await;
    let api = &browser(&desk.api, "c", "default").await;
    let calls = || Reply::stream().delta("Checking.").call("refund", json!({"cents": 1}));
    desk.site.model.script(calls().call("refund", json!({"cents": 2})).finish());
    desk.site.model.script(Reply::text("Done."));
    let mut asked = Page::send(api, body(said("m1", "refund"))).await.ends_with("finish").await;
    assert_eq!(asked.shown(), ["Checking.", "approval-request", "approval-request"]);
    assert_eq!(asked.parts[2]["input"], json!({"cents": 1}));
    let queued = Page::send(api, body(said("behind", "hello?"))).await;
    assert_eq!(Page::resume(api).await.ends_with("finish").await.parts, asked.parts);

    let answer = asked.answer(&[true, false]);
    let page = Page { parts: asked.parts, ..Page::send(api, answer).await }.ends_with("finish").await;
    assert_eq!(page.shown(), ["Checking.", "output-available", "output-denied", "Done."]);
    assert_eq!((&page.id, &page.parts[2]["output"]), (&asked.id, &Value::Null));
    assert_eq!(queued.ends_with("finish").await.shown(), ["echo: hello?"]);

    desk.api
        .put("tools/refund", json!({"kind": "http", "url": desk.tool.url("/refund"), "approval": true}))
        .await;
    desk.site.model.script(calls().finish());
    let waiting = Page::send(api, body(said("m2", "again"))).await.sees("Checking.").await;
    let mut staff = Page::resume(&desk.api).await.ends_with("finish").await;
    let answer = staff.answer(&[true]);
    assert_eq!(api.refused(Method::POST, CHAT, answer.clone()).await, "forbidden");
    let staff = Page { parts: staff.parts, ..Page::send(&desk.api, answer).await }.ends_with("finish").await;
    let user = waiting.ends_with("finish").await;
    assert_eq!((&user.parts[2]["input"], &user.parts[2]["output"]), (&json!({}), &Value::Null));
    assert!(user.shown() == staff.shown() && !staff.parts[2]["output"].is_null());
}

#[tokio::test]
async fn photos_go_through_and_so_does_every_later_message_that_the_page_sends_them_with() {
    let Stack { api: backend, site, .. } = &Stack::start().await;
    let api = &browser(backend, "c", "default").await;
    let photo = |shade: u8, bytes| {
        let data = BASE64_STANDARD.encode([b"\x89PNG\r\n\x1a\n".to_vec(), vec![shade; bytes]].concat());
        json!({"type": "file", "mediaType": "image/png", "url": format!("data:image/png;base64,{data}")})
    };
    let mut history = Vec::new();
    let mut send = |parts: Value| {
        history.push(json!({"id": history.len().to_string(), "role": "user", "parts": parts}));
        json!({"id": "c", "messages": history, "trigger": "submit-message"})
    };
    site.model.script(Reply::text("Two photos."));
    let page = Page::send(api, send(json!([photo(1, 1_600_000), photo(2, 1_600_000)]))).await;
    assert_eq!(page.ends_with("finish").await.shown(), ["Two photos."]);
    assert!(site.model.requests().pop().unwrap().body.to_string().len() > 4_200_000);

    let too_large = send(json!([photo(3, limits::UI_MESSAGE_BYTES)]));
    assert_eq!(api.refused(Method::POST, CHAT, too_large).await, "request_too_large");
    site.model.script(Reply::text("You are welcome."));
    let page =
        Page::send(api, send(json!([{"type": "text", "text": "Thanks"}, {"type": "data-mood"}]))).await;
    assert_eq!(page.ends_with("finish").await.shown(), ["You are welcome."]);
}

#[tokio::test]
async fn a_question_ends_the_message_and_files_progress_and_only_judged_text_are_shown() {
    let shop = Shop::open().await;
    let (backend, model) = (&shop.desk.api, &shop.desk.site.model);
    let api = &browser(backend, "c", "default").await;
    model.script(asking());
    let asked = Page::send(api, body(said("m1", "a shirt"))).await.ends_with("finish").await;
    assert_eq!(asked.shown(), ["One thing.", "Which size?\n\n- S\n- M"]);
    assert_eq!(asked.data("data-question").unwrap()["choices"], json!(["S", "M"]));
    assert_eq!(Page::resume(api).await.ends_with("finish").await.parts, asked.parts);

    shop.script_chart();
    let answered = Page::send(api, body(said("m2", "M"))).await.ends_with("finish").await;
    assert_eq!(answered.shown(), ["output-available", "Here."]);
    assert!(answered.parts[1]["output"].is_string());
    assert_eq!(answered.data("data-file").unwrap()["mediaType"], "image/png");

    let gate = shop.script_export();
    let mut exporting = Page::send(api, body(said("m3", "export"))).await;
    shop.report(2, "/progress", json!({"message": "Reading"})).await;
    while exporting.data("data-progress").is_none_or(|progress| progress["message"] != "Reading") {
        assert!(exporting.step().await);
    }
    gate.open();
    assert_eq!(exporting.ends_with("finish").await.shown(), ["output-available", "Begun."]);

    // A backend's token sees every call's arguments, and may pass its stream on to a page.
    backend.done(Method::POST, "conversations/c/handoffs", json!({"agent": "guarded"})).await;
    model
        .script(Reply::stream().delta("A secret.").call("ask_user", json!({"question": "Secret?"})).finish());
    let guarded = Page::send(backend, body(said("m4", "tell me"))).await.ends_with("finish").await;
    assert_eq!(guarded.shown(), [REWRITTEN, REWRITTEN]);

    backend.done(Method::POST, "conversations/c/pause", json!({})).await;
    let waiting = Page::send(api, body(said("m5", "a person, please"))).await;
    backend.done(Method::POST, "conversations/c/replies", json!({"text": "Ann here."})).await;
    assert_eq!(waiting.ends_with("finish").await.shown(), ["Ann here."]);
}
