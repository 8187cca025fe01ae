//! The facet: what a chat's conversation says, and shows, in Telegram.

mod post;

use std::time::Duration;

use everturn_channel::{Bound, Lapsed, Outbox, Post};
use everturn_contracts::conversation;
use everturn_hooks::telegram::KIND;
use everturn_processor::{Event, Failure, Keeper, Keeps, Plan, Processor, Streams, Timestamp, events};
use serde_json::json;
use tokio::time::sleep;

use crate::{Address, api::Telegram};

/// Telegram drops the sign after five seconds, or at the bot's next message, so nobody has to clear it.
const TYPING_RENEWAL: Duration = Duration::from_secs(4);
/// A turn that takes longer shows no sign any more.
const LONGEST_TYPING: Duration = Duration::from_secs(10 * 60);

pub(crate) struct Facet(pub Telegram);

events! {
    pub enum Emitted { Post(Post), Lapsed(Lapsed) }
}

#[derive(PartialEq)]
struct Typing {
    connection: String,
    address: Address,
    until: Timestamp,
}

impl Processor for Facet {
    const NAME: &'static str = "facet";
    const STREAMS: Streams = Streams::Under(conversation::KIND, KIND);
    const BIRTH: Option<&'static str> = Some(Bound::TYPE);

    type State = Outbox;
    type Emits = Emitted;
    type Performs = (Post,);

    fn reconcile(&self, outbox: &Outbox, plan: &mut Plan<Self>) {
        outbox.plan(plan);
        let until = outbox.changed_at + LONGEST_TYPING;
        if outbox.is_working()
            && plan.now() < until
            && let Ok((connection, address)) = outbox.thread.address()
        {
            plan.keep(Typing { connection: connection.to_owned(), address, until });
        }
    }
}

impl Keeps<Typing> for Facet {
    async fn keep(&self, keeper: &Keeper<Self>, typing: &Typing) -> Result<(), Failure> {
        let Ok(api) = self.0.open(keeper.journal(), keeper.stream().id().project(), &typing.connection).await
        else {
            return Ok(());
        };
        let mut arguments = json!(typing.address);
        arguments["action"] = "typing".into();
        while api.host.now() < typing.until {
            if let Err(Failure::Permanent(_)) = api.call("sendChatAction", &arguments).await {
                break;
            }
            sleep(TYPING_RENEWAL).await;
        }
        Ok(())
    }
}
