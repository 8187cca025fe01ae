//! Answers other services' questions from the index.

use std::{collections::BTreeMap, convert::Infallible};

use anyhow::{Result, bail, ensure};
use everturn_agent_contract::memory;
use everturn_sdk::{Store, StreamId};
use everturn_search_contract::{
    Answer, Filter, FolderIndex, Hit, List, Listing, Place, Question, Request, Search, TOPIC, limits,
};
use everturn_workspace_contract::workspace::folder;
use serde::Deserialize;
use serde_json::{Value, to_value};
use tokio::{sync::Notify, time::Instant};

use crate::{
    engine::{Lost, Selector},
    index::{Index, decode, order_at},
    indexer::{Freshness, Manifest},
    key::{Key, Tag},
};

const ANSWERED_AT_ONCE: usize = 32;
/// With a passage each, this many conversations still fit in one message of the broker.
const LISTED_AT_ONCE: usize = 100;

pub(crate) struct Answers<'a> {
    pub index: &'a Index,
    pub freshness: &'a Freshness,
}

/// What a conversation's record and its passages have in common.
#[derive(Deserialize)]
struct Listed {
    stream: StreamId,
    text: Option<String>,
}

impl Answers<'_> {
    /// Answers until it finds that the index is lost.
    pub async fn serve(&self, store: &Store) -> Result<Infallible> {
        let lost = &Notify::new();
        let answering = store.answer_questions(TOPIC, ANSWERED_AT_ONCE, |question| async move {
            let began = Instant::now();
            let answer: Answer<Value> = self.answer(&question).await.map_err(|error| {
                tracing::warn!(error = format!("{error:#}"), "a question could not be answered");
                if error.is::<Lost>() {
                    lost.notify_one();
                }
                // The cause may name the operator's servers or folders.
                "the search index cannot be read now; the log of everturn-search says why".to_owned()
            });
            metrics::histogram!("everturn_search_seconds").record(began.elapsed());
            serde_json::to_vec(&answer).unwrap_or_default()
        });
        tokio::select! {
            never = answering => match never {},
            () = lost.notified() => bail!(Lost("a question found it gone or damaged".to_owned())),
        }
    }

    async fn answer(&self, question: &[u8]) -> Result<Value> {
        let Question { project, request } = serde_json::from_slice(question)?;
        Ok(match request {
            Request::Search(search) => to_value(self.search(&project, search).await?)?,
            Request::List(list) => to_value(self.list(&project, list).await?)?,
            Request::Folder(name) => to_value(self.report(folder(&project, &name)?).await?)?,
        })
    }

    async fn search(
        &self,
        project: &str,
        Search { query, limit, places, filter, except }: Search,
    ) -> Result<Vec<Hit>> {
        let (mut tags, mut streams) = (Vec::new(), Vec::new());
        for place in &places {
            match place {
                Place::Conversations => tags.push(Tag::Said.key(project)),
                Place::PastOf(principal) => tags.push(Tag::Owner(principal).key(project)),
                Place::Folder(name) => streams.push(folder(project, name)?),
                Place::MemoryOf(principal) => streams.push(memory::stream(project, principal)?),
            }
        }
        if !tags.is_empty() {
            self.freshness.for_conversations().await;
        }
        self.freshness.for_streams(&streams).await;
        tags.extend(streams.iter().map(|stream| Tag::Text(stream).key(project)));
        let selector =
            Selector { excluded: except.iter().map(Key::of).collect(), ..selector(project, tags, &filter) };
        self.index
            .ranker
            .search(&*self.index.engine, selector, &query, limit.min(limits::SEARCH_RESULTS))
            .await
    }

    async fn list(
        &self,
        project: &str,
        List { filter, agent, status, feedback, words, before, limit }: List,
    ) -> Result<Listing> {
        ensure!(self.freshness.catch_up().await, "the indexer is behind the journal");
        let mut selector = selector(project, vec![Tag::Conversation.key(project)], &filter);
        let tags = [agent.as_deref().map(Tag::Agent), status.map(Tag::Status), feedback.map(Tag::Feedback)];
        selector.groups.extend(tags.iter().flatten().map(|tag| vec![tag.key(project)]));
        let mut passages = BTreeMap::new();
        if let Some(words) = words {
            passages = self.holding(project, &filter, &words).await?;
            selector.groups.push(passages.keys().map(Key::of).collect());
        }
        if let Some(before) = before {
            let order = selector.order.get_or_insert(0..i64::MAX);
            order.end = order.end.min(before);
        }
        let limit = limit.clamp(1, LISTED_AT_ONCE);
        let found = self.index.engine.latest(selector, limit + 1).await?;
        let next = found.get(limit).map(|first_of_next| first_of_next.order.saturating_add(1));
        let mut items = Vec::new();
        for found in found.iter().take(limit) {
            let stream = decode::<Listed>(found)?.stream;
            items.push((stream.clone(), passages.remove(&stream).flatten()));
        }
        Ok(Listing { items, next })
    }

    /// Returns the conversations that hold all of some words, each with the latest passage that does.
    async fn holding(
        &self,
        project: &str,
        filter: &Filter,
        words: &str,
    ) -> Result<BTreeMap<StreamId, Option<String>>> {
        let (terms, mut holders) = (self.index.ranker.required_terms(words), BTreeMap::new());
        if terms.is_empty() {
            return Ok(holders);
        }
        let kinds = vec![Tag::Said.key(project), Tag::Conversation.key(project)];
        // The dates of a list are about a conversation's last activity, which may be long after the passage.
        let selector =
            Selector { terms, ..selector(project, kinds, &Filter { since: None, ..filter.clone() }) };
        for found in self.index.engine.latest(selector, limits::LISTED_PASSAGES).await? {
            let Listed { stream, text } = decode(&found)?;
            let latest: &mut Option<String> = holders.entry(stream).or_default();
            *latest = latest.take().or(text);
        }
        Ok(holders)
    }

    async fn report(&self, folder: StreamId) -> Result<FolderIndex> {
        let folder = [folder];
        let is_current = self.freshness.catch_up().await && self.freshness.for_streams(&folder).await;
        let manifest: Option<Manifest> = self.index.records(&folder).await?.pop().flatten();
        Ok(manifest.unwrap_or_default().report(is_current))
    }
}

/// Selects the documents that have one of some tags, and pass a filter.
fn selector(
    project: &str,
    any: Vec<Key>,
    Filter { user, tenant, channel, since, until }: &Filter,
) -> Selector {
    let all = [
        user.as_deref().map(Tag::User),
        tenant.as_deref().map(Tag::Tenant),
        channel.as_deref().map(Tag::Channel),
    ];
    Selector {
        groups: [any].into_iter().chain(all.iter().flatten().map(|tag| vec![tag.key(project)])).collect(),
        order: since.or(*until).map(|_| since.map_or(0, order_at)..until.map_or(i64::MAX, order_at)),
        ..Selector::default()
    }
}
