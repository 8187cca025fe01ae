use std::{fmt, sync::Arc};

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use crate::limits;

/// Input that was refused, and the field at fault.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {reason}")]
pub struct Invalid {
    /// The name of the field, such as `events[0].type`.
    pub field: String,
    /// What is wrong with it, in words that follow its name.
    pub reason: String,
}

impl Invalid {
    /// Refuses a field for a reason.
    pub fn new(field: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { field: field.into(), reason: reason.into() }
    }
}

/// Checks an id, a name, an event type or a key. Each may be any printable text of a bounded length.
pub fn check_id(field: &str, id: &str) -> Result<(), Invalid> {
    let reason = if id.is_empty() {
        "must not be empty".to_owned()
    } else if id.len() > limits::ID_BYTES {
        format!("is {} bytes long, and the limit is {}", id.len(), limits::ID_BYTES)
    } else if id.contains(char::is_control) {
        "must not hold control characters".to_owned()
    } else {
        return Ok(());
    };
    Err(Invalid::new(field, reason))
}

/// A stream's name: a project, and a path of two or more segments of which the first is its kind.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "Vec<String>", into = "Vec<String>")]
#[schemars(with = "Vec<String>")]
pub struct StreamId(Arc<[String]>);

impl StreamId {
    /// Makes a name from a project and the segments of a path, such as `["app", "orders", "17"]`.
    pub fn new<S: Into<String>>(project: &str, path: impl IntoIterator<Item = S>) -> Result<Self, Invalid> {
        std::iter::once(project.to_owned())
            .chain(path.into_iter().map(Into::into))
            .collect::<Vec<_>>()
            .try_into()
    }

    /// Reads a path as [`Self::path`] writes it. Any character may be percent-encoded.
    pub fn parse(project: &str, path: &str) -> Result<Self, Invalid> {
        let segments = path.strip_prefix('/').unwrap_or(path).split('/');
        let decoded: Result<Vec<_>, _> =
            segments.map(|segment| percent_decode_str(segment).decode_utf8()).collect();
        Self::new(project, decoded.map_err(|_| Invalid::new("path", "is not UTF-8"))?)
    }

    /// Returns the project that the stream belongs to.
    pub fn project(&self) -> &str {
        &self.0[0]
    }

    /// Returns the first segment of the path: `app` in `app/orders/17`.
    pub fn kind(&self) -> &str {
        &self.0[1]
    }

    /// Returns the second segment of a path of three or more: `orders` in `app/orders/17`.
    pub fn channel(&self) -> Option<&str> {
        (self.0.len() > 3).then(|| self.0[2].as_str())
    }

    /// Returns the segments after the kind and the channel.
    pub fn rest(&self) -> &[String] {
        &self.0[2 + usize::from(self.channel().is_some())..]
    }

    /// Returns the last segment.
    pub fn name(&self) -> &str {
        &self.0[self.0.len() - 1]
    }

    /// Returns the segments joined by `/`, with any `/` or `%` inside one percent-encoded.
    pub fn path(&self) -> String {
        let mut path = String::with_capacity(self.0[1..].iter().map(|segment| segment.len() + 1).sum());
        for segment in &self.0[1..] {
            path.extend((!path.is_empty()).then_some('/'));
            for character in segment.chars() {
                match character {
                    '%' => path.push_str("%25"),
                    '/' => path.push_str("%2F"),
                    plain => path.push(plain),
                }
            }
        }
        path
    }
}

impl TryFrom<Vec<String>> for StreamId {
    type Error = Invalid;

    fn try_from(parts: Vec<String>) -> Result<Self, Invalid> {
        let [project, path @ ..] = parts.as_slice() else {
            return Err(Invalid::new("project", "is missing"));
        };
        check_id("project", project)?;
        if path.len() < 2 {
            return Err(Invalid::new("path", "needs a kind and a name, as in `app/orders`"));
        }
        for segment in path {
            check_id("path", segment)
                .map_err(|invalid| Invalid::new("path", format!("a segment {}", invalid.reason)))?;
        }
        let bytes = path.iter().map(|segment| segment.len() + 1).sum::<usize>() - 1;
        if bytes > limits::PATH_BYTES {
            return Err(Invalid::new(
                "path",
                format!("is {bytes} bytes long, and the limit is {}", limits::PATH_BYTES),
            ));
        }
        Ok(Self(parts.into()))
    }
}

impl From<StreamId> for Vec<String> {
    fn from(id: StreamId) -> Self {
        id.0.to_vec()
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.project(), self.path())
    }
}

impl fmt::Debug for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slash_inside_a_segment_is_not_a_separator() {
        let one = StreamId::new("p", ["conversations", "slack/50%"]).unwrap();
        assert_eq!(one.path(), "conversations/slack%2F50%25");
        assert_eq!(one.channel(), None);
        assert_eq!(StreamId::parse("p", &one.path()).unwrap(), one);
        assert_eq!(StreamId::parse("p", "/conversations/slack/x").unwrap().channel(), Some("slack"));
    }

    #[test]
    fn a_bad_path_is_refused_with_its_reason() {
        let long_segment = format!("app/{}", "x".repeat(257));
        let long_path = "abc/".repeat(200) + "x";
        for (path, reason) in [
            ("app", "needs a kind"),
            ("app//x", "empty"),
            ("app/a%0Ab", "control"),
            ("app/%FF", "UTF-8"),
            (&long_segment, "limit is 256"),
            (&long_path, "limit is 768"),
        ] {
            let invalid = StreamId::parse("p", path).unwrap_err();
            assert!(invalid.field == "path" && invalid.reason.contains(reason), "{path}: {invalid}");
        }
    }
}
