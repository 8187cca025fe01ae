//! One attempt's way out of the process: its tool, the rules that it obeys, and the secrets that it used.

use std::time::Duration;

use everturn_capabilities::host;
use everturn_contracts::{
    calls::{ToolCall, ToolResult},
    egress::{self, Action, Address, Egress},
    tool::{Tool, ToolRef, parse_url},
};
use everturn_processor::{Attempt, Failure};
use everturn_secrets::{Scrubber, Vault};
use url::Url;

use crate::processor::Tools;

pub(crate) struct Dispatch<'a, O> {
    pub tools: &'a Tools,
    pub attempt: &'a Attempt<Tools, O>,
    pub name: &'a str,
    pub is_mounted: bool,
    pub tool: Tool,
    pub rules: Egress,
    pub vault: Vault,
    pub scrubber: Scrubber,
}

/// What a tool gave, before secrets are taken out of it.
pub(crate) struct Answer {
    pub text: String,
    /// False if it was over the limit, and this is its beginning.
    pub is_whole: bool,
}

impl<'a, O> Dispatch<'a, O> {
    pub async fn new(
        tools: &'a Tools,
        attempt: &'a Attempt<Tools, O>,
        tool: &'a ToolRef,
    ) -> Result<Self, Failure> {
        Ok(Self {
            tools,
            attempt,
            name: &tool.name,
            is_mounted: tool.is_mounted,
            tool: host::definition(attempt, &attempt.state, tool).await?,
            rules: attempt.latest(egress::NAME).await?.map(|latest| latest.definition).unwrap_or_default(),
            vault: Vault::new(attempt.journal(), &tools.keyring),
            scrubber: Scrubber::default(),
        })
    }

    pub fn declared_url(&self) -> Result<Url, Failure> {
        parse_url("url", self.tool.url.as_deref().unwrap_or_default())
            .map_err(|invalid| Failure::permanent("tool_misconfigured", invalid))
    }

    /// Judges a request by the rules as they are now.
    pub fn check_egress(
        &self,
        method: &str,
        url: &Url,
        address: Address,
        is_approved: bool,
    ) -> Result<(), Failure> {
        let reason = match self.rules.judge(method, url, address) {
            Action::Allow => return Ok(()),
            Action::Hold if is_approved => return Ok(()),
            Action::Hold => "need a person's approval for",
            Action::Deny => "do not allow",
        };
        let host = url.host_str().unwrap_or_default();
        Err(Failure::permanent(
            "egress_denied",
            format!("the project's egress rules {reason} this request to {host}"),
        ))
    }

    /// The failure as it may be recorded.
    pub fn cleaned(&self, mut failure: Failure) -> Failure {
        if let Failure::Transient { fault, .. } | Failure::Permanent(fault) | Failure::Unknown(fault) =
            &mut failure
        {
            fault.message = self.scrubber.scrub(&fault.message);
        }
        host::bounded(failure)
    }
}

impl Dispatch<'_, ToolCall> {
    /// A call that needed an approval starts only once it has it. A user's does not lift an operator's rule.
    pub fn is_approved(&self) -> bool {
        self.attempt.request.approval.as_ref().is_some_and(|needed| !needed.user_may_approve)
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.attempt.request.timeout_seconds)
    }

    pub async fn conclude(self, answer: Result<Answer, Failure>) -> Result<ToolResult, Failure> {
        let Answer { text, is_whole } = answer.map_err(|failure| self.cleaned(failure))?;
        let text = self.scrubber.clone().scrub_apart(text).await;
        Ok(if is_whole { host::keep(self.attempt, text).await } else { host::keep_excerpt(&text) })
    }
}
