//! Lists every name of a kind, for checks of the whole installation.

use std::collections::BTreeSet;

use everturn_base::Definition;
use everturn_contracts::{
    DEFAULT, limits,
    project::{Project, REGISTRY},
};
use everturn_journal::{Journal, Result};

/// Returns the name of every project, including `default`.
pub async fn all_projects(journal: &Journal) -> Result<BTreeSet<String>> {
    let declared = all_names::<Project>(journal, REGISTRY).await?;
    Ok(declared.into_iter().chain([DEFAULT.to_owned()]).collect())
}

/// Returns the names of a project's definitions of one kind, sorted. Some may have been deleted.
pub async fn all_names<D: Definition>(journal: &Journal, project: &str) -> Result<Vec<String>> {
    let (mut names, mut cursor) = (Vec::new(), None);
    loop {
        let page = journal.list(project, D::KIND, cursor.as_deref(), limits::PAGE_ITEMS).await?;
        names.extend(page.items.iter().map(|item| item.stream.name().to_owned()));
        cursor = page.next;
        if cursor.is_none() {
            names.sort();
            return Ok(names);
        }
    }
}
