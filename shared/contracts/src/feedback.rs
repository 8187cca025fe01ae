//! What people think of a turn.

use std::collections::BTreeMap;

use everturn_base::{Invalid, event};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{approval::Decider, limits};

/// Somebody has rated a turn. It replaces their earlier rating of that turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Feedback {
    pub turn: u64,
    /// From 0 for bad to 1 for good. There is none if the rating is taken back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub score: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
    pub by: Decider,
}
event!(Feedback = "conversation/feedback-given");

/// Whether anybody was displeased with a conversation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Sentiment {
    /// Some rating is under 0.5.
    Negative,
    /// There are ratings, and none is under 0.5.
    Positive,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Rating {
    offset: u64,
    is_negative: bool,
}

/// The ratings that stand in a conversation. The comments stay in the events.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ratings {
    by_turn: BTreeMap<u64, BTreeMap<String, Rating>>,
    /// This counts replaced ratings too, because they take room in the journal.
    pub given: usize,
}

impl Ratings {
    pub fn apply(&mut self, offset: u64, feedback: &Feedback) {
        let of_turn = self.by_turn.entry(feedback.turn).or_default();
        of_turn.remove(&rater(&feedback.by));
        if let Some(score) = feedback.score {
            of_turn.insert(rater(&feedback.by), Rating { offset, is_negative: score < 0.5 });
            self.given += 1;
        }
    }

    /// Returns the offsets of a turn's ratings, oldest first.
    pub fn of_turn(&self, turn: u64) -> Vec<u64> {
        let mut offsets = Vec::from_iter(
            self.by_turn.get(&turn).into_iter().flat_map(BTreeMap::values).map(|rating| rating.offset),
        );
        offsets.sort_unstable();
        offsets
    }

    /// Returns the offset of this person's rating of a turn.
    pub fn of_rater(&self, turn: u64, by: &Decider) -> Option<u64> {
        Some(self.by_turn.get(&turn)?.get(&rater(by))?.offset)
    }

    pub fn sentiment(&self) -> Option<Sentiment> {
        let is_negative =
            self.by_turn.values().flat_map(BTreeMap::values).map(|rating| rating.is_negative).max()?;
        Some(if is_negative { Sentiment::Negative } else { Sentiment::Positive })
    }
}

/// A user is the same rater whichever token brings the rating.
fn rater(by: &Decider) -> String {
    by.user.as_ref().map_or_else(|| format!("token/{}", by.token), |user| format!("user/{user}"))
}

impl Feedback {
    pub fn check(&self) -> Result<(), Invalid> {
        if self.score.is_some_and(|score| !(0.0..=1.0).contains(&score)) {
            return Err(Invalid::new("score", "must be from 0 to 1"));
        }
        if self.comment.as_ref().is_some_and(|comment| comment.len() > limits::COMMENT_BYTES) {
            return Err(Invalid::new("comment", format!("may be {} bytes at most", limits::COMMENT_BYTES)));
        }
        Ok(())
    }
}
