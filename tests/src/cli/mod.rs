//! Tests the `everturn` command, as a user runs it.

mod commands;
mod dev;
mod evals;
mod handbook_example;
mod search;
mod support_example;

use std::process::Stdio;

use tempfile::TempDir;
use tokio::{io::AsyncWriteExt, process::Command};

use crate::support::{
    brokers,
    program::{Program, command},
};

/// A user with a home folder of their own, outside the checkout.
struct User {
    home: TempDir,
    nats_server: std::path::PathBuf,
}

struct Ran {
    succeeded: bool,
    out: String,
    error: String,
}

impl User {
    async fn new() -> Self {
        let nats_server = brokers::binary().await;
        Self { home: tempfile::Builder::new().prefix("a user's $home ").tempdir().unwrap(), nats_server }
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = command("everturn");
        command
            .args(arguments)
            .current_dir(&self.home)
            .env("HOME", self.home.path())
            .env("EVERTURN_NATS_SERVER", &self.nats_server);
        command
    }

    /// Starts `everturn dev`, and returns it with its address once it is ready.
    async fn dev(&self, arguments: &[&str], environment: Vec<(&str, String)>) -> (Program, String) {
        let dev = Program::spawn(
            self.command(&["dev"]).args(arguments).env("EVERTURN_LISTEN", "127.0.0.1:0").envs(environment),
        );
        let url = dev.word_after("is ready at ").await;
        (dev, url.trim_end_matches(',').to_owned())
    }

    async fn run(&self, arguments: &[&str], input: &str) -> Ran {
        let mut child = self
            .command(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
        let output = child.wait_with_output().await.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { succeeded: output.status.success(), out: text(output.stdout), error: text(output.stderr) }
    }

    async fn out(&self, arguments: &[&str]) -> String {
        let ran = self.run(arguments, "").await;
        assert!(ran.succeeded, "{arguments:?}: {}", ran.error);
        ran.out
    }

    async fn error(&self, arguments: &[&str]) -> String {
        let ran = self.run(arguments, "").await;
        assert!(!ran.succeeded, "{arguments:?}: {}", ran.out);
        ran.error
    }
}
