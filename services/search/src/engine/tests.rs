//! What every engine must do. Each test runs on the embedded engine, and also on OpenSearch if
//! `EVERTURN_TEST_OPENSEARCH_URL` names one, as it does in `scripts/test_opensearch.sh`.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
    time::Duration,
};

use everturn_sdk::{Host, Timestamp, limits::MIB};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use super::{
    Change, Document, Engine, Id, Selector,
    embedded::{Embedded, Folder},
    opensearch::{Cluster, Installation},
};
use crate::key::Key;

pub(super) const URL_VARIABLE: &str = "EVERTURN_TEST_OPENSEARCH_URL";
/// It names the folder in which that OpenSearch keeps its data.
const DATA_VARIABLE: &str = "EVERTURN_TEST_OPENSEARCH_DATA";

enum Site {
    Embedded(Folder, TempDir),
    OpenSearch(Cluster),
}

impl Site {
    /// Returns a place for a new index in each engine.
    fn all() -> Vec<Self> {
        let parent = TempDir::new().unwrap();
        let embedded = Self::Embedded(Folder::claim(Some(parent.path())).unwrap(), parent);
        let cluster = env::var(URL_VARIABLE).ok().map(|url| Cluster::new(&url, Some(random_name())).unwrap());
        [embedded].into_iter().chain(cluster.map(Self::OpenSearch)).collect()
    }

    async fn open(&self, is_lost: bool) -> Box<dyn Engine> {
        match self {
            Self::Embedded(folder, _) => {
                println!("on the embedded engine");
                // A child that another test is starting may hold a copy of the last writer's lock for a moment.
                let deadline = Instant::now() + Duration::from_secs(120);
                loop {
                    match Embedded::open(folder, 0, is_lost).await {
                        Ok(engine) => break Box::new(engine),
                        Err(error) => assert!(Instant::now() < deadline, "{error:#}"),
                    }
                    sleep(Duration::from_millis(50)).await;
                }
            }
            Self::OpenSearch(cluster) => {
                println!("on OpenSearch");
                Box::new(cluster.open(&Host::system(), installation(), is_lost).await.unwrap())
            }
        }
    }

    fn files(&self) -> PathBuf {
        match self {
            Self::Embedded(_, parent) => parent.path().to_owned(),
            Self::OpenSearch(_) => env::var(DATA_VARIABLE).expect(DATA_VARIABLE).into(),
        }
    }
}

pub(super) fn installation() -> Installation {
    Installation { declared_at: Timestamp::default(), era: 0 }
}

pub(super) fn random_name() -> String {
    format!("test-{}", hex::encode(Host::system().random::<8>()))
}

/// Makes a document whose number is both its source and its order.
pub(super) fn document(number: u128, tags: &[u128], terms: &str, body: &str) -> Document {
    Document {
        id: Id { source: Key(number), position: 1 },
        tags: tags.iter().copied().map(Key).collect(),
        order: number as i64,
        terms: words(terms),
        body: body.to_owned(),
    }
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(str::to_owned).collect()
}

pub(super) fn tagged(tag: u128) -> Selector {
    Selector { groups: vec![vec![Key(tag)]], ..Selector::default() }
}

/// Returns the bodies of the latest thousand documents with a tag.
pub(super) async fn bodies(engine: &dyn Engine, tag: u128) -> Vec<String> {
    engine.latest(tagged(tag), 1000).await.unwrap().into_iter().map(|found| found.body).collect()
}

async fn store(engine: &dyn Engine, documents: impl IntoIterator<Item = Document>) {
    engine.write(documents.into_iter().map(Change::Add).collect()).await.unwrap();
    engine.commit(String::new()).await.unwrap();
}

/// Makes changes and questions from a seed. There are few ids, tags and terms, so they meet often.
struct Dice {
    state: Key,
    documents: i64,
}

impl Dice {
    /// An engine must neither analyse these, nor read anything in them as the syntax of a query.
    const TERMS: [&str; 7] = ["cats", "Cats", "cat", "東京", "a*", "\"x\":\\", "é-1"];

    fn below(&mut self, end: usize) -> usize {
        self.state = Key::digest(&self.state.0.to_be_bytes());
        (self.state.0 % end as u128) as usize
    }

    fn several<T>(&mut self, least: usize, most: usize, make: impl Fn(&mut Self) -> T) -> Vec<T> {
        (0..least + self.below(most - least + 1)).map(|_| make(self)).collect()
    }

    fn id(&mut self) -> Id {
        let sources = [0, 1, 1 << 64, u128::MAX];
        Id { source: Key(sources[self.below(4)]), position: [0, 1, 2, 3, 4, u64::MAX][self.below(6)] }
    }

    fn tag(&mut self) -> Key {
        Key((self.below(8) as u128) << 62)
    }

