use std::sync::Arc;

use everturn_sdk::{
    Timestamp,
    http::{Body, Request, Response, SendError, StatusCode, Transport},
};
use everturn_search_contract::Role;
use parking_lot::Mutex;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::*;
use crate::{
    engine::{Candidate, Change, Document, Found, Matches},
    index::order_at,
    key::Key,
};

fn ranker(language: &str) -> Ranker {
    Ranker { analyzer: Analyzer::new(language).unwrap(), embeddings: None }
}

/// Holds passages, and answers the two calls that ranking makes. The engines have tests of their own.
#[derive(Default)]
struct Passages(Vec<Document>);

/// The first message of each conversation is from 1 March 2024, and each further one is ten days later.
fn time_of(position: u64) -> Timestamp {
    Timestamp::from_micros((1_709_251_200 + (position as i64 - 1) * 864_000) * 1_000_000)
}

impl Passages {
    fn with(mut self, ranker: &Ranker, texts: &[&str], location: impl Fn(u64) -> Location) -> Self {
        let source = Key(self.0.len() as u128);
        let stream = everturn_workspace_contract::workspace::folder("default", "any").unwrap();
        for (text, position) in texts.iter().zip(1..) {
            let (stream, location, text) = (stream.clone(), location(position), text.to_string());
            let hit = Hit { stream, incarnation: 0, location, text, score: 0.0 };
            self.0.push(Document {
                id: Id { source, position },
                tags: Vec::new(),
                order: order_at(time_of(position)),
                terms: ranker.terms_of(&hit),
                body: serde_json::to_string(&hit).unwrap(),
            });
        }
        self
    }

    fn said(self, ranker: &Ranker, texts: &[&str]) -> Self {
        self.with(ranker, texts, |turn| Location::Turn { turn, role: Role::User, time: time_of(turn) })
    }

    async fn find(&self, ranker: &Ranker, query: &str) -> Vec<String> {
        let hits = ranker.search(self, Selector::default(), query, 10).await.unwrap();
        assert!(
            hits.is_sorted_by(|one, other| one.score >= other.score) && hits.iter().all(|it| it.score > 0.0)
        );
        hits.into_iter().map(|hit| hit.text).collect()
    }
}

#[async_trait::async_trait]
impl Engine for Passages {
    async fn get(&self, ids: Vec<Id>) -> Result<Vec<Option<Found>>> {
        let found = ids.iter().map(|id| self.0.iter().find(|it| it.id == *id));
        Ok(found.map(|it| it.map(|it| Found { order: it.order, body: it.body.clone() })).collect())
    }

    async fn matches(&self, selector: Selector, terms: Vec<String>, _: usize) -> Result<Matches> {
        let selected =
            self.0.iter().filter(|it| selector.order.as_ref().is_none_or(|at| at.contains(&it.order)));
        let mut candidates = Vec::from_iter(selected.map(|it| Candidate {
            id: it.id,
            length: it.terms.len() as u32,
            counts:
                terms.iter().map(|term| it.terms.iter().filter(|own| *own == term).count() as u32).collect(),
        }));
        let documents = candidates.len() as u64;
        candidates.retain(|it| it.counts.iter().any(|count| *count > 0));
        let holders =
            (0..terms.len()).map(|term| candidates.iter().filter(|it| it.counts[term] > 0).count() as u64);
        Ok(Matches { documents, holders: holders.collect(), candidates })
    }

    async fn latest(&self, _: Selector, _: usize) -> Result<Vec<Found>> {
        bail!("ranking lists nothing")
    }

    async fn progress(&self) -> Result<Option<String>> {
        bail!("ranking reads no progress")
    }

    async fn write(&self, _: Vec<Change>) -> Result<()> {
        bail!("ranking writes nothing")
    }

    async fn commit(&self, _: String) -> Result<()> {
        bail!("ranking writes nothing")
    }

    async fn purge(&self, _: Vec<Key>) -> Result<()> {
        bail!("ranking writes nothing")
    }
}

