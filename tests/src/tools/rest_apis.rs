//! A real FastAPI application, `tests/clients/fastapi_shop.py`, as `openapi` and `http` tools.

use std::{fs, path::Path};

use reqwest::Method;
use serde_json::{Value, json};
use tokio::process::Command;

use super::{Shop, real_server::python, text};
use crate::support::program::Program;

const READ: &str = "shop__read_order_orders__order_id__get";

async fn start() -> (Shop, String, Program) {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("clients/fastapi_shop.py");
    let server = Program::spawn(Command::new(python().await).arg(script).env_clear().kill_on_drop(true));
    let (shop, port) = tokio::join!(Shop::start(), server.word_after("listening on port "));
    shop.api.put("secrets/shop", json!({"value": "sesame-1234"})).await;
    (shop, format!("http://127.0.0.1:{port}"), server)
}

async fn fetched(origin: &str, path: &str) -> String {
    reqwest::get(format!("{origin}{path}")).await.unwrap().text().await.unwrap()
}

async fn result(shop: &Shop, tool: &str, arguments: Value) -> Value {
    let call = shop.call("c", tool, &arguments.to_string()).await;
    text(&call["result"]).parse().unwrap_or_else(|_| call["result"].clone())
}

#[tokio::test]
async fn a_fastapi_applications_document_gives_tools_that_work_and_stay_on_their_paths() {
    let (shop, origin, _server) = start().await;
    let headers = json!({"X-Api-Key": "{{secret:shop}}"});
    shop.declare(
        "shop",
        json!({"kind": "openapi", "url": format!("{origin}/openapi.json"), "headers": headers}),
    )
    .await;
    shop.api.reaches("tools/shop/server", "up").await;
    let warnings = shop.equip(&["shop"]).await["warnings"].clone();
    let warning = text(&warnings[0]["message"]);
    assert!(warning.starts_with("The API shop: its operation upload at #/paths/~1photos/post"), "{warning}");

    let read =
        result(&shop, READ, json!({"order_id": "é 7%", "fields": ["a&b", "c"], "x-locale": "nb"})).await;
    assert_eq!(read, json!({"id": "é 7%", "fields": ["a&b", "c"], "locale": "nb", "key": "[redacted]"}));
    let part = json!({"sku": "desk", "parts": [{"sku": "leg", "count": 4}]});
    let added =
        result(&shop, "shop__add_order", json!({"customer": "Ada", "part": part, "notify": true})).await;
    assert_eq!(added, json!({"inner": "leg", "speed": "slow", "notify": true}));
    assert!(text(&result(&shop, "shop__cancel", json!({"order_id": "7"})).await).contains("204 No Content"));

    let before = fetched(&origin, "/reached").await;
    for id in ["..", "", "7/refunds", "7%2Frefunds", "%2e%2e", "7?x", "7#", "..\\"] {
        let call = shop.call("c", "shop__cancel", &json!({"order_id": id}).to_string()).await;
        assert_eq!(call["error"]["code"], "invalid_arguments", "{call}");
    }
    assert_eq!(fetched(&origin, "/reached").await, before);

    let parameters = json!({"properties": {"id": {"type": "string"}, "wanted": {"type": "array"}}});
    let by_hand = json!({
        "kind": "http", "method": "GET", "url": format!("{origin}/orders/{{id}}"), "query": {"fields": "{wanted}"},
        "headers": headers, "parameters": parameters,
    });
    shop.declare("order", by_hand).await;
    shop.equip(&["order"]).await;
    let read = result(&shop, "order", json!({"id": "a+b", "wanted": ["x y"]})).await;
    assert_eq!((&read["id"], &read["fields"]), (&json!("a+b"), &json!(["x y"])));
}

#[tokio::test]
async fn a_document_comes_from_a_file_and_one_operation_has_an_approval_whose_arguments_are_edited() {
    let ((shop, origin, _server), home) = (start().await, tempfile::tempdir().unwrap());
    fs::write(home.path().join("api.json"), fetched(&origin, "/openapi.json").await).unwrap();
    let file = home.path().join("everturn.toml");
    let declarations = format!(
        "[tools.shop]\nkind = 'openapi'\nurl = '{origin}'\ndocument = {{ file = 'api.json' }}\nfunctions = ['refund']\n\
         [tools.shop__refund]\nkind = 'openapi'\napproval_when = {{ properties.cents.minimum = 100 }}\n\
         [agents.default]\ntools = ['shop']\n"
    );
    fs::write(&file, declarations).unwrap();
    shop.everturn(&["apply", file.to_str().unwrap()]).await;
    let refund = |id: &str, cents: u32| json!({"order_id": id, "cents": cents, "reasons": ["a=b", "c"]});
    assert_eq!(result(&shop, "shop__refund", refund("7", 5)).await, json!(["7", 5, ["a=b", "c"]]));
    assert_eq!(shop.last_request().functions, ["shop__refund", "read_result"]);

    shop.script(&[("shop__refund", &refund("7", 900).to_string())]);
    let turn = shop.api.send("c", "go").await;
    let path = format!("approvals/{}", text(&shop.pending().await["id"]));
    let edit = |id| json!({"verdict": "approve", "arguments": refund(id, 50)});
    let (status, problem) = shop.api.call(Method::POST, &path, edit("../admin")).await;
    assert!(
        status == 400 && text(&problem["detail"]).contains("order_id: is a part of the path"),
        "{problem}"
    );
    shop.api.done(Method::POST, &path, edit("8")).await;
    shop.api.reaches(&turn, "succeeded").await;
    assert_eq!(shop.last_request().last_results().concat().matches(r#"["8",50,"#).count(), 1);

    let broken = json!({"kind": "openapi", "url": origin, "document": "openapi: 3.1.0\npaths: {"});
    let (status, problem) = shop.api.call(Method::PUT, "tools/broken", broken).await;
    assert!(status == 400 && text(&problem["detail"]).contains("line 2"), "{problem}");
    let page = shop.declare("page", json!({"kind": "openapi", "url": format!("{origin}/docs")})).await;
    assert!(text(&page["warnings"][0]["message"]).contains("the OpenAPI document is HTML"), "{page}");
}