    fn term(&mut self) -> String {
        Self::TERMS[self.below(Self::TERMS.len())].to_owned()
    }

    /// Neighbouring orders are too large for a floating-point number to tell apart.
    fn order(&mut self) -> i64 {
        (1 << 62) + self.below(4) as i64 * 1000 + self.documents
    }

    fn change(&mut self, model: &Model) -> Change {
        if self.below(6) == 0 {
            return Change::Delete(self.tag());
        }
        self.documents += 1;
        let (id, order, body) = (self.id(), self.order(), format!("{{\"\n\0é {}", self.documents));
        let (tags, terms) = (self.several(1, 3, Self::tag), self.several(0, 6, Self::term));
        let document = Document { id, tags, order, terms, body };
        if model.0.contains_key(&id) { Change::Replace(document) } else { Change::Add(document) }
    }

    fn selector(&mut self) -> Selector {
        Selector {
            groups: self.several(1, 2, |dice| dice.several(0, 7, Self::tag)),
            excluded: self.several(0, 1, Self::tag),
            terms: self.several(0, 1, Self::term),
            order: (self.below(3) == 0).then(|| self.order()..self.order() + 1000),
        }
    }
}

#[derive(Default)]
struct Model(BTreeMap<Id, Document>);

impl Model {
    fn apply(&mut self, change: Change) {
        match change {
            Change::Add(document) | Change::Replace(document) => {
                self.0.insert(document.id, document);
            }
            Change::Delete(tag) => self.0.retain(|_, document| !document.tags.contains(&tag)),
        }
    }

    /// Returns the selected documents, highest order first.
    fn select(&self, Selector { groups, excluded, terms, order }: &Selector) -> Vec<&Document> {
        let mut selected = Vec::from_iter(self.0.values().filter(|document| {
            let has_any = |tags: &Vec<Key>| tags.iter().any(|tag| document.tags.contains(tag));
            groups.iter().all(has_any)
                && !has_any(excluded)
                && terms.iter().all(|term| document.terms.contains(term))
                && order.as_ref().is_none_or(|range| range.contains(&document.order))
        }));
        selected.sort_by_key(|document| -document.order);
        selected
    }

    async fn check_reads(&self, engine: &dyn Engine, dice: &mut Dice) {
        let ids = dice.several(0, 30, Dice::id);
        let found = engine.get(ids.clone()).await.unwrap().into_iter();
        let wanted = ids.iter().map(|id| self.0.get(id).map(|it| (it.order, it.body.clone())));
        assert_eq!(Vec::from_iter(found.map(|it| it.map(|it| (it.order, it.body)))), Vec::from_iter(wanted));

        let (selector, limit) = (dice.selector(), dice.below(8));
        let selected = self.select(&selector);
        let found = engine.latest(selector.clone(), limit).await.unwrap();
        let wanted = Vec::from_iter(selected.iter().take(limit).map(|it| (it.order, &it.body)));
        assert_eq!(Vec::from_iter(found.iter().map(|it| (it.order, &it.body))), wanted, "{selector:?}");

        let terms = dice.several(0, 3, Dice::term);
        let matches = engine.matches(selector.clone(), terms.clone(), limit).await.unwrap();
        let holders = |term| selected.iter().filter(|it| it.terms.contains(term)).count() as u64;
        let wanted = (selected.len() as u64, Vec::from_iter(terms.iter().map(holders)));
        assert_eq!((matches.documents, matches.holders), wanted, "{terms:?} in {selector:?}");
        let describe = |document: &&Document| {
            let count = |term| document.terms.iter().filter(|own| *own == term).count() as u32;
            (document.id, (document.terms.len() as u32, Vec::from_iter(terms.iter().map(count))))
        };
        let mut matching = BTreeMap::from_iter(selected.iter().map(describe));
        matching.retain(|_, (_, counts)| counts.iter().any(|count| *count > 0));
        assert_eq!(matches.candidates.len(), matching.len().min(limit), "{terms:?} in {selector:?}");
        for candidate in matches.candidates {
            assert_eq!(matching.remove(&candidate.id), Some((candidate.length, candidate.counts)));
        }
    }
}

#[tokio::test]
async fn after_any_changes_and_restarts_an_engine_answers_as_a_map_of_documents_would() {
    for seed in 0..3 {
        println!("seed {seed}");
        for site in Site::all() {
            let (mut dice, mut model) = (Dice { state: Key(seed), documents: 0 }, Model::default());
            let mut engine = site.open(false).await;
            assert_eq!(engine.progress().await.unwrap(), None);
            for round in 0..10 {
                for _ in 0..=dice.below(3) {
                    let changes = (0..dice.below(16)).map(|_| {
                        let change = dice.change(&model);
                        model.apply(change.clone());
                        change
                    });
                    engine.write(changes.collect()).await.unwrap();
                }
                engine.commit(round.to_string()).await.unwrap();
                if dice.below(4) == 0 {
                    drop(engine);
                    engine = site.open(false).await;
                }
                assert_eq!(engine.progress().await.unwrap(), Some(round.to_string()));
                for _ in 0..6 {
                    model.check_reads(&*engine, &mut dice).await;
                }
            }
            drop(engine);
            let emptied = site.open(true).await;
            assert_eq!(emptied.progress().await.unwrap(), None);
            Model::default().check_reads(&*emptied, &mut dice).await;
        }
    }
}

