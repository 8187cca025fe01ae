//! A dataset is a named list of cases. Its stream holds only their ids, and nothing that a user has said.

use std::collections::BTreeMap;

use everturn_base::{Invalid, Recorded, Reducer, Skip, StreamId, check_id, event, events};
use everturn_conversation::copying::RecordedTurn;
use everturn_descriptor::api::{
    Code, Problem, Result,
    store::{append, append_work, gateway},
};
use everturn_journal::{Append, Folded, NewEvent, Outcome, Stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{
    case::{self, Case},
    limits,
};

pub const KIND: &str = "datasets";

pub fn stream(project: &str, name: &str) -> std::result::Result<StreamId, Invalid> {
    check_id("name", name)?;
    StreamId::new(project, [KIND, name])
}

/// Returns the stream of a case. No two cases ever have the same, because an import needs a stream that was never used.
pub fn case_stream(dataset: &StreamId, incarnation: u64, id: u64) -> std::result::Result<StreamId, Invalid> {
    let digest = hex::encode(&Sha256::digest(dataset.name())[..10]);
    StreamId::new(dataset.project(), [case::KIND, &format!("{digest}-{incarnation}-{id}")])
}

/// Returns what tells a case from the others of its dataset.
pub fn key_of(case: &Case) -> String {
    let identity = match (&case.source, &case.name) {
        (Some(source), _) => serde_json::json!([source.conversation, source.incarnation, source.turn]),
        (None, Some(name)) => serde_json::json!(name),
        (None, None) => serde_json::json!({"messages": case.messages, "context": case.context}),
    };
    hex::encode(&Sha256::digest(identity.to_string())[..12])
}

/// Cases have joined the dataset. Each gets the next id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CasesAdded {
    pub keys: Vec<String>,
}
event!(CasesAdded = "dataset/cases-added");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CaseRemoved {
    pub id: u64,
}
event!(CaseRemoved = "dataset/case-removed");

events! {
    pub enum DatasetEvent { Added(CasesAdded), Removed(CaseRemoved) }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Dataset {
    /// The key of each case, by its id.
    pub cases: BTreeMap<u64, String>,
    pub last_id: u64,
}

impl Reducer for Dataset {
    type Consumes = DatasetEvent;

    fn reduce(&mut self, recorded: &Recorded<DatasetEvent>) -> std::result::Result<(), Skip> {
        match &recorded.event {
            DatasetEvent::Added(added) => {
                self.cases.extend((self.last_id + 1..).zip(added.keys.iter().cloned()));
                self.last_id += added.keys.len() as u64;
            }
            DatasetEvent::Removed(removed) => {
                self.cases.remove(&removed.id);
            }
        }
        Ok(())
    }
}

impl Dataset {
    pub async fn read(stream: &Stream) -> everturn_journal::Result<Folded<Self>> {
        stream.refresh().await?;
        stream.view("dataset").await
    }
}

/// Gives each case its dataset and its id, and returns their streams. A case that the dataset has keeps its id.
pub async fn enlist(dataset: &Stream, cases: &mut [Case]) -> Result<Vec<StreamId>> {
    let keys = Vec::from_iter(cases.iter().map(key_of));
    loop {
        let Folded { offset, incarnation, state } = Dataset::read(dataset).await?;
        let ids = BTreeMap::from_iter(state.cases.iter().map(|(id, key)| (key, *id)));
        let new = Vec::from_iter(keys.iter().filter(|key| !ids.contains_key(key)).cloned());
        if new.is_empty() {
            let place = |(case, id): (&mut Case, u64)| {
                (case.dataset, case.id) = (dataset.id().name().to_owned(), id);
                Ok(case_stream(dataset.id(), incarnation, id)?)
            };
            return cases
                .iter_mut()
                .zip(keys.iter().filter_map(|key| ids.get(key).copied()))
                .map(place)
                .collect();
        }
        if ids.len() + new.len() > limits::DATASET_CASES {
            return Err(Invalid::new(
                "name",
                format!("is a dataset that may have {} cases at most", limits::DATASET_CASES),
            )
            .into());
        }
        let event = NewEvent::new(gateway(), &CasesAdded { keys: new })?;
        let bytes = event.payload.json().len();
        let _read_again = append_work(
            dataset,
            Append { expect_offset: Some(offset), ..Append::of([event]) },
            bytes,
            Ok(()),
        )
        .await?;
    }
}

/// Stores a case that has been [enlisted](enlist), with the past of the turn that it was made from. Returns false if that
/// turn or the case was removed meanwhile.
pub async fn store(stream: &Stream, case: &Case, turn: Option<&RecordedTurn>) -> Result<bool> {
    let stored = Case::read(stream).await?;
    if stored.as_ref() == Some(case) {
        return Ok(true);
    }
    let head = stream.head().await?;
    let is_removed = head.offset > 0 && head.is_empty() && !stream.is_partly_imported();
    if is_removed
        || matches!(turn.filter(|_| stored.is_none()), Some(turn) if !turn.copy_past(stream, case.blobs()).await?)
    {
        return Ok(false);
    }
    let event = NewEvent::new(gateway(), case)?;
    let (bytes, incarnation) = (event.payload.json().len(), stream.head().await?.incarnation);
    let outcome =
        append_work(stream, Append { incarnation: Some(incarnation), ..Append::of([event]) }, bytes, Ok(()))
            .await?;
    Ok(matches!(outcome, Outcome::Committed(_)))
}

/// Removes a case. Its stream goes first, so a crash leaves nothing that the dataset does not list.
pub async fn remove_case(dataset: &Stream, incarnation: u64, id: u64, service: &str) -> Result<()> {
    let case = dataset.journal().stream(&case_stream(dataset.id(), incarnation, id)?);
    case.remove(service, None).await?;
    let event = NewEvent::new(gateway(), &CaseRemoved { id })?.with_key(format!("removed#{id}"));
    let removal = Append { incarnation: Some(incarnation), is_cleanup: true, ..Append::of([event]) };
    append(dataset, removal).await.map(drop)
}

pub fn not_found() -> Problem {
    Problem::new(Code::DATASET_NOT_FOUND, "there is no such dataset")
}
