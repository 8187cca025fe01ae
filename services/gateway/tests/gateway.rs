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
fn the_openapi_file_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/openapi.json");
    let document = everturn_gateway::openapi().to_pretty_json().unwrap() + "\n";
    if std::env::var_os("INSTA_UPDATE").is_some_and(|update| update == "always") {
        std::fs::write(path, &document).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == document,
        "it is stale: run the tests with INSTA_UPDATE=always"
    );
}
