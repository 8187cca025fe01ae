//! The responder posts a conversation's replies to its Telegram chat, and shows that the agent is typing.

mod files;
mod post;

use std::time::Duration;

use everturn_channel::{Outbox, Post, PostsLapsed, ThreadBound};
use everturn_contracts::conversation;
use everturn_sdk::{Event, Failure, Keeper, Keeps, Plan, Processor, Streams, Timestamp, events};
use everturn_telegram_contract::KIND;
use serde_json::json;
use tokio::time::sleep;

use crate::{Address, api::Telegram};

/// Telegram removes the indicator after five seconds or at the bot's next message, so nobody has to clear it.
const TYPING_RENEWAL: Duration = Duration::from_secs(4);
/// A turn that takes longer than this no longer shows the indicator.
const LONGEST_TYPING: Duration = Duration::from_secs(10 * 60);

pub(crate) struct Responder(pub Telegram);

events! {
    pub enum Emitted { Post(Post), PostsLapsed(PostsLapsed) }
}

#[derive(PartialEq)]
struct Typing {
    connection: String,
    address: Address,
    until: Timestamp,
}

impl Processor for Responder {
    /// This name is stored in the journal, so it must not follow the name of the type.
    const NAME: &'static str = "facet";
    const STREAMS: Streams = Streams::Under(conversation::KIND, KIND);
    const BIRTH: Option<&'static str> = Some(ThreadBound::TYPE);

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

impl Keeps<Typing> for Responder {
    async fn keep(&self, keeper: &Keeper<Self>, typing: &Typing) -> Result<(), Failure> {
        let Ok(api) = self.0.open(keeper.store(), keeper.stream().id().project(), &typing.connection).await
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
