use everturn_fakes::{
    FakeTool, Gate, Reply,
    slack::{CLOSED_CHANNEL, Fault},
};
use reqwest::Method;
use serde_json::json;

use super::{Office, in_thread, ts};
use crate::support::{api::answer, until, worker::Worker};

#[tokio::test]
async fn a_mention_that_came_while_the_domain_was_down_is_answered_once_and_can_be_erased() {
    let office = Office::open(json!({})).await;
    let (api, mut event) = (&office.api, office.mention("read these"));
    let mut elsewhere = office.slack.upload("foreign.txt", "text/plain", "never fetched");
    let stranger = FakeTool::start().await;
    elsewhere["url_private_download"] = stranger.url("/file").into();
    event["event"]["files"] = json!([office.slack.upload("notes.txt", "text/plain", "the notes"), elsewhere]);
    office.deliver(&event).await;
    event["event"]["type"] = "app_mention".into();
    office.deliver(&event).await;

    // The worker dies after Slack has accepted the reply, and before it gets the response.
    office.site.model.script(Reply::text("Done."));
    office.slack.fail_next("chat.postMessage", Fault::ActThenHang);
    let mut first = office.start("slack");
    assert_eq!(office.posted("Done.").await.thread_ts.unwrap(), ts(&event));
    first.kill().await;
    let _second = office.start("slack");
    office.deliver(&event).await;
    office.deliver(&office.slack.say("C1", Some(ts(&event)), "UANN", "thanks")).await;
    office.posted("thanks").await;
    assert_eq!(office.slack.posts().len(), 2);

    let asked = office.site.model.requests().remove(0).body.to_string();
    assert!(asked.contains("the notes") && asked.contains("could not be fetched"), "{asked}");
    assert!(stranger.requests().is_empty());
    assert_eq!(api.each("conversations", "channel").await, ["slack"]);
    assert_eq!(api.each(&in_thread(ts(&event), "/turns"), "status").await, ["succeeded", "succeeded"]);

    let conversation = in_thread(ts(&event), "");
    assert_eq!(answer(api.request(Method::DELETE, &conversation)).await.0, 204);
    office.deliver(&event).await;
    assert_eq!(answer(api.request(Method::GET, &conversation)).await.0, 404);
    let router = api.get("streams/hooks/slack/work/C1").await.to_string();
    assert!(router.contains("hook/delivery-settled") && !router.contains("read these"));
    let no_blobs = async || (office.site.blobs().await == 0).then_some(());
    until("every blob to be purged", no_blobs).await;
}

#[tokio::test]
async fn an_alerts_thread_grows_its_reply_and_asks_with_buttons() {
    let office = Office::open(json!({"approvers": ["UBOB"]})).await;
    let _domains = ["slack", "tools", "projects"].map(|domain| office.start(domain));
    let (api, tool, gate) = (&office.api, FakeTool::start().await, Gate::new());
    api.put("tools/wipe", json!({"kind": "http", "url": tool.url("/"), "approval": true})).await;
    api.put("agents/default", json!({"tools": ["wipe"]})).await;
    office.site.model.script(Reply::stream().delta("Looking.").wait(&gate).call("wipe", json!({})).finish());
    office.site.model.script(Reply::text("Wiped."));

    let open = |to: &str| {
        let request = api.request(Method::POST, "connections/work/threads?wait=true");
        answer(request.header("Idempotency-Key", "alert-1").json(&json!({"to": to, "text": "Disk full"})))
    };
    let (opened, head) = (open("C1").await, office.posted("Disk full").await);
    assert_eq!(opened, (200, json!({"channel": "slack", "conversation": format!("work:C1:{}", head.ts)})));
    assert_eq!(open("C1").await, opened);
    assert_eq!(open(CLOSED_CHANNEL).await.1["code"], "thread_not_opened");

    let draft = office.posted("Looking. …").await;
    gate.open();
    let question = office.posted("May I call `wipe`?").await;
    assert_eq!(api.awaited("approvals?status=pending", 1).await[0]["channel"], "slack");
    let click = office.slack.click(&question, "Approve", "UBOB").to_string();
    let form = form_urlencoded::Serializer::new(String::new()).append_pair("payload", &click).finish();
    assert_eq!(answer(office.signed(form, 0)).await.0, 200);

    assert_eq!(office.posted("Looking.\n\nWiped.").await.ts, draft.ts);
    assert_eq!(office.posted("was approved by <@UBOB>.").await.ts, question.ts);
    assert_eq!((tool.requests().len(), office.slack.posts().len()), (1, 3));
    assert_eq!(api.each(&in_thread(&head.ts, "/calls"), "status").await, ["succeeded"]);
}

