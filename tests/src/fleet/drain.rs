//! How long each program lets its work go on after SIGTERM, unless it is told otherwise.

use std::time::Duration;

use everturn_contracts::tool::Tool;
use serde_json::json;

use crate::support::program::command;

async fn default_drain(program: &str) -> Duration {
    let help = String::from_utf8(command(program).arg("--help").output().await.unwrap().stdout).unwrap();
    let (_, rest) = help.split_once("EVERTURN_DRAIN_SECONDS").unwrap().1.split_once("[default: ").unwrap();
    Duration::from_secs(rest.split_once(']').unwrap().0.parse().unwrap())
}

#[tokio::test]
async fn the_default_drain_of_every_domain_outlasts_the_default_time_out_of_a_tool() {
    let tool: Tool = serde_json::from_value(json!({"kind": "http", "url": "https://example.com"})).unwrap();
    for descriptor in everturn_built_in::DESCRIPTORS.iter() {
        let program = format!("everturn-{}", descriptor.domain);
        assert!(default_drain(&program).await > tool.timeout(), "{program}");
    }
    assert!(default_drain("everturn-gateway").await < tool.timeout(), "a gateway runs no call");
}
