//! The operator's own token.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use everturn_telemetry::{Metric, MetricList};
use metrics::counter;
use subtle::ConstantTimeEq;

const LEAST_CHARS: usize = 16;
/// Only programs on the same machine can try tokens on a loopback address.
const LEAST_CHARS_ON_LOOPBACK: usize = 8;
const ADVICE: &str = "make one with `openssl rand -hex 32`";

const PREVIOUS_USES: &str = "everturn_previous_token_requests_total";
const METRICS: &[Metric] =
    &[Metric::counter(PREVIOUS_USES, "Requests that came with EVERTURN_TOKEN_PREVIOUS")];
everturn_descriptor::submit!(MetricList(METRICS));

pub(crate) struct RootToken {
    pub current: String,
    /// This one is accepted too, so that programs can change over one at a time.
    previous: Option<String>,
}

impl RootToken {
    pub fn new(current: Option<String>, previous: Option<String>, listen: SocketAddr) -> Result<Self> {
        let least = if listen.ip().is_loopback() { LEAST_CHARS_ON_LOOPBACK } else { LEAST_CHARS };
        let current = checked("EVERTURN_TOKEN", current, least)?
            .with_context(|| format!("the gateway needs a token: set EVERTURN_TOKEN; {ADVICE}"))?;
        Ok(Self { current, previous: checked("EVERTURN_TOKEN_PREVIOUS", previous, least)? })
    }

    pub fn matches(&self, text: &str) -> bool {
        let is_same = |token: &String| bool::from(text.as_bytes().ct_eq(token.as_bytes()));
        if is_same(&self.current) {
            return true;
        }
        let is_previous = self.previous.as_ref().is_some_and(is_same);
        if is_previous {
            counter!(PREVIOUS_USES).increment(1);
        }
        is_previous
    }
}

/// Reports the counter as zero, so that the first use shows as an increase.
pub(crate) fn declare() {
    counter!(PREVIOUS_USES).increment(0);
}

fn checked(name: &str, given: Option<String>, least: usize) -> Result<Option<String>> {
    let Some(token) = given.as_deref().map(str::trim).filter(|token| !token.is_empty()) else {
        return Ok(None);
    };
    ensure!(token.bytes().all(|byte| byte.is_ascii_graphic()), "{name} must be ASCII with no spaces");
    ensure!(
        token.len() >= least,
        "{name} is too short to be safe: it needs {least} characters or more; {ADVICE}"
    );
    Ok(Some(token.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_token_is_refused_and_a_shorter_one_on_loopback() {
        for (listen, least) in [("127.0.0.1:1", 8), ("[::1]:1", 8), ("0.0.0.0:1", 16), ("[::]:1", 16)] {
            let of = |current, previous| {
                RootToken::new(Some("x".repeat(current)), Some("y".repeat(previous)), listen.parse().unwrap())
            };
            assert!(
                of(least, least).is_ok() && of(least - 1, least).is_err() && of(least, least - 1).is_err()
            );
            assert!(!of(least, 0).unwrap().matches(""));
        }
    }
}
