//! Asks the search domain.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use everturn_descriptor::api::{Code, Problem, Result, store::with_deadline};
use everturn_journal::Journal;
use futures::future::try_join_all;
use serde::de::DeserializeOwned;

use crate::{Answer, FolderIndex, Hit, List, Listing, Question, Request, Search, TOPIC};

/// A replica that has not answered by now is taken to be frozen or cut off.
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_secs(2);

/// Returns the best passages. The index may lag behind a removal, so the journal has the last word on each.
pub async fn search(journal: &Journal, project: &str, search: Search) -> Result<Vec<Hit>> {
    let mut hits: Vec<Hit> = ask(journal, project, Request::Search(search)).await?;
    let streams = BTreeSet::from_iter(hits.iter().map(|hit| hit.stream.clone()));
    let reads = Vec::from_iter(streams.into_iter().map(|id| async move {
        let incarnation = journal.current_incarnation(&id).await?;
        Ok::<_, Problem>((id, incarnation))
    }));
    let current = BTreeMap::from_iter(with_deadline(journal, try_join_all(reads)).await?);
    hits.retain(|hit| current.get(&hit.stream) == Some(&hit.incarnation));
    Ok(hits)
}

/// Returns a page of conversations, as they were when the question was asked.
pub async fn list(journal: &Journal, project: &str, list: List) -> Result<Listing> {
    ask(journal, project, Request::List(list)).await
}

pub async fn folder_index(journal: &Journal, project: &str, folder: &str) -> Result<FolderIndex> {
    ask(journal, project, Request::Folder(folder.to_owned())).await
}

async fn ask<T: DeserializeOwned>(journal: &Journal, project: &str, request: Request) -> Result<T> {
    let question =
        serde_json::to_vec(&Question { project: project.to_owned(), request }).map_err(unavailable)?;
    let answer = tokio::time::timeout(PATIENCE, journal.ask(TOPIC, question)).await;
    let answer = answer.map_err(|_| unavailable("everturn-search did not answer"))??;
    let answer = answer
        .ok_or_else(|| unavailable("everturn-search is not running, or is still building its index"))?;
    serde_json::from_slice::<Answer<T>>(&answer).map_err(unavailable)?.map_err(unavailable)
}

fn unavailable(cause: impl ToString) -> Problem {
    Problem::new(Code::SEARCH_UNAVAILABLE, cause.to_string()).retry_after(RETRY_AFTER)
}
