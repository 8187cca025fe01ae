//! Holds a project's messages to its limits, whether they come through the API, a channel or a schedule.
//!
//! A conversation's limits follow from its own events, so they hold across processes. The rates of a project and of a
//! tenant are counted by each process alone, because a shared count would cost a write for each message.

mod limiter;
mod limits;
mod load;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use everturn_base::{Timestamp, limits::MIB};
use everturn_contracts::{tenant::Tenant, turns::OpenTurns};
use everturn_journal::{Error, Journal, Stream};

use self::{
    limiter::{Charge, Limiter, StreamLock},
    limits::InForce,
    load::Load,
};
pub use self::{
    limits::with_defaults,
    load::{AI_SDK_BACKEND_KEY, RETRY_KEY, Sent},
};
use crate::{
    api::{Code, Problem, RaisedBy, Result},
    project_limits,
};

/// Nobody knows when a full queue will move, so this is only a pace at which to ask again.
const QUEUE_RETRY: Duration = Duration::from_secs(5);

/// What somebody asks to add.
pub struct Demand<'a> {
    /// How many messages count against the rate of each tenant. The key `None` has those of no tenant.
    pub tenants: BTreeMap<Option<String>, u64>,
    /// The messages that would be appended to the stream itself.
    pub messages: &'a [Sent],
    /// Whether a chat token sends them.
    pub is_from_chat: bool,
}

/// The permission to write. Hold it until the write has ended: until then this process admits nothing else to a
/// conversation that has limits, so parallel requests cannot all count on the same room.
pub struct Admission {
    limiter: Arc<Limiter>,
    time: Timestamp,
    charges: Vec<Charge>,
    _lock: Option<StreamLock>,
}

impl Admission {
    /// Admits work to which no limit applies.
    pub fn free(journal: &Journal) -> Self {
        Self { limiter: journal.attached(), time: journal.host().now(), charges: Vec::new(), _lock: None }
    }

    /// Says that nothing new was written, so that the request counts against no rate.
    pub fn refund(self) {
        self.limiter.rates.lock().refund(self.time, &self.charges);
    }
}

/// Admits a demand on a stream, or refuses it and names the limit that it meets.
pub async fn admit(stream: &Stream, demand: Demand<'_>) -> Result<Admission> {
    let (journal, project) = (stream.journal(), stream.id().project());
    let storage_bytes = if demand.is_from_chat { journal.storage_bytes().await? } else { u64::MAX };
    let in_force =
        InForce::of(project, &project_limits(journal, project).await?, demand.is_from_chat, storage_bytes);

    let charge =
        |tenant, messages, per_minute| Charge { project: project.to_owned(), tenant, messages, per_minute };
    let mut charges = Vec::from_iter(
        in_force.project_per_minute.map(|rate| charge(None, demand.tenants.values().sum(), rate)),
    );
    for (tenant, count) in &demand.tenants {
        let Some(name) = tenant else { continue };
        let rate = rate_of_tenant(journal, project, name).await?;
        charges.extend(rate.map(|rate| charge(tenant.clone(), *count, rate)));
    }

    let (limiter, mut lock) = (journal.attached::<Limiter>(), None);
    if in_force.bounds_conversation() && !demand.messages.is_empty() {
        lock = Some(limiter.conversations.lock(stream.id()).await);
        check_conversation(stream, &in_force, demand.messages).await?;
    }
    let time = journal.host().now();
    limiter.rates.lock().take(time, &charges).map_err(over_rate)?;
    Ok(Admission { limiter, time, charges, _lock: lock })
}

async fn rate_of_tenant(journal: &Journal, project: &str, tenant: &str) -> Result<Option<u32>> {
    match journal.cached_definition::<Tenant>(project, tenant).await {
        // No tenant can be declared under such a name.
        Err(Error::Invalid(_)) => Ok(None),
        found => Ok(found?.and_then(|revision| revision.definition.messages_per_minute)),
    }
}

async fn check_conversation(stream: &Stream, limits: &InForce, messages: &[Sent]) -> Result<()> {
    let (journal, load) = (stream.journal(), stream.view::<Load>("message-load").await?.state);
    let bytes: u64 = messages.iter().map(|message| load.added_by(message)).sum();
    if let Some(chat) = limits.chat.as_ref().filter(|chat| load.chat_bytes.saturating_add(bytes) > chat.bytes)
    {
        return Err(over_bytes(
            "limits.chat_mib",
            "the messages of this conversation's chat tokens",
            chat.bytes,
        ));
    }
    if let Some(most) = limits.conversation_bytes.filter(|most| load.bytes.saturating_add(bytes) > *most) {
        return Err(over_bytes("limits.conversation_mib", "this conversation's messages", most));
    }
    let added = messages.iter().filter(|message| message.is_queued).count() as u64;
    // A conversation with few messages cannot have a long queue, so its turns need not be folded.
    if let Some(most) =
        limits.queued_messages.filter(|most| added > 0 && load.messages + added > (*most).into())
    {
        let open = stream.view::<OpenTurns>("open-turns").await?.state;
        if open.0.values().filter(|turn| turn.is_queued()).count() as u64 + added > most.into() {
            let met = format!("at most {most} messages may wait in this conversation");
            let problem =
                Problem::over_limit(Code::QUEUE_FULL, "limits.queued_messages", RaisedBy::Root, met);
            return Err(problem.retry_after(QUEUE_RETRY));
        }
    }
    if let Some(chat) = &limits.chat
        && let Some(wait) =
            load.chat_window.wait(journal.host().now(), messages.len() as u64, chat.per_minute)
    {
        return Err(too_fast(
            "limits.chat_messages_per_minute",
            RaisedBy::Root,
            "a chat token",
            chat.per_minute,
            wait,
        ));
    }
    Ok(())
}

fn over_bytes(limit: &'static str, what: &str, most: u64) -> Problem {
    let met = format!("{what} would hold more than {:.1} MiB with their files", most as f64 / MIB as f64);
    Problem::over_limit(Code::STORAGE_LIMIT_REACHED, limit, RaisedBy::Root, met)
}

fn over_rate((charge, wait): (&Charge, Duration)) -> Problem {
    match charge.tenant {
        Some(_) => too_fast("messages_per_minute", RaisedBy::Admin, "this tenant", charge.per_minute, wait),
        None => {
            too_fast("limits.messages_per_minute", RaisedBy::Root, "this project", charge.per_minute, wait)
        }
    }
}

fn too_fast(limit: &'static str, raised_by: RaisedBy, who: &str, most: u32, wait: Duration) -> Problem {
    let met = format!("{who} may send {most} messages in a minute");
    Problem::over_limit(Code::RATE_LIMITED, limit, raised_by, met).retry_after(wait)
}
