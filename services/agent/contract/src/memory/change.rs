//! Plans a change to a memory, within its limits.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use everturn_base::{Invalid, Timestamp};
use everturn_workspace_contract::{
    files::{Edit, Error, Result},
    workspace::FilePath,
};

use super::{Files, Line, Memory, Source, Splice, WrittenBy};
use crate::limits;

/// What an agent or a person asks of one file.
pub enum Operation {
    /// Adds the lines of this text that the file does not have yet.
    Append(String),
    /// Replaces the whole text.
    Write(String),
    Edit(Edit),
    Delete,
}

/// Says who writes new lines, and when.
pub struct Stamp {
    pub by: WrittenBy,
    pub time: Timestamp,
    pub source: Option<Source>,
}

impl Stamp {
    /// Makes a line that is derived from `origins`. It has their sources too, so that it is erased with any of them.
    pub fn line<'a>(&self, text: &str, origins: impl IntoIterator<Item = &'a Line>) -> Line {
        let mut sources =
            BTreeSet::from_iter(origins.into_iter().flat_map(|line| line.sources.iter().cloned()));
        sources.extend(self.source.clone());
        Line { text: text.to_owned(), written_at: self.time, by: self.by, sources: Vec::from_iter(sources) }
    }
}

/// Parses the path of a file in a memory. Prompts name the files, so a path is shorter than in a workspace.
pub fn file_path(field: &str, text: &str) -> std::result::Result<FilePath, Invalid> {
    let is_plain = text.len() <= limits::MEMORY_PATH_BYTES && !text.starts_with('/');
    FilePath::parse(text).ok().filter(|_| is_plain).ok_or_else(|| {
        let reason = format!(
            "must be a relative path such as travel.md, of {} bytes at most, with no `..` and no control characters",
            limits::MEMORY_PATH_BYTES
        );
        Invalid::new(field, reason)
    })
}

/// Returns the size of these lines as a text.
pub fn text_bytes<'a>(lines: impl IntoIterator<Item = &'a Line>) -> usize {
    lines.into_iter().map(|line| line.text.len() + 1).sum()
}

impl Memory {
    /// Returns the splices that carry out an operation. There are none if it changes nothing.
    pub fn plan(
        &self,
        path: &FilePath,
        operation: &Operation,
        stamp: &Stamp,
    ) -> Result<BTreeMap<String, Splice>> {
        let old = self.lines(path.as_str());
        let new = match operation {
            Operation::Append(text) => {
                let mut known = BTreeSet::from_iter(old.iter().map(|line| line.text.as_str()));
                let added = split("text", text)?.into_iter().map(str::trim_end);
                let added = added.filter(|text| !text.is_empty() && known.insert(*text));
                old.iter().cloned().chain(added.map(|text| stamp.line(text, []))).collect()
            }
            Operation::Write(text) => {
                let (lines, _) = match_up(old, split("text", text)?);
                lines
                    .into_iter()
                    .map(|(text, kept)| kept.cloned().unwrap_or_else(|| stamp.line(text, [])))
                    .collect()
            }
            Operation::Edit(_) if old.is_empty() => return Err(Error::NotFound(path.clone())),
            Operation::Edit(edit) => {
                let text = edit.apply(
                    path,
                    &String::from_iter(old.iter().flat_map(|line| [line.text.as_str(), "\n"])),
                )?;
                let (lines, replaced) = match_up(old, split("new", &text)?);
                let derived = stamp.line("", replaced);
                let new_lines = lines.iter().filter(|(_, kept)| kept.is_none()).count();
                // This is checked before each new line gets its copy of the sources.
                check(SOURCES, 0, new_lines.saturating_mul(source_bytes(&derived)))?;
                // To delete a line, it is enough to replace its text with nothing.
                let line = |(text, kept): (&str, Option<&Line>)| {
                    let changed = || {
                        (!text.trim().is_empty()).then(|| Line { text: text.to_owned(), ..derived.clone() })
                    };
                    kept.cloned().or_else(changed)
                };
                lines.into_iter().filter_map(line).collect()
            }
            Operation::Delete => Vec::new(),
        };
        self.splices_to(Files::from([(path.to_string(), new)]))
    }

