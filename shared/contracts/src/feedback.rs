//! What people think of a turn.

use everturn_base::{Invalid, event};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
