//! A turn that an app answers with a loop of its own. It begins with a message whose policy is `external`.

use std::time::Duration;

use everturn_base::{
    event, events, limits, obligation,
    obligation::{Outcome, Settled},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::is_false;

/// The code of a turn whose app was not heard from in time.
pub const APP_SILENT: &str = "app_silent";
/// The app's frames are those of this attempt, with the turn as the request.
pub const ATTEMPT: u32 = 1;
/// Pushes are not events. One that comes this long after the last event of its turn is noted with [`Heard`].
pub const NOTED_AFTER: Duration = Duration::from_secs(limits::APP_SILENCE.as_secs() / 2);

/// The app is still at work on this turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Heard {
    pub turn: u64,
}
event!(Heard = "external/heard");

/// The app's last word on a turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ended {
    pub turn: u64,
    pub text: String,
    pub outcome: Outcome<()>,
    /// The text is not known to be what was pushed, so readers are sent all of it.
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_rewritten: bool,
}
event!(Ended = "external/ended");

/// Ends a turn that was cancelled, or whose app is silent. The result is the text that was pushed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cutoff {
    pub turn: u64,
}
obligation!(Cutoff = "external/cutoff" => String);

events! {
    pub enum ExternalEvent { Heard(Heard), Ended(Ended), Cutoff(Cutoff), CutOff(Settled<Cutoff>) }
}
