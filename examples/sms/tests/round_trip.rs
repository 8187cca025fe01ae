//! Runs the channel's gateway and worker beside `everturn dev`, which brings the broker and an agent.

use std::{
    fs::{self, File},
    path::Path,
    process::{Child, Command},
    time::Duration,
};

use aws_lc_rs::hmac;
use axum::{Json, Router, http::HeaderMap, routing::post};
use everturn_sdk::http::{Client, Limits, Method, Request, Url};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::mpsc, time::timeout};

const TOKEN: &str = "test-token";
const SECRET_KEY: &str = "BwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwc=";
const NUMBER: &str = "+15550100";
const PATIENCE: Duration = Duration::from_secs(120);

/// A program that is killed when the test ends.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Starts a program with none of the caller's settings, so that it reaches no real model or broker.
fn start(program: &str, arguments: &[&str], log: &Path) -> Running {
    let kept = std::env::vars()
        .filter(|(name, _)| ["HOME", "PATH", "EVERTURN_NATS_SERVER"].contains(&name.as_str()));
    let log = File::create(log).unwrap();
    let mut command = Command::new(program);
    command.env_clear().envs(kept).env("EVERTURN_TOKEN", TOKEN).env("EVERTURN_SECRET_KEY", SECRET_KEY);
    command.args(arguments).stdout(log.try_clone().unwrap()).stderr(log);
    Running(command.spawn().unwrap_or_else(|error| panic!("cannot start {program}: {error}")))
}

async fn until<T>(what: &str, check: impl AsyncFn() -> Option<T>) -> T {
    let waiting = async {
        loop {
            if let Some(found) = check().await {
                return found;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    timeout(PATIENCE, waiting).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

async fn word_after(marker: &str, log: &Path) -> String {
    until(marker, async || {
        let text = fs::read_to_string(log).unwrap();
        Some(text.split_once(marker)?.1.split_once(char::is_whitespace)?.0.to_owned())
    })
    .await
}

async fn send(request: Request) -> (u16, Value) {
    let limits = Limits { time: PATIENCE, body_bytes: 1 << 20 };
    let response = Client::network().unwrap().send(request, limits).await.unwrap();
    (response.status.as_u16(), response.json())
}

/// Starts a fake vendor. Returns its address, and each message that it gets with that request's authorization.
async fn vendor() -> (String, mpsc::UnboundedReceiver<(String, Value)>) {
    let (sender, received) = mpsc::unbounded_channel();
    let take = async move |headers: HeaderMap, Json(message): Json<Value>| {
        sender.send((headers["authorization"].to_str().unwrap().to_owned(), message)).unwrap();
        Json(json!({"id": "out-1"}))
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().route("/messages", post(take))).into_future());
    (url, received)
}

#[tokio::test]
async fn a_signed_webhook_is_answered_once_and_any_other_is_not() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let data = path("data");
    let _dev = start(
        "everturn",
        &["dev", "--listen", "127.0.0.1:0", "--data-dir", data.to_str().unwrap()],
        &path("dev"),
    );
    word_after("is ready at ", &path("dev")).await;
    let broker = fs::read_to_string(data.join("nats-url")).unwrap();
    let joining = ["--nats-url", broker.trim()];
    let _worker = start(env!("CARGO_BIN_EXE_sms-worker"), &joining, &path("worker"));
    let _gateway = start(
        env!("CARGO_BIN_EXE_sms-gateway"),
        &[joining, ["--listen", "127.0.0.1:0"]].concat(),
        &path("gateway"),
    );
    let gateway = word_after("listening address=", &path("gateway")).await;
    let request =
        |method, path: &str| Request::new(method, Url::parse(&format!("http://{gateway}{path}")).unwrap());
    let api =
        |method, path: &str| request(method, &format!("/v1/projects/default/{path}")).bearer(TOKEN).unwrap();
    until("the worker to join", async || {
        send(api(Method::GET, "processors")).await.1.to_string().contains("sms.responder").then_some(())
    })
    .await;

    let (api_url, mut replies) = vendor().await;
    let connection = json!({
        "kind": "sms", "api_url": api_url, "api_key": "key", "webhook_secret": "secret", "allowed_numbers": [NUMBER],
    });
    let (status, shown) = send(api(Method::PUT, "connections/phone").json(&connection)).await;
    assert_eq!(status, 200, "{shown}");
    let deliver = async |secret: &str, id: &str, from: &str, text: &str| {
        let body = json!({"id": id, "chat": "c1", "from": from, "text": text});
        let signature =
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), body.to_string().as_bytes());
        let webhook = request(Method::POST, shown["hook"].as_str().unwrap()).json(&body);
        send(webhook.header("x-signature", &hex::encode(signature)).unwrap()).await.0
    };
    assert_eq!(deliver("wrong", "1", NUMBER, "unsigned").await, 401);
    assert_eq!(deliver("secret", "2", "+15550199", "stranger").await, 200);
    // The vendor sends the third message twice. Had the repeat counted, the fourth would not get the second reply.
    for (id, text, times) in [("3", "apples", 2), ("4", "pears", 1)] {
        for _ in 0..times {
            assert_eq!(deliver("secret", id, NUMBER, text).await, 200);
        }
        let (authorization, reply) = timeout(PATIENCE, replies.recv()).await.unwrap().unwrap();
        assert_eq!((authorization.as_str(), &reply["to"]), ("Bearer key", &json!(NUMBER)));
        assert!(reply["text"].as_str().unwrap().contains(text), "{reply}");
    }
    let conversations = send(api(Method::GET, "conversations")).await.1;
    assert_eq!(conversations["items"].as_array().unwrap().len(), 1);
    let turns = send(api(Method::GET, "conversations/phone:c1/turns?channel=sms")).await.1;
    assert_eq!(turns["items"].as_array().unwrap().len(), 2, "{turns}");
}
