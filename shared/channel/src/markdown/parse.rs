//! This module turns the Markdown parser's events into styled text.

use std::collections::BTreeMap;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use super::{Document, Style};

/// A longer URL could leave no room in a message, so it is shown as text.
const LINK_BYTES: usize = 512;
const LANGUAGE_BYTES: usize = 32;
const DEEPEST_INDENT: usize = 8;
/// A longer cell does not widen its column.
const WIDEST_COLUMN: usize = 40;

#[derive(Default)]
struct Builder {
    document: Document,
    /// These inline styles are open. `None` stands for a style that adds nothing.
    open: Vec<Option<Style>>,
    /// These are the open styles that have an effect.
    inline: Vec<Style>,
    /// Each open link may have a URL to show after its text.
    addresses: Vec<Option<String>>,
    quotes: usize,
    /// Each open list has the number of its next item, unless it has bullets.
    lists: Vec<Option<u64>>,
    /// This many line breaks must be written before any further text.
    breaks: usize,
    follows_bullet: bool,
    /// Inside a code block, this holds its language and its text so far.
    code: Option<(String, String)>,
    table: Option<Vec<Vec<String>>>,
}

pub(super) fn document(markdown: &str) -> Document {
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let mut builder = Builder::default();
    let (mut parser, mut used) = (Parser::new_ext(markdown, options), Vec::new());
    for event in parser.by_ref() {
        if let Event::Start(Tag::Link { id, .. } | Tag::Image { id, .. }) = &event {
            used.push(id.clone());
        }
        match event {
            Event::Start(tag) => builder.start(tag),
            Event::End(tag) => builder.end(tag),
            Event::Code(code) => {
                builder.open(Some(Style::Code));
                builder.text(&code);
                builder.close();
            }
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => builder.text(&text),
            Event::SoftBreak | Event::HardBreak => builder.text("\n"),
            Event::TaskListMarker(is_done) => builder.text(if is_done { "☑ " } else { "☐ " }),
            Event::Rule => {
                builder.begin_block();
                builder.text("———");
            }
            Event::FootnoteReference(_) | Event::InlineMath(_) | Event::DisplayMath(_) => {}
        }
    }
    // A model writes lines such as `[1]: https://…` to list its sources, but the parser shows nothing for
    // them.
    let definitions = parser.reference_definitions();
    let mut unused: BTreeMap<_, _> = definitions.iter().map(|(_, it)| (it.span.start, it.span.end)).collect();
    for definition in used.iter().filter_map(|id| definitions.get(id)) {
        unused.remove(&definition.span.start);
    }
    builder.begin_block();
    for (start, end) in unused {
        builder.text(&format!("{}\n", &markdown[start..end]));
    }
    builder.document
}

impl Builder {
    fn start(&mut self, tag: Tag) {
        match tag {
            Tag::Paragraph | Tag::HtmlBlock => self.begin_block(),
            Tag::Heading { .. } => {
                self.begin_block();
                self.open(Some(Style::Bold));
            }
            Tag::BlockQuote(_) => self.quotes += 1,
            Tag::CodeBlock(kind) => {
                let CodeBlockKind::Fenced(info) = kind else { return self.code = Some(Default::default()) };
                let is_plain = |c: &char| c.is_ascii_alphanumeric() || "+#-_".contains(*c);
                self.code =
                    Some((info.chars().take_while(is_plain).take(LANGUAGE_BYTES).collect(), String::new()));
            }
            Tag::List(first) => {
                self.begin_block();
                self.lists.push(first);
            }
            Tag::Item => self.begin_item(),
            Tag::Table(_) => self.table = Some(Vec::new()),
            Tag::TableHead | Tag::TableRow => {
                if let Some(rows) = &mut self.table {
                    rows.push(Vec::new());
                }
            }
            Tag::TableCell => {
                if let Some(row) = self.table.as_mut().and_then(|rows| rows.last_mut()) {
                    row.push(String::new());
                }
            }
            Tag::Emphasis => self.open(Some(Style::Italic)),
            Tag::Strong => self.open(Some(Style::Bold)),
            Tag::Strikethrough => self.open(Some(Style::Strike)),
            Tag::Link { dest_url, link_type, .. } | Tag::Image { dest_url, link_type, .. } => {
                let has_scheme = ["https://", "http://", "mailto:"].iter().any(|it| dest_url.starts_with(it));
                let is_link = has_scheme && dest_url.len() <= LINK_BYTES && self.table.is_none();
                let is_shown =
                    matches!(link_type, pulldown_cmark::LinkType::Autolink | pulldown_cmark::LinkType::Email);
                self.addresses
                    .push((!is_link && !is_shown && !dest_url.is_empty()).then(|| dest_url.to_string()));
                self.open(is_link.then(|| Style::Link(dest_url.to_string())));
            }
            _ => {}
        }
    }

