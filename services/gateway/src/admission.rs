//! Decides whether a turn may start. Every route that starts one calls [`admit`] before it writes anything.

use std::collections::BTreeMap;

use everturn_agent_contract::ledger;
use everturn_base::Event;
use everturn_contracts::conversation::{self, CancelRequested};
use everturn_conversation::binding::Binding;
use everturn_descriptor::{
    admission::{self, Demand, Sent},
    suspension,
};
use everturn_journal::{NewEvent, Stream};

pub(crate) use everturn_descriptor::admission::{AI_SDK_BACKEND_KEY, Admission, RETRY_KEY};

use crate::http::{caller::Caller, problem::Result};

/// What a request would start.
pub(crate) enum Work<'a> {
    /// The messages among these events would be appended to the stream.
    Events(&'a [NewEvent]),
    /// The messages among these events would be appended to a fork of the stream, which is not made yet.
    EventsInFork(&'a [NewEvent]),
    /// A new conversation would be made from the stream, such as a fork. That counts as one message against the rates.
    Conversation,
}

/// Admits work, or refuses it and names the limit that it meets.
pub(crate) async fn admit(caller: &Caller, stream: &Stream, work: Work<'_>) -> Result<Admission> {
    let (journal, project) = (stream.journal(), stream.id().project());
    // A suspended project may still cancel its turns.
    if !matches!(work, Work::Events(events) if events.iter().all(|it| it.event_type == CancelRequested::TYPE))
    {
        suspension::admit_work(journal, project).await?;
    }
    let messages = match work {
        Work::Events(events) | Work::EventsInFork(events) => match messages_among(stream, events) {
            messages if messages.is_empty() => return Ok(Admission::free(journal)),
            messages => messages,
        },
        Work::Conversation => Vec::new(),
    };
    let tenants = tenants_of(caller, stream, &messages).await?;
    for tenant in tenants.keys().filter(|_| !messages.is_empty()) {
        ledger::admit_message(journal, project, tenant.as_deref()).await?;
    }
    let messages: &[Sent] = if matches!(work, Work::Events(_)) { &messages } else { &[] };
    Ok(admission::admit(stream, Demand { tenants, messages, is_from_chat: caller.pin().is_some() }).await?)
}

fn messages_among(stream: &Stream, events: &[NewEvent]) -> Vec<Sent> {
    let events = events.iter().filter(|_| stream.id().kind() == conversation::KIND);
    events.filter_map(|it| Sent::of(&it.event_type, &it.payload, &it.author, it.key.as_deref())).collect()
}

/// Returns how many messages count against each tenant. The key `None` has those of no tenant.
async fn tenants_of(
    caller: &Caller,
    stream: &Stream,
    messages: &[Sent],
) -> Result<BTreeMap<Option<String>, u64>> {
    let mut owner = caller.tenant().or_else(|| caller.user()?.tenant.as_deref()).map(str::to_owned);
    if stream.id().kind() == conversation::KIND {
        // Once subscribed, this gateway learns of every commit, so the folds of the conversation need no read.
        stream.subscribe().await?;
        let binding = Binding::of(stream).await?.state;
        owner = owner.or_else(|| binding.principal()?.tenant.clone());
    }
    if messages.is_empty() {
        return Ok(BTreeMap::from([(owner, 1)]));
    }
    let mut tenants = BTreeMap::new();
    for message in messages {
        *tenants.entry(owner.clone().or_else(|| message.tenant.clone())).or_default() += 1;
    }
    Ok(tenants)
}
