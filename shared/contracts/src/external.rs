//! A turn that an app answers with a loop of its own. It begins with a message whose policy is `external`.

use std::time::Duration;

use crate::limits;
use everturn_base::{
    event, events, obligation,
    obligation::{Outcome, Settled},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::is_false;

/// The code of a turn whose app was not heard from in time.
pub const APP_SILENT: &str = "app_silent";
/// The attempt number under which the app's live text is published. The turn's id serves as the request.
pub const ATTEMPT: u32 = 1;
/// Pushes of text are not stored as events. When one comes this long after its turn's last event, `Heard` is appended
/// to show that the app is still working.
pub const NOTED_AFTER: Duration = Duration::from_secs(limits::APP_SILENCE.as_secs() / 2);

/// The app is still at work on this turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Heard {
    pub turn: u64,
}
event!(Heard = "external/heard");

/// The app has ended a turn, with its final text and outcome.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ended {
    pub turn: u64,
    pub text: String,
    pub outcome: Outcome<()>,
    /// The final text may differ from what was pushed, so readers are sent all of it.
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
