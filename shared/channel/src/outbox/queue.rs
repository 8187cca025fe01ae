//! The queue holds the messages that are still to be sent, in order, and remembers the earlier messages that
//! they replace.

use std::collections::{BTreeMap, VecDeque};

use everturn_sdk::Timestamp;
use serde::{Deserialize, Serialize};

use super::{NextPost, Outgoing, Posted};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Item {
    pub cause: u64,
    pub since: Timestamp,
    pub outgoing: Outgoing,
    /// A draft and its reply share a subject, and so do a question and its closing.
    pub subject: Option<String>,
    /// The item is dropped unless an earlier message of its subject was shown.
    pub only_replaces: bool,
}

impl Item {
    /// Returns whether a later item will replace this one's message.
    fn is_provisional(&self) -> bool {
        match self.outgoing {
            Outgoing::Draft(_) | Outgoing::Ask(_) | Outgoing::Question(_) => true,
            Outgoing::Progress(_) => !self.only_replaces,
            _ => false,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Queue {
    items: VecDeque<Item>,
    /// This many parts of the first item have been sent.
    part: usize,
    /// This is the offset of the open request, which is always for the first item.
    posting: Option<u64>,
    /// This maps each subject to the reference of the message that shows it.
    shown: BTreeMap<String, String>,
}

impl Queue {
    /// Adds an item. It replaces any item of the same subject that is not being posted yet, except a question, whose
    /// text has to be sent even if an answer came first.
    pub fn push(&mut self, item: Item) {
        let waiting = self.items.split_off(usize::from(self.posting.is_some()).min(self.items.len()));
        let is_kept = |other: &Item| {
            item.subject.is_none()
                || other.subject != item.subject
                || matches!(other.outgoing, Outgoing::Question(_))
        };
        self.items.extend(waiting.into_iter().filter(is_kept));
        self.items.push_back(item);
        self.skip_unneeded();
    }

    pub fn next(&self) -> Option<NextPost<'_>> {
        let item = self.items.front()?;
        let replaces = item.subject.as_deref().and_then(|subject| self.shown(subject));
        Some(NextPost { outgoing: &item.outgoing, part: self.part, replaces })
    }

    pub fn shown(&self, subject: &str) -> Option<&str> {
        self.shown.get(subject).map(String::as_str)
    }

    /// Returns the items, or nothing while one of them is being posted.
    pub fn waiting(&self) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(|_| self.posting.is_none())
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn begin(&mut self, request: u64, cause: u64) {
        self.drop_through(cause.saturating_sub(1));
        self.posting = self.items.front().filter(|item| item.cause == cause).map(|_| request);
    }

    /// Applies a post's outcome. After a failure, the remaining parts of a text are dropped too.
    pub fn settle(&mut self, request: u64, posted: Option<&Posted>) {
        if self.posting.take_if(|open| *open == request).is_none() {
            return;
        }
        let Some(item) = self.items.front() else { return };
        match (&item.subject, posted) {
            (subject, Some(Posted { has_more: true, .. })) => {
                if let Some(subject) = subject {
                    self.shown.remove(subject);
                }
                self.part += 1;
                return;
            }
            (Some(subject), Some(Posted { reference: Some(reference), .. })) if item.is_provisional() => {
                self.shown.insert(subject.clone(), reference.clone());
            }
            _ => {}
        }
        self.pop();
        self.skip_unneeded();
    }

    pub fn drop_through(&mut self, offset: u64) {
        while self.items.front().is_some_and(|item| item.cause <= offset) {
            self.pop();
        }
        self.skip_unneeded();
    }

    fn pop(&mut self) {
        self.part = 0;
        if let Some(item) = self.items.pop_front()
            && let Some(subject) = item.subject.as_ref().filter(|_| !item.is_provisional())
        {
            self.shown.remove(subject);
        }
    }

    fn skip_unneeded(&mut self) {
        while self.items.front().is_some_and(|item| item.only_replaces)
            && self.next().is_some_and(|next| next.part == 0 && next.replaces.is_none())
        {
            self.pop();
        }
    }
}