#[tokio::test]
async fn the_ambient_gate_asks_the_agents_model_once_and_takes_only_a_clean_answer() {
    let office = Office::open(json!({"ambient_channels": ["C1"]})).await;
    let (_slack, model) = (office.start("slack"), &office.site.model);
    office.api.put("agents/default", json!({"instructions": "You help with deploys."})).await;
    let router = async || office.api.get("streams/hooks/slack/work/C1").await.to_string();
    let speak = r#"{"decision": "speak", "confidence": 0.9}"#;
    for (earlier, reply) in
        [Reply::text(format!("Sure! {speak}")), Reply::status(500)].into_iter().enumerate()
    {
        model.script(reply);
        office.deliver(&office.slack.say("C1", None, "UBOB", "lunch?")).await;
        until("silence", async || (router().await.matches("ambient_failed").count() > earlier).then_some(()))
            .await;
    }
    model.script(Reply::text(speak));
    office.deliver(&office.slack.say("C1", None, "UANN", "how do I deploy?")).await;
    office.posted("how do I deploy?").await;

    let requests = model.requests();
    assert_eq!(requests.len(), 4);
    assert!(requests[2].last_user_text().contains("lunch?"));
    assert!(requests[2].system.as_ref().unwrap().contains("You help with deploys."));
    let router = router().await;
    assert!(!router.contains("lunch") && !router.contains("Sure") && !router.contains("scripted"));
}

#[tokio::test]
async fn a_schedule_opens_a_thread_and_the_agent_answers_under_its_title() {
    let office = Office::open(json!({})).await;
    let _domains = ["slack", "scheduler"].map(|domain| office.start(domain));
    let schedule = |connection: &str, to: &str| {
        let thread = json!({"connection": connection, "to": to, "title": "Morning"});
        json!({"at": "2020-01-01T00:00:00Z", "text": "Report!", "new_thread": thread})
    };
    for (wrong, field) in
        [(schedule("home", "C1"), "new_thread.connection"), (schedule("work", "#ops"), "new_thread.to")]
    {
        assert_eq!(office.api.call(Method::PUT, "schedules/morning", wrong).await.1["field"], field);
    }
    office.api.put("schedules/morning", schedule("work", "C1")).await;
    assert_eq!(office.posted("Report!").await.thread_ts, Some(office.posted("Morning").await.ts));
}

#[tokio::test]
async fn an_agents_code_grows_its_reply_and_a_workers_tool_asks_with_buttons() {
    let office = Office::open(json!({"approvers": ["UBOB"]})).await;
    let _domains = ["slack", "workers", "projects"].map(|domain| office.start(domain));
    let declared = json!({"agents": [{"name": "coded", "tools": ["wipe"]}], "tools": [{"name": "wipe"}]});
    let worker = Worker::new(&office.api, "w1").declare(declared).await;
    office
        .api
        .put("connections/work", office.connection(json!({"approvers": ["UBOB"], "agent": "coded"})))
        .await;
    office.deliver(&office.mention("the disk is full")).await;

    let (turn, step) =
        (worker.take().await, json!({"key": "wipe", "kind": "call", "name": "wipe", "arguments": {}}));
    assert_eq!(turn["channel"], "slack");
    let drafting = async {
        worker.stream(&turn, "ask", "Looking.").await;
        let draft = office.posted("Looking. …").await;
        worker.finish(&turn, json!({"key": "ask", "text": "Looking."})).await;
        worker.park_at(&turn, &step).await;
        draft
    };
    let draft = worker.claiming_during(drafting).await;

    // Only the worker knows that these arguments need approval.
    let (call, wipe) = (worker.take().await, json!({"key": "call", "kind": "tool", "approval": true}));
    assert_eq!(worker.claiming_during(worker.begin(&call, wipe.clone())).await["status"], "wait");
    let question = office.posted("May I call `wipe`?").await;
    let click = office.slack.click(&question, "Approve", "UBOB").to_string();
    let form = form_urlencoded::Serializer::new(String::new()).append_pair("payload", &click).finish();
    assert_eq!(answer(office.signed(form, 0)).await.0, 200);
    let call = worker.take().await;
    let wiping = async {
        assert_eq!(worker.begin(&call, wipe).await["approved"], true);
        worker.finish(&call, json!({"key": "call", "result": "wiped"})).await;
    };
    worker.claiming_during(wiping).await;

    let turn = worker.take().await;
    let ending = async {
        assert_eq!(worker.begin(&turn, step).await["result"], "wiped");
        worker.end(&turn, json!({"text": "Wiped."})).await;
    };
    worker.claiming_during(ending).await;
    assert_eq!(office.posted("Looking.\n\nWiped.").await.ts, draft.ts);
    assert_eq!(office.posted("was approved by <@UBOB>.").await.ts, question.ts);
}
