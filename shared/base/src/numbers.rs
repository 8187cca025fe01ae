//! The five kinds of number that the runtime counts with, as types that cannot be mixed up.
//!
//! Each is stored as a plain number. Events, the SDK and the API use `u64`, so code converts with `new` and `get`
//! where it meets them.

use std::{fmt, num::ParseIntError, ops::Add, str::FromStr};

use serde::{Deserialize, Serialize};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(u64);

        impl $name {
            /// Gives a plain number this meaning.
            pub const fn new(number: u64) -> Self {
                Self(number)
            }

            /// Returns the plain number.
            pub const fn get(self) -> u64 {
                self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl FromStr for $name {
            type Err = ParseIntError;

            fn from_str(text: &str) -> Result<Self, ParseIntError> {
                text.parse().map(Self)
            }
        }
    };
}

/// Adds the arithmetic of a position in a list whose items are counted from 1.
macro_rules! position {
    ($name:ident) => {
        impl $name {
            /// The position before the first item.
            pub const ZERO: Self = Self(0);
            /// The position of the first item.
            pub const FIRST: Self = Self(1);
            /// A position after every item.
            pub const MAX: Self = Self(u64::MAX);

            /// Returns the position after this one.
            #[must_use]
            pub const fn next(self) -> Self {
                Self(self.0 + 1)
            }

            /// Returns the position before this one, and stops at zero.
            #[must_use]
            pub const fn previous(self) -> Self {
                self.back(1)
            }

            /// Returns the position `count` items earlier, and stops at zero.
            #[must_use]
            pub const fn back(self, count: u64) -> Self {
                Self(self.0.saturating_sub(count))
            }

            /// Returns how many items lie after `earlier` and up to this position.
            pub const fn since(self, earlier: Self) -> u64 {
                self.0.saturating_sub(earlier.0)
            }
        }

        impl Add<u64> for $name {
            type Output = Self;

            fn add(self, count: u64) -> Self {
                Self(self.0 + count)
            }
        }
    };
}

number! {
    /// The position of an event in its stream. Offsets have no gaps, and a removal does not reset them.
    Offset
}
position!(Offset);

number! {
    /// The position of a message in one of the broker's logs, such as a commit in its shard.
    /// Sequences of different logs cannot be compared.
    Sequence
}
position!(Sequence);

number! {
    /// One life of a stream, between two removals. It is numbered by the offset of the tombstone that began it.
    Incarnation
}

impl Incarnation {
    /// The incarnation of a stream that has never been removed.
    pub const FIRST: Self = Self(0);

    /// Returns the incarnation that the tombstone at this offset begins.
    pub const fn begun_by(tombstone: Offset) -> Self {
        Self(tombstone.0)
    }

    /// Returns the offset of the tombstone that began this incarnation. It is zero for the first.
    pub const fn tombstone(self) -> Offset {
        Offset(self.0)
    }
}

number! {
    /// One life of an installation, between two restores from a backup. A later era has a higher number.
    Era
}

impl Era {
    /// The era of an installation that has never been restored.
    pub const FIRST: Self = Self(1);
}

number! {
    /// The version of a key in a key-value bucket. Each write to the bucket gets a higher one than the last.
    KeyRevision
}

impl KeyRevision {
    /// The revision of a key that has neither a value nor a deletion marker.
    pub const ABSENT: Self = Self(0);

    /// Returns the revision of the value that is stored at this sequence of a bucket's log.
    pub const fn stored_at(sequence: Sequence) -> Self {
        Self(sequence.0)
    }

    /// Returns the sequence at which this revision is stored in its bucket's log.
    pub const fn sequence(self) -> Sequence {
        Sequence(self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_written_and_read_as_a_plain_one() {
        assert_eq!(serde_json::to_string(&(Offset::new(7), Era::FIRST)).unwrap(), "[7,1]");
        assert_eq!(serde_json::from_str::<KeyRevision>("9").unwrap(), KeyRevision::new(9));
        assert_eq!((Sequence::new(12).to_string(), "12".parse()), ("12".to_owned(), Ok(Sequence::new(12))));
    }

    #[test]
    fn going_back_stops_at_zero() {
        assert_eq!(Sequence::new(3).back(5), Sequence::ZERO);
        assert_eq!((Offset::new(5).since(Offset::new(3)), Offset::new(3).since(Offset::new(5))), (2, 0));
    }
}
