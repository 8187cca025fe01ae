//! A path that cannot leave its workspace.

use std::{borrow::Borrow, collections::BTreeMap, fmt, ops::Bound};

use crate::limits;
use everturn_base::Invalid;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Where a command finds the workspace.
pub const ROOT: &str = "/workspace";
/// The longest name of one file or directory. It is the most that Linux allows.
const NAME_BYTES: usize = 255;

/// A relative path in a workspace. It consists of names joined by `/`, none of them empty, `.` or `..`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct FilePath(String);

impl FilePath {
    /// Takes a path from the workspace's top, or one that begins with [`ROOT`].
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        Self::parse_or_top(text)?
            .ok_or_else(|| Invalid::new("path", "must name something inside the workspace"))
    }

    /// Parses a path as `parse` does, but returns `None` for the top of the workspace.
    pub fn parse_or_top(text: &str) -> Result<Option<Self>, Invalid> {
        let inside = text.strip_prefix(ROOT).filter(|rest| rest.is_empty() || rest.starts_with('/'));
        let names: Vec<_> =
            inside.unwrap_or(text).split('/').filter(|name| !matches!(*name, "" | ".")).collect();
        let path = names.join("/");
        let reason = if inside.is_none() && text.starts_with('/') && !path.is_empty() {
            format!("must be relative, or begin with {ROOT}/")
        } else if names.contains(&"..") {
            "must not hold `..`".to_owned()
        } else if path.contains(char::is_control) {
            "must not hold control characters".to_owned()
        } else if path.len() > limits::FILE_PATH_BYTES || names.iter().any(|name| name.len() > NAME_BYTES) {
            format!("may be {} bytes long, and each name in it {NAME_BYTES}", limits::FILE_PATH_BYTES)
        } else {
            return Ok((!path.is_empty()).then_some(Self(path)));
        };
        Err(Invalid::new("path", reason))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns the part of the path that follows `directory`, if the path is inside it.
    pub fn below(&self, directory: &Self) -> Option<Self> {
        Some(Self(self.0.strip_prefix(&directory.0)?.strip_prefix('/')?.to_owned()))
    }

    /// Returns whether this path is `other`, or is inside it.
    pub fn is_within(&self, other: &str) -> bool {
        self.0.strip_prefix(other).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    pub fn join(&self, rest: &Self) -> Self {
        Self(format!("{self}/{rest}"))
    }

    /// Returns the directories that hold this path, from the top down.
    pub fn parents(&self) -> impl Iterator<Item = Self> {
        self.0.match_indices('/').map(|(end, _)| Self(self.0[..end].to_owned()))
    }

    /// Returns the members of `tree` that are inside this path, at any depth.
    pub fn inside<'a, T>(
        &self,
        tree: &'a BTreeMap<Self, T>,
    ) -> impl Iterator<Item = (&'a Self, &'a T)> + use<'a, T> {
        // `0` is the character after `/`.
        let (first, end) = (format!("{self}/"), format!("{self}0"));
        tree.range::<str, _>((Bound::Included(first.as_str()), Bound::Excluded(end.as_str())))
    }
}

impl TryFrom<String> for FilePath {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        Self::parse(&text)
    }
}

impl Borrow<str> for FilePath {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for FilePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
