//! Mistakes in declarations are reported wherever somebody looks.

use reqwest::Method;
use serde_json::{Value, json};
use tokio::net::TcpSocket;

use super::{Shop, printed, server::Server, text};

fn codes(answer: &Value) -> Vec<&str> {
    answer["warnings"].as_array().into_iter().flatten().map(|warning| text(&warning["code"])).collect()
}

#[tokio::test]
async fn an_unknown_name_and_a_dead_address_show_in_the_answer_on_the_turn_and_in_doctor() {
    let (shop, server) = tokio::join!(Shop::start(), Server::start());
    // The socket is bound and does not listen, so nothing else can take the port.
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let dead = json!({"kind": "mcp", "url": format!("http://{}/mcp", closed.local_addr().unwrap())});
    assert_eq!(codes(&shop.declare("dead", dead.clone()).await), ["tool_unavailable"]);
    assert_eq!(codes(&shop.api.put("conversations/own/tools/mine", dead).await), ["tool_unavailable"]);
    assert_eq!(codes(&shop.declare("web", server.tool()).await), [""; 0]);
    assert_eq!(
        codes(&shop.declare("web__opn", json!({"kind": "mcp", "approval": true})).await),
        ["tool_not_found"]
    );
    assert_eq!(shop.api.refused(Method::PUT, "tools/bare", json!({"kind": "mcp"})).await, "invalid_request");

    let agent = shop.equip(&["dead", "refnd", "web__raed", "web__open", "files"]).await;
    assert_eq!(codes(&agent), ["tool_unavailable", "tool_not_found", "tool_not_found"]);
    assert_eq!(shop.api.put("agents/default", agent.clone()).await, agent);
    assert_eq!(shop.say("c").await["warnings"], agent["warnings"]);

    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("everturn.toml").to_str().unwrap().to_owned();
    std::fs::write(&file, "[agents.default]\ntools = [\"dead\", \"refnd\", \"web__raed\"]").unwrap();
    let mut direct = shop.site.keyed("everturn");
    for said in [
        shop.everturn(&["apply", &file]).await,
        shop.everturn(&["apply", &file]).await,
        shop.everturn(&["chat", "hello"]).await,
        shop.everturn(&["doctor"]).await,
        printed(direct.arg("doctor").env_remove("EVERTURN_MODEL")).await,
    ] {
        for warning in ["tools of dead are unavailable", "no tool named refnd", "has no function raed"] {
            assert!(said.contains(warning), "{said}");
        }
    }
}