    /// Returns the splices that give these files these lines. A change that shrinks a memory is never refused.
    pub fn splices_to(&self, changed: Files) -> Result<BTreeMap<String, Splice>> {
        let untouched = self.files.iter().filter(|(path, _)| !changed.contains_key(*path));
        let after = sizes(untouched.chain(&changed).map(|(_, lines)| lines));
        for ((limit, before), after) in LIMITS.into_iter().zip(sizes(self.files.values())).zip(after) {
            check(limit, before, after)?;
        }
        let splice = |(path, new): (String, Vec<Line>)| {
            let old = self.lines(&path);
            let at = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
            let ends = old[at..].iter().rev().zip(new[at..].iter().rev());
            let same_end = ends.take_while(|(old, new)| old == new).count();
            let (removed, lines) = (old.len() - at - same_end, new[at..new.len() - same_end].to_vec());
            (removed > 0 || !lines.is_empty()).then_some((path, Splice { at, removed, lines }))
        };
        Ok(changed.into_iter().filter_map(splice).collect())
    }
}

/// Splits a text into lines. It refuses one that no memory could hold before it allocates anything.
fn split<'a>(field: &str, text: &'a str) -> Result<Vec<&'a str>> {
    check(BYTES, 0, text.len())?;
    check(LINES, 0, text.lines().count())?;
    if let Some(long) = text.lines().find(|line| line.len() > limits::MEMORY_LINE_BYTES) {
        let reason = format!(
            "makes a line of {} bytes, and the limit is {}; write several short lines",
            long.len(),
            limits::MEMORY_LINE_BYTES
        );
        return Err(Invalid::new(field, reason).into());
    }
    Ok(text.lines().collect())
}

/// A line's text, and the old line that has the same text.
type Matched<'a> = (&'a str, Option<&'a Line>);

/// Pairs each text with an old line that says the same, and also returns the old lines that are left over.
fn match_up<'a>(old: &'a [Line], texts: Vec<&'a str>) -> (Vec<Matched<'a>>, Vec<&'a Line>) {
    let mut unused = BTreeMap::<&str, VecDeque<&Line>>::new();
    for line in old {
        unused.entry(&line.text).or_default().push_back(line);
    }
    let matched = texts.into_iter().map(|text| (text, unused.get_mut(text).and_then(VecDeque::pop_front)));
    let matched = Vec::from_iter(matched);
    (matched, unused.into_values().flatten().collect())
}

/// The most that a memory may hold of something, and the name of that thing.
type Limit = (usize, &'static str);

const BYTES: Limit = (limits::MEMORY_TEXT_BYTES, "bytes of text");
const LINES: Limit = (limits::MEMORY_LINES, "lines");
const SOURCES: Limit = (limits::MEMORY_SOURCE_BYTES, "bytes of sources");
const LIMITS: [Limit; 4] = [(limits::MEMORY_FILES, "files"), BYTES, LINES, SOURCES];

/// Measures files against each of [`LIMITS`].
fn sizes<'a>(files: impl Iterator<Item = &'a Vec<Line>>) -> [usize; 4] {
    let files = Vec::from_iter(files.filter(|lines| !lines.is_empty()));
    let lines = || files.iter().copied().flatten();
    [files.len(), text_bytes(lines()), lines().count(), lines().map(source_bytes).sum()]
}

fn source_bytes(line: &Line) -> usize {
    const OVERHEAD_BYTES: usize = 96;
    let places = line.sources.iter().flat_map(Source::places);
    places.map(|place| place.conversation.name().len() + OVERHEAD_BYTES).sum()
}

fn check((most, what): Limit, before: usize, after: usize) -> Result<()> {
    if after > most.max(before) {
        return Err(Error::OverQuota(format!(
            "this memory would have {after} {what}, and the limit is {most}"
        )));
    }
    Ok(())
}
