//! This module asks Slack for the names of users and channels. An id whose name cannot be had stays an id.

use std::{collections::BTreeMap, time::Duration};

use everturn_sdk::{Failure, Timestamp};
use everturn_slack_contract::is_id;
use futures::future::join_all;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{api::Api, mrkdwn::Names};

/// One message asks Slack for at most this many names, and waits this long for them.
const LOOKUPS: usize = 20;
const LOOKUP_TIME: Duration = Duration::from_secs(2);
const CACHED_NAMES: usize = 10_000;
const NAME_LIFE: Duration = Duration::from_secs(60 * 60);
/// A refusal is remembered only briefly, because an operator may be adding the scope that was missing.
const REFUSAL_LIFE: Duration = Duration::from_secs(5 * 60);
const NAME_CHARS: usize = 80;

/// This holds a worker's recent answers from Slack, each with the time at which it expires.
#[derive(Default)]
pub(crate) struct NameCache(Mutex<BTreeMap<String, (Timestamp, Option<String>)>>);

impl NameCache {
    fn get(&self, key: &str, now: Timestamp) -> Option<Option<String>> {
        self.0.lock().get(key).filter(|(expires_at, _)| now < *expires_at).map(|(_, name)| name.clone())
    }

    fn put(&self, key: String, name: Option<String>, now: Timestamp) {
        let names = &mut *self.0.lock();
        if names.len() >= CACHED_NAMES {
            names.clear();
        }
        names.insert(key, (now + if name.is_some() { NAME_LIFE } else { REFUSAL_LIFE }, name));
    }
}

/// Returns the names of these ids, each of which begins with `@` or `#`. The first ids have priority.
pub(crate) async fn look_up(api: &Api, ids: Vec<&str>) -> Names {
    let (cache, now) = (&api.slack.names, api.host.now());
    let (mut names, mut missing) = (Names::new(), Vec::new());
    for id in ids {
        match cache.get(&api.key(id), now) {
            Some(name) => names.extend(name.map(|name| (id.to_owned(), name))),
            None if missing.len() < LOOKUPS && !missing.contains(&id) => missing.push(id),
            None => {}
        }
    }
    let asking: Vec<_> = missing.iter().map(|id| tokio::time::timeout(LOOKUP_TIME, ask(api, id))).collect();
    for (id, answer) in missing.iter().zip(join_all(asking).await) {
        let name = match answer {
            Ok(Ok(name)) => name,
            Ok(Err(Failure::Permanent(_))) => None,
            _ => continue,
        };
        cache.put(api.key(id), name.clone(), now);
        names.extend(name.map(|name| ((*id).to_owned(), name)));
    }
    names
}

/// Returns a name that somebody chose for themselves as one short line, or `None` if it is blank.
pub(crate) fn tidy(name: &str) -> Option<String> {
    let name: String = name.trim().chars().filter(|c| !c.is_control()).take(NAME_CHARS).collect();
    (!name.is_empty()).then_some(name)
}

async fn ask(api: &Api, id: &str) -> Result<Option<String>, Failure> {
    let name = |name: &Value| tidy(name.as_str()?);
    match id.split_at_checked(1).filter(|(_, id)| is_id(id)) {
        Some(("@", user)) => {
            let user = &api.call("users.info", json!({"user": user})).await?["user"];
            let profile = &user["profile"];
            let known_as =
                [&profile["real_name"], &user["real_name"], &profile["display_name"], &user["name"]];
            Ok(known_as.into_iter().find_map(name))
        }
        Some(("#", channel)) => {
            let channel = &api.call("conversations.info", json!({"channel": channel})).await?["channel"];
            // The app may know a private channel that the thread's readers do not.
            Ok(name(&channel["name"]).filter(|_| channel["is_private"] != true))
        }
        _ => Ok(None),
    }
}
