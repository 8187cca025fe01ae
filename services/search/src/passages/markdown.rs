//! Finds the headings of Markdown. The text stays as it was written, with its front matter, tables, code and links.

use std::ops::Range;

use everturn_search_contract::limits::KIB;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use super::outline::Outline;

/// The parser is given this much at a time. Its tree can take fifty times the size of its text, and some texts cost
/// it quadratic time.
const WINDOW_BYTES: usize = 64 * KIB;

struct Heading {
    level: u8,
    title: String,
    source: Range<usize>,
}

pub(super) fn read(text: &str, outline: &mut Outline) {
    let (front_matter, mut rest) = text.split_at(front_matter_length(window(text)));
    outline.add_text(front_matter);
    while !rest.is_empty() {
        let window = window(rest);
        let (headings, last_block) = parse(window);
        // The last block may go on past the window, so the next window begins with it.
        let end = if window.len() < rest.len() && last_block > 0 { last_block } else { window.len() };
        let mut done = 0;
        for Heading { level, title, source } in headings.into_iter().filter(|it| it.source.end <= end) {
            outline.add_text(&rest[done..source.start]);
            done = source.end;
            outline.add_heading(level, &title, &rest[source]);
        }
        outline.add_text(&rest[done..end]);
        rest = &rest[end..];
    }
}

/// Returns the first lines of a text.
fn window(text: &str) -> &str {
    let most = &text[..text.floor_char_boundary(WINDOW_BYTES)];
    most.rfind('\n').filter(|_| most.len() < text.len()).map_or(most, |end| &most[..=end])
}

/// Front matter is looked for by itself, because the parser would also take any later text between two rules for it.
fn front_matter_length(text: &str) -> usize {
    let options =
        Options::ENABLE_YAML_STYLE_METADATA_BLOCKS | Options::ENABLE_PLUSES_DELIMITED_METADATA_BLOCKS;
    match Parser::new_ext(text, options).into_offset_iter().next() {
        Some((Event::Start(Tag::MetadataBlock(_)), source)) => source.end,
        _ => 0,
    }
}

/// Returns the headings that are not in a list or a quotation, and the line where the last block begins.
fn parse(text: &str) -> (Vec<Heading>, usize) {
    let (mut headings, mut open, mut depth, mut last_block) = (Vec::new(), None, 0, 0);
    let options = Options::ENABLE_TABLES | Options::ENABLE_HEADING_ATTRIBUTES;
    for (event, source) in Parser::new_ext(text, options).into_offset_iter() {
        match (event, &mut open) {
            (Event::Start(tag), open) => {
                if depth == 0 {
                    last_block = source.start;
                    if let Tag::Heading { level, .. } = tag {
                        *open = Some(Heading { level: level as u8, title: String::new(), source });
                    }
                }
                depth += 1;
            }
            (Event::End(tag), open) => {
                depth -= 1;
                headings.extend(open.take_if(|_| matches!(tag, TagEnd::Heading(_))));
            }
            (Event::Text(part) | Event::Code(part), Some(heading)) => heading.title.push_str(&part),
            (Event::SoftBreak | Event::HardBreak, Some(heading)) => heading.title.push(' '),
            _ => {}
        }
    }
    (headings, text[..last_block].rfind('\n').map_or(0, |end| end + 1))
}
