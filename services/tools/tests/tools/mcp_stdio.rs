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

/// Starts the domain with a stdio server. The returned file lists the processes that were started.
async fn start(is_allowed: bool, idle_seconds: u32) -> (Live, Listing, NamedTempFile) {
    let ids = NamedTempFile::new().unwrap();
    let command = format!("sh '{SERVER}' '{}'", ids.path().display());
    let mcp_commands = Vec::from_iter(is_allowed.then(|| command.parse().unwrap()));
    let settings =
        ToolsSettings { mcp_commands, mcp_idle_seconds: Some(idle_seconds), ..ToolsSettings::default() };
    let live = Live::start(settings).await;
    live.put_secret("key", "sesame-1234").await;
    let server =
        live.server(json!({"command": ["sh", SERVER, ids.path()], "env": {"KEY": "{{secret:key}}"}})).await;
    (live, server, ids)
}

fn started(ids: &NamedTempFile) -> Vec<String> {
    std::fs::read_to_string(ids).unwrap().split_whitespace().map(str::to_owned).collect()
}

/// Counts the processes that still run. An orphan that has ended is a zombie until the system's first process
/// reaps it, and does not count.
fn running(ids: &[String]) -> usize {
    let states = Command::new("ps").args(["-o", "stat=", "-p", &ids.join(",")]).output().unwrap().stdout;
    String::from_utf8(states).unwrap().lines().filter(|state| !state.trim().starts_with('Z')).count()
}

#[tokio::test]
async fn three_hundred_runs_leave_no_process_behind() {
    let (live, server, ids) = start(true, 1).await;
    for run in 0..300 {
        assert_eq!(gist(live.run(&run.to_string(), &function(&server, "show", json!({}))).await), ANSWER);
    }
    until("every process has ended", || running(&started(&ids)) == 0).await;
}

#[tokio::test]
async fn a_server_that_dies_in_a_call_leaves_it_uncertain_and_is_started_again() {
    let (live, server, ids) = start(true, 600).await;
    assert_eq!(live.call(&function(&server, "die", json!({}))).await, "uncertain tool_interrupted");
    let again = live.call(&function(&server, "show", json!({}))).await;
    assert!(again.contains("was lost") && again.ends_with(ANSWER), "{again}");
    let ids = started(&ids);
    assert_eq!((ids.len(), running(&ids[..2]), running(&ids[2..])), (4, 0, 2));
    drop(live);
    until("the worker's processes have ended with it", || running(&ids) == 0).await;
}

#[tokio::test]
async fn by_default_no_command_is_started() {
    let (live, server, ids) = start(false, 600).await;
    assert_eq!(live.call(&function(&server, "show", json!({}))).await, "failed command_not_allowed");
    assert!(started(&ids).is_empty());
}

#[tokio::test]
async fn a_program_that_speaks_only_the_stateless_revision_is_called() {
    let (live, _, ids) = start(true, 600).await;
    let env = json!({"KEY": "{{secret:key}}", "STATELESS": "1"});
    let server = live.server(json!({"command": ["sh", SERVER, ids.path()], "env": env})).await;
    assert_eq!(live.call(&function(&server, "show", json!({}))).await, ANSWER);
}

#[tokio::test]
async fn a_programs_large_answers_wait_for_memory_and_none_is_lost() {
    let (live, server, _ids) = start(true, 300).await;
    live.host().memory().set_capacity(1 << 20);
    let (full, call) =
        (crate::memory::exhaust(live.host().budget()).await, function(&server, "large", json!({})));
    let freeing = async {
        until("an answer waits for memory", || live.host().memory().waiting() > 0).await;
        drop(full);
    };
    let (first, second, third, ()) =
        tokio::join!(live.run("c", &call), live.run("c", &call), live.run("c", &call), freeing);
    for outcome in [first, second, third] {
        assert!(gist(outcome).starts_with("0000"));
    }
}
