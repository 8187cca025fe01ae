//! Asks a binary whether it is a recent enough nats-server.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use tokio::process::Command;

use super::command;

pub(crate) const MINIMUM: Version = Version { major: 2, minor: 15 };
const ANSWER_WITHIN: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version {
    major: u32,
    minor: u32,
}

impl Version {
    /// Reads `nats-server: v2.15.1`.
    fn parse(output: &str) -> Option<Self> {
        let mut numbers = output.trim().strip_prefix("nats-server: v")?.split('.');
        Some(Self { major: numbers.next()?.parse().ok()?, minor: numbers.next()?.parse().ok()? })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

pub(super) async fn check(binary: &Path) -> Result<(), String> {
    let output = command::stdout(Command::new(binary).arg("--version"), ANSWER_WITHIN)
        .await
        .map_err(|failure| format!("it {failure}"))?;
    match Version::parse(&output) {
        Some(version) if version >= MINIMUM => Ok(()),
        Some(version) => Err(format!("it is version {version}, which is too old")),
        None => Err("it does not answer `--version` as nats-server does".to_owned()),
    }
}
