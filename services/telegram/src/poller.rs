//! Long polling: one request at a time for each declared connection that has no `secret_token`.

use std::time::Duration;

use everturn_channel::Declared;
use everturn_contracts::connection::Connection;
use everturn_hooks::telegram::{KIND, SECRET_TOKEN, sort};
use everturn_processor::{Definition, Failure, Keeper, Keeps, Nothing, Plan, Processor, Streams};
use serde_json::json;
use tokio::time::sleep;

use crate::api::Telegram;

const HELD_SECONDS: u64 = 25;
/// The least time that a poll with no updates takes, however soon it is answered.
const SHORTEST_POLL: Duration = Duration::from_secs(1);
/// Telegram keeps the last list that it was given, perhaps by another program.
const WANTED: [&str; 3] = ["message", "edited_message", "callback_query"];

pub(crate) struct Poller(pub Telegram);

/// It holds the revision's seal, so that a change starts the polling afresh.
#[derive(PartialEq)]
struct Poll(String);

impl Processor for Poller {
    const NAME: &'static str = "poller";
    const STREAMS: Streams = Streams::Kind(Connection::KIND);

    type State = Declared;
    type Emits = Nothing;
    type Performs = ();

    fn reconcile(&self, declared: &Declared, plan: &mut Plan<Self>) {
        if let Some(connection) = declared.of_kind(KIND)
            && !connection.credentials.iter().any(|name| name == SECRET_TOKEN)
        {
            plan.keep(Poll(connection.seal.clone()));
        }
    }
}

impl Keeps<Poll> for Poller {
    /// An offset confirms every update below it. None is kept: a new owner is given again what was not
    /// confirmed, and finds it stored. Ids can also begin again lower, which an old offset would swallow.
    async fn keep(&self, keeper: &Keeper<Self>, _: &Poll) -> Result<(), Failure> {
        let id = keeper.stream().id();
        let api = self.0.open(keeper.journal(), id.project(), id.name()).await?;
        let mut offset = 0;
        loop {
            let least_time = sleep(SHORTEST_POLL);
            let arguments = json!({"offset": offset, "timeout": HELD_SECONDS, "allowed_updates": WANTED});
            let answer = api.call("getUpdates", &arguments).await?;
            let updates = answer.as_array().map_or(&[][..], Vec::as_slice);
            for update in updates {
                match sort(&api.connected, update.to_string().into()) {
                    Ok(Some(delivery)) => {
                        everturn_channel::store(keeper.journal(), &api.connected, &delivery).await?;
                    }
                    Ok(None) => {}
                    Err(_) => tracing::warn!(connection = %id, "skipped an update that makes no sense"),
                }
            }
            let last = updates.last().and_then(|update| update["update_id"].as_i64());
            let next = last.map_or(0, |last| last.saturating_add(1));
            if std::mem::replace(&mut offset, next) == next || last.is_none() {
                least_time.await;
            }
        }
    }
}
