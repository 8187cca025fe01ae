//! Keeps each folder's skills for as long as the folder does not change.

use std::{collections::VecDeque, sync::Arc};

use everturn_base::StreamId;
use everturn_journal::{Result, Stream};
use parking_lot::Mutex;

use super::{Problem, Skill, Skills, folder};
use crate::limits::MIB;

/// How much one process keeps, for all projects together.
const CACHE_BYTES: usize = 4 * MIB;
/// An estimate of what a folder, a skill or a problem takes beside its texts.
const ITEM_BYTES: usize = 512;

/// The folders that were used last are at the front.
#[derive(Default)]
struct Cache(Mutex<VecDeque<Cached>>);

struct Cached {
    folder: StreamId,
    offset: u64,
    bytes: usize,
    skills: Arc<Skills>,
}

/// It is held while a folder is read, so that the calls which arrive meanwhile share one reading.
#[derive(Default)]
struct Reading(tokio::sync::Mutex<()>);

pub(super) async fn skills_in(stream: &Stream) -> Result<Arc<Skills>> {
    let offset = stream.refresh().await?.offset;
    let (cache, reading) = (stream.journal().attached::<Cache>(), stream.attached::<Reading>());
    let _alone = reading.0.lock().await;
    if let Some(skills) = cache.get(stream.id(), offset) {
        return Ok(skills);
    }
    let (offset, skills) = folder::read(stream).await?;
    let (bytes, skills) = (size(&skills), Arc::new(skills));
    cache.put(Cached { folder: stream.id().clone(), offset, bytes, skills: skills.clone() });
    Ok(skills)
}

impl Cache {
    /// Returns a folder's skills, if they were read at this offset or later. An older reading is dropped.
    fn get(&self, folder: &StreamId, offset: u64) -> Option<Arc<Skills>> {
        let mut folders = self.0.lock();
        let index = folders.iter().position(|cached| cached.folder == *folder)?;
        let cached = folders.remove(index).filter(|cached| cached.offset >= offset)?;
        let skills = cached.skills.clone();
        folders.push_front(cached);
        Some(skills)
    }

    fn put(&self, cached: Cached) {
        let (mut folders, mut bytes) = (self.0.lock(), 0);
        folders.push_front(cached);
        folders.retain(|cached| {
            bytes += cached.bytes;
            bytes <= CACHE_BYTES
        });
    }
}

fn size(Skills { skills, problems, .. }: &Skills) -> usize {
    let of_skill = |skill: &Skill| skill.description.len() + skill.directory.len() + skill.path.len();
    let of_problem = |problem: &Problem| problem.path.len() + problem.reason.len();
    let texts = skills.iter().map(of_skill).chain(problems.iter().map(of_problem));
    ITEM_BYTES + texts.map(|bytes| ITEM_BYTES + bytes).sum::<usize>()
}
