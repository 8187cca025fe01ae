//! The index holds what was acknowledged, however often its replicas were stopped.

use std::collections::BTreeSet;

use crate::campaign::evidence::Evidence;

pub fn missed(evidence: &Evidence) -> Vec<String> {
    let missed = evidence.searches.messages.iter().filter(|search| !search.has_succeeded());
    missed.map(|search| format!("{search:?}")).collect()
}

/// Returns the users whose list does not have each of their conversations once, and no other.
pub fn wrong_lists(evidence: &Evidence) -> Vec<String> {
    let case = |(user, own): (&String, &BTreeSet<String>)| {
        let mut listed = evidence.searches.lists.get(user).cloned().unwrap_or_default();
        listed.sort();
        listed.iter().ne(own).then(|| format!("{user} has {own:?}, and the list has {listed:?}"))
    };
    evidence.told.conversations.iter().filter_map(case).collect()
}
