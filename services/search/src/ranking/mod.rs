//! Turns text into terms, and orders the passages that match.

use anyhow::Result;
use everturn_search_contract::Hit;

use crate::{
    engine::{Engine, Selector},
    index::decode,
};

#[derive(Clone, clap::Args)]
pub struct RankingSettings {}

pub(crate) struct Ranker;

impl Ranker {
    pub fn new(_: &RankingSettings) -> Result<Self> {
        Ok(Self)
    }

    /// Names the way in which terms are made. An index whose terms were made in another way is built again.
    pub fn fingerprint(&self) -> String {
        "0".to_owned()
    }

    pub fn terms_of(&self, passage: &Hit) -> Vec<String> {
        self.terms_of_names(&passage.text)
    }

    /// Returns the terms of a conversation's id, title and user.
    pub fn terms_of_names(&self, names: &str) -> Vec<String> {
        names
            .split(|c: char| !c.is_alphanumeric())
            .filter(|it| !it.is_empty())
            .map(str::to_lowercase)
            .collect()
    }

    /// Returns the terms that a passage, or a conversation's names, must have to count as holding all these words.
    pub fn required_terms(&self, words: &str) -> Vec<String> {
        self.terms_of_names(words)
    }

    /// Returns the best of the selected passages, best first.
    pub async fn search(
        &self,
        engine: &dyn Engine,
        selector: Selector,
        query: &str,
        limit: usize,
    ) -> Result<Vec<Hit>> {
        let mut found = engine.matches(selector, self.terms_of_names(query), limit).await?.candidates;
        found.sort_by_key(|it| (std::cmp::Reverse(it.counts.iter().sum::<u32>()), it.length));
        engine.get(found.iter().map(|it| it.id).collect()).await?.iter().flatten().map(decode).collect()
    }
}
