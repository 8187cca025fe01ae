//! Reads the text and the headings of HTML.

use std::{
    cell::{OnceCell, RefCell},
    time::Duration,
};

use everturn_html::{Piece, StartTag, Tag, attribute};
use rustix::time::ClockId;

use super::{outline::Outline, processor_time};

/// The title of a page stands above its `<h1>`.
const TITLE_LEVEL: u8 = 0;

pub(super) fn read(html: &str, outline: &mut Outline, most_time: Duration) -> Result<(), String> {
    let page = RefCell::new(Page {
        outline,
        text: String::new(),
        gap: Gap::None,
        heading: None,
        has_begun: false,
        in_template: 0,
        in_pre: 0,
        in_cell: false,
    });
    let deadline = processor_time(ClockId::ThreadCPUTime) + most_time;
    let has_time = || processor_time(ClockId::ThreadCPUTime) < deadline;
    if !everturn_html::read(html, |piece| page.borrow_mut().take(piece), has_time) {
        return Err(format!("Its HTML takes more than {} s to parse.", most_time.as_secs()));
    }
    page.into_inner().flush();
    Ok(())
}

/// Returns the character set that a `<meta>` tag names in the beginning of a page.
pub(super) fn declared_charset(beginning: &str) -> Option<String> {
    let charset = OnceCell::new();
    let take = |piece: Piece<'_>| {
        if let Piece::Tag(tag) = piece
            && &*tag.name == "meta"
            && let Some(label) = attribute(&tag, "charset").map(str::to_owned).or_else(|| {
                attribute(&tag, "http-equiv")?;
                Some(attribute(&tag, "content")?.to_ascii_lowercase().split_once("charset=")?.1.to_owned())
            })
        {
            charset.get_or_init(|| label.trim_matches([' ', ';', '"', '\'']).to_owned());
        }
    };
    everturn_html::read(beginning, take, || charset.get().is_none());
    charset.into_inner()
}

/// What separates two pieces of text. Where several meet, the widest counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Gap {
    None,
    Space,
    Cell,
    Line,
    Paragraph,
}

struct Page<'a> {
    outline: &'a mut Outline,
    /// The text since the last heading began or ended.
    text: String,
    gap: Gap,
    /// The level of the heading that `text` is.
    heading: Option<u8>,
    /// From here on, a `<title>` is that of a drawing.
    has_begun: bool,
    in_template: usize,
    in_pre: usize,
    in_cell: bool,
}

impl Page<'_> {
    fn take(&mut self, piece: Piece<'_>) {
        match piece {
            Piece::Tag(tag) => self.tag(&tag),
            Piece::Title(text) if !self.has_begun => {
                self.heading = Some(TITLE_LEVEL);
                self.write(text);
            }
            Piece::Text(text) if self.in_template == 0 => {
                if !self.has_begun && !text.trim().is_empty() {
                    self.begin();
                }
                self.write(text);
            }
            Piece::Title(_) | Piece::Text(_) => {}
        }
    }

    fn begin(&mut self) {
        self.has_begun = true;
        if self.heading == Some(TITLE_LEVEL) {
            self.flush();
        }
    }

    fn tag(&mut self, tag: &Tag) {
        let is_start = tag.kind == StartTag;
        let nest = |depth: usize| if is_start { depth + 1 } else { depth.saturating_sub(1) };
        let gap = match &*tag.name {
            "template" => {
                self.in_template = nest(self.in_template);
                Gap::None
            }
            _ if self.in_template > 0 => Gap::None,
            name @ ("h1" | "h2" | "h3" | "h4" | "h5" | "h6") => {
                self.begin();
                self.flush();
                self.heading = is_start.then(|| name.as_bytes()[1] - b'0');
                Gap::None
            }
            "body" | "svg" => {
                self.begin();
                Gap::Space
            }
            "img" => {
                self.take(Piece::Text(&format!(" {} ", attribute(tag, "alt").unwrap_or_default())));
                Gap::None
            }
            "pre" => {
                self.in_pre = nest(self.in_pre);
                Gap::Paragraph
            }
            "td" | "th" => {
                self.in_cell = is_start;
                Gap::Cell
            }
            name @ ("tr" | "table") => {
                self.in_cell = false;
                if name == "tr" { Gap::Line } else { Gap::Paragraph }
            }
            // Word processors put a paragraph in each cell, and a row should still be one line.
            "p" | "div" if self.in_cell => Gap::Space,
            "p" | "blockquote" | "ul" | "ol" | "dl" | "hr" | "article" | "aside" | "section" | "header"
            | "footer" | "main" | "nav" | "figure" | "form" | "details" => Gap::Paragraph,
            "br" | "div" | "li" | "dt" | "dd" | "caption" | "figcaption" | "summary" | "address"
            | "center" | "legend" | "option" => Gap::Line,
            "button" | "label" | "input" | "textarea" | "text" | "rt" => Gap::Space,
            _ => Gap::None,
        };
        self.gap = self.gap.max(gap);
    }

    fn write(&mut self, text: &str) {
        for character in text.chars() {
            if character.is_whitespace() && self.in_pre == 0 {
                self.gap = self.gap.max(Gap::Space);
            } else if character != '\u{ad}' {
                self.text.push_str(match std::mem::replace(&mut self.gap, Gap::None) {
                    _ if self.text.is_empty() => "",
                    Gap::None => "",
                    Gap::Space => " ",
                    Gap::Cell => " | ",
                    Gap::Line => "\n",
                    Gap::Paragraph => "\n\n",
                });
                self.text.push(character);
            }
        }
    }

    fn flush(&mut self) {
        let text = std::mem::take(&mut self.text);
        match self.heading.take() {
            _ if text.is_empty() => return,
            // Generators of manuals end each heading with a link to itself.
            Some(level) => self.outline.add_heading(level, text.trim_end_matches(['¶', '§']), &text),
            None => self.outline.add_text(&text),
        }
        self.outline.add_text("\n\n");
    }
}
