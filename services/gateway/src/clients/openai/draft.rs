//! Making a request's message, and writing it to a conversation.

use std::{sync::Arc, time::Duration};

use everturn_base::{Event, Invalid, StoredEvent, limits};
use everturn_contracts::{
    client::{Client, Earlier},
    conversation::{Message, PrincipalSet},
    turns::Status,
};
use everturn_journal::{Append, NewEvent, Outcome, Stream};
use everturn_output::Turns;
use serde_json::json;

use super::{asked::Record, request::Request, transcript::Item};
use crate::{
    conversations::{
        attachments::{self, Upload},
        birth,
        fork::{NewFork, fork},
        messages::check_speaker,
    },
    problem::Result,
    store::{Store, append_work, earlier_outcome, gateway},
};

/// For finding a conversation's place and storing a message with its files. A fork takes as long as it needs.
pub(super) const PATIENCE: Duration = Duration::from_secs(15);

/// A message that is yet to get its conversation.
pub(super) struct Draft {
    message: Message,
    uploads: Vec<Upload>,
    key: Option<String>,
}

#[derive(Clone, Copy)]
pub(super) enum Place {
    /// It begins a conversation of its own.
    First,
    Last,
    /// Right after this offset, or not at all.
    After(u64),
    /// With results for this turn, which must be the last that has succeeded. They came in this field.
    Answering(u64, &'static str),
}

impl Draft {
    pub fn new(request: Request, results: Vec<String>, record: Record, key: Option<String>) -> Result<Self> {
        let Request { agent, transcript, options, response_schema, principal, .. } = request;
        let ends_well = match transcript.items.last() {
            Some(Item::User { text, uploads }) => !text.trim().is_empty() || !uploads.is_empty(),
            Some(Item::Assistant { calls, .. }) => !calls.is_empty(),
            Some(Item::Output(_)) => true,
            None => !results.is_empty(),
        };
        if !ends_well {
            return Err(
                Invalid::new(transcript.field, "must end with a user's message or a call's output").into()
            );
        }
        let (mut earlier, uploads) = transcript.into_history()?;
        let (text, files) = match earlier.pop_if(|last| matches!(last, Earlier::User { .. })) {
            Some(Earlier::User { text, files }) => (text, files),
            _ => Default::default(),
        };
        let client = Some(Box::new(Client { results, earlier, options, record: json!(record) }));
        let message = Message {
            text,
            files,
            agent: Some(agent),
            principal,
            response_schema,
            client,
            ..Message::default()
        };
        message.check()?;
        Ok(Self { message, uploads, key })
    }

    /// A response that has been followed already is followed again in a fork.
    pub async fn write_after(
        &self,
        store: &Store,
        stream: Stream,
        turn: u64,
        unused: String,
    ) -> Result<(Stream, Outcome)> {
        let in_place = async {
            while let (head, None) = next_message(&stream, turn).await? {
                match self.write(&stream, Place::After(head)).await? {
                    Outcome::Moved { .. } => {}
                    outcome => return Ok(Some(outcome)),
                }
            }
            check_speaker(&stream, &self.message).await?;
            earlier_outcome(&stream, self.append(stream.head().await?.incarnation, Place::Last)?).await
        };
        if let Some(outcome) = store.in_time(PATIENCE, in_place).await? {
            return Ok((stream, outcome));
        }
        let wanted = NewFork { turn: turn.to_string(), conversation: Some(unused), ..NewFork::default() };
        let branch = fork(&stream, wanted).await?;
        let outcome = store.in_time(PATIENCE, self.write(&branch, Place::Last)).await?;
        Ok((branch, outcome))
    }

    pub async fn write(&self, stream: &Stream, place: Place) -> Result<Outcome> {
        stream.subscribe().await?;
        let incarnation = stream.refresh().await?.incarnation;
        let append = self.append(incarnation, place)?;
        let bytes = append.events.iter().map(|event| event.payload.json().len()).sum();
        let admitting = async {
            check_speaker(stream, &self.message).await?;
            if let Place::Answering(turn, field) = place {
                let latest = Turns(stream.clone()).list(Some(Status::Succeeded), None, 1).await?.items.pop();
                if latest.is_none_or(|latest| latest.id != turn.to_string()) {
                    return Err(Invalid::new(field, "has outputs for a reply that is not the latest").into());
                }
            }
            if !self.uploads.is_empty() && earlier_outcome(stream, append.clone()).await?.is_none() {
                let uploads = self.uploads.iter().map(|upload| upload.in_incarnation(incarnation));
                attachments::store(stream, &Vec::from_iter(uploads)).await?;
            }
            Ok(())
        };
        let admitted = admitting.await;
        append_work(stream, append, bytes, admitted).await
    }

    fn append(&self, incarnation: u64, place: Place) -> Result<Append> {
        let mut message = self.message.clone();
        let earlier = message.client.iter_mut().flat_map(|client| &mut client.earlier);
        let earlier = earlier
            .filter_map(|said| if let Earlier::User { files, .. } = said { Some(files) } else { None });
        earlier.chain([&mut message.files]).flatten().for_each(|file| file.blob.incarnation = incarnation);

        let mut events = vec![birth()?];
        if let (Place::First, Some(principal)) = (place, message.principal.clone()) {
            events.push(NewEvent::birth(gateway(), &PrincipalSet { principal })?);
        }
        events.push(NewEvent { key: self.key.clone(), ..NewEvent::new(gateway(), &message)? });
        let expect_offset = if let Place::After(offset) = place { Some(offset) } else { None };
        Ok(Append { incarnation: Some(incarnation), expect_offset, ..Append::of(events) })
    }
}

/// The first message after an offset, and how far the stream was read.
pub(super) async fn next_message(stream: &Stream, mut after: u64) -> Result<(u64, Option<Arc<StoredEvent>>)> {
    stream.refresh().await?;
    loop {
        let events = stream.read(after, limits::PAGE_ITEMS_DEFAULT).await?;
        let Some(last) = events.last() else { return Ok((after, None)) };
        after = last.offset;
        if let Some(message) = events.into_iter().find(|event| event.event_type == Message::TYPE) {
            return Ok((after, Some(message)));
        }
    }
}
