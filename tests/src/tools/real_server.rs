//! A server made with the `mcp` Python package, `scripts/mcp/server.py`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use tokio::{process::Command, sync::OnceCell};

use super::{Shop, printed, text};
use crate::support::{
    program::{Program, binary},
    until,
};

pub(super) fn file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts/mcp").join(name)
}

/// Returns a Python with the packages in `requirements.txt`, which are installed once, in the target folder.
pub(super) async fn python() -> &'static Path {
    static PYTHON: OnceCell<PathBuf> = OnceCell::const_new();
    let install = async || {
        let (home, wanted) =
            (binary("everturn-gateway").with_file_name("python-mcp"), file("requirements.txt"));
        let (python, installed) = (home.join("bin/python"), home.join("requirements.txt"));
        if !python.exists() || fs::read(&installed).ok() != fs::read(&wanted).ok() {
            printed(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&home)).await;
            printed(Command::new(&python).args(["-m", "pip", "install", "--quiet", "-r"]).arg(&wanted)).await;
            fs::copy(wanted, installed).unwrap();
        }
        python
    };
    PYTHON.get_or_init(install).await
}

/// Starts the services and a server that speaks one revision, and returns the server's declaration too.
pub(super) async fn over_http(revision: &str) -> (Shop, Value, Program) {
    let mut command = Command::new(python().await);
    let server =
        Program::spawn(command.arg(file("server.py")).args(["0", revision]).env_clear().kill_on_drop(true));
    let (shop, port) = tokio::join!(Shop::start(), server.word_after("listening on port "));
    (shop, json!({"kind": "mcp", "url": format!("http://127.0.0.1:{port}/mcp")}), server)
}

/// Starts services that may run the server as a program, and returns its declaration too.
pub(super) async fn program() -> (Shop, Value) {
    let (python, script) = (python().await, file("server.py"));
    let allowed = format!("'{}' '{}'", python.display(), script.display());
    (
        Shop::with(&[("EVERTURN_MCP_COMMANDS", &allowed)]).await,
        json!({"kind": "mcp", "command": [python, script]}),
    )
}

async fn works_over_http(revision: &str) {
    let (shop, server, _program) = over_http(revision).await;
    works(&shop, server, revision).await;
}

async fn works(shop: &Shop, server: Value, revision: &str) {
    shop.declare("py", server).await;
    let report = shop.api.reaches("tools/py/server", "up").await;
    assert_eq!(report["protocol_version"], revision);
    assert_eq!(
        (text(&report["functions"][1]["name"]), &report["functions"][1]["read_only"]),
        ("py__multiply", &json!(true))
    );
    let source =
        "return [(await tools.py__orders()).orders.map(it => it.id), await tools.py__multiply({a: 6, b: 7})]";
    shop.declare("job", json!({"kind": "script", "capabilities": ["py"], "source": source})).await;
    shop.equip(&["py", "job"]).await;
    until("the server to be listed", async || shop.say("c").await["warnings"].is_null().then_some(())).await;
    assert!(shop.last_request().system.unwrap().contains("Multiply before you chart."));

    let chart = shop.call("c", "py__chart", "{}").await;
    assert_eq!(chart["files"], json!([{"name": "chart-1.png", "media_type": "image/png", "bytes": 70}]));
    assert!(shop.file("c", &chart).await.ends_with(b"IEND\xaeB`\x82"));
    assert_eq!(shop.file("c", &shop.call("c", "py__report", "{}").await).await, b"%PDF-1.7 \xff May");

    shop.call("c", "py__orders", "{}").await;
    assert_eq!(shop.last_request().last_results(), ["Found 2 orders.\n{\"orders\":[{\"id\":7},{\"id\":9}]}"]);
    assert_eq!(shop.call("c", "job", "{}").await["result"], r#"[[7,9],"the product is 42"]"#);
    let product = shop.call("c", "py__multiply", r#"{"b": 2, "a": 100000000000000000000001}"#).await;
    assert_eq!(product["result"], "the product is 200000000000000000000002");

    assert_eq!(shop.call("c", "py__unlock", "{}").await["result"], "unlocked");
    let has_new_function = || shop.last_request().functions.iter().any(|name| name == "py__divide");
    assert!(!has_new_function());
    until("the change to be recorded", async || {
        let types = shop.api.each("streams/conversations/c?limit=1000", "type").await;
        types.contains(&json!("tool/functions-changed")).then_some(())
    })
    .await;
    assert_eq!(shop.call("c", "py__divide", r#"{"a": 6, "b": 3}"#).await["result"], "2");
    assert!(has_new_function());
}

#[tokio::test]
async fn a_real_server_works_in_the_revision_with_sessions() {
    works_over_http("2025-11-25").await;
}

#[tokio::test]
async fn a_real_server_works_in_the_stateless_revision() {
    works_over_http("2026-07-28").await;
}

#[tokio::test]
async fn a_real_server_works_as_a_program() {
    let (shop, server) = program().await;
    works(&shop, server, "2025-11-25").await;
}
