//! The primary limit, and the secondary one on making content.

use std::time::Duration;

use everturn_base::Timestamp;

use super::{Answer, FakeGitHub, ParsedRequest};

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(60 * 60);
const REQUESTS_AN_HOUR: u32 = 5000;
const CREATIONS_A_MINUTE: usize = 80;

#[derive(Default)]
pub(super) struct Limits {
    remaining: u32,
    resets_at: Timestamp,
    creations: Vec<Timestamp>,
    paused_until: Timestamp,
    ignored: usize,
}

impl Limits {
    pub fn charge(&mut self, asked: &ParsedRequest) -> Option<Answer> {
        let now = asked.now;
        if now >= self.resets_at {
            (self.remaining, self.resets_at) = (REQUESTS_AN_HOUR, now + HOUR);
        }
        if now < self.paused_until {
            self.ignored += 1;
            return Some(self.begin_pause(now, Some(self.paused_until.since(now).as_secs() + 1)));
        }
        if self.remaining == 0 {
            return Some(self.stamp(Answer::error(403, "API rate limit exceeded")));
        }
        self.remaining -= 1;
        self.creations.retain(|at| now.since(*at) < MINUTE);
        if asked.method == "POST" && asked.path.starts_with("/repos/") {
            if self.creations.len() == CREATIONS_A_MINUTE {
                return Some(self.begin_pause(now, Some(MINUTE.as_secs())));
            }
            self.creations.push(now);
        }
        None
    }

    pub fn begin_pause(&mut self, now: Timestamp, seconds: Option<u64>) -> Answer {
        self.paused_until = now + seconds.map_or(MINUTE, Duration::from_secs);
        let message =
            "You have exceeded a secondary rate limit. Please wait a few minutes before you try again.";
        match seconds {
            Some(seconds) => Answer::error(429, message).with("retry-after", seconds),
            None => Answer::error(403, message),
        }
    }

    pub fn stamp(&self, answer: Answer) -> Answer {
        let reset = self.resets_at.as_micros() / 1_000_000;
        answer.with("x-ratelimit-remaining", self.remaining).with("x-ratelimit-reset", reset)
    }
}

impl FakeGitHub {
    /// Leaves this many requests of the primary limit, for this long.
    pub fn ration(&self, remaining: u32, span: Duration) {
        let limits = &mut self.hub.state.lock().limits;
        (limits.remaining, limits.resets_at) = (remaining, self.hub.host.now() + span);
    }

    /// Returns how many requests came during a pause that had been asked for.
    pub fn ignored_pauses(&self) -> usize {
        self.hub.state.lock().limits.ignored
    }
}
