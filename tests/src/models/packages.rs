//! Runs the programs in `tests/clients/vendors`, which use the vendors' own Python packages.

use std::{
    io::{Seek, Write},
    path::Path,
};

use serde_json::Value;
use tokio::process::Command;

use crate::support::python::python;

/// Gives the program a list of cases, and returns its answer to each.
pub async fn run(program: &str, cases: &[Value]) -> Vec<Value> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("clients/vendors");
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(&serde_json::to_vec(cases).unwrap()).unwrap();
    input.rewind().unwrap();

    let mut command = Command::new(python("vendors", &folder.join("requirements.txt")).await);
    // Without the caller's environment, no client can find a real key or address.
    command.arg(folder.join(program)).env_clear().stdin(input).kill_on_drop(true);
    let output = command.output().await.unwrap();
    assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
    let answers: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(answers.len(), cases.len());
    answers
}
