//! The part of a conversation that a model may be shown: one summary, and the entries after it.
//!
//! A reply is one entry with its calls and their results, so no cut can part them.

use std::{collections::VecDeque, sync::Arc};

use everturn_base::limits;
use everturn_contracts::{
    client::{Answered, Earlier},
    conversation::{File, Reply},
    model::AskedCall,
};
use serde::{Deserialize, Serialize};

use super::words;
use crate::{
    model::{Exchange, Said},
    text::clipped,
};

/// What an entry or a call costs beyond its text, in memory and in a prompt.
const OVERHEAD_BYTES: usize = 16;
/// About what providers charge for an image or a few pages, in bytes of text.
const MEDIA_BYTES: usize = 6000;
/// No text is clipped to less.
const FEWEST_BYTES: usize = 128;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Entry {
    User { text: Arc<str>, files: Vec<File> },
    Assistant(Said),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct History {
    pub summary: Option<Arc<str>>,
    /// Each with its size.
    entries: VecDeque<(usize, Arc<Entry>)>,
    /// The number of the first entry. It grows with every cut.
    first: u64,
    entry_bytes: usize,
    /// The model has been told to read on in a result.
    pub has_cut_results: bool,
    /// The number of the last reply, if it left its calls to the client.
    awaiting: Option<u64>,
}

impl Entry {
    pub fn note(text: Arc<str>) -> Self {
        Self::User { text, files: Vec::new() }
    }

    pub fn said(text: &str) -> Option<Self> {
        let said = Said { text: text.into(), exchanges: Vec::new(), model: None, native: Arc::default() };
        (!text.trim().is_empty()).then_some(Self::Assistant(said))
    }

    pub fn retold(earlier: &Earlier) -> Self {
        match earlier {
            Earlier::User { text, files } => Self::User { text: text.as_str().into(), files: files.clone() },
            Earlier::Assistant { text, calls } => {
                let exchange = |Answered { call, result }: &Answered| Exchange {
                    call: Arc::new(call.clone()),
                    result: result.as_str().into(),
                    is_error: false,
                };
                let exchanges = calls.iter().map(exchange).collect();
                Self::Assistant(Said {
                    text: text.as_str().into(),
                    exchanges,
                    model: None,
                    native: Arc::default(),
                })
            }
        }
    }

    /// A reply that has no calls.
    pub fn replied(reply: &Reply) -> Option<Self> {
        (!reply.text.trim().is_empty() || !reply.native.is_empty()).then(|| Self::Assistant(said_in(reply)))
    }

    /// What any model is sure to be sent.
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
        let file_bytes = |file: &File| match file.media_type.starts_with("text/") {
            true => (file.blob.bytes as usize).min(limits::WINDOW_BYTES / 4),
            false => MEDIA_BYTES,
        };
        let rest = match self {
            Self::User { files, .. } => files.iter().map(file_bytes).sum(),
            Self::Assistant(said) => {
                said.native.iter().map(|block| block.to_string().len()).sum::<usize>()
                    + said.exchanges.len() * OVERHEAD_BYTES
            }
        };
        self.text_bytes() + rest + OVERHEAD_BYTES
    }

    /// Plain text of about this size, with nothing in it that a provider could refuse.
    fn plain(&self, bytes: usize) -> Self {
        match self {
            Self::User { text, files } => {
                Self::note(clipped(&words::with_file_names(text, files), bytes.max(FEWEST_BYTES)))
            }
            Self::Assistant(said) => {
                let share = (bytes / (1 + 2 * said.exchanges.len())).max(FEWEST_BYTES);
                let exchanges = said.exchanges.iter().map(|exchange| {
                    let AskedCall { id, name, arguments, .. } = (*exchange.call).clone();
                    let arguments = if arguments.len() <= share { arguments } else { "{}".to_owned() };
                    let call = Arc::new(AskedCall { id, name, arguments, signature: None });
                    Exchange { call, result: clipped(&exchange.result, share), is_error: exchange.is_error }
                });
                let text = clipped(&said.text, share);
                Self::Assistant(Said {
                    text,
                    exchanges: exchanges.collect(),
                    model: None,
                    native: Arc::default(),
                })
            }
        }
    }

    fn is_users(&self) -> bool {
        matches!(self, Self::User { .. })
    }
}

pub(super) fn said_in(reply: &Reply) -> Said {
    Said {
        text: reply.text.as_str().into(),
        exchanges: Vec::new(),
        model: Some(reply.model.clone()),
        native: reply.native.as_slice().into(),
    }
}

impl Extend<Entry> for History {
    fn extend<T: IntoIterator<Item = Entry>>(&mut self, entries: T) {
        entries.into_iter().for_each(|entry| self.push(entry));
    }
}

impl History {
    pub fn push(&mut self, entry: Entry) {
        let bytes = entry.bytes();
        self.entries.push_back((bytes, Arc::new(entry)));
        self.entry_bytes += bytes;
        // Only if compaction keeps failing, or the window is larger than this.
        while self.entry_bytes > limits::WINDOW_BYTES && self.entries.len() > 1 {
            self.drop_before(self.first + 1);
        }
    }