#[tokio::test]
async fn a_word_finds_exactly_its_passage_in_any_form_and_script() {
    let (long, other_long) = ("x".repeat(300), "x".repeat(301));
    let cases: &[(&str, &[&str])] = &[
        ("The parcels were shipped.", &["PARCEL", "shipping", "the parcel"]),
        ("She bought it for the children", &["buying", "child"]),
        ("Zoë’s résumé, Straße", &["zoe", "RESUME", "re\u{301}sume\u{301}", "strasse", "Zoe's"]),
        ("ｆｕｌｌ oﬃce hy\u{ad}phen", &["full", "office", "hyphen"]),
        ("See ORD-1234.", &["ORD-1234", "ord1234", "1234"]),
        ("See ORD-9999 and A-1.", &["ord-9999", "A-1"]),
        ("set max_retry_count", &["max_retry_count", "retries"]),
        ("ann.lee@example.com", &["Ann.Lee@example.com", "lee"]),
        ("bob@example.com paid 1,250.50", &["bob@example.com", "1250.50"]),
        ("Ask IT about wifi", &["Wi-Fi"]),
        ("To be or not to be", &["not to be"]),
        ("Мы читали новые книги", &["книга", "НОВЫЙ", "и книгу"]),
        ("Οι φορολογούμενοι", &["ΦΟΡΟΛΟΓΟΥΜΕΝΟΣ"]),
        ("قرأت الكِتَاب", &["كتاب"]),
        ("我们的退款政策很简单,猫也懂", &["退款", "猫", "退款政策是什么?"]),
        ("東京でiPhoneとｶﾒﾗを買った", &["東京", "iphone", "カメラ"]),
        ("ฉันชอบกินข้าวผัด", &["ข้าวผัด"]),
        ("서울에서 책을 샀다", &["서울", "서울은", "책", "책은"]),
        (&long, &[&long]),
    ];
    let ranker = ranker("english");
    let passages = Passages::default().said(&ranker, &Vec::from_iter(cases.iter().map(|(text, _)| *text)));
    for (text, queries) in cases {
        for query in *queries {
            let found = passages.find(&ranker, query).await;
            assert_eq!(found, [*text], "{query}");
        }
    }
    for query in ["ORD-5555", "eve@example.com", "京都", "purple unicorns", "?!", &other_long] {
        assert_eq!(passages.find(&ranker, query).await, [""; 0], "{query}");
    }
}

#[test]
fn the_language_chooses_stems_and_stop_words_and_is_part_of_the_fingerprint() {
    let (english, german) = (ranker("english"), ranker("German"));
    assert_eq!(german.required_terms("die Häuser"), german.required_terms("Haus"));
    assert_ne!(english.required_terms("Häuser"), english.required_terms("Haus"));
    assert_ne!(english.fingerprint(), german.fingerprint());
    assert_eq!(english.required_terms("what is the IT policy"), ["it", "polici"]);
    let names = english.terms_of_names("ticket-88213\nRefunding a parcel");
    for typed in ["tic", "ticket-882", "refundi", "parc ref"] {
        assert!(english.required_terms(typed).iter().all(|term| names.contains(term)), "{typed}");
    }
    assert!(Analyzer::new("klingon").err().unwrap().to_string().contains("one of danish, dutch"));
}

#[tokio::test]
async fn a_neighbour_is_found_only_in_a_conversation_below_its_match_and_within_the_times() {
    let texts = ["Hello.", "Which pet did you adopt?", "A beagle.", "Lovely.", "Goodbye."];
    let (ranker, question) = (ranker("english"), "What pet was adopted?");
    let said = Passages::default().said(&ranker, &texts);
    assert_eq!(said.find(&ranker, question).await, [texts[1], texts[2], texts[0]]);
    assert_eq!(said.find(&ranker, "the pet").await, [texts[1]]);

    let selector =
        Selector { order: Some(order_at(time_of(2))..order_at(time_of(3))), ..Selector::default() };
    assert_eq!(ranker.search(&said, selector, question, 10).await.unwrap().len(), 1);

    let file = Passages::default().with(&ranker, &texts, |position| Location::File {
        path: "hr/animals.md".to_owned(),
        heading: (position == 3).then(|| "Dogs".to_owned()),
        page: None,
    });
    assert_eq!(file.find(&ranker, question).await, [texts[1]]);
    assert_eq!(file.find(&ranker, "dog").await, [texts[2]]);
    assert_eq!(file.find(&ranker, "animal").await.len(), texts.len());
}

#[tokio::test]
async fn speakers_answers_times_and_wording_decide_between_passages_with_the_same_words() {
    let ranker = ranker("english");
    // Of equal passages the later comes first, so the one that must win is never the last.
    let cases: &[(&str, &[&[&str]], &str)] = &[
        ("What does Ann paint?", &[&["Ann: I paint, Bob."], &["Bob: I paint, Ann."]], "Ann: I paint, Bob."),
        ("When was the move?", &[&["We moved yesterday."], &["We moved house."]], "We moved yesterday."),
        ("red wine", &[&["wine red and so on"], &["wine and so on red"]], "wine red and so on"),
        ("it is not paid", &[&["It is not paid."], &["Paid, is it not."]], "It is not paid."),
        ("school education", &[&["school educaton"], &["school building"]], "school educaton"),
        ("my lunch on March 11th", &[&["lunch a", "lunch b", "lunch c", "lunch d", "lunch e"]], "lunch b"),
        ("lunch 2024-03-31", &[&["lunch a", "lunch b", "lunch c", "lunch d", "lunch e"]], "lunch d"),
        (
            "What is the name of the dog?",
            &[&["What name has your dog?", "The dog is Rex."], &["Your dog has a name.", "The dog is wet."]],
            "The dog is Rex.",
        ),
    ];
    for (query, conversations, best) in cases {
        let passages = conversations.iter().fold(Passages::default(), |all, texts| all.said(&ranker, texts));
        assert_eq!(passages.find(&ranker, query).await[0], *best, "{query}");
    }
}

