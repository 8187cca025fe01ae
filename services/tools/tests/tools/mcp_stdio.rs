//! MCP servers that are child processes.

use std::process::Command;

use everturn_contracts::mounts::Listing;
use everturn_tools::ToolsSettings;
use serde_json::json;
use tempfile::NamedTempFile;

use crate::{
    live::{Live, function, until},
    world::gist,
};

const SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tools/server.sh");
const ANSWER: &str = "key=[redacted] inherited=";

fn allowing_the_server(idle_seconds: u32) -> ToolsSettings {
    let mcp_commands = vec![format!("sh '{SERVER}'").parse().unwrap()];
    ToolsSettings { mcp_commands, mcp_idle_seconds: Some(idle_seconds), ..ToolsSettings::default() }
}

/// The file lists the processes that were started.
async fn start(settings: ToolsSettings) -> (Live, Listing, NamedTempFile) {
    let (live, ids) = (Live::start(settings).await, NamedTempFile::new().unwrap());
    live.put_secret("key", "sesame-1234").await;
    let server =
        live.server(json!({"command": ["sh", SERVER, ids.path()], "env": {"KEY": "{{secret:key}}"}})).await;
    (live, server, ids)
}

fn started(ids: &NamedTempFile) -> Vec<String> {
    std::fs::read_to_string(ids).unwrap().split_whitespace().map(str::to_owned).collect()
}

/// An orphan that has ended is a zombie until the system's first process reaps it.
fn running(ids: &[String]) -> usize {
    let states = Command::new("ps").args(["-o", "stat=", "-p", &ids.join(",")]).output().unwrap().stdout;
    String::from_utf8(states).unwrap().lines().filter(|state| !state.trim().starts_with('Z')).count()
}

#[tokio::test]
async fn three_hundred_runs_leave_no_process_behind() {
    let (live, server, ids) = start(allowing_the_server(1)).await;
    for run in 0..300 {
        assert_eq!(gist(live.run(&run.to_string(), &function(&server, "show", json!({}))).await), ANSWER);
    }
    until("every process has ended", || running(&started(&ids)) == 0).await;
}

#[tokio::test]
async fn a_server_that_dies_in_a_call_leaves_it_uncertain_and_is_started_again() {
    let (live, server, ids) = start(allowing_the_server(600)).await;
    assert_eq!(live.call(&function(&server, "die", json!({}))).await, "uncertain tool_interrupted");
    assert_eq!(live.call(&function(&server, "show", json!({}))).await, ANSWER);
    let ids = started(&ids);
    assert_eq!((ids.len(), running(&ids[..2]), running(&ids[2..])), (4, 0, 2));
    drop(live);
    until("the worker's processes have ended with it", || running(&ids) == 0).await;
}

#[tokio::test]
async fn by_default_no_command_is_started() {
    let (live, server, ids) = start(ToolsSettings::default()).await;
    assert_eq!(live.call(&function(&server, "show", json!({}))).await, "failed command_not_allowed");
    assert!(started(&ids).is_empty());
}
