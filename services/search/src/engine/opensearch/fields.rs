//! How documents and selectors are written for OpenSearch.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{
    engine::{Document, Found, Id, Selector},
    key::Key,
};

/// OpenSearch refuses a query with more than 1,024 clauses. A group of tags counts as one, and so does each term.
pub(super) const MOST_TERMS: usize = 480;

pub(super) fn id_text(Id { source, position }: Id) -> String {
    format!("{source}-{position}")
}

pub(super) fn id_of(hit: &Value) -> Result<Id> {
    let parse = |text: &str| {
        let (source, position) = text.split_once('-')?;
        Some(Id { source: Key(u128::from_str_radix(source, 16).ok()?), position: position.parse().ok()? })
    };
    hit["_id"]
        .as_str()
        .and_then(parse)
        .context("a document in OpenSearch has an id that Everturn did not give")
}

pub(super) fn encode(Document { tags, order, terms, body, .. }: &Document) -> Value {
    json!({"tags": texts(tags), "order": order, "terms": terms.join(" "), "body": body})
}

pub(super) fn decode(mut hit: Value) -> Option<Found> {
    let order = hit["_source"]["order"].as_i64()?;
    let Value::String(body) = hit["_source"]["body"].take() else { return None };
    Some(Found { order, body })
}

fn texts(tags: &[Key]) -> Vec<String> {
    tags.iter().map(Key::to_string).collect()
}

pub(super) fn tagged(any: &[Key]) -> Value {
    json!({"terms": {"tags": texts(any)}})
}

pub(super) fn holding(term: &str) -> Value {
    json!({"term": {"terms": term}})
}

pub(super) fn query(Selector { groups, excluded, terms, order }: &Selector) -> Value {
    let range = order.iter().map(|range| json!({"range": {"order": {"gte": range.start, "lt": range.end}}}));
    // A document that holds this many of a query's terms is taken to hold the rest.
    let terms = terms.iter().take(MOST_TERMS).map(|term| holding(term));
    let required = Vec::from_iter(groups.iter().map(|group| tagged(group)).chain(terms).chain(range));
    json!({"bool": {"filter": required, "must_not": tagged(excluded)}})
}
