//! These tests run the Telegram domain end to end, with real processes, a real broker and a fake Telegram.

use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_contracts::limits;
use everturn_fakes::{
    FakeModel, Reply,
    telegram::{BOT_TOKEN, FakeTelegram, Fault, SECRET_TOKEN},
};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::{net::TcpListener, process::Command};

use crate::support::{
    api::{Api, answer},
    brokers::Brokers,
    installation::Installation,
    program::Program,
    until,
};

const ANN: i64 = 11;
const CHAT: &str = "conversations/bot:11?channel=telegram";

/// The site runs a gateway and an agent. Each test starts the Telegram workers that it needs.
struct Site {
    api: Api,
    telegram: FakeTelegram,
    gateway: Program,
    _agent: Program,
    installation: Installation,
}

fn keyed(installation: &Installation, service: &str) -> Command {
    let mut command = installation.command(&format!("everturn-{service}"));
    command.env("EVERTURN_SECRET_KEY", BASE64_STANDARD.encode([7; 32]));
    command
}

impl Site {
    async fn open(settings: Value) -> Self {
        let installation = Installation { brokers: Brokers::single().await, model: FakeModel::start().await };
        let agent = installation.agent();
        let (gateway, api) = Installation::serve(&mut keyed(&installation, "gateway")).await;
        let site = Self { api, telegram: FakeTelegram::start().await, gateway, _agent: agent, installation };
        assert_eq!(site.connect(settings).await.0, 200);
        site
    }

    async fn connect(&self, settings: Value) -> (u16, Value) {
        let mut connection = self.telegram.connection();
        connection["allowed_users"] = json!([ANN]);
        connection.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        self.api.call(Method::PUT, "connections/bot", connection).await
    }

    /// Starts a worker that logs everything, including the HTTP client's own lines.
    fn worker(&self) -> Program {
        Program::spawn(keyed(&self.installation, "telegram").env("RUST_LOG", "trace"))
    }

    async fn post(&self, secret: &str, body: impl ToString) -> u16 {
        let request = self.api.http.post(format!("{}/hooks/default/bot", self.api.url));
        answer(request.header("X-Telegram-Bot-Api-Secret-Token", secret).body(body.to_string())).await.0
    }

    /// Waits for a message of the bot that ends in this text.
    async fn posted(&self, text: &str) {
        until(text, async || self.telegram.posts().into_iter().find(|post| post.text.ends_with(text))).await;
    }

    async fn blobs(&self) -> usize {
        self.installation.blobs().await
    }
}

#[tokio::test]
async fn a_webhook_that_came_while_the_domain_was_down_is_answered_once_and_can_be_erased() {
    let site = Site::open(json!({})).await;
    let (api, mut update) = (&site.api, site.telegram.say(ANN, ANN, "the marker text"));
    update["message"]["document"] = site.telegram.upload("notes", "the notes");
    update["message"]["document"]["mime_type"] = "text/plain".into();
    for (secret, body, status) in [
        ("", update.to_string(), 401),
        ("wrong", update.to_string(), 401),
        (SECRET_TOKEN, "{not json".to_owned(), 400),
        (SECRET_TOKEN, update.to_string() + &" ".repeat(limits::REQUEST_BYTES), 413),
        (SECRET_TOKEN, site.telegram.say(13, 13, "a stranger's").to_string(), 200),
    ] {
        assert_eq!(site.post(secret, body).await, status);
    }
    assert_eq!(site.blobs().await, 0);

    site.installation.model.script(Reply::text("**Done.**"));
    assert_eq!([site.post(SECRET_TOKEN, &update).await, site.post(SECRET_TOKEN, &update).await], [200; 2]);
    let _worker = site.worker();
    site.posted("Done.").await;
    let requests = site.installation.model.requests();
    assert!(requests.len() == 1 && requests[0].body.to_string().contains("the notes"));
    assert_eq!(api.each("conversations", "channel").await, ["telegram"]);

    assert_eq!(answer(api.request(Method::DELETE, CHAT)).await.0, 204);
    assert_eq!(api.each("audit?action=remove_conversation", "target").await, [CHAT]);
    assert_eq!(site.post(SECRET_TOKEN, &update).await, 200);
    assert_eq!(answer(api.request(Method::GET, CHAT)).await.0, 404);
    let router = api.get("streams/hooks/telegram/bot/11").await.to_string();
    assert!(router.contains("hook/delivery") && !router.contains("marker"));
    until("every blob to be purged", async || (site.blobs().await == 0).then_some(())).await;
}

