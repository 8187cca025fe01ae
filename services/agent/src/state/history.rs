//! The part of a conversation that a model may be shown: one summary, and the entries after it.
//!
//! A reply is one entry with its calls and their results, so no cut can part them.
//!
//! A summary names the first entry that it keeps by the offset of the event at which that entry joined the history.
//! A summary from storage format 1 has only the entry's number, so the events of that format must always make the
//! same number of entries.

use std::{collections::VecDeque, sync::Arc};

use everturn_agent_contract::limits;
use everturn_contracts::{
    client::{Answered, Earlier},
    context::{Compaction, HistoryPosition},
    conversation::{File, Reply},
    model::AskedCall,
};
use everturn_sdk::Timestamp;
use serde::{Deserialize, Serialize};

use super::wording;
use crate::{
    model::{AssistantMessage, ToolExchange},
    text::clipped,
};

/// An entry or a call costs this much beyond its text, in memory and in a prompt.
const OVERHEAD_BYTES: usize = 16;
/// Providers charge about as much for an image or a few pages as for this many bytes of text.
pub(crate) const MEDIA_BYTES: usize = 6000;
/// No text is clipped to less.
const MIN_BYTES: usize = 128;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum HistoryEntry {
    User { text: Arc<str>, files: Vec<File>, time: Option<Timestamp> },
    Assistant(AssistantMessage),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct History {
    pub summary: Option<Arc<str>>,
    entries: VecDeque<PositionedEntry>,
    /// The position that the next entry gets.
    next_position: HistoryPosition,
    /// The number of the first entry. It grows with every cut.
    first: u64,
    entry_bytes: usize,
    /// The number of the last reply, if it left its calls to the client.
    awaiting: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct PositionedEntry {
    entry: Arc<HistoryEntry>,
    bytes: usize,
    position: HistoryPosition,
}

impl HistoryEntry {
    pub fn note(text: Arc<str>) -> Self {
        Self::User { text, files: Vec::new(), time: None }
    }

    pub fn said(text: &str) -> Option<Self> {
        let said = AssistantMessage { text: text.into(), ..AssistantMessage::default() };
        (!text.trim().is_empty()).then_some(Self::Assistant(said))
    }

    pub fn from_client_history(earlier: &Earlier) -> Self {
        match earlier {
            Earlier::User { text, files } => {
                Self::User { text: text.as_str().into(), files: files.clone(), time: None }
            }
            Earlier::Assistant { text, calls } => {
                let exchange = |Answered { call, result }: &Answered| ToolExchange::new(call.clone(), result);
                let exchanges = calls.iter().map(exchange).collect();
                Self::Assistant(AssistantMessage {
                    text: text.as_str().into(),
                    exchanges,
                    ..AssistantMessage::default()
                })
            }
        }
    }

    /// Makes the entry for a reply that has no calls, unless the reply is empty.
    pub fn replied(reply: &Reply) -> Option<Self> {
        (!reply.text.trim().is_empty() || !reply.native.is_empty())
            .then(|| Self::Assistant(assistant_message(reply)))
    }

    pub fn text(&self) -> &str {
        match self {
            Self::User { text, .. } => text,
            Self::Assistant(said) => &said.text,
        }
    }

    pub fn files(&self) -> &[File] {
        match self {
            Self::User { files, .. } => files,
            Self::Assistant(_) => &[],
        }
    }

    /// Puts a guard's text in the place of a user's.
    pub fn rewrite(&mut self, new: &str, drops_files: bool) {
        if let Self::User { text, files, .. } = self {
            *text = new.into();
            files.retain(|_| !drops_files);
        }
    }

    /// Returns the size of the entry's text, which every model is sent.
    pub fn text_bytes(&self) -> usize {
        match self {
            Self::User { text, .. } => text.len(),
            Self::Assistant(said) => {
                let exchanges = said.exchanges.iter().map(|it| it.call.arguments.len() + it.result.len());
                said.text.len() + exchanges.sum::<usize>()
            }
        }
    }

    pub fn bytes(&self) -> usize {
        let file_bytes = |file: &File| {
            if file.media_type.starts_with("text/") {
                (file.blob.bytes as usize).min(limits::WINDOW_BYTES / 4)
            } else {
                MEDIA_BYTES
            }
        };
        let rest = match self {
            Self::User { files, .. } => files.iter().map(file_bytes).sum(),
            Self::Assistant(said) => {
                said.native.iter().map(|block| block.to_string().len()).sum::<usize>()
                    + said
                        .exchanges
                        .iter()
                        .map(|it| OVERHEAD_BYTES + it.files.len() * MEDIA_BYTES)
                        .sum::<usize>()
            }
        };
        self.text_bytes() + rest + OVERHEAD_BYTES
    }

    /// Returns the entry as plain text of about this size, with nothing in it that a provider could refuse.
    fn plain(&self, bytes: usize) -> Self {
        match self {
            Self::User { text, files, time } => {
                let text = clipped(&wording::with_file_names(text, files), bytes.max(MIN_BYTES));
                Self::User { text, files: Vec::new(), time: *time }
            }
            Self::Assistant(said) => {
                let share = (bytes / (1 + 2 * said.exchanges.len())).max(MIN_BYTES);
                let exchanges = said.exchanges.iter().map(|exchange| {
                    let AskedCall { id, name, arguments, .. } = (*exchange.call).clone();
                    let arguments = if arguments.len() <= share { arguments } else { "{}".to_owned() };
                    let call = AskedCall { id, name, arguments, signature: None };
                    ToolExchange {
                        is_error: exchange.is_error,
                        ..ToolExchange::new(call, &clipped(&exchange.result, share))
                    }
                });
                let text = clipped(&said.text, share);
                Self::Assistant(AssistantMessage {
                    text,
                    exchanges: exchanges.collect(),
                    ..AssistantMessage::default()
                })
            }
        }
    }

    fn is_from_user(&self) -> bool {
        matches!(self, Self::User { .. })
    }
}

pub(super) fn assistant_message(reply: &Reply) -> AssistantMessage {
    AssistantMessage {
        text: reply.text.as_str().into(),
        exchanges: Vec::new(),
        model: Some(reply.model.clone()),
        native: reply.native.as_slice().into(),
        provenance: reply.provenance.clone(),
    }
}

impl Extend<HistoryEntry> for History {
    fn extend<T: IntoIterator<Item = HistoryEntry>>(&mut self, entries: T) {
        entries.into_iter().for_each(|entry| self.push(entry));
    }
}

impl History {
    /// Notes the offset of the event that is being applied, at which the next entries join.
    pub fn begin_event(&mut self, offset: u64) {
        self.next_position = HistoryPosition { offset, index: 0 };
    }

    pub fn push(&mut self, entry: HistoryEntry) {
        let bytes = entry.bytes();
        self.entries.push_back(PositionedEntry {
            entry: Arc::new(entry),
            bytes,
            position: self.next_position,
        });
        self.next_position.index += 1;
        self.entry_bytes += bytes;
        // Entries are dropped only if compaction keeps failing, or if the model's window is larger than this
        // limit.
        while self.entry_bytes > limits::WINDOW_BYTES && self.entries.len() > 1 {
            self.drop_before(self.first + 1);
        }
    }

    /// Adds a reply whose calls the client runs. The client may never send their results.
    pub fn await_results_of(&mut self, reply: &Reply) {
        let unanswered = |call: &AskedCall| ToolExchange::new(call.clone(), wording::NO_RESULT);
        self.awaiting = Some(self.next_number());
        self.push(HistoryEntry::Assistant(AssistantMessage {
            exchanges: reply.calls.iter().map(unanswered).collect(),
            ..assistant_message(reply)
        }));
    }

    pub fn await_no_results(&mut self) {
        self.awaiting = None;
    }

    /// Puts the client's results beside their calls. Returns false if the calls have left the history.
    pub fn take_results(&mut self, results: &[String]) -> bool {
        let fill = |entry: &mut HistoryEntry| {
            let HistoryEntry::Assistant(said) = entry else { return };
            for (exchange, result) in said.exchanges.iter_mut().zip(results) {
                exchange.result = result.as_str().into();
            }
        };
        self.awaiting.and_then(|number| self.change(number, fill)).is_some()
    }

    /// Changes the entry with this number, if it is still in the history.
    pub fn change(&mut self, number: u64, change: impl FnOnce(&mut HistoryEntry)) -> Option<()> {
        let PositionedEntry { bytes, entry, .. } =
            self.entries.get_mut(number.checked_sub(self.first)? as usize)?;
        change(Arc::make_mut(entry));
        let before = std::mem::replace(bytes, entry.bytes());
        self.entry_bytes = self.entry_bytes - before + *bytes;
        Some(())
    }

    pub fn get(&self, number: u64) -> Option<&HistoryEntry> {
        Some(&self.entries.get(number.checked_sub(self.first)? as usize)?.entry)
    }

    /// Returns the number that the next entry gets.
    pub fn next_number(&self) -> u64 {
        self.first + self.entries.len() as u64
    }

    pub fn first(&self) -> u64 {
        self.first
    }

    pub fn bytes(&self) -> usize {
        self.entry_bytes + self.summary.as_ref().map_or(0, |summary| summary.len())
    }

    pub fn entries(&self) -> impl DoubleEndedIterator<Item = &HistoryEntry> + ExactSizeIterator {
        self.entries.iter().map(|placed| &*placed.entry)
    }

    pub fn before(&self, number: u64) -> impl Iterator<Item = &HistoryEntry> {
        self.entries().take(number.saturating_sub(self.first) as usize)
    }

    /// Returns the number of the first entry that a compaction should keep, or `None` if there is nothing to
    /// summarise. The newest third stays, from a user's message on if it holds one, and so do at least
    /// `fewest` entries.
    pub fn cut(&self, fewest: usize) -> Option<u64> {
        let mut bytes = 0;
        let fitting = self.entries.iter().rev().take_while(|placed| {
            bytes += placed.bytes;
            bytes <= self.entry_bytes / 3
        });
        let latest = self.entries.len().saturating_sub(fewest);
        let earliest = (self.entries.len() - fitting.count()).min(latest);
        let is_from_user =
            |index: &usize| self.entries.get(*index).is_some_and(|placed| placed.entry.is_from_user());
        let index = (earliest..=latest).find(is_from_user).unwrap_or(earliest);
        (index > 0).then_some(self.first + index as u64)
    }

    /// Returns the cut for a recovery. The last entry stays, unless it is a message that makes up most of the
    /// history.
    pub fn cut_for_recovery(&self) -> Option<u64> {
        let PositionedEntry { bytes, entry: last, .. } = self.entries.back()?;
        let is_most_of_history = last.is_from_user() && *bytes > self.entry_bytes / 2;
        self.cut(1).filter(|_| !is_most_of_history).or_else(|| self.cut(0))
    }

    /// Returns the position of the cut before the entry with this number. `None` means that no entry precedes it.
    pub fn position_of(&self, number: u64) -> Option<HistoryPosition> {
        let index = number.checked_sub(self.first)? as usize;
        let before = self.entries.get(index.checked_sub(1)?)?.position;
        // A count of entries is stored only if the cut falls within one event, since another build may count differently.
        Some(match self.entries.get(index) {
            Some(kept) if kept.position.offset == before.offset => kept.position,
            _ => HistoryPosition { offset: before.offset + 1, index: 0 },
        })
    }

    /// Returns the number of the first entry that a compaction keeps.
    pub fn first_kept_by(&self, compaction: &Compaction) -> u64 {
        match compaction.keep_at {
            Some(cut) => self.first + self.entries.partition_point(|placed| placed.position < cut) as u64,
            None => compaction.keep_from,
        }
    }

    pub fn compact(&mut self, keep_from: u64, summary: &str) {
        self.drop_before(keep_from);
        self.summary = Some(summary.into());
    }

    /// Shrinks the history to about `bytes`, keeping the summary, the user's last message and the last
    /// entries.
    pub fn restart(&mut self, bytes: usize) {
        let share = (bytes / 4).max(MIN_BYTES);
        let last_from_user = self
            .entries()
            .rposition(|entry| matches!(entry, HistoryEntry::User { text, .. } if !wording::is_note(text)));
        let (mut kept, mut room, mut dropped_calls) = (Vec::new(), 2 * share, Vec::new());
        for (index, entry) in self.entries().enumerate().rev() {
            if room > 0 || Some(index) == last_from_user {
                let plain = entry.plain(share);
                room = room.saturating_sub(plain.bytes());
                kept.push(plain);
            } else if let HistoryEntry::Assistant(said) = entry
                && Some(index) > last_from_user
            {
                dropped_calls.extend(said.exchanges.iter().rev());
            }
        }
        // Without this the model would see a request that nothing has served, and serve it again.
        let done = (!dropped_calls.is_empty())
            .then(|| wording::of_dropped_calls(dropped_calls.into_iter().rev(), share));
        let opening = self.entries().next().filter(|_| kept.len() < self.entries.len());
        self.summary = match (&self.summary, opening.map(|entry| entry.plain(share))) {
            (Some(summary), _) => Some(clipped(summary, share)),
            (None, Some(HistoryEntry::User { text, .. })) => Some(wording::of_opening(&text).into()),
            (None, _) => None,
        };
        self.drop_before(u64::MAX);
        let mut kept = kept.into_iter().rev();
        self.extend(
            kept.next().into_iter().chain(done.map(|text| HistoryEntry::note(text.into()))).chain(kept),
        );
    }

    fn drop_before(&mut self, number: u64) {
        while self.first < number
            && let Some(PositionedEntry { bytes, .. }) = self.entries.pop_front()
        {
            self.first += 1;
            self.entry_bytes -= bytes;
        }
    }
}