#[tokio::test]
async fn candidates_are_chosen_by_how_rare_a_term_is_among_the_selected_documents() {
    for site in Site::all() {
        let engine = site.open(false).await;
        // In the whole index `plum` is far more common than `pear`, and under the tag 1 it is the rarer.
        let own = (0..8).map(|number| document(number, &[1], "pear and", ""));
        let others = (100..300).map(|number| document(number, &[2], "plum and", ""));
        let long = format!("plum{}", " and".repeat(30));
        let plums = [(10, "plum and"), (11, "plum plum"), (12, &long)];
        store(
            &*engine,
            own.chain(others).chain(plums.map(|(number, terms)| document(number, &[1], terms, ""))),
        )
        .await;
        for (limit, wanted) in [(1, &[11][..]), (2, &[10, 11])] {
            let matches = engine.matches(tagged(1), words("pear plum"), limit).await.unwrap();
            let mut found = Vec::from_iter(matches.candidates.iter().map(|it| it.id.source.0));
            found.sort_unstable();
            assert_eq!((matches.documents, &matches.holders[..], &found[..]), (11, &[8, 3][..], wanted));
        }
    }
}

#[tokio::test]
async fn the_largest_bodies_pages_groups_and_queries_are_served() {
    let (large, long_term) = ("\"é\" ".repeat(MIB), "x".repeat(300));
    let many_terms = String::from_iter((0..1400).map(|number| format!("t{number} ")));
    for site in Site::all() {
        let engine = site.open(false).await;
        let small = (10..1110).map(|number| document(number, &[1, number], "", &number.to_string()));
        let odd = [document(2, &[2], &long_term, &large), document(3, &[3], &many_terms, "wordy")];
        store(&*engine, odd.into_iter().chain(small)).await;

        let selector = Selector { groups: vec![(10..1010).map(Key).collect()], ..Selector::default() };
        let page = engine.latest(selector, 1000).await.unwrap();
        assert!(page.iter().map(|found| found.order).eq((10..1010).rev()));
        let ids = (1..1110).map(|number| Id { source: Key(number), position: 1 });
        let found = engine.get(ids.collect()).await.unwrap();
        assert_eq!(found.iter().flatten().count(), 1102);
        assert!(found[1].as_ref().unwrap().body == large);

        assert_eq!(engine.matches(tagged(2), words(&long_term), 1).await.unwrap().holders, [1]);
        let selector = Selector { terms: words(&many_terms), ..tagged(3) };
        assert_eq!(engine.latest(selector, 5).await.unwrap().len(), 1);
        let matches = engine.matches(tagged(3), words(&many_terms), 5).await.unwrap();
        assert_eq!(matches.candidates[0].counts, [1; 1400]);
    }
}

fn files_hold(path: &Path, text: &str) -> bool {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().any(|entry| files_hold(&entry.path(), text)),
        Err(_) => fs::read(path).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(text)),
    }
}

#[tokio::test]
async fn a_purge_takes_a_few_deleted_documents_among_many_out_of_the_files() {
    // Nothing in these repeats, so compression leaves them as they are. It may take a body's ends, which are padded.
    let [deleted, replaced] = ["QZXJKVWPBHGYFMDU", "NRLCTSOIEAqzxjkv"];
    for site in Site::all() {
        let engine = site.open(false).await;
        let kept = (10..300).map(|number| document(number, &[1], "kept", "kept"));
        let marked = [(2, deleted), (3, replaced)]
            .map(|(number, text)| document(number, &[2], text, &format!("({text})")));
        store(&*engine, kept.chain(marked)).await;
        engine.write(vec![Change::Replace(document(3, &[2], "", "later"))]).await.unwrap();
        engine.write(vec![Change::Delete(Key(2))]).await.unwrap();
        engine.commit(String::new()).await.unwrap();
        assert!(files_hold(&site.files(), deleted) && files_hold(&site.files(), replaced));

        engine.prepare_purge().await.unwrap();
        engine.purge(vec![Key(2)]).await.unwrap();
        assert!(!files_hold(&site.files(), deleted) && !files_hold(&site.files(), replaced));
        assert_eq!(bodies(&*engine, 1).await.len(), 290);
    }
}
