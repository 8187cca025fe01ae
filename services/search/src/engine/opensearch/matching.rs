//! Finds the documents that match a query best, with the statistics of the selected documents alone.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{
    OpenSearch,
    fields::{self, MOST_TERMS},
    server::take_list,
};
use crate::engine::{Candidate, Matches, Selector};

impl OpenSearch {
    pub(super) async fn find_matches(
        &self,
        selector: &Selector,
        terms: &[String],
        limit: usize,
    ) -> Result<Matches> {
        let selected = fields::query(selector);
        let mut matches = self.count(&selected, terms).await?;
        let mut held =
            Vec::from_iter(matches.holders.iter().copied().zip(terms).filter(|(count, _)| *count > 0));
        if limit == 0 || held.is_empty() {
            return Ok(matches);
        }
        // The rarest terms decide the most.
        held.sort_unstable();
        let scored = Vec::from_iter(held.into_iter().take(MOST_TERMS).map(|(holders, term)| {
            let rarity = (((matches.documents - holders) as f64 + 0.5) / (holders as f64 + 0.5)).ln_1p();
            json!({"term": {"terms": {"value": term, "boost": rarity}}})
        }));
        let query = json!({"bool": {"filter": selected, "should": scored, "minimum_should_match": 1}});
        for hit in self.search(json!({"query": query, "size": limit, "_source": ["terms"]})).await? {
            matches.candidates.push(describe(&hit, terms)?);
        }
        Ok(matches)
    }

    /// Counts the selected documents, and those among them that hold each term.
    async fn count(&self, selected: &Value, terms: &[String]) -> Result<Matches> {
        let header = json!({"preference": "_primary", "allow_partial_search_results": false});
        let holders = terms.iter().map(|term| json!({"bool": {"filter": [selected, fields::holding(term)]}}));
        let lines = std::iter::once(selected.clone()).chain(holders).map(|query| {
            format!("{header}\n{}\n", json!({"query": query, "size": 0, "track_total_hits": true}))
        });
        let lines = String::from_iter(lines);
        let mut answer = self.server.post_lines(&self.path("_msearch"), lines).await?;
        let answers = take_list(&mut answer["responses"])?;
        let counts = answers.iter().map(|answer| answer["hits"]["total"]["value"].as_u64());
        let mut holders = counts.collect::<Option<Vec<_>>>().context("OpenSearch gave no count")?;
        ensure!(holders.len() == terms.len() + 1, "OpenSearch gave too few counts");
        // A refresh may come between two counts, so a term may seem to have more holders than there are documents.
        let documents = holders.iter().copied().max().unwrap_or_default();
        holders.remove(0);
        Ok(Matches { documents, holders, candidates: Vec::new() })
    }
}

fn describe(hit: &Value, terms: &[String]) -> Result<Candidate> {
    let mut own = HashMap::<&str, u32>::new();
    for term in hit["_source"]["terms"].as_str().unwrap_or_default().split(' ') {
        *own.entry(term).or_default() += 1;
    }
    let counts = terms.iter().map(|term| own.get(term.as_str()).copied().unwrap_or_default()).collect();
    Ok(Candidate { id: fields::id_of(hit)?, length: own.values().sum(), counts })
}
