#![allow(clippy::unwrap_used)]

use std::process::Command;

#[test]
fn the_gateway_refuses_to_start_without_a_token() {
    for token in [None, Some(""), Some(" ")] {
        let mut gateway = Command::new(env!("CARGO_BIN_EXE_everturn-gateway"));
        let output = gateway.env_clear().envs(token.map(|token| ("EVERTURN_TOKEN", token))).output().unwrap();
        assert!(
            !output.status.success()
                && String::from_utf8(output.stderr).unwrap().contains("set EVERTURN_TOKEN")
        );
    }
}

#[test]
fn the_gateway_refuses_a_weak_token_and_says_how_to_make_one() {
    let mut gateway = Command::new(env!("CARGO_BIN_EXE_everturn-gateway"));
    let output = gateway.env_clear().env("EVERTURN_TOKEN", "x").output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(
        !output.status.success() && said.contains("EVERTURN_TOKEN") && said.contains("openssl rand"),
        "{said}"
    );
}

#[test]
fn the_openapi_file_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference/openapi.json");
    let document = everturn_gateway::openapi().to_pretty_json().unwrap() + "\n";
    // An operation's extensions come in any order, so the values are compared, and not the texts.
    let value = |text: &str| serde_json::from_str::<serde_json::Value>(text).ok();
    if value(&std::fs::read_to_string(path).unwrap()) != value(&document) {
        let may_update = std::env::var_os("INSTA_UPDATE").is_some_and(|update| update == "always");
        assert!(may_update, "it is stale: run the tests with INSTA_UPDATE=always");
        std::fs::write(path, &document).unwrap();
    }
}