#[tokio::test]
async fn an_agent_asks_with_buttons_sends_a_file_and_is_relieved_by_a_person() {
    let site = Site::open(json!({})).await;
    let _workers = [site.worker(), site.installation.service("workspace")];
    site.api.put("agents/default", json!({"tools": ["ask_user", "files", "send_file"]})).await;
    let question = json!({"question": "Which format?", "choices": ["PDF", "CSV"]});
    for reply in [
        Reply::stream().delta("Gladly.").call("ask_user", question).finish(),
        Reply::call("write_file", json!({"path": "orders.csv", "text": "a,b"})),
        Reply::call("send_file", json!({"path": "orders.csv"})),
        Reply::text("There you are."),
    ] {
        site.installation.model.script(reply);
    }
    site.post(SECRET_TOKEN, site.telegram.say(ANN, ANN, "my orders")).await;
    site.posted("Which format?").await;
    site.post(SECRET_TOKEN, site.telegram.click(&site.telegram.posts()[0], "CSV", ANN)).await;
    site.posted("There you are.").await;
    site.posted("✓ CSV").await;
    assert_eq!(site.installation.model.requests()[1].last_results(), ["CSV"]);

    let reply = json!({"text": "Anything else?", "name": "Eve"});
    assert!(
        site.api.call(Method::POST, "conversations/bot:11/replies?channel=telegram", reply).await.0 < 300
    );
    site.posted("Anything else?").await;
    let shown = Vec::from_iter(site.telegram.posts().into_iter().map(|post| (post.text, post.file)));
    let wanted = json!([
        ["Gladly.\n\nWhich format?\n\n✓ CSV", null],
        ["", ["orders.csv", "a,b"]],
        ["There you are.", null],
        ["Eve:\nAnything else?", null],
    ]);
    assert_eq!(json!(shown), wanted);
}

#[tokio::test]
async fn one_of_two_replicas_polls_and_another_takes_over_after_a_kill() {
    let site = Site::open(json!({"secret_token": null})).await;
    let is_answered = async |text| {
        site.telegram.push(&site.telegram.say(ANN, ANN, text));
        site.posted(text).await;
    };
    let mut workers = [site.worker(), site.worker()];
    site.api.owned_by("telegram", 2).await;
    is_answered("one").await;
    // A poll that a handover has abandoned is ended by the next one.
    let conflicts = site.telegram.conflicts();
    is_answered("two").await;
    is_answered("three").await;
    assert_eq!(site.telegram.conflicts(), conflicts);

    for worker in &mut workers {
        worker.kill().await;
    }
    let _third = site.worker();
    is_answered("four").await;
    until("the confirmation", async || (site.telegram.unconfirmed() == 0).then_some(())).await;
    assert_eq!(site.installation.model.requests().len(), 4);
    assert_eq!(site.post("", site.telegram.say(ANN, ANN, "by webhook")).await, 401);
}

#[tokio::test]
async fn no_log_error_or_event_shows_the_bot_token() {
    let site = Site::open(json!({})).await;
    let mut seen = String::new();
    for (settings, field) in [
        (json!({"bot_token": format!("{BOT_TOKEN}/x")}), "bot_token"),
        (json!({"bot_token": null}), "bot_token"),
        (json!({"steer": "yes"}), "steer"),
        (json!({"secret_token": BOT_TOKEN}), "secret_token"),
        (json!({"allowed_users": ["@ann"]}), "allowed_users[0]"),
    ] {
        let (_, problem) = site.connect(settings).await;
        assert_eq!(problem["field"], field);
        seen += &problem.to_string();
    }
    // This server hangs up on every client, so the HTTP client's errors name the URL.
    let rude = TcpListener::bind("127.0.0.1:0").await.unwrap();
    site.connect(json!({"api_url": format!("http://{}", rude.local_addr().unwrap())})).await;
    let (worker, mut update) = (site.worker(), site.telegram.say(ANN, ANN, "hi"));
    update["message"]["document"] = site.telegram.upload("notes", "the notes");
    site.post(SECRET_TOKEN, update).await;
    tokio::select! {
        () = worker.says("the connection to Telegram (sendMessage) ended") => {}
        () = async { while rude.accept().await.is_ok() {} } => panic!("the listener broke"),
    }
    drop(rude);
    site.telegram
        .fail_next("sendMessage", Fault::Error(403, "denied: /bot4242%3Afake-bot-secret/sendMessage"));
    site.connect(json!({})).await;
    worker.says("denied").await;

    let events = async || site.api.get("streams/conversations/telegram/bot:11").await.to_string();
    seen += &until("the refusal's record", async || Some(events().await).filter(|it| it.contains("denied")))
        .await;
    for path in ["connections/bot", "streams/connections/bot", "streams/hooks/telegram/bot/11"] {
        seen += &site.api.get(path).await.to_string();
    }
    seen += &(worker.output() + &site.gateway.output());
    assert!(!seen.contains(BOT_TOKEN.split_once(':').unwrap().1) && !seen.contains(SECRET_TOKEN));
}