/// An endpoint for which cats and kittens are alike. It records each request's texts.
#[derive(Default)]
struct Endpoint {
    inputs: Mutex<Vec<Vec<String>>>,
    /// It gives this answer in place of the right one.
    fault: Mutex<Option<(StatusCode, Value)>>,
}

#[async_trait::async_trait]
impl Transport for Endpoint {
    async fn send(&self, request: Request) -> Result<Response<Body>, SendError> {
        assert_eq!(request.url.as_str(), "http://embeddings.test/v1/embeddings");
        assert_eq!(request.headers["authorization"], "Bearer key");
        let mut body: Value = serde_json::from_slice(&request.body).unwrap();
        let texts: Vec<String> = serde_json::from_value(body["input"].take()).unwrap();
        let data = Vec::from_iter(texts.iter().enumerate().rev().map(|(index, text)| {
            let is_feline = text.contains("cat") || text.contains("kitten");
            json!({"index": index, "embedding": if is_feline { [2, 0] } else { [0, 3] }})
        }));
        self.inputs.lock().push(texts);
        let (status, body) = self.fault.lock().clone().unwrap_or((StatusCode::OK, json!({"data": data})));
        if status == StatusCode::GATEWAY_TIMEOUT {
            std::future::pending::<()>().await;
        }
        Ok(Response::new(status, everturn_sdk::Bytes::from(body.to_string())))
    }
}

#[tokio::test(start_paused = true)]
async fn embeddings_reorder_results_and_any_fault_of_the_endpoint_leaves_the_order_by_words() {
    let endpoint = Arc::new(Endpoint::default());
    let embeddings =
        Embeddings::new(Client::new(endpoint.clone()), "http://embeddings.test/v1/", "m", Some("key"));
    let ranker = Ranker { embeddings: Some(embeddings.unwrap()), ..ranker("english") };
    let passages = Passages::default().said(&ranker, &["kitten food"]).said(&ranker, &["horse food"]);
    assert_eq!(passages.find(&ranker, "cat food").await, ["kitten food", "horse food"]);
    assert_eq!(passages.find(&ranker, "food for cats").await, ["kitten food", "horse food"]);
    assert_eq!(endpoint.inputs.lock()[1], ["food for cats"]);

    for fault in [
        (StatusCode::UNAUTHORIZED, json!({})),
        (StatusCode::GATEWAY_TIMEOUT, json!({})),
        (StatusCode::OK, json!({"data": []})),
        (StatusCode::OK, json!({"data": [{"embedding": [0, 0]}]})),
        (StatusCode::OK, json!({"data": [{"embedding": [1, 0, 0]}]})),
    ] {
        *endpoint.fault.lock() = Some(fault);
        endpoint.inputs.lock().clear();
        for _ in 0..2 {
            assert_eq!(passages.find(&ranker, "cats food").await, ["horse food", "kitten food"]);
        }
        assert_eq!(endpoint.inputs.lock().len(), 1, "the second search must not wait for the endpoint");
        tokio::time::advance(std::time::Duration::from_secs(60)).await;
    }
    *endpoint.fault.lock() = None;
    assert_eq!(passages.find(&ranker, "cats food").await, ["kitten food", "horse food"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_text_gives_valid_terms_and_finds_itself(
        text in r"(?s)(.|[ -~]{1,9}|[a-z1'’_.@:? -]{1,9}|[\s\p{M}\p{Cf}]|[\p{Greek}\p{Cyrillic}]{1,6}|\p{Arabic}{1,6}|\p{Tamil}{1,6}|[\p{Thai}\p{Hiragana}은책猫]{1,4}){0,30}",
        language in prop::sample::select(vec!["english", "french", "turkish", "finnish"]),
    ) {
        let ranker = ranker(language);
        let passages = Passages::default().said(&ranker, &[&text]);
        let (terms, required) = (&passages.0[0].terms, ranker.required_terms(&text));
        for term in terms.iter().chain(&ranker.terms_of_names(&text)) {
            prop_assert!((1..=128).contains(&term.len()) && !term.contains(char::is_whitespace), "{term:?}");
        }
        prop_assert!(required.len() <= query::MOST_TERMS && required.iter().all(|term| terms.contains(term)));
        let found = futures::FutureExt::now_or_never(passages.find(&ranker, &text)).unwrap();
        prop_assert_eq!(found.len(), usize::from(!terms.is_empty()));
    }
}
