//! A marker is the hidden first line of the bot's comments. Anybody can paste one, so it counts only in a
//! comment by the bot's login.

use everturn_descriptor::hooks::Connected;
use everturn_github_contract::MARKER;
use sha2::{Digest, Sha256};

use crate::events::Version;

const END: &str = " -->";

/// Each response has its own marker.
pub(crate) struct Marker(String);

impl Marker {
    /// Includes the connection in the marker, because two connections may share a bot and each then has its
    /// own comment.
    pub fn new(connected: &Connected, reference: &str) -> Self {
        let connection = Sha256::digest(format!("{}/{}", connected.project, connected.name));
        Self(format!("{MARKER}{} {reference} ", hex::encode(&connection[..6])))
    }

    pub fn line(&self, version: Version) -> String {
        match version {
            Version::Notice(number) => format!("{}{number}{END}", self.0),
            Version::Fallback => format!("{}fallback{END}", self.0),
            Version::Silence => format!("{}silence{END}", self.0),
            Version::Reply => format!("{}reply{END}", self.0),
        }
    }

    /// Returns the version in a text's marker. Only the beginning of the text counts, because the model wrote
    /// the rest.
    pub fn version_in(&self, text: &str) -> Option<Version> {
        match text.strip_prefix(&self.0)?.split_once(END)?.0 {
            "fallback" => Some(Version::Fallback),
            "silence" => Some(Version::Silence),
            "reply" => Some(Version::Reply),
            number => number.parse().ok().map(Version::Notice),
        }
    }
}
