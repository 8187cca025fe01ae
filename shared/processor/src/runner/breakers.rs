//! Stops one stream, when its processor fails on it or runs away with it.

use std::{any::Any, time::Duration};

use everturn_base::{
    Event, Offset, Timestamp, limits,
    retry::Backoff,
    system::{ErrorOccurred, Paused, Removed, Resumed},
};
use everturn_fleet::{Due, Stopped, Waiting};
use everturn_journal::{Append, Error};

use super::{
    Actor,
    actor::{Halt, Owed},
    allowance::Allowance,
};
use crate::{Processor, key, own_event};

const FAILURES: Backoff =
    Backoff { first: Duration::from_secs(10), longest: Duration::from_secs(6 * 60 * 60) };
const MESSAGE_BYTES: usize = 1024;
const DEADLY: &str =
    "workers keep dying while they process it: look for an abort, a stack overflow or a lack of memory";

#[derive(Clone)]
pub(super) struct Stop {
    pub stopped: Stopped,
    /// The events up to this offset do not lift the stop.
    pub read_through: Offset,
}

impl Stop {
    pub fn of(due: Option<&Due>, build: &str) -> Option<Self> {
        let due = due?;
        let stopped = due
            .stopped
            .clone()
            .filter(|stopped| stopped.build == build || stopped.waiting == Waiting::Resume)?;
        Some(Self { stopped, read_through: due.through })
    }

    fn owed(&self) -> Owed {
        Owed { timer: Some((self.stopped.until, self.stopped.waiting)), now: None }
    }
}

pub(crate) fn describe(panic: Box<dyn Any + Send>) -> String {
    let message =
        panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    format!("panic: {}", message.unwrap_or("no message"))
}

impl<P: Processor> Actor<P> {
    /// Returns what is owed if the stream is still stopped. While a stop lasts, new events are only searched for
    /// one that lifts it.
    pub(super) async fn stays_stopped(&mut self) -> Result<Option<Owed>, Halt> {
        let now = self.context.host().now();
        let Some(stop) = self.stop.as_mut().filter(|stop| now < stop.stopped.until) else { return Ok(None) };
        while stop.read_through < self.progress.through {
            let events = match self.context.stream.read(stop.read_through.get(), limits::PAGE_ITEMS).await {
                Ok(events) => events,
                Err(error @ Error::Unavailable(_)) => return Err(error.into()),
                Err(_) => break,
            };
            if events.iter().any(|event| [Resumed::TYPE, Removed::TYPE].contains(&event.event_type.as_str()))
            {
                self.stop = None;
                self.allowance = Allowance::new(P::BURST);
                return Ok(None);
            }
            match events.last() {
                Some(last) => stop.read_through = last.position(),
                None => {
                    self.context.stream.refresh().await?;
                }
            }
        }
        Ok(Some(stop.owed()))
    }

    /// Stops the stream, and says so in it once.
    pub(super) async fn trip(&mut self, halt: Halt) -> Result<Owed, Halt> {
        // Trying these again by the clock would only run away again, or kill another worker.
        let is_final = matches!(halt, Halt::Runaway | Halt::Deadly);
        let (waiting, mut reason) = match halt {
            Halt::Deadly => (Waiting::Failure, DEADLY.to_owned()),
            Halt::Runaway => (Waiting::Resume, "it kept appending with no outside input".to_owned()),
            Halt::Panic(message) => (Waiting::Failure, message),
            Halt::Journal(error @ Error::TooNew { .. }) => (Waiting::NewerBuild, error.to_string()),
            Halt::Journal(error) => (Waiting::Failure, error.to_string()),
            Halt::Fenced => return Err(halt),
        };
        reason.truncate(reason.floor_char_boundary(MESSAGE_BYTES));
        tracing::error!(stream = %self.context.stream.id(), processor = P::NAME, reason, "stopped a stream");

        let (processor, position) = (P::NAME.to_owned(), self.progress.position.get());
        let notice = match waiting {
            Waiting::Resume => Some(own_event::<P, _>(&Paused { processor })?),
            Waiting::Failure if self.stop.is_none() => {
                let event =
                    own_event::<P, _>(&ErrorOccurred { processor, position, message: reason.clone() })?;
                Some(event.with_key(key(P::NAME, "error", None, position)))
            }
            _ => None,
        };
        if let Some(notice) = notice {
            // A stream that cannot be read cannot be told either.
            if let Err(halt @ (Halt::Fenced | Halt::Journal(Error::Unavailable(_)))) =
                self.append(Append::of([notice])).await
            {
                return Err(halt);
            }
        }
        let failures = self.stop.as_ref().map_or(0, |stop| stop.stopped.failures).saturating_add(1);
        let until =
            if is_final { Timestamp::NEVER } else { self.context.host().now() + FAILURES.delay(failures) };
        let stopped =
            Stopped { waiting, until, failures, build: self.context.table.settings.build.clone(), reason };
        let stop = Stop { stopped, read_through: self.progress.through };
        Ok(self.stop.insert(stop).owed())
    }
}
