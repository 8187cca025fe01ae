//! Gathers a document's text under its headings, and cuts each section into passages.

use everturn_search_contract::limits::{HEADING_BYTES, KIB};

use super::{Passage, one_line, split};

const SEPARATOR: &str = " > ";
/// What a passage takes in memory beside its text and its heading.
const PASSAGE_OVERHEAD_BYTES: usize = 96;
/// Headings and overheads may take this much, and twice the size of the text. Past that, sections share passages,
/// because a file of nothing but headings would otherwise take a hundred times its size.
const FREE_OVERHEAD_BYTES: usize = 256 * KIB;

#[derive(Default)]
pub(super) struct Outline {
    passages: Vec<Passage>,
    /// The headings that are in force, each with its level, outermost first.
    headings: Vec<(u8, String)>,
    /// The text that is not cut yet, which begins with its heading.
    section: String,
    section_heading: Option<String>,
    /// The section has text beside its headings.
    has_body: bool,
    text_bytes: usize,
    overhead_bytes: usize,
}

impl Outline {
    /// Begins a section. `written` is the heading as the passage will show it, and a lower level is further out.
    pub fn add_heading(&mut self, level: u8, title: &str, written: &str) {
        let is_first_within = !self.has_body && self.headings.last().is_none_or(|(last, _)| *last < level);
        let has_room = self.overhead_bytes < FREE_OVERHEAD_BYTES + 2 * self.text_bytes;
        if !is_first_within && has_room {
            self.cut();
        }
        self.headings.retain(|(outer, _)| *outer < level);
        self.headings.push((level, one_line(title, HEADING_BYTES)));
        if is_first_within || has_room {
            self.section_heading = self.path();
        }
        self.push(written);
    }

    pub fn add_text(&mut self, text: &str) {
        self.has_body = self.has_body || !text.trim().is_empty();
        self.push(text);
    }

    pub fn finish(mut self) -> Vec<Passage> {
        self.cut();
        self.passages
    }

    fn push(&mut self, text: &str) {
        self.section.push_str(text);
        self.text_bytes += text.len();
    }

    /// Joins the headings, and leaves out the outermost if they are too long together.
    fn path(&self) -> Option<String> {
        let mut titles = Vec::from_iter(self.headings.iter().map(|(_, title)| title.as_str()));
        titles.retain(|title| !title.is_empty());
        // A page's title is often its first heading too.
        titles.dedup();
        (0..titles.len()).map(|first| titles[first..].join(SEPARATOR)).find(|it| it.len() <= HEADING_BYTES)
    }

    fn cut(&mut self) {
        let (section, heading) = (std::mem::take(&mut self.section), &self.section_heading);
        for text in split(&section) {
            self.overhead_bytes += PASSAGE_OVERHEAD_BYTES + heading.as_ref().map_or(0, String::len);
            self.passages.push(Passage { text: text.to_owned(), heading: heading.clone(), page: None });
        }
        self.has_body = false;
    }
}
