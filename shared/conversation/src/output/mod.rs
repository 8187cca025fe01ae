//! Streamed output that any reader can resume.
//!
//! A producer pushes text into a `Tap`, which publishes it as frames. Any process finds a
//! conversation's turns with [`Turns`], and follows one from its start or from a [`Position`].

mod position;
mod pushed;
mod text;
mod turns;
mod watch;

pub use position::Position;
pub use pushed::{Pushed, push};
pub(crate) use text::live_text;
pub use text::{added_text, new_text};
pub(crate) use turns::{FIRST_READ, MOST_SCANNED};
pub use turns::{TurnPage, Turns};
pub use watch::Update;
