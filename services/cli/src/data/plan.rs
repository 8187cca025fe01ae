//! Checking a whole export before any of it is written, and fitting its events to where they go.

use std::{collections::HashSet, fs::File, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_base::{
    Author, Event, Lineage, Payload, StoredEvent, StreamId, Timestamp, check_id, limits,
    system::{DependentAdded, ReferentRemoved, ReferrerAdded, Removed},
};
use everturn_contracts::{conversation, task::Assigned};
use everturn_conversation::copying::OpenWork;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::lines::{BlobLine, EventLine, Line, Lines};

const CLOCKS_DIFFER: Duration = Duration::from_secs(5 * 60);
/// The events whose payload names a stream, and the member that does.
const REFERENCES: [(&str, &str); 4] = [
    (DependentAdded::TYPE, "stream"),
    (ReferrerAdded::TYPE, "stream"),
    (ReferentRemoved::TYPE, "stream"),
    (Assigned::TYPE, "parent"),
];

/// The stream's id in the export, and the id under which it is imported.
pub struct Route {
    source: StreamId,
    pub target: StreamId,
}

pub struct Plan {
    pub route: Route,
    /// The file's last offset.
    pub last: u64,
    pub closing: Vec<StoredEvent>,
}

struct Checker<'a> {
    project: &'a str,
    path: Option<&'a str>,
    now: Timestamp,
    route: Option<Route>,
    last: Option<StoredEvent>,
    incarnation: u64,
    keys: HashSet<(bool, String)>,
    work: OpenWork,
}

impl Plan {
    pub fn of(file: &File, project: &str, path: Option<&str>, now: Timestamp) -> Result<Self> {
        let (keys, work) = (HashSet::new(), OpenWork::default());
        let mut checker = Checker { project, path, now, route: None, last: None, incarnation: 0, keys, work };
        let mut lines = Lines::of(file)?;
        let mut check_all = || {
            while let Some(line) = lines.next()? {
                match line {
                    Line::Event(event) => checker.check(*event)?,
                    Line::Blob(line) => {
                        ensure!(
                            line.blob.incarnation == checker.incarnation,
                            "this blob is of another incarnation"
                        );
                        line.bytes()?;
                    }
                }
            }
            Ok(())
        };
        check_all().with_context(|| format!("line {}", lines.number))?;
        let (Some(route), Some(last)) = (checker.route, checker.last) else { bail!("it holds no event") };
        Ok(Self { closing: checker.work.close(&route.target, &last, "import")?, last: last.offset, route })
    }
}

impl Checker<'_> {
    fn check(&mut self, line: EventLine) -> Result<()> {
        let route = match self.route.take() {
            Some(route) => route,
            None => Route::new(&line, self.project, self.path)?,
        };
        let event = self.route.insert(route).fit(line)?;
        let (offset, is_tombstone) = (event.offset, event.event_type == Removed::TYPE);
        match &self.last {
            None if is_tombstone && (1..=u64::from(u32::MAX)).contains(&offset) => self.incarnation = offset,
            None => ensure!(offset == 1, "the first offset is {offset}, and must be 1"),
            Some(last) => {
                ensure!(offset == last.offset + 1, "offset {offset} follows offset {}", last.offset);
                ensure!(!is_tombstone, "only the first event can be {}", Removed::TYPE);
            }
        }
        check_id("type", &event.event_type)?;
        ensure!(event.time <= self.now + CLOCKS_DIFFER, "its time, {}, has not come yet", event.time);
        ensure!(
            event.payload.json().len() <= limits::APPEND_BYTES,
            "its payload is over {} bytes",
            limits::APPEND_BYTES
        );
        event.payload.canonical().context("its payload is unusable")?;
        if let Some(key) = &event.key {
            let is_new = self.keys.insert((event.author == Author::Client, key.clone()));
            ensure!(is_new, "the key {key:?} is used twice");
        }
        if let Some(route) = &self.route {
            self.work.follow(&route.target, &event);
        }
        self.last = Some(event);
        Ok(())
    }
}

impl Route {
    fn new(first: &EventLine, project: &str, path: Option<&str>) -> Result<Self> {
        let source = StreamId::parse(&first.project, &first.stream)?;
        let target = StreamId::parse(project, path.unwrap_or(&first.stream))?;
        ensure!(
            [conversation::KIND, "app"].contains(&source.kind()),
            "only `conversations/…` and `app/…` can be imported, and this is {}",
            source.path()
        );
        ensure!(target.kind() == source.kind(), "--as must begin with `{}/`", source.kind());
        Ok(Self { source, target })
    }

    pub fn fit(&self, line: EventLine) -> Result<StoredEvent> {
        let EventLine {
            project,
            stream,
            offset,
            time,
            r#type,
            mut payload,
            idempotency_key,
            author,
            mut chain,
            trace,
        } = line;
        let stream = StreamId::parse(&project, &stream)?;
        ensure!(
            stream == self.source,
            "this event belongs to {stream}, and those before it to {}",
            self.source
        );
        for hop in &mut chain {
            hop.stream = self.moved(&hop.stream)?;
        }
        if let Some((_, member)) =
            REFERENCES.iter().find(|(known, _)| *known == r#type && author != Author::Client)
        {
            let mut members: Map<String, Value> = payload.decode()?;
            let reference =
                members.get_mut(*member).with_context(|| format!("its payload has no `{member}`"))?;
            let moved = self.moved(&serde_json::from_value(reference.take())?)?;
            // A copy under another name must not take the original's tasks along when it is removed.
            let is_copy = self.source.path() != self.target.path();
            *reference = json!(if is_copy && r#type == DependentAdded::TYPE { &self.target } else { &moved });
            payload = Payload::new(&members)?;
        }
        let lineage = Lineage { era: Lineage::FIRST_ERA, cause_era: Lineage::FIRST_ERA, is_imported: true };
        Ok(StoredEvent {
            offset,
            time,
            event_type: r#type,
            payload,
            key: idempotency_key,
            author,
            chain,
            trace,
            lineage,
        })
    }

    /// Returns where a referenced stream is in the new project. A reference to another project is an error.
    fn moved(&self, other: &StreamId) -> Result<StreamId> {
        ensure!(
            other.project() == self.source.project(),
            "it refers to {other}, which is in another project"
        );
        Ok(StreamId::parse(self.target.project(), &other.path())?)
    }
}

impl BlobLine {
    pub fn bytes(&self) -> Result<Vec<u8>> {
        let bytes = BASE64_STANDARD.decode(&self.base64).context("this blob is not base64")?;
        let is_whole =
            bytes.len() as u64 == self.blob.bytes && hex::encode(Sha256::digest(&bytes)) == self.blob.digest;
        ensure!(is_whole, "this blob does not match its digest");
        Ok(bytes)
    }
}
