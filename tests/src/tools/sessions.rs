//! Who shares a session with an MCP server, how long it lasts, and servers that never answer.

use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use super::{Shop, server::Server, text};
use crate::support::{program::Program, until};

const PAGE: &str = r#"{"page":"private"}"#;

#[tokio::test]
async fn no_session_is_shared_between_principals_or_between_conversations_that_have_none() {
    let (shop, server) = tokio::join!(Shop::start(), Server::start());
    shop.declare("web", server.tool()).await;
    shop.equip(&["web"]).await;
    for (conversation, tenant) in [("ada", "acme"), ("ada-again", "acme"), ("other-ada", "globex")] {
        let principal = json!({"tenant": tenant, "user": "ada"});
        shop.api.put(&format!("conversations/{conversation}"), json!({"principal": principal})).await;
    }
    for conversation in ["ada", "nobody"] {
        shop.call(conversation, "web__open", PAGE).await;
    }
    let blank = r#""blank""#;
    for (conversation, wanted) in
        [("ada-again", PAGE), ("nobody", PAGE), ("other-ada", blank), ("nobody-else", blank)]
    {
        assert_eq!(shop.call(conversation, "web__read", "{}").await["result"], wanted, "{conversation}");
    }

    let mut shared = server.tool();
    shared["shared_session"] = true.into();
    shop.declare("web", shared).await;
    shop.call("ada", "web__open", PAGE).await;
    assert_eq!(shop.call("nobody-else", "web__read", "{}").await["result"], PAGE);
}

/// Opens a page, and leaves the turn waiting for an approval to read it. Returns the turn's path.
async fn wait_between_two_calls(shop: &Shop, server: &Server) -> String {
    shop.declare("web", server.tool()).await;
    shop.declare("web__read", json!({"kind": "mcp", "approval": true})).await;
    shop.equip(&["web"]).await;
    shop.script(&[("web__open", PAGE), ("web__read", "{}")]);
    let turn = shop.api.send("c", "go").await;
    shop.pending().await;
    turn
}

async fn approved_result(shop: &Shop, turn: &str) -> String {
    shop.approve(&shop.pending().await).await;
    shop.api.reaches(turn, "succeeded").await;
    (*shop.last_request().last_results().last().unwrap()).to_owned()
}

#[tokio::test]
async fn a_session_outlasts_its_idle_time_while_its_turn_waits_and_closes_afterwards() {
    let (shop, server) = tokio::join!(Shop::with(&[("EVERTURN_MCP_IDLE_SECONDS", "0")]), Server::start());
    let turn = wait_between_two_calls(&shop, &server).await;
    // A later session that has closed shows that the idle time has passed.
    shop.call("later", "web__open", "{}").await;
    until("only one session to be left", async || (server.record().sessions.len() == 1).then_some(())).await;
    assert_eq!(approved_result(&shop, &turn).await, PAGE);
    until("that session to close", async || server.record().sessions.is_empty().then_some(())).await;
}

#[tokio::test]
async fn the_model_is_told_when_the_server_or_a_crash_has_ended_the_session() {
    let (mut shop, server) = tokio::join!(Shop::start(), Server::start());
    let is_told =
        |result: &str| result.contains("session with this server was lost") && result.contains("blank");
    let turn = wait_between_two_calls(&shop, &server).await;
    server.record().sessions.clear();
    let result = approved_result(&shop, &turn).await;
    assert!(is_told(&result), "{result}");

    let turn = wait_between_two_calls(&shop, &server).await;
    shop.programs[2].kill().await;
    let _successor = Program::spawn(&mut shop.site.keyed("everturn-tools"));
    let result = approved_result(&shop, &turn).await;
    assert!(is_told(&result), "{result}");
}

#[tokio::test]
async fn a_silent_server_is_waited_for_once_and_is_used_again_when_it_is_back() {
    let (shop, server) = tokio::join!(Shop::start(), Server::start());
    shop.declare("web", server.tool()).await;
    shop.equip(&["web"]).await;
    server.record().is_silent = true;
    let turn = shop.say("first").await;
    assert!(text(&turn["warnings"][0]["message"]).contains("does not answer"), "{turn}");

    // A wait would last five seconds in every turn, while a busy machine slows only some of them.
    until("a turn that does not wait", async || {
        let began = Instant::now();
        assert_eq!(shop.say("second").await["warnings"], turn["warnings"]);
        (began.elapsed() < Duration::from_secs(2)).then_some(())
    })
    .await;

    server.record().is_silent = false;
    until("the server to be back", async || shop.say("first").await["warnings"].is_null().then_some(()))
        .await;
    assert!(shop.last_request().functions.iter().any(|name| name == "web__open"));
}

#[tokio::test]
async fn a_redirect_is_followed_only_within_the_origin_and_the_egress_rules() {
    let (shop, server) = tokio::join!(Shop::start(), Server::start());
    let health = async |path| {
        shop.declare("web", server.tool_at(path)).await;
        shop.api.get("tools/web/server").await
    };
    let away = health("/away").await;
    assert!(text(&away["error"]["message"]).contains("307"), "{away}");
    assert_eq!(server.record().started, 0);
    assert_eq!(health("/moved").await["status"], "up");
    shop.api.put("egress", json!({"rules": [{"action": "deny", "host": "127.0.0.1", "path": "/mcp"}]})).await;
    assert_eq!(health("/moved").await["status"], "down");
}
