//! Reading calls from their conversation.

use everturn_base::{Blob, Event, Recorded, StoredEvent, limits, obligation::Outcome, system::Removed};
use everturn_contracts::{
    calls::{Call, CallEvent, CallStatus},
    conversation::{ConversationEvent, File},
};
use everturn_descriptor::api::Page;
use everturn_journal::Stream;

use crate::http::problem::Result;

/// This many events cover most calls, so looking one up usually takes a single read.
const FIRST_READ: usize = 32;
/// A filtered list ends its page after scanning this many events, and continues on the next page.
const MOST_SCANNED: u64 = 20_000;

pub(super) struct Tracked {
    pub id: u64,
    pub call: Call,
    /// The number of the last attempt that started, or 0 if none has.
    pub attempt: u32,
    /// The whole result, if it is larger than the call shows.
    pub whole: Option<Blob>,
    pub files: Vec<File>,
    /// The last offset that was read. It is the stream's last, unless reading stopped early.
    pub position: u64,
}

fn decode(event: &StoredEvent) -> Option<Recorded<ConversationEvent>> {
    Recorded::decode(event)?.ok()
}

impl Tracked {
    /// Follows a call from its request, for as long as a later event `may_matter`.
    pub async fn read(stream: &Stream, id: u64, may_matter: fn(&Call) -> bool) -> Result<Option<Self>> {
        stream.refresh().await?;
        let request = stream.event_at(id).await?.and_then(|event| decode(&event));
        let Some(call) = request.as_ref().and_then(Call::begun_by) else { return Ok(None) };
        let (mut tracked, mut limit) =
            (Self { id, call, attempt: 0, whole: None, files: Vec::new(), position: id }, FIRST_READ);
        while may_matter(&tracked.call) {
            let events = stream.read(tracked.position, limit).await?;
            if events.iter().any(|event| event.event_type == Removed::TYPE) {
                return Ok(None);
            }
            let Some(last) = events.last() else { break };
            (tracked.position, limit) = (last.offset, limits::PAGE_ITEMS);
            events.iter().filter_map(|event| decode(event)).for_each(|recorded| tracked.advance(&recorded));
        }
        Ok(Some(tracked))
    }

    fn advance(&mut self, recorded: &Recorded<ConversationEvent>) {
        let has_changed = self.call.advance(recorded);
        match &recorded.event {
            ConversationEvent::Call(CallEvent::Started(started)) if started.request == self.id => {
                self.attempt = started.attempt;
            }
            ConversationEvent::Call(CallEvent::Settled(settled))
                if has_changed && let Outcome::Succeeded(result) = &settled.outcome =>
            {
                (self.whole, self.files) = (result.whole.clone(), result.files.clone());
            }
            ConversationEvent::HostedSettled(settled)
                if has_changed && let Outcome::Succeeded(result) = &settled.outcome =>
            {
                (self.whole, self.files) = (result.whole.clone(), result.files.clone());
            }
            _ => {}
        }
    }
}

/// Returns whether a later event may change the call. A verdict or a cancellation can set its final status before its
/// settlement adds the other details.
pub(super) fn may_change(call: &Call) -> bool {
    call.is_open() || call.ended_at.is_none()
}

/// Returns the calls that begin after an offset, oldest first.
pub(super) async fn scan(
    stream: &Stream,
    after: u64,
    turn: Option<&String>,
    status: Option<CallStatus>,
    limit: usize,
) -> Result<Page<Call>> {
    let after = after.max(stream.refresh().await?.incarnation);
    let is_wanted = |call: &Call| status.is_none_or(|status| call.status == status);
    let (mut calls, mut position, mut next) = (Vec::<Call>::new(), after, None);
    while next.is_none() || calls.iter().any(may_change) {
        let events = stream.read(position, limits::PAGE_ITEMS).await?;
        let Some(last) = events.last() else { break };
        position = last.offset;
        for recorded in events.iter().filter_map(|event| decode(event)) {
            for call in calls.iter_mut().filter(|call| may_change(call)) {
                call.advance(&recorded);
            }
            calls.retain(|call| may_change(call) || is_wanted(call));
            let begun =
                Call::begun_by(&recorded).filter(|call| turn.is_none_or(|turn| call.turns.contains(turn)));
            let Some(call) = begun.filter(|_| next.is_none()) else { continue };
            let bytes: usize = calls.iter().map(|call| call.arguments.json().len()).sum();
            if calls.len() == limit || bytes > limits::PAGE_BYTES {
                next = Some(recorded.offset - 1);
            } else {
                calls.push(call);
            }
        }
        next = next.or((position > after + MOST_SCANNED).then_some(position));
    }
    calls.retain(is_wanted);
    Ok(Page { items: calls, next: next.map(|offset| offset.to_string()) })
}
