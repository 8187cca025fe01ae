//! Reads one conversation: its turns as they stream, its transcript, the feeds and timelines that operators are shown, and forks.

pub mod binding;
pub mod calls;
pub mod copying;
pub mod feed;
pub mod markdown;
pub mod model_request;
pub mod output;
pub mod timeline;
pub mod transcript;
