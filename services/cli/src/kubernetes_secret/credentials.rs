//! Decides which credentials the Secret lacks, and makes them.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use super::api::Data;

const SEALING_KEY: &str = "EVERTURN_SECRET_KEY";

/// Returns what must be written to the Secret.
///
/// A given value is stored too. Otherwise, taking it out of the chart's values would bring an older one back.
pub fn changes(stored: &Data, names: &[String], given: impl Fn(&str) -> Option<String>) -> Result<Data> {
    let mut changes = Data::new();
    for name in names {
        let is_key = name.starts_with(SEALING_KEY);
        let old = stored.get(name).filter(|old| !old.is_empty());
        let new = match (given(name), old) {
            (Some(given), _) => BASE64_STANDARD.encode(given),
            (None, Some(_)) => continue,
            (None, None) => BASE64_STANDARD.encode(generate(is_key)?),
        };
        if old == Some(&new) {
            continue;
        }
        // This may be the only copy of a key that the journal, or a backup, still needs.
        if let Some(old) = old.filter(|_| is_key) {
            changes
                .insert(format!("{name}.replaced-{}", hex::encode(&Sha256::digest(old)[..4])), old.clone());
        }
        changes.insert(name.clone(), new);
    }
    Ok(changes)
}

/// Makes a sealing key, or a password that needs no quoting in a URL.
fn generate(is_key: bool) -> Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes)?;
    Ok(if is_key { BASE64_STANDARD.encode(bytes) } else { hex::encode(bytes) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names() -> [String; 3] {
        ["EVERTURN_TOKEN", SEALING_KEY, "EVERTURN_SECRET_KEY_2"].map(str::to_owned)
    }

    fn text(stored: &str) -> String {
        String::from_utf8(BASE64_STANDARD.decode(stored).unwrap()).unwrap()
    }

    #[test]
    fn only_what_is_missing_is_made() {
        let mut stored = changes(&Data::new(), &names(), |_| None).unwrap();
        assert_eq!(text(&stored["EVERTURN_TOKEN"]).len(), 64);
        assert_eq!(BASE64_STANDARD.decode(text(&stored[SEALING_KEY])).unwrap().len(), 32);
        assert_ne!(stored[SEALING_KEY], stored["EVERTURN_SECRET_KEY_2"]);
        assert_eq!(changes(&stored, &names(), |_| None).unwrap(), Data::new());

        stored.remove("EVERTURN_SECRET_KEY_2");
        let added = changes(&stored, &names(), |_| None).unwrap();
        assert_eq!(Vec::from_iter(added.into_keys()), ["EVERTURN_SECRET_KEY_2"]);
    }

    #[test]
    fn a_given_value_stays_when_it_is_no_longer_given_and_no_key_is_ever_lost() {
        let mut stored = changes(&Data::new(), &names(), |_| None).unwrap();
        let (first_key, first_token) = (stored[SEALING_KEY].clone(), stored["EVERTURN_TOKEN"].clone());
        for value in ["second", "third"] {
            let given = |_: &str| Some(value.to_owned());
            stored.extend(changes(&stored, &names(), given).unwrap());
            assert_eq!(changes(&stored, &names(), given).unwrap(), Data::new());
        }
        assert_eq!(changes(&stored, &names(), |_| None).unwrap(), Data::new());
        assert_eq!(text(&stored[SEALING_KEY]), "third");
        assert!(stored.values().any(|value| *value == first_key));
        assert!(stored.values().any(|value| text(value) == "second"));
        assert!(stored.values().all(|value| *value != first_token));
    }
}
