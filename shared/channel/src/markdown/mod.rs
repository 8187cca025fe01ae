//! This module converts a model's Markdown into a vendor's messages.
//!
//! The text is parsed, so all markup in the result comes from the [`Dialect`], and everything else has passed
//! through its `escape`. Raw HTML stays text, lists get bullets, and a table becomes a code block.

mod parse;
#[cfg(test)]
mod tests;

use std::{ops::Range, rc::Rc};

use unicode_segmentation::GraphemeCursor;

#[derive(Clone, Debug, PartialEq)]
pub enum Style {
    /// Headings are also shown as bold.
    Bold,
    Italic,
    Strike,
    /// Inline code has no other style inside it.
    Code,
    /// A link holds an `http`, `https` or `mailto` URL, which is not escaped yet. It has no other style
    /// inside it.
    Link(String),
    /// A code block holds its language, which is a plain word or empty. It has no other style inside or
    /// around it.
    CodeBlock(String),
    /// A quotation is always the outermost style, and is never nested.
    Quote,
}

/// A dialect is one vendor's markup. Inline styles never span a line break, and never begin or end with a
/// space.
pub trait Dialect {
    /// Puts markup around text that is already escaped and marked up.
    fn wrap(&self, style: &Style, inner: &str) -> String;

    /// Escapes text so that the vendor cannot mistake it for markup.
    fn escape(&self, text: &str, is_code: bool) -> String;

    /// Returns whether the vendor accepts this part as one message.
    fn fits(&self, part: &Part) -> bool;
}

#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    /// The markup is complete in itself. A style that crosses a cut is closed here, and opened again in the
    /// next part.
    pub markup: String,
    /// This holds the same words without markup or escapes.
    pub plain: String,
}

/// A document is plain text, with the styles of each range of it listed from the outermost inwards.
#[derive(Default)]
struct Document {
    text: String,
    runs: Vec<(Range<usize>, Rc<[Style]>)>,
}

/// Splits Markdown into messages. It cuts before a code block if it can, and otherwise between paragraphs,
/// lines, words or whole characters. Blank text has no parts.
pub fn split(markdown: &str, dialect: &impl Dialect) -> Vec<Part> {
    let document = parse::document(markdown);
    let (text, mut parts, mut start) = (document.text.trim_end(), Vec::new(), 0);
    while start < text.len() {
        let end = document.cut(start, document.longest(start..text.len(), dialect), text.len());
        if !text[start..end].trim().is_empty() {
            parts.push(document.part(start..end, dialect));
        }
        start = end;
    }
    parts
}

/// Returns Markdown that shows this text as it is, on one line.
pub fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for (at, c) in text.char_indices() {
        // An underscore inside a word is no markup, and some channels show the Markdown itself.
        let is_in_word = || {
            text[..at].ends_with(char::is_alphanumeric) && text[at + 1..].starts_with(char::is_alphanumeric)
        };
        if "\\`*[]<>~&#".contains(c) || (c == '_' && !is_in_word()) {
            escaped.push('\\');
        }
        escaped.push(if c.is_control() { ' ' } else { c });
    }
    escaped
}

/// Joins the pieces that are not blank, with a blank line between them.
pub(crate) fn paragraphs<'a>(pieces: impl IntoIterator<Item = &'a str>) -> String {
    Vec::from_iter(pieces.into_iter().filter(|piece| !piece.trim().is_empty())).join("\n\n")
}

impl Document {
    /// Returns where the longest part that fits ends. A part has at least one character.
    fn longest(&self, within: Range<usize>, dialect: &impl Dialect) -> usize {
        let fits = |end| dialect.fits(&self.part(within.start..end, dialect));
        let (mut good, mut step) = (self.text.ceil_char_boundary(within.start + 1), 1024);
        let mut is_growing = true;
        while step > 0 && good < within.end {
            let end = self.text.ceil_char_boundary((good + step).min(within.end));
            if fits(end) {
                good = end;
                step = if is_growing { step * 2 } else { step };
            } else {
                (step, is_growing) = (step / 2, false);
            }
        }
        good
    }

    /// Returns the best position for a cut that is no later than `end`.
    fn cut(&self, start: usize, end: usize, last: usize) -> usize {
        if end == last {
            return end;
        }
        let (run, styles) = &self.runs[self.runs.partition_point(|(run, _)| run.end <= end)];
        let is_code = matches!(styles.first(), Some(Style::CodeBlock(_)));
        if is_code && run.start > start {
            return run.start;
        }
        let half = self.text.ceil_char_boundary(start + (end - start) / 2);
        let after = |gap: &str| self.text[half..end].rfind(gap).map(|at| half + at + gap.len());
        let gap =
            if is_code { self.text[start..end].rfind('\n').map(|at| start + at + 1) } else { after("\n\n") };
        gap.or_else(|| after("\n")).or_else(|| after(" ")).unwrap_or_else(|| {
            let mut cursor =
                GraphemeCursor::new(self.text.ceil_char_boundary(end + 1), self.text.len(), true);
            cursor.prev_boundary(&self.text, 0).ok().flatten().filter(|cut| *cut > start).unwrap_or(end)
        })
    }

    fn part(&self, range: Range<usize>, dialect: &impl Dialect) -> Part {
        let text = &self.text[range.clone()];
        let start = range.end - text.trim_start_matches('\n').len();
        let end = (range.start + text.trim_end().len()).max(start);
        let runs = &self.runs[self.runs.partition_point(|(run, _)| run.end <= start)..];
        let pieces: Vec<_> = runs
            .iter()
            .take_while(|(run, _)| run.start < end)
            .map(|(run, styles)| (&self.text[run.start.max(start)..run.end.min(end)], &**styles))
            .collect();
        Part { markup: render(&pieces, 0, dialect), plain: self.text[start..end].to_owned() }
    }
}

/// Renders pieces that share their first `depth` styles.
fn render(pieces: &[(&str, &[Style])], depth: usize, dialect: &impl Dialect) -> String {
    let mut markup = String::new();
    for group in pieces.chunk_by(|one, other| one.1.get(depth) == other.1.get(depth)) {
        let styles = group[0].1;
        match styles.get(depth) {
            None => {
                let is_code = matches!(styles.last(), Some(Style::Code | Style::CodeBlock(_)));
                let text: String = group.iter().map(|(text, _)| *text).collect();
                markup += &dialect.escape(&text, is_code);
            }
            Some(style @ (Style::CodeBlock(_) | Style::Quote)) => {
                markup += &dialect.wrap(style, &render(group, depth + 1, dialect));
            }
            Some(style) => {
                let inner = render(group, depth + 1, dialect);
                let (before, rest) = inner.split_at(inner.len() - inner.trim_start().len());
                let (words, after) = rest.split_at(rest.trim_end().len());
                let wrapped = if words.is_empty() { String::new() } else { dialect.wrap(style, words) };
                markup.extend([before, &wrapped, after]);
            }
        }
    }
    markup
}
