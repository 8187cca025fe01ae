//! Runs `tests/clients/test_openai.py`, acts as its model, and kills a worker when it asks.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
};

use everturn_fakes::{FakeTool, Reply, Request, Stop, Tokens};
use serde_json::json;
use tokio::process::Command;

use super::shop::rewrite;
use crate::support::{
    installation::Stack,
    program::{Program, binary},
};

fn file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("clients").join(name)
}

/// Returns a Python interpreter with the packages in `requirements.txt`, which are installed once, in the target
/// folder.
async fn python() -> PathBuf {
    let (home, wanted) =
        (binary("everturn-gateway").with_file_name("python-clients"), file("requirements.txt"));
    let (python, installed) = (home.join("bin/python"), home.join("requirements.txt"));
    if !python.exists() || fs::read(&installed).ok() != fs::read(&wanted).ok() {
        let (mut create, mut install) = (Command::new("python3"), Command::new(&python));
        create.args(["-m", "venv", "--clear"]).arg(&home);
        install.args(["-m", "pip", "install", "--quiet", "--no-compile", "-r"]).arg(&wanted);
        for mut step in [create, install] {
            let output = step.output().await.unwrap();
            assert!(output.status.success(), "{step:?}: {}", String::from_utf8_lossy(&output.stderr));
        }
        fs::copy(wanted, installed).unwrap();
    }
    python
}

/// Replies as the last message orders. In an order with `A|B`, `A` is for the first try and `B` for the later ones.
fn obey(request: &Request, tried: &mut HashSet<String>) -> Reply {
    let mut orders =
        request.messages.iter().rev().filter(|(role, text)| role == "user" && !text.starts_with('['));
    let order = &orders.next().unwrap().1;
    let (verb, rest) = order.split_once(' ').unwrap_or((order, ""));
    let (first, later) = rest.split_once('|').unwrap_or_default();
    let (is_first, results) = (tried.insert(order.clone()), request.results().len());
    match verb {
        "steps" if results == 0 => {
            Reply::stream().delta("Wa").delta("it, señor.").call("refund", json!({})).finish()
        }
        "steps" => Reply::stream().delta("Refunded 日本").delta("語のテキスト").finish(),
        "mixed" if results == 0 => Reply::call("refund", json!({})),
        "mixed" if results == 1 => Reply::call("weather", json!({"city": "Oslo"})),
        "call" if results == 0 => {
            let calls = rest.split(';').map(|call| call.split_once(' ').unwrap());
            calls
                .fold(Reply::stream(), |reply, (name, arguments)| reply.raw_call("", name, arguments))
                .finish()
        }
        "ask" if results < rest.split(';').count() => {
            Reply::call("ask_user", json!({"question": rest.split(';').nth(results)}))
        }
        "ask" => Reply::text(request.results().join("+")),
        "say" => Reply::text(rest),
        "first" if is_first => Reply::text(first),
        "hang" if is_first => Reply::stream().delta("cut off ").hang(),
        "first" | "hang" => Reply::text(later),
        "long" => Reply::stream().delta("and so").finish_with(Stop::Length),
        "spend" => {
            let tokens = Tokens { input: 100, cached: 60, output: 20, reasoning: 15, ..Tokens::default() };
            Reply::stream().delta("spent").tokens(tokens).finish()
        }
        "fail" => Reply::status(400),
        "overflow" => Reply::overflow(),
        _ => Reply::stream().delta(request.body.to_string()).finish(),
    }
}

#[tokio::test]
async fn the_openai_package_and_the_frameworks_on_it_work_unchanged() {
    let (python, mut stack, tool) = tokio::join!(python(), Stack::start(), FakeTool::start());
    let Stack { api, site, agent, .. } = &mut stack;
    let _tools = site.service("tools");
    api.put("tools/refund", json!({"kind": "http", "url": tool.url("/refund")})).await;
    api.put("agents/support", json!({"instructions": "You help.", "tools": ["refund"]})).await;
    api.put("agents/a%20thinker", json!({"thinking_tokens": 2000})).await;
    let guard = FakeTool::start().await;
    guard.otherwise(rewrite());
    api.put("tools/check", json!({"kind": "http", "url": guard.url("/")})).await;
    api.put("agents/asker", json!({"tools": ["ask_user"]})).await;
    api.put("agents/guarded", json!({"guards": [{"tool": "check", "on": "reply"}]})).await;
    let mut tried = HashSet::new();
    site.model.respond_with(move |request| obey(request, &mut tried));

    let mut tests = Command::new(python);
    tests.arg(file("test_openai.py")).env_clear().kill_on_drop(true).env("OPENAI_API_KEY", &api.token);
    let mut tests =
        Program::spawn(tests.env("OPENAI_BASE_URL", format!("{}/v1/projects/default/openai", api.url)));
    // This loop cannot hang, because each request of the Python tests has a time-out.
    while tests.is_running() && !tests.output().contains("kill the worker") {
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
    agent.kill().await;
    let _successor = site.agent();
    assert!(tests.ended().await.success() && tests.output().contains("kill the worker"));

    let is_forced = |request: &&Request| request.body["tool_choice"] == "required";
    assert_eq!(site.model.requests().iter().filter(is_forced).count(), 4);
}