    fn end(&mut self, tag: TagEnd) {
        match tag {
            TagEnd::Heading(_) | TagEnd::Emphasis | TagEnd::Strong | TagEnd::Strikethrough => self.close(),
            TagEnd::Link | TagEnd::Image => {
                // A link without text would otherwise vanish.
                if let Some(Some(link @ Style::Link(address))) = self.open.last().cloned().as_ref()
                    && self.document.runs.last().is_none_or(|(_, styles)| !styles.contains(link))
                {
                    self.text(address);
                }
                self.close();
                if let Some(address) = self.addresses.pop().flatten() {
                    self.text(&format!(" ({address})"));
                }
            }
            TagEnd::BlockQuote(_) => self.quotes = self.quotes.saturating_sub(1),
            TagEnd::List(_) => {
                self.lists.pop();
            }
            TagEnd::CodeBlock => {
                let (language, code) = self.code.take().unwrap_or_default();
                self.code_block(language, &code);
            }
            TagEnd::Table => {
                let rows = self.table.take().unwrap_or_default();
                self.code_block(String::new(), &aligned(&rows));
            }
            _ => {}
        }
    }

    fn open(&mut self, style: Option<Style>) {
        let is_closed = matches!(self.inline.last(), Some(Style::Link(_) | Style::Code));
        let style = style.filter(|style| !is_closed && !self.inline.contains(style));
        self.inline.extend(style.clone());
        self.open.push(style);
    }

    fn close(&mut self) {
        if self.open.pop().flatten().is_some() {
            self.inline.pop();
        }
    }

    fn begin_block(&mut self) {
        if !self.follows_bullet {
            self.breaks = self.breaks.max(if self.lists.is_empty() { 2 } else { 1 });
        }
    }

    fn begin_item(&mut self) {
        self.breaks = self.breaks.max(1);
        let indent = "    ".repeat(self.lists.len().saturating_sub(1).min(DEEPEST_INDENT));
        let bullet = match self.lists.last_mut() {
            Some(Some(number)) => format!("{}. ", std::mem::replace(number, number.saturating_add(1))),
            _ => "• ".to_owned(),
        };
        self.text(&(indent + &bullet));
        self.follows_bullet = true;
    }

    fn code_block(&mut self, language: String, code: &str) {
        self.follows_bullet = false;
        self.begin_block();
        self.push(code.trim_end(), vec![Style::CodeBlock(language)]);
        self.begin_block();
    }

    fn text(&mut self, text: &str) {
        if let Some((_, code)) = &mut self.code {
            return code.push_str(text);
        }
        if let Some(cell) = self.table.as_mut().and_then(|rows| rows.last_mut()?.last_mut()) {
            return cell.push_str(text);
        }
        for (index, line) in text.split('\n').enumerate() {
            self.breaks += usize::from(index > 0);
            let quote = (self.quotes > 0).then_some(Style::Quote);
            self.push(line, quote.into_iter().chain(self.inline.iter().cloned()).collect());
        }
    }

    fn push(&mut self, text: &str, styles: Vec<Style>) {
        if text.is_empty() {
            return;
        }
        let Document { text: all, runs } = &mut self.document;
        let is_quoted = |styles: &[Style]| styles.first() == Some(&Style::Quote);
        let between = match runs.last() {
            Some((_, before)) if is_quoted(before) && is_quoted(&styles) => vec![Style::Quote],
            _ => Vec::new(),
        };
        let breaks = "\n".repeat(if all.is_empty() { 0 } else { self.breaks });
        for (text, styles) in [(breaks.as_str(), between), (text, styles)] {
            if !text.is_empty() {
                runs.push((all.len()..all.len() + text.len(), styles.into()));
                all.push_str(text);
            }
        }
        (self.breaks, self.follows_bullet) = (0, false);
    }
}

fn aligned(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        let widths = rows.iter().filter_map(|row| Some(row.get(column)?.chars().count()));
        widths.filter(|width| *width <= WIDEST_COLUMN).max().unwrap_or(0)
    };
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join(" | ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
