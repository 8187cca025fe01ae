//! AG-UI, read by a page that keeps its messages as the protocol's clients do. Its makers' models check all that passes.

use std::{collections::BTreeSet, path::Path};

use everturn_fakes::Reply;
use futures::{StreamExt, stream::BoxStream};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::process::Command;

use super::shop::{REWRITTEN, Shop, asking, browser};
use crate::{
    api::desk::text,
    support::{
        api::{Api, events_in},
        installation::Stack,
        python::python,
    },
};

struct Page {
    api: Api,
    agent: &'static str,
    thread: &'static str,
    messages: Vec<Value>,
    frames: BoxStream<'static, String>,
    /// The texts and the calls that have started and not ended.
    open: BTreeSet<String>,
    inputs: Vec<Value>,
    events: Vec<Value>,
}

impl Page {
    async fn new(backend: &Api, thread: &'static str, agent: &'static str) -> Self {
        let (api, frames) = (browser(backend, thread, agent).await, futures::stream::empty().boxed());
        let (messages, open, inputs, events) = Default::default();
        Self { api, agent, thread, messages, frames, open, inputs, events }
    }

    fn input(&self, resume: Value) -> Value {
        json!({
            "threadId": self.thread, "runId": format!("run-{}", self.inputs.len()), "messages": self.messages,
            "state": {}, "tools": [], "context": [], "forwardedProps": {}, "resume": resume,
        })
    }

    async fn run(&mut self, resume: Value) -> &mut Self {
        let input = self.input(resume);
        let request = self.api.request(Method::POST, &format!("ag-ui/{}", self.agent)).json(&input);
        let response = request.timeout(std::time::Duration::from_secs(120)).send().await.unwrap();
        assert_eq!(response.status(), 200, "{:?}", response.text().await);
        self.frames = events_in(response).map(|event| event.unwrap().data).boxed();
        let started = self.step().await;
        assert_eq!((&started["type"], &started["runId"]), (&json!("RUN_STARTED"), &input["runId"]));
        self.inputs.push(input);
        self
    }

    async fn say(&mut self, content: impl Into<Value>) -> &mut Self {
        self.messages.push(
            json!({"id": format!("m{}", self.inputs.len()), "role": "user", "content": content.into()}),
        );
        self.run(json!([])).await
    }

    async fn step(&mut self) -> Value {
        let event: Value =
            serde_json::from_str(&self.frames.next().await.expect("the run did not end")).unwrap();
        let id = event["messageId"].as_str().or(event["toolCallId"].as_str()).unwrap_or_default().to_owned();
        let append = |to: &mut Value| *to = format!("{}{}", text(to), text(&event["delta"])).into();
        let kind = text(&event["type"]);
        assert!(!kind.ends_with("_START") || self.open.insert(id.clone()), "{event}");
        assert!(!kind.ends_with("_END") || self.open.remove(&id), "{event}");
        match kind {
            "MESSAGES_SNAPSHOT" => self.messages.clone_from(event["messages"].as_array().unwrap()),
            "TEXT_MESSAGE_START" => self.messages.push(json!({"id": id, "role": "assistant", "content": ""})),
            "TEXT_MESSAGE_CONTENT" => {
                append(&mut self.messages.iter_mut().find(|it| it["id"] == id).unwrap()["content"])
            }
            "TOOL_CALL_START" => {
                let call = json!({"id": id, "type": "function", "function": {"name": event["toolCallName"], "arguments": ""}});
                self.messages
                    .push(json!({"id": event["parentMessageId"], "role": "assistant", "toolCalls": [call]}));
            }
            "TOOL_CALL_ARGS" => {
                append(&mut self.messages.last_mut().unwrap()["toolCalls"][0]["function"]["arguments"])
            }
            "TOOL_CALL_RESULT" => {
                assert!(
                    self.messages.iter().any(|it| it["toolCalls"][0]["id"] == event["toolCallId"]),
                    "{event}"
                );
                self.messages.push(json!({"id": id, "role": "tool", "toolCallId": event["toolCallId"], "content": event["content"]}));
            }
            _ => {}
        }
        let ids = BTreeSet::from_iter(self.messages.iter().map(|message| text(&message["id"])));
        assert_eq!(ids.len(), self.messages.len(), "{event} repeats an id");
        self.events.push(event.clone());
        event
    }

