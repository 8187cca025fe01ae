//! What was said in a conversation, as its user reads it. A reader takes a [`page`], and then [`follow`]s from the
//! page's position.
//!
//! The agent's text is taken only from the reducer `OpenTurns`, which holds a guarded reply back until its verdict.

mod item;
mod live;
mod page;
mod projection;

use everturn_base::Recorded;
use everturn_contracts::conversation::File;
use everturn_journal::{Result, Stream};

use self::projection::Projection;
pub use self::{
    item::{Item, Person, Role},
    live::{Position, State, Update, follow},
    page::{Page, Paging, page},
};

/// Returns the item that is all in the event at this offset, with its files. The agent's text is in no such item, and
/// has no files.
pub async fn files_of(stream: &Stream, offset: u64) -> Result<Option<(Item, Vec<File>)>> {
    let event = stream.event_at(offset).await?;
    let Some(Ok(recorded)) = event.as_deref().and_then(Recorded::decode) else { return Ok(None) };
    Projection::new(stream, 0..0).item_in(&recorded).await
}
