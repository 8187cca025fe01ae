//! Which tools a conversation may call, and what every host of tools does.

mod admit;
pub mod checkup;
pub mod finder;
pub mod handoffs;
#[deny(missing_docs)]
pub mod host;
mod listings;
mod offers;
mod playback;
pub mod schema;
pub mod server_report;
mod suspension;
mod toolbox;
pub mod warnings;

pub use admit::{Asking, Caller, readmit, request_calls};
pub use offers::{Offer, callable_name, most_direct, read_result, served_name};
pub use playback::acts_only_on_conversation;
pub use suspension::is_suspended;
pub use toolbox::Toolbox;
