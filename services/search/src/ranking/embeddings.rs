//! Asks an OpenAI-compatible endpoint how close some passages are to a query in meaning.
//!
//! Vectors are made when a search needs them and are kept only in memory, so the index does not depend on the model.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use everturn_sdk::http::{Client, Limits, Request};
use everturn_search_contract::limits::{KIB, MIB};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;

use crate::key::Key;

const REQUEST: Limits = Limits { time: Duration::from_secs(3), body_bytes: 8 * MIB };
/// After a failure, searches go without the endpoint for this long, so that not each of them waits for it.
const REST: Duration = Duration::from_secs(10);
/// Only the beginning of a longer text is sent, because small models refuse more than 512 tokens.
const TEXT_BYTES: usize = KIB;
const CACHE_BYTES: usize = 16 * MIB;
/// What a vector takes in the cache beside its numbers.
const ENTRY_BYTES: usize = 128;
/// Similarities that differ by less than this are noise, which must not be scaled up.
const LEAST_DEVIATION: f32 = 0.02;

/// A vector of length 1.
type Vector = Arc<[f32]>;

pub(super) struct Embeddings {
    client: Client,
    /// It lacks only the body.
    request: Request,
    model: String,
    cache: Mutex<Cache>,
    failed_at: Mutex<Option<Instant>>,
}

#[derive(Deserialize)]
struct Reply {
    data: Vec<Embedding>,
}

#[derive(Deserialize)]
struct Embedding {
    #[serde(default)]
    index: usize,
    embedding: Vec<f32>,
}

impl Embeddings {
    pub fn new(client: Client, url: &str, model: &str, api_key: Option<&str>) -> Result<Self> {
        let mut request = Request::post(url)
            .ok()
            .filter(|request| matches!(request.url.scheme(), "http" | "https"))
            .context("EVERTURN_EMBEDDINGS_URL must be an address that begins with http:// or https://")?;
        let base = request.url.path().trim_end_matches('/').trim_end_matches("/embeddings").to_owned();
        request.url.set_path(&format!("{base}/embeddings"));
        if let Some(key) = api_key {
            request = request.bearer(key).context("EVERTURN_EMBEDDINGS_API_KEY cannot be used")?;
        }
        Ok(Self {
            client,
            request,
            model: model.to_owned(),
            cache: Mutex::default(),
            failed_at: Mutex::default(),
        })
    }

    /// Returns by how many standard deviations each text is closer to the query than the average one. It returns
    /// nothing if the endpoint fails.
    pub async fn similarities(&self, project: &str, query: &str, texts: &[&str]) -> Option<Vec<f32>> {
        let is_resting = self.failed_at.lock().is_some_and(|time| time.elapsed() < REST);
        if is_resting {
            return None;
        }
        let vectors = self.vectors(project, &[&[query][..], texts].concat()).await.inspect_err(|error| {
            *self.failed_at.lock() = Some(Instant::now());
            tracing::warn!(error = format!("{error:#}"), "searches go without embeddings for a while");
        });
        let vectors = vectors.ok()?;
        let (query, texts) = vectors.split_first()?;
        let cosines = Vec::from_iter(texts.iter().map(|text| dot(query, text)));
        let mean = cosines.iter().sum::<f32>() / cosines.len() as f32;
        let centred = Vec::from_iter(cosines.iter().map(|cosine| cosine - mean));
        let deviation = (dot(&centred, &centred) / centred.len() as f32).sqrt().max(LEAST_DEVIATION);
        Some(centred.iter().map(|it| it / deviation).collect())
    }

    async fn vectors(&self, project: &str, texts: &[&str]) -> Result<Vec<Vector>> {
        // The project is part of a key, so a search's speed tells nothing of what other projects hold.
        let keyed = Vec::from_iter(texts.iter().map(|text| {
            let text = &text[..text.floor_char_boundary(TEXT_BYTES)];
            (Key::digest(format!("{project}\n{text}").as_bytes()), text)
        }));
        let mut known: HashMap<Key, Vector> = {
            let cache = self.cache.lock();
            keyed.iter().filter_map(|(key, _)| Some((*key, cache.vectors.get(key)?.clone()))).collect()
        };
        let (keys, missing): (Vec<Key>, Vec<&str>) =
            keyed.iter().filter(|(key, _)| !known.contains_key(key)).copied().unzip();
        if !missing.is_empty() {
            for (key, vector) in keys.into_iter().zip(self.ask(&missing).await?) {
                self.cache.lock().insert(key, vector.clone());
                known.insert(key, vector);
            }
        }
        let vectors = Vec::from_iter(keyed.iter().filter_map(|(key, _)| known.get(key).cloned()));
        let is_uniform = vectors.windows(2).all(|pair| pair[0].len() == pair[1].len());
        if !is_uniform {
            // The endpoint may serve another model now.
            *self.cache.lock() = Cache::default();
        }
        ensure!(is_uniform, "the endpoint's vectors differ in length");
        Ok(vectors)
    }

    async fn ask(&self, texts: &[&str]) -> Result<Vec<Vector>> {
        let request = self.request.clone().json(&json!({"model": self.model, "input": texts}));
        let response = self.client.send(request, REQUEST).await?;
        // An error's body is left out, because it may quote a user's text or the key.
        ensure!(response.status.is_success(), "the endpoint answered {}", response.status);
        let Reply { mut data } = serde_json::from_slice(&response.body)
            .map_err(|_| anyhow!("the endpoint's answer is no list of embeddings"))?;
        ensure!(
            data.len() == texts.len(),
            "the endpoint gave {} vectors for {} texts",
            data.len(),
            texts.len()
        );
        data.sort_by_key(|it| it.index);
        let normalised = data.iter().map(|Embedding { embedding, .. }| {
            let length = dot(embedding, embedding).sqrt();
            ensure!(length.is_normal(), "the endpoint gave a vector that has no direction");
            Ok(embedding.iter().map(|it| it / length).collect::<Vector>())
        });
        normalised.collect()
    }
}

fn dot(one: &[f32], other: &[f32]) -> f32 {
    one.iter().zip(other).map(|(a, b)| a * b).sum()
}

#[derive(Default)]
struct Cache {
    vectors: HashMap<Key, Vector>,
    oldest_first: VecDeque<Key>,
    bytes: usize,
}

impl Cache {
    fn insert(&mut self, key: Key, vector: Vector) {
        let bytes = |vector: &[f32]| size_of_val(vector) + ENTRY_BYTES;
        if self.vectors.contains_key(&key) {
            return;
        }
        self.bytes += bytes(&vector);
        self.vectors.insert(key, vector);
        self.oldest_first.push_back(key);
        while self.bytes > CACHE_BYTES
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.bytes -= self.vectors.remove(&oldest).map_or(0, |vector| bytes(&vector));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_drops_its_oldest_vectors_to_stay_within_its_bytes() {
        let (mut cache, mebibyte) = (Cache::default(), Vector::from(vec![0.0; MIB / 4]));
        for key in (0..40).chain([39]) {
            cache.insert(Key(key), mebibyte.clone());
        }
        assert_eq!(cache.oldest_first, Vec::from_iter((25..40).map(Key)));
        assert_eq!((cache.vectors.len(), cache.bytes), (15, 15 * (MIB + ENTRY_BYTES)));
    }
}
