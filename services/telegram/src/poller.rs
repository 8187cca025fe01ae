//! This processor keeps one long poll open for each connection that has no `secret_token`.

use std::time::Duration;

use everturn_channel::ConnectionState;
use everturn_contracts::connection::Connection;
use everturn_descriptor::hooks::{Health, RECEIVING, report_status};
use everturn_sdk::{Definition, Failure, Keeper, Keeps, Nothing, Plan, Processor, Streams};
use everturn_telegram_contract::{KIND, SECRET_TOKEN, sort};
use serde_json::json;
use tokio::time::sleep;

use crate::api::{REFUSED, Telegram};

const HELD_SECONDS: u64 = 25;
/// A poll with no updates takes at least this long, however soon it is answered.
const SHORTEST_POLL: Duration = Duration::from_secs(1);
/// Every poll names these kinds of update, because Telegram keeps the last list that it was given, perhaps by
/// another program.
const WANTED: [&str; 3] = ["message", "edited_message", "callback_query"];

pub(crate) struct Poller(pub Telegram);

/// The job holds the revision's seal, so that a change to the connection restarts the polling.
#[derive(PartialEq)]
struct Poll(String);

impl Processor for Poller {
    const NAME: &'static str = "poller";
    const STREAMS: Streams = Streams::Kind(Connection::KIND);

    type State = ConnectionState;
    type Emits = Nothing;
    type Performs = ();

    fn reconcile(&self, declared: &ConnectionState, plan: &mut Plan<Self>) {
        if let Some(connection) = declared.of_kind(KIND)
            && !connection.credentials.iter().any(|name| name == SECRET_TOKEN)
        {
            plan.keep(Poll(connection.seal.clone()));
        }
    }
}

impl Keeps<Poll> for Poller {
    /// An offset confirms every update below it. The offset is not stored, because ids can restart lower and
    /// an old offset would then skip updates. A new owner receives the unconfirmed updates again, and finds
    /// them already stored.
    async fn keep(&self, keeper: &Keeper<Self>, _: &Poll) -> Result<(), Failure> {
        let id = keeper.stream().id();
        let api = self.0.open(keeper.store(), id.project(), id.name()).await?;
        let (mut offset, mut has_worked) = (0, false);
        let journal = keeper.store().raw();
        loop {
            let least_time = sleep(SHORTEST_POLL);
            let arguments = json!({"offset": offset, "timeout": HELD_SECONDS, "allowed_updates": WANTED});
            let answer = match api.call("getUpdates", &arguments).await {
                Ok(answer) => answer,
                Err(failure) => {
                    // A refusal needs an operator, as for a wrong token or a second poller. An outage passes.
                    if let Failure::Permanent(fault) | Failure::Transient { fault, .. } = &failure
                        && fault.code == REFUSED
                    {
                        report_status(journal, &api.connected, RECEIVING, Health::Failing(fault)).await;
                    }
                    return Err(failure);
                }
            };
            if !std::mem::replace(&mut has_worked, true) {
                report_status(journal, &api.connected, RECEIVING, Health::Working).await;
            }
            let updates = answer.as_array().map_or(&[][..], Vec::as_slice);
            for update in updates {
                match sort(&api.connected, update.to_string().into()) {
                    Ok(Some(delivery)) => {
                        everturn_channel::store_delivery(keeper.store(), &api.connected, &delivery).await?;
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
