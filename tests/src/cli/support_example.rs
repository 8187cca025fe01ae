//! Tests `examples/http-tools`, and the commands that it shows.

use std::process::Stdio;

use serde_json::Value;
use tokio::process::Command;

use super::User;
use crate::support::{brokers::Port, program::Program, until};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/http-tools");
const KEY: &str = "a-key-that-must-not-be-seen";

/// Starts the example's shop, and applies its file with the shop's port in it.
async fn open_shop(user: &User) -> Program {
    let mut python = Command::new("python3");
    python
        .args([&format!("{EXAMPLE}/shop.py"), "0"])
        .env("SHOP_KEY", KEY)
        .stdin(Stdio::null())
        .kill_on_drop(true);
    let shop = Program::spawn(&mut python);
    let file = std::fs::read_to_string(format!("{EXAMPLE}/everturn.toml")).unwrap();
    let file = file.replace("127.0.0.1:7500", &shop.word_after("is at ").await);
    std::fs::write(user.home.path().join("everturn.toml"), file).unwrap();
    let applied = user.command(&["apply", "everturn.toml"]).env("SHOP_KEY", KEY).output().await.unwrap();
    let report = String::from_utf8(applied.stdout).unwrap();
    assert_eq!(
        report,
        "secret shop: created\ntool find_order: created\ntool refund: created\nagent support: created\n"
    );
    shop
}

fn refund(cents: u32) -> String {
    format!(r#"call refund {{"order": "A-17", "cents": {cents}}}"#)
}

#[tokio::test]
async fn chat_asks_before_a_refund_and_only_an_approved_one_is_paid() {
    let user = User::new().await;
    let (dev, _) = user.dev(&[], Vec::new()).await;
    let _shop = open_shop(&user).await;
    let rejected = user.run(&["chat", "--agent", "support", &refund(700)], "n\n").await;
    assert!(
        rejected.error.contains(r#"Approve refund {"order":"A-17","cents":700}? [y/n]"#),
        "{}",
        rejected.error
    );
    let approved = user.run(&["chat"], &format!("{}\r\nyes\r\n", refund(1200))).await;
    assert!(approved.out.contains(r#""refunded": 1200"#), "{}{}", approved.out, approved.error);

    let history = user.out(&["stream", "read", "conversations/chat", "--json"]).await;
    assert!(!history.contains(KEY) && !dev.output().contains(KEY));
    assert_eq!(user.out(&["stream", "read", "audit/secrets/shop", "--json"]).await.lines().count(), 1);
}

#[tokio::test]
async fn a_request_for_approval_outlives_kill_9_and_is_answered_from_another_terminal() {
    let user = User::new().await;
    // Nothing may take the port while `dev` is down.
    let port = Port::reserve();
    let listen = ["--listen", &format!("127.0.0.1:{}", port.number)];
    let (mut dev, _) = user.dev(&listen, Vec::new()).await;
    let _shop = open_shop(&user).await;
    let mut chat = Program::spawn(&mut user.command(&["chat", "--agent", "support", &refund(1200)]));
    let id = chat.word_after("everturn approvals approve ").await.trim_end_matches(['`', ',']).to_owned();
    dev.kill().await;
    let _dev = user.dev(&listen, Vec::new()).await;

    // The kill may have come before the request was put in the inbox.
    until("the inbox", async || user.out(&["approvals"]).await.contains(&id).then_some(())).await;
    assert!(user.out(&["conversations"]).await.contains("approval"));
    let decided: Value =
        serde_json::from_str(&user.out(&["approvals", "approve", &id, "--by", "lead", "--json"]).await)
            .unwrap();
    assert_eq!(decided["decided_by"]["user"], "lead");
    assert!(user.error(&["approvals", "reject", &id]).await.contains("was approved"));
    assert!(
        chat.ended().await.success() && chat.output().contains(r#""refunded": 1200"#),
        "{}",
        chat.output()
    );
}

#[tokio::test]
async fn an_operator_resolves_an_uncertain_call_and_manages_access() {
    let (user, tool) = (User::new().await, everturn_fakes::FakeTool::start().await);
    let _dev = user.dev(&[], Vec::new()).await;
    tool.script([everturn_fakes::ToolReply::status(500, "")]);
    user.out(&["projects", "create", "shop"]).await;
    user.out(&["projects", "limits", "shop", "private_addresses=true", "models=openai/*,gemini/*"]).await;
    assert!(user.error(&["projects", "limits", "shop", "storage=1"]).await.contains("limits.storage"));
    user.out(&["projects", "suspend", "shop"]).await;
    user.out(&["projects", "create", "shop"]).await;
    assert!(user.out(&["projects", "list"]).await.contains("suspended"));
    user.out(&["projects", "resume", "shop"]).await;
    assert!(user.out(&["projects", "limits", "shop"]).await.contains(r#"["openai/*","gemini/*"]"#));
    let token = user.out(&["tokens", "issue", "admin", "--name", "ci", "--project", "shop"]).await;
    let as_admin =
        |arguments: &[&'static str]| [arguments, &["--project", "shop", "--token", token.trim()]].concat();
    assert!(user.run(&as_admin(&["secrets", "set", "key"]), "\u{feff}open-sesame\r\n").await.succeeded);
    let file = format!(
        "[tools.pay]\nkind = 'http'\nurl = '{}'\nheaders.Key = '{{{{secret:key}}}}'\n[agents.default]\ntools = ['pay']\n\
        [[egress.rules]]\naction = 'deny'\nhost = 'example.com'",
        tool.url("/")
    );
    std::fs::write(user.home.path().join("a.toml"), file).unwrap();
    user.out(&as_admin(&["apply", "a.toml"])).await;
    assert_eq!(user.out(&as_admin(&["apply", "a.toml", "--prune"])).await.matches("unchanged").count(), 3);
    user.out(&as_admin(&["chat", "call pay {}"])).await;
    assert_eq!(tool.requests()[0].header("key"), Some("open-sesame"));

    let call = until("the inbox", async || {
        serde_json::from_str::<Value>(&user.out(&as_admin(&["calls", "--json"])).await).ok()
    })
    .await;
    user.out(&[
        "calls",
        "resolve",
        "chat",
        call["id"].as_str().unwrap(),
        "did-not-happen",
        "--project",
        "shop",
    ])
    .await;
    assert!(user.out(&as_admin(&["chat", "call pay {}"])).await.contains("done"));

    let listed: Value =
        serde_json::from_str(&user.out(&as_admin(&["tokens", "list", "--json"])).await).unwrap();
    user.out(&["tokens", "revoke", listed["id"].as_str().unwrap(), "--project", "shop"]).await;
    assert!(user.error(&as_admin(&["secrets", "list"])).await.contains("unauthorized"));
    assert!(user.out(&["secrets", "list", "--project", "shop"]).await.contains("key"));
}
