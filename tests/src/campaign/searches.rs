//! Asks the search domain, at the end, for what clients were told is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use tokio::time::sleep;

use super::gateways::{Gateways, PROJECT};
use super::load::{Ack, Told};

const SAMPLED_MESSAGES: usize = 24;
/// A search may miss what has just been said. Any replica may answer, so asking again for long would hide one whose
/// index has a hole.
const PASSES: usize = 3;
const LONGEST_LAG: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Searches {
    /// The conversations in each user's list, by the names of their streams.
    pub lists: BTreeMap<String, Vec<String>>,
    pub messages: Vec<Search>,
}

/// A search for the word that only one message has.
#[derive(Debug)]
pub struct Search {
    pub message: Ack,
    /// The stream and the turn of each result.
    pub found: BTreeSet<(String, String)>,
}

impl Search {
    pub fn has_succeeded(&self) -> bool {
        self.found.contains(&(self.message.stream.clone(), self.message.offset.to_string()))
    }
}

impl Searches {
    pub async fn make(gateways: &Gateways, told: &Told) -> Result<Self> {
        let mut searches = Self::default();
        for user in told.conversations.keys() {
            let listed = gateways.list::<Value>(&format!("{PROJECT}/conversations?user={user}")).await?;
            searches.lists.insert(user.clone(), listed.iter().map(|item| stream_of(&item["id"])).collect());
        }
        for _ in 0..PASSES {
            searches.messages = search_a_sample(gateways, told).await?;
            if searches.messages.iter().all(Search::has_succeeded) {
                break;
            }
            sleep(LONGEST_LAG).await;
        }
        Ok(searches)
    }
}

async fn search_a_sample(gateways: &Gateways, told: &Told) -> Result<Vec<Search>> {
    let word = |ack: &Ack| Some(ack.payload["text"].as_str()?.strip_prefix("message ")?.to_owned());
    let all = Vec::from_iter(told.acks.iter().filter_map(|ack| Some((ack, word(ack)?))));
    let mut searches = Vec::new();
    for (message, word) in all.iter().step_by(all.len().div_ceil(SAMPLED_MESSAGES).max(1)) {
        let page: Value = gateways.get(&format!("{PROJECT}/search?query={word}")).await?;
        let place = |item: &Value| (stream_of(&item["conversation"]), text_of(&item["turn"]));
        let found = page["items"].as_array().into_iter().flatten().map(place).collect();
        searches.push(Search { message: (*message).clone(), found });
    }
    Ok(searches)
}

fn stream_of(id: &Value) -> String {
    format!("conversations/{}", text_of(id))
}

fn text_of(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
