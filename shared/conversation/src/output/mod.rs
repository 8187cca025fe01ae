//! Streamed output that any reader can resume.
//!
//! A producer pushes text into a `Tap`, which publishes it as frames. Any process finds a
//! conversation's turns with [`Turns`], and follows one from its start or from a [`Position`].

mod position;
mod pushed;
mod turns;
mod watch;

pub use position::Position;
pub use pushed::{Pushed, push};
pub use turns::{TurnPage, Turns};
pub use watch::Update;