    /// Adds a reply whose calls the client runs. It may never say what became of them.
    pub fn await_results_of(&mut self, reply: &Reply) {
        let unanswered = |call: &AskedCall| Exchange {
            call: Arc::new(call.clone()),
            result: words::NO_RESULT.into(),
            is_error: false,
        };
        self.awaiting = Some(self.first + self.entries.len() as u64);
        self.push(Entry::Assistant(Said {
            exchanges: reply.calls.iter().map(unanswered).collect(),
            ..said_in(reply)
        }));
    }

    pub fn await_no_results(&mut self) {
        self.awaiting = None;
    }

    /// Puts the client's results beside their calls. False if those are not there any more.
    pub fn take_results(&mut self, results: &[String]) -> bool {
        let index = self.awaiting.and_then(|number| number.checked_sub(self.first));
        let Some((bytes, entry)) = index.and_then(|index| self.entries.get_mut(index as usize)) else {
            return false;
        };
        let Entry::Assistant(said) = Arc::make_mut(entry) else { return false };
        for (exchange, result) in said.exchanges.iter_mut().zip(results) {
            exchange.result = result.as_str().into();
        }
        let before = std::mem::replace(bytes, entry.bytes());
        self.entry_bytes = self.entry_bytes - before + *bytes;
        true
    }

    pub fn first(&self) -> u64 {
        self.first
    }

    pub fn bytes(&self) -> usize {
        self.entry_bytes + self.summary.as_ref().map_or(0, |summary| summary.len())
    }

    pub fn entries(&self) -> impl DoubleEndedIterator<Item = &Entry> + ExactSizeIterator {
        self.entries.iter().map(|(_, entry)| &**entry)
    }

    pub fn before(&self, number: u64) -> impl Iterator<Item = &Entry> {
        self.entries().take(number.saturating_sub(self.first) as usize)
    }

    /// The first entry that a compaction should keep: the newest third stays, from a user's message on
    /// if it holds one, and at least `fewest` entries. `None` if that leaves nothing to summarise.
    pub fn cut(&self, fewest: usize) -> Option<u64> {
        let mut bytes = 0;
        let fitting = self.entries.iter().rev().take_while(|(size, _)| {
            bytes += size;
            bytes <= self.entry_bytes / 3
        });
        let latest = self.entries.len().saturating_sub(fewest);
        let earliest = (self.entries.len() - fitting.count()).min(latest);
        let is_users = |index: &usize| self.entries.get(*index).is_some_and(|(_, entry)| entry.is_users());
        let index = (earliest..=latest).find(is_users).unwrap_or(earliest);
        (index > 0).then_some(self.first + index as u64)
    }

    /// The last entry stays, unless it is a message that is most of the trouble.
    pub fn cut_for_recovery(&self) -> Option<u64> {
        let (bytes, last) = self.entries.back()?;
        let is_trouble = last.is_users() && *bytes > self.entry_bytes / 2;
        self.cut(1).filter(|_| !is_trouble).or_else(|| self.cut(0))
    }

    pub fn compact(&mut self, keep_from: u64, summary: &str) {
        self.drop_before(keep_from);
        self.summary = Some(summary.into());
    }

    /// Keeps the summary, the user's last message, and the last entries: about `bytes` in all.
    pub fn restart(&mut self, bytes: usize) {
        let share = (bytes / 4).max(FEWEST_BYTES);
        let last_users = self
            .entries()
            .rposition(|entry| matches!(entry, Entry::User { text, .. } if !words::is_note(text)));
        let (mut kept, mut room, mut dropped_calls) = (Vec::new(), 2 * share, Vec::new());
        for (index, entry) in self.entries().enumerate().rev() {
            if room > 0 || Some(index) == last_users {
                let plain = entry.plain(share);
                room = room.saturating_sub(plain.bytes());
                kept.push(plain);
            } else if let Entry::Assistant(said) = entry
                && Some(index) > last_users
            {
                dropped_calls.extend(said.exchanges.iter().rev());
            }
        }
        // Without this the model would see a request that nothing has served, and serve it again.
        let done = (!dropped_calls.is_empty())
            .then(|| words::of_dropped_calls(dropped_calls.into_iter().rev(), share));
        let opening = self.entries().next().filter(|_| kept.len() < self.entries.len());
        self.summary = match (&self.summary, opening.map(|entry| entry.plain(share))) {
            (Some(summary), _) => Some(clipped(summary, share)),
            (None, Some(Entry::User { text, .. })) => Some(words::of_opening(&text).into()),
            (None, _) => None,
        };
        self.drop_before(u64::MAX);
        let mut kept = kept.into_iter().rev();
        self.extend(kept.next().into_iter().chain(done.map(|text| Entry::note(text.into()))).chain(kept));
    }

    fn drop_before(&mut self, number: u64) {
        while self.first < number
            && let Some((bytes, _)) = self.entries.pop_front()
        {
            self.first += 1;
            self.entry_bytes -= bytes;
        }
    }
}
