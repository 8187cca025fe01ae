//! This module finds the thread that a mail belongs to.
//!
//! Each name of a thread is an idempotency key on the router's stream. The journal is therefore the index,
//! and the router's state does not grow with the mail.

use everturn_sdk::{Appended, Batch, Failure};

use super::Routing;
use crate::{ReplyHeaders, Thread, digest, mail};

pub(super) struct Threads<'a> {
    attempt: &'a Routing,
}

impl<'a> Threads<'a> {
    pub fn of(attempt: &'a Routing) -> Self {
        Self { attempt }
    }

    /// Finds the thread by a token in a recipient's address, or else by the latest mail that this one refers
    /// to.
    pub async fn find(&self, tags: Vec<String>, headers: &ReplyHeaders) -> Result<Option<Thread>, Failure> {
        let mut names: Vec<_> = tags.iter().map(|token| by_token(token)).collect();
        for id in headers.references.iter().rev() {
            names.extend(id.split('.').next().and_then(mail::token).map(|token| by_token(&token)));
            names.push(by_mail(&headers.from, id));
        }
        for name in names {
            if let Some(event) = self.attempt.own_stream().event_with_key(&key(&name)).await?
                && let Ok(thread) = event.payload.decode()
            {
                return Ok(Some(thread));
            }
        }
        Ok(None)
    }

    /// Starts a thread. Every attempt at one delivery gets the same thread.
    pub async fn begin(&self) -> Result<Thread, Failure> {
        let fresh = Thread { token: hex::encode(self.attempt.store().host().random::<16>()) };
        let name = format!("delivery/{}", self.attempt.idempotency_key());
        let thread = self.add_name(&name, &fresh).await?.unwrap_or(fresh);
        self.add_name(&by_token(&thread.token), &thread).await?;
        Ok(thread)
    }

    pub async fn remember(&self, headers: &ReplyHeaders, thread: &Thread) -> Result<(), Failure> {
        let Some(id) = &headers.message_id else { return Ok(()) };
        self.add_name(&by_mail(&headers.from, id), thread).await.map(drop)
    }

    /// Gives the thread a name. If another thread already has that name, it returns that thread.
    async fn add_name(&self, name: &str, thread: &Thread) -> Result<Option<Thread>, Failure> {
        match self.attempt.own_stream().write(Batch::new().keyed(&key(name), thread)).await? {
            Appended::Conflict { winner, .. } => Ok(winner.payload.decode().ok()),
            _ => Ok(None),
        }
    }
}

fn key(name: &str) -> String {
    format!("thread/{}", digest(name))
}

fn by_token(token: &str) -> String {
    format!("token/{token}")
}

/// A person's Message-ID can be guessed, so it leads only that person to the thread.
fn by_mail(sender: &str, id: &str) -> String {
    format!("mail/{} {id}", sender.to_ascii_lowercase())
}