    async fn until(&mut self, kind: &str) -> Value {
        loop {
            let event = self.step().await;
            if event["type"] == kind {
                return event;
            }
        }
    }

    /// Reads the run to its end, and returns its outcome.
    async fn outcome(&mut self) -> Value {
        let finished = self.until("RUN_FINISHED").await;
        assert!(self.open.is_empty() && self.frames.next().await.is_none());
        finished["outcome"].clone()
    }

    /// Returns the last messages: the text of each, or the tool that it calls.
    fn last(&self, count: usize) -> Vec<&str> {
        let last = self.messages[self.messages.len().saturating_sub(count)..].iter();
        last.map(|it| {
            it["content"].as_str().or(it["toolCalls"][0]["function"]["name"].as_str()).unwrap_or("(parts)")
        })
        .collect()
    }

    /// Has the makers' models check all that was sent and got, and returns the types of the events.
    async fn checked(&self) -> String {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("clients/ag_ui");
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, json!({"inputs": self.inputs, "events": self.events}).to_string()).unwrap();
        let mut check = Command::new(python("ag-ui", &folder.join("requirements.txt")).await);
        let output = check.arg(folder.join("check.py")).arg(file.path()).output().await.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

fn resolved(interrupt: &Value, payload: Value) -> Value {
    json!({"interruptId": interrupt["id"], "status": "resolved", "payload": payload})
}

#[tokio::test]
async fn a_run_survives_a_killed_worker_and_a_reload_and_reports_a_failure_and_a_cancel() {
    let Stack { api: backend, site, agent, .. } = &mut Stack::start().await;
    let page = &mut Page::new(backend, "c", "default").await;
    assert_eq!(page.run(json!([])).await.outcome().await, json!({"type": "success"}));
    let image = json!({"type": "image", "source": {"type": "data", "mimeType": "image/png", "value": "iVBORw0KGgo="}});
    site.model.script(Reply::text("A photo."));
    page.say(json!([{"type": "text", "text": "Look"}, image])).await.outcome().await;
    assert!(site.model.requests()[0].body.to_string().contains("iVBORw0KGgo="));

    site.model.script(Reply::stream().delta("cut").hang());
    page.say("hi").await.until("TEXT_MESSAGE_CONTENT").await;
    let reloaded = &mut Page::new(backend, "c", "default").await;
    reloaded.run(json!([])).await.until("TEXT_MESSAGE_CONTENT").await;
    agent.kill().await;
    let _successor = site.agent();
    for page in [&mut *page, &mut *reloaded] {
        assert_eq!(page.outcome().await, json!({"type": "success"}));
        assert_eq!(
            (page.last(9), &page.messages[2]["id"]),
            (vec!["Look", "A photo.", "hi", "echo: hi"], &json!("m2"))
        );
    }

    site.model.script(Reply::stream().delta("so far").hang());
    page.say("more").await.until("TEXT_MESSAGE_CONTENT").await;
    let turn = backend.each("conversations/c/turns?status=running", "id").await.remove(0);
    page.api.done(Method::POST, &format!("conversations/c/turns/{}/cancel", text(&turn)), json!({})).await;
    assert_eq!((page.outcome().await, page.last(1)), (json!({"type": "cancelled"}), vec!["so far"]));

    site.model.script(Reply::status(401));
    let failed = page.say("again").await.until("RUN_ERROR").await;
    assert_eq!(
        failed,
        json!({"type": "RUN_ERROR", "code": "model_unauthorized", "message": "the agent could not answer"})
    );
    for (member, value, code) in [
        ("threadId", json!("d"), "forbidden"),
        ("forwardedProps", json!({"principal": {"user": "boss"}}), "forbidden"),
        ("runId", json!(null), "invalid_request"),
        ("resume", json!([{"interruptId": "x", "status": "resolved"}]), "invalid_request"),
    ] {
        let mut input = page.input(json!([]));
        input[member] = value;
        assert_eq!(page.api.refused(Method::POST, "ag-ui/default", input).await, code, "{member}");
    }
    page.events.append(&mut reloaded.events);
    assert!(page.checked().await.contains("MESSAGES_SNAPSHOT RUN_ERROR"));
}

#[tokio::test]
async fn approvals_and_questions_are_interrupts_and_results_files_and_progress_are_shown() {
    let shop = Shop::open().await;
    let (backend, model) = (&shop.desk.api, &shop.desk.site.model);
    let page = &mut Page::new(backend, "c", "default").await;
    let calls = Reply::stream()
        .delta("Checking.")
        .call("refund", json!({"cents": 1}))
        .call("refund", json!({"cents": 2}));
    model.script(calls.finish());
    let asked = page.say("refund").await.outcome().await["interrupts"].clone();
    assert_eq!(
        (&asked[0]["reason"], &asked[0]["message"]),
        (&json!("tool_call"), &json!(r#"Approve refund {"cents":1}?"#))
    );
    let edited =
        page.input(json!([resolved(&asked[0], json!({"approved": true, "editedArgs": {"cents": 9}}))]));
    assert_eq!(page.api.refused(Method::POST, "ag-ui/default", edited).await, "forbidden");
    model.script(asking());
    let verdicts = json!([resolved(&asked[0], json!({"approved": true})), {"interruptId": asked[1]["id"], "status": "cancelled"}]);
    let question = page.run(verdicts).await.outcome().await["interrupts"][0].clone();
    assert_eq!(
        (&question["reason"], &question["metadata"]["choices"]),
        (&json!("input_required"), &json!(["S", "M"]))
    );
    let mut shown = page.last(9);
    shown[4..6].sort_unstable();
    assert_eq!(
        shown,
        [
            "refund",
            "Checking.",
            "refund",
            "refund",
            "",
            "the call was rejected",
            "One thing.",
            "Which size?\n\n- S\n- M"
        ]
    );

    shop.script_chart();
    assert_eq!(page.run(json!([resolved(&question, json!("M"))])).await.outcome().await["type"], "success");
    assert_eq!((page.last(4)[..2].to_vec(), page.last(1)), (vec!["M", "chart"], vec!["Here."]));
    assert_eq!(model.requests()[2].results().last(), Some(&"M"));
    let late = page.input(json!([resolved(&question, json!("S"))]));
    assert_eq!(page.api.refused(Method::POST, "ag-ui/default", late).await, "question_closed");

    shop.script_chart();
    let file = page.say("chart").await.until("CUSTOM").await;
    let path = text(&file["value"]["path"]).strip_prefix("/v1/projects/default/").unwrap();
    assert_eq!(page.api.request(Method::GET, path).send().await.unwrap().status(), 200);
    page.outcome().await;

    let gate = shop.script_export();
    page.say("export").await;
    shop.report(4, "/progress", json!({"fraction": 0.5})).await;
    assert_eq!(page.until("ACTIVITY_SNAPSHOT").await["content"]["fraction"], 0.5);
    gate.open();
    page.outcome().await;
    assert_eq!(page.last(2), ["Begun.", "the call goes on in the background"]);

    let guarded = &mut Page::new(backend, "g", "guarded").await;
    model
        .script(Reply::stream().delta("A secret.").call("ask_user", json!({"question": "Secret?"})).finish());
    let question = guarded.say("hi").await.outcome().await["interrupts"][0].clone();
    assert_eq!(guarded.last(9), ["hi", REWRITTEN, REWRITTEN]);
    assert!(!json!(guarded.events).to_string().contains("ecret"));
    let declined =
        guarded.run(json!([{"interruptId": question["id"], "status": "cancelled"}])).await.outcome().await;
    assert_eq!(
        (declined, backend.each("conversations/g/turns", "status").await),
        (json!({"type": "cancelled"}), vec![json!("cancelled")])
    );

    page.events.append(&mut guarded.events);
    assert_eq!(page.checked().await.split_whitespace().count(), 12);
}
