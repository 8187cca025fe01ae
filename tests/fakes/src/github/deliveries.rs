//! The log of webhook deliveries, which the App and the repository share here, and redelivery.

use std::time::Duration;

use everturn_base::Timestamp;
use serde_json::json;

use super::{Answer, FakeGitHub, ParsedRequest, REPOSITORY, State, Webhook};

const KEPT_FOR: Duration = Duration::from_secs(3 * 24 * 60 * 60);

#[derive(Default)]
pub(super) struct Log {
    /// The deliveries, oldest first. A delivery's id is its index.
    entries: Vec<(Webhook, u16, Timestamp)>,
    asked_for: Vec<Webhook>,
}

pub(super) fn route(state: &mut State, asked: &ParsedRequest) -> Option<Answer> {
    let (log, parts) = (&mut state.deliveries, asked.parts());
    let rest = match parts[..] {
        ["GET", "user", "repos"] => {
            let repository = |name, admin| json!({"full_name": name, "permissions": {"admin": admin}});
            return Some(asked.list(vec![repository("acme/other", false), repository(REPOSITORY, true)]));
        }
        ["GET", "repos", "acme", "site", "hooks"] => {
            let hook = |id, url| json!({"id": id, "config": {"url": url}});
            let hooks =
                vec![hook(1, "https://ci.test/hook"), hook(2, "https://everturn.test/hooks/default/hub")];
            return Some(asked.list(hooks));
        }
        [_, "app", "hook", "deliveries", ref rest @ ..]
        | [_, "repos", "acme", "site", "hooks", "2", "deliveries", ref rest @ ..] => rest,
        _ => return None,
    };
    Some(match (parts[0], rest) {
        ("GET", []) => {
            let entries = log.entries.iter().enumerate().rev().map(|(id, (webhook, status, at))| {
                json!({"id": id, "guid": webhook.guid, "status_code": status, "delivered_at": at})
            });
            asked.page("cursor", entries.collect(), |page| page.into())
        }
        ("POST", [id, "attempts"]) => {
            let (webhook, _, at) = log.entries.get(id.parse::<usize>().ok()?)?;
            if asked.now.since(*at) > KEPT_FOR {
                return Some(Answer::error(422, "The delivery is too old"));
            }
            log.asked_for.push(webhook.clone());
            Answer::json(202, json!({}))
        }
        _ => return None,
    })
}

impl FakeGitHub {
    /// Notes how a receiver answered a webhook. With no answer, `status` is 0.
    pub fn log_delivery(&self, webhook: &Webhook, status: u16) {
        self.hub.state.lock().deliveries.entries.push((webhook.clone(), status, self.hub.host.now()));
    }

    /// Returns the redeliveries that were asked for since the last call. The test delivers them.
    pub fn take_redeliveries(&self) -> Vec<Webhook> {
        std::mem::take(&mut self.hub.state.lock().deliveries.asked_for)
    }
}
