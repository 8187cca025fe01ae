//! Stopping one stream, when its processor fails on it or runs away with it.

use std::{any::Any, time::Duration};

use everturn_base::{
    Event, Timestamp, limits,
    retry::Backoff,
    system::{ErrorOccurred, Paused, Removed, Resumed},
};
use everturn_fleet::{Due, Stopped, Waiting};
use everturn_journal::{Append, Error};
use tokio::time::Instant;

use super::{
    Actor,
    actor::{Halt, Owed},
};
use crate::{Processor, key, own_event};

const FAILURES: Backoff =
    Backoff { first: Duration::from_secs(10), longest: Duration::from_secs(6 * 60 * 60) };
const MESSAGE_BYTES: usize = 1024;

#[derive(Clone)]
pub(super) struct Stop {
    pub stopped: Stopped,
    /// Events up to here do not lift it.
    read_through: u64,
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

/// How many more events a processor may append to a stream. Time and outside input refill it.
pub(super) struct Allowance {
    events: f64,
    burst: f64,
    at: Instant,
}

impl Allowance {
    pub fn new(burst: u32) -> Self {
        Self { events: burst.into(), burst: burst.into(), at: Instant::now() }
    }

    pub fn credit_input(&mut self) {
        self.events += f64::from(limits::RUNAWAY_REFILL);
    }

    pub fn check(&mut self, events: usize) -> Result<(), Halt> {
        let refill = std::mem::replace(&mut self.at, Instant::now()).elapsed().as_secs_f64()
            * f64::from(limits::RUNAWAY_REFILL);
        self.events = self.events.max((self.events + refill).min(self.burst));
        if self.events < events as f64 { Err(Halt::Runaway) } else { Ok(()) }
    }

    pub fn spend(&mut self, events: usize) {
        self.events -= events as f64;
    }

    /// Nothing is owed, so what past input earned is not saved up for a later runaway.
    pub fn rest(&mut self) {
        self.events = self.events.min(self.burst);
    }
}

pub(crate) fn describe(panic: Box<dyn Any + Send>) -> String {
    let message =
        panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    format!("panic: {}", message.unwrap_or("no message"))
}

impl<P: Processor> Actor<P> {
    /// While a stop lasts, new events are only searched for one that lifts it.
    pub(super) async fn stays_stopped(&mut self) -> Result<Option<Owed>, Halt> {
        let now = self.seat.host().now();
        let Some(stop) = self.stop.as_mut().filter(|stop| now < stop.stopped.until) else { return Ok(None) };
        while stop.read_through < self.through {
            let events = match self.seat.stream.read(stop.read_through, limits::PAGE_ITEMS).await {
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
                Some(last) => stop.read_through = last.offset,
                None => drop(self.seat.stream.refresh().await?),
            }
        }
        Ok(Some(stop.owed()))
    }

    /// Stops the stream, and says so in it once.
    pub(super) async fn trip(&mut self, halt: Halt) -> Result<Owed, Halt> {
        let (waiting, mut reason) = match halt {
            Halt::Runaway => (Waiting::Resume, "it kept appending with no outside input".to_owned()),
            Halt::Panic(message) => (Waiting::Failure, message),
            Halt::Journal(error @ Error::TooNew { .. }) => (Waiting::NewerBuild, error.to_string()),
            Halt::Journal(error) => (Waiting::Failure, error.to_string()),
            Halt::Fenced => return Err(halt),
        };
        reason.truncate(reason.floor_char_boundary(MESSAGE_BYTES));
        tracing::error!(stream = %self.seat.stream.id(), processor = P::NAME, reason, "stopped a stream");

        let (processor, position) = (P::NAME.to_owned(), self.position);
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
        let until = if waiting == Waiting::Resume {
            Timestamp::NEVER
        } else {
            self.seat.host().now() + FAILURES.delay(failures)
        };
        let stopped =
            Stopped { waiting, until, failures, build: self.seat.roster.settings.build.clone(), reason };
        let stop = Stop { stopped, read_through: self.through };
        Ok(self.stop.insert(stop).owed())
    }
}
