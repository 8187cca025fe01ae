//! More tools than one request can list, and settings for single functions.

use everturn_contracts::limits;
use everturn_fakes::FakeTool;
use serde_json::{Value, json};

use super::{Shop, server::Server, text};

#[tokio::test]
async fn with_two_servers_of_seventy_functions_an_http_tool_is_still_offered_directly() {
    let (shop, tool, server) = tokio::join!(Shop::start(), FakeTool::start(), Server::start());
    server.record().more_functions = 65;
    for name in ["one", "two"] {
        shop.declare(name, server.tool()).await;
    }
    shop.declare("refund", json!({"kind": "http", "url": tool.url("/")})).await;
    shop.equip(&["one", "two", "refund"]).await;
    assert_eq!(shop.call("a", "refund", "{}").await["status"], "succeeded");
    assert_eq!(shop.call("b", "two__read", "{}").await["status"], "succeeded");

    let requests = shop.site.model.requests();
    let offered = &requests[0].functions;
    assert_eq!(offered.len(), limits::TOOLS);
    assert!(["refund", "find_tools", "call_tool"].iter().all(|name| offered.iter().any(|it| it == name)));
    assert!(!offered.iter().any(|name| name == "two__read"));
    let tools: Vec<_> = requests.iter().map(|request| request.body["tools"].to_string()).collect();
    assert_eq!(tools, vec![tools[0].clone(); 4]);
}

#[tokio::test]
async fn one_of_five_thousand_functions_is_found_and_called_with_its_own_approval() {
    let (shop, server) = tokio::join!(Shop::start(), Server::start());
    server.record().more_functions = 5000;
    shop.declare("web", server.tool()).await;
    shop.declare("web__f4999", json!({"kind": "mcp", "approval": true, "description": "Ours."})).await;
    shop.equip(&["web"]).await;
    let arguments = r#"{"z":1.10,"a":2}"#;
    let forwarded = format!(r#"{{"name": "web__f4999", "arguments": {arguments}}}"#);
    shop.script(&[("find_tools", r#"{"query": "the job f4999x"}"#), ("call_tool", &forwarded)]);
    let turn = shop.api.send("c", "go").await;
    let approval = shop.pending().await;
    assert_eq!((text(&approval["tool"]), server.record().calls.len()), ("web__f4999", 0));
    shop.approve(&approval).await;
    shop.api.reaches(&turn, "succeeded").await;

    let calls = shop.calls("c").await;
    let found: Value = text(&calls[0]["result"]).parse().unwrap();
    assert_eq!(
        found["tools"][0],
        json!({"name": "web__f4999", "description": "Ours.", "parameters": {"type": "object"}})
    );
    assert_eq!((text(&calls[1]["tool"]), text(&calls[1]["result"])), ("web__f4999", "f4999 is done"));
    assert!(server.record().calls[0].contains(arguments));
}

#[tokio::test]
async fn an_agent_may_name_one_function_and_its_settings_guard_it_in_scripts_too() {
    let (shop, server) = tokio::join!(Shop::start(), Server::start());
    shop.declare("web", server.tool()).await;
    shop.declare("web__open", json!({"kind": "mcp", "approval": true, "description": "Opens a page."})).await;
    shop.declare(
        "job",
        json!({"kind": "script", "capabilities": ["web"], "source": "return tools.web__open({})"}),
    )
    .await;
    assert!(shop.equip(&["web__open", "web__read", "job"]).await["warnings"].is_null());

    assert_eq!(shop.call("c", "web__read", "{}").await["status"], "succeeded");
    assert_eq!(shop.call("c", "web__give", "{}").await["error"]["code"], "tool_not_found");
    let request = shop.last_request();
    assert_eq!(request.functions, ["web__open", "web__read", "job", "read_result"]);
    assert!(request.body["tools"].to_string().contains("Opens a page."));
    for tool in ["web__open", "job"] {
        shop.script(&[(tool, "{}")]);
        let turn = shop.api.send("c", "go").await;
        let approval = shop.pending().await;
        assert_eq!(approval["tool"], "web__open");
        shop.approve(&approval).await;
        shop.api.reaches(&turn, "succeeded").await;
    }
    assert_eq!(server.record().calls.len(), 3);
}
