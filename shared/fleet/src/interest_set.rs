//! Sets of a processor's interests, as they are written in cursors' names and in `due` entries.

use std::{collections::BTreeSet, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// No processor has this many interests, so a longer range is damage and must not fill the memory.
const MOST_INTERESTS: u32 = 1 << 16;

/// Some of a processor's [`Interests`](crate::Interests), by their numbers. It is written as in `0-11,14`.
///
/// The empty set stands for the interests of the processor's first activation. Records of storage format 1, which
/// name no interests, mean those.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct InterestSet(pub BTreeSet<u32>);

impl fmt::Display for InterestSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let numbers = Vec::from_iter(self.0.iter().copied());
        let ranges = numbers.chunk_by(|one, next| one + 1 == *next).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        f.write_str(&Vec::from_iter(ranges).join(","))
    }
}

impl FromStr for InterestSet {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |text: &str| {
            text.parse::<u32>()
                .ok()
                .filter(|number| *number < MOST_INTERESTS)
                .ok_or(format!("{text:?} is no interest"))
        };
        let mut numbers = BTreeSet::new();
        for range in text.split_terminator(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            numbers.extend(number(first)?..=number(last)?);
        }
        Ok(Self(numbers))
    }
}

impl From<InterestSet> for String {
    fn from(set: InterestSet) -> Self {
        set.to_string()
    }
}

impl TryFrom<String> for InterestSet {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_is_written_as_ranges_and_reads_back() {
        for (numbers, text) in [(&[][..], ""), (&[3], "3"), (&[0, 1, 2, 5, 7, 8], "0-2,5,7-8")] {
            let set = InterestSet(numbers.iter().copied().collect());
            assert_eq!((set.to_string(), text.parse()), (text.to_owned(), Ok(set)));
        }
        assert!("0-4000000000".parse::<InterestSet>().is_err());
    }
}
