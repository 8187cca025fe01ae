//! Turns text into terms, and orders the passages that match.
//!
//! `words` and `analysis` make the terms. A search then asks the engine twice: `counts` ranks the matches by the counts
//! of their terms, and `texts` reads the best few and ranks them again. `weights` has the numbers that both use.

mod analysis;
mod counts;
mod dates;
mod embeddings;
mod english;
mod query;
#[cfg(test)]
mod tests;
mod texts;
mod weights;
mod words;

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use everturn_sdk::http::Client;
use everturn_search_contract::{Hit, Location};

use self::{analysis::Analyzer, counts::Counts, embeddings::Embeddings, query::Query, texts::Passage};
use crate::{
    engine::{Engine, Id, Selector},
    index::decode,
};

/// How many matches the first pass ranks.
const CANDIDATES: usize = 300;
/// How many of those the second pass reads, unless more results are wanted. Reading more found no more.
const READ: usize = 24;
/// How many it reads and compares by their embeddings, if there is an endpoint.
const EMBEDDED: usize = 48;

#[derive(Clone, clap::Args)]
pub struct RankingSettings {
    /// The language by whose rules words in the Latin script are stemmed; a change builds the index again
    #[arg(long, env = "EVERTURN_SEARCH_LANGUAGE", default_value = "english")]
    pub search_language: String,
    /// An OpenAI-compatible API, such as https://api.openai.com/v1, whose embeddings reorder the best results
    #[arg(long, env = "EVERTURN_EMBEDDINGS_URL", hide_env_values = true)]
    pub embeddings_url: Option<String>,
    /// The model that makes the embeddings
    #[arg(long, env = "EVERTURN_EMBEDDINGS_MODEL")]
    pub embeddings_model: Option<String>,
    /// The key for that API
    #[arg(long, env = "EVERTURN_EMBEDDINGS_API_KEY", hide_env_values = true)]
    pub embeddings_api_key: Option<String>,
}

pub(crate) struct Ranker {
    analyzer: Analyzer,
    embeddings: Option<Embeddings>,
}

impl Ranker {
    pub fn new(settings: &RankingSettings) -> Result<Self> {
        let api_key = settings.embeddings_api_key.as_deref();
        let embeddings = match (&settings.embeddings_url, &settings.embeddings_model) {
            (Some(url), Some(model)) => Some(Embeddings::new(Client::network()?, url, model, api_key)?),
            (None, None) => None,
            _ => bail!("EVERTURN_EMBEDDINGS_URL and EVERTURN_EMBEDDINGS_MODEL must be set together"),
        };
        Ok(Self { analyzer: Analyzer::new(&settings.search_language)?, embeddings })
    }

    /// Names the way in which terms are made. An index whose terms were made in another way is built again.
    pub fn fingerprint(&self) -> String {
        self.analyzer.fingerprint()
    }

    pub fn terms_of(&self, passage: &Hit) -> Vec<String> {
        let mut terms = self.analyzer.terms(&passage.text);
        terms.extend(texts::labels(&passage.location).flat_map(|label| self.analyzer.terms(label)));
        if matches!(passage.location, Location::Turn { .. }) {
            terms.extend(self.analyzer.speaker_terms(&passage.text));
        }
        terms
    }

    /// Returns the terms of a conversation's id, title and user.
    pub fn terms_of_names(&self, names: &str) -> Vec<String> {
        self.analyzer.terms_with_beginnings(names)
    }

    /// Returns the terms that a passage, or a conversation's names, must have to count as holding all these words.
    pub fn required_terms(&self, words: &str) -> Vec<String> {
        let Query { terms, required, .. } = Query::new(&self.analyzer, words);
        required.into_iter().map(|index| terms[index].clone()).collect()
    }

    /// Returns the best of the selected passages, best first. The first has the score 1.
    pub async fn search(
        &self,
        engine: &dyn Engine,
        selector: Selector,
        text: &str,
        limit: usize,
    ) -> Result<Vec<Hit>> {
        let (query, order) = (Query::new(&self.analyzer, text), selector.order.clone());
        if query.terms.is_empty() {
            return Ok(Vec::new());
        }
        let counts = Counts::new(&query, engine.matches(selector, query.counted_terms(), CANDIDATES).await?);
        let most = limit.max(if self.embeddings.is_some() { EMBEDDED } else { READ });
        let ids = Vec::from_iter(counts.shortlist(most, limit));
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let mut passages = BTreeMap::new();
        for (id, found) in ids.iter().zip(engine.get(ids.clone()).await?) {
            // A neighbour has the tags of the match beside it, but a time of its own.
            if let Some(found) =
                found.filter(|it| order.as_ref().is_none_or(|order| order.contains(&it.order)))
            {
                passages.insert(*id, Passage::read(&self.analyzer, &query, decode(&found)?));
            }
        }
        let mut scored = texts::score(&self.analyzer, &query, &counts, &passages);
        self.add_similarities(text, &passages, &mut scored).await;
        texts::demote_neighbours(&query, &passages, &mut scored);
        let best = scored.first().map_or(0.0, |(_, score)| *score);
        let hits = scored
            .iter()
            .take(limit)
            .filter_map(|(id, score)| Some(Hit { score: (score - best).exp(), ..passages.remove(id)?.hit }));
        Ok(hits.collect())
    }

    async fn add_similarities(
        &self,
        query: &str,
        passages: &BTreeMap<Id, Passage>,
        scored: &mut [(Id, f32)],
    ) {
        let Some(embeddings) = &self.embeddings else { return };
        let hits = Vec::from_iter(scored.iter().take(EMBEDDED).map(|(id, _)| &passages[id].hit));
        let [first, _, ..] = hits[..] else { return };
        let texts = Vec::from_iter(hits.iter().map(|hit| hit.text.as_str()));
        let similarities = embeddings.similarities(first.stream.project(), query, &texts).await;
        for ((_, score), similarity) in scored.iter_mut().zip(similarities.unwrap_or_default()) {
            *score += weights::SIMILARITY * similarity;
        }
    }
}
