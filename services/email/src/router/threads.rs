//! Which thread a mail belongs to.
//!
//! Each name of a thread is an idempotency key on the router's stream, so the journal is the index, and
//! the router's state does not grow with the mail.

use everturn_base::Author;
use everturn_hooks::email::KIND;
use everturn_journal::{Append, NewEvent, Outcome, Stream};
use everturn_processor::{Failure, patiently};

use super::Routing;
use crate::{Letter, Thread, digest, mail};

pub(super) struct Threads<'a> {
    attempt: &'a Routing,
    router: Stream,
}

impl<'a> Threads<'a> {
    pub fn of(attempt: &'a Routing) -> Self {
        Self { attempt, router: attempt.journal().stream(attempt.stream()) }
    }

    /// By a token in an address, or else by the latest mail that it refers to.
    pub async fn find(&self, tags: Vec<String>, letter: &Letter) -> Result<Option<Thread>, Failure> {
        let mut names: Vec<_> = tags.iter().map(|token| by_token(token)).collect();
        for id in letter.references.iter().rev() {
            names.extend(id.split('.').next().and_then(mail::token).map(|token| by_token(&token)));
            names.push(by_mail(&letter.from, id));
        }
        for name in names {
            // No stream is at this offset, so only the key is judged.
            let found = self.append(&name, &Thread { token: String::new() }, Some(u64::MAX)).await?;
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    /// Every attempt at one delivery gets the same thread.
    pub async fn begin(&self) -> Result<Thread, Failure> {
        let fresh = Thread { token: hex::encode(self.attempt.journal().host().random::<16>()) };
        let name = format!("delivery/{}", self.attempt.idempotency_key());
        let thread = self.append(&name, &fresh, None).await?.unwrap_or(fresh);
        self.append(&by_token(&thread.token), &thread, None).await?;
        Ok(thread)
    }

    pub async fn remember(&self, letter: &Letter, thread: &Thread) -> Result<(), Failure> {
        let Some(id) = &letter.message_id else { return Ok(()) };
        self.append(&by_mail(&letter.from, id), thread, None).await.map(drop)
    }

    /// Returns the other thread, if one has that name already.
    async fn append(
        &self,
        name: &str,
        thread: &Thread,
        expect_offset: Option<u64>,
    ) -> Result<Option<Thread>, Failure> {
        let appending = async || {
            let event = NewEvent::new(Author::Service(KIND.to_owned()), thread)?;
            let event = event.with_key(format!("thread/{}", digest(name)));
            self.router.append(Append { expect_offset, ..Append::of([event]) }).await
        };
        match patiently(appending).await? {
            Outcome::Conflict { winner, .. } => Ok(winner.payload.decode().ok()),
            _ => Ok(None),
        }
    }
}

fn by_token(token: &str) -> String {
    format!("token/{token}")
}

/// A person's Message-ID can be guessed, so it leads only that person to the thread.
fn by_mail(sender: &str, id: &str) -> String {
    format!("mail/{} {id}", sender.to_ascii_lowercase())
}
