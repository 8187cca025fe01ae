//! Parses Markdown into a tree from which a web page builds elements without an HTML parser, so no text can become
//! markup.

use std::time::Duration;

use pulldown_cmark::{Alignment, CodeBlockKind, Event, Options, Parser, Tag};
use serde::Serialize;

/// Deeper elements are flattened, since writing and drawing a tree both recurse.
const MOST_DEPTH: usize = 24;
/// The shortest pause between two parses of a growing text. It is parsed whole each time, so the pause grows with it.
const PARSE_GAP: Duration = Duration::from_millis(30);
const BYTES_PER_GAP: usize = 32 * 1024;
const LINK_SCHEMES: [&str; 3] = ["http", "https", "mailto"];
const HEADINGS: [&str; 6] = ["h1", "h2", "h3", "h4", "h5", "h6"];

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Node {
    Text(String),
    Element(Element),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Element {
    tag: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    href: Option<String>,
    /// A numbered list's first number.
    #[serde(skip_serializing_if = "Option::is_none")]
    start: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    class: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    language: Option<String>,
    children: Vec<Node>,
}

impl Element {
    fn new(tag: &'static str) -> Self {
        Self { tag, ..Self::default() }
    }

    fn link(address: &str) -> Self {
        match url::Url::parse(address).ok().filter(|url| LINK_SCHEMES.contains(&url.scheme())) {
            Some(url) => Self { href: Some(url.into()), ..Self::new("a") },
            None => Self::new("span"),
        }
    }
}

/// A text that is streaming, of whose tree a reader is sent only the blocks that have changed.
#[derive(Default)]
pub struct Growing {
    pub text: String,
    shown: Vec<Node>,
}

impl Growing {
    pub fn new(text: String, shown: Vec<Node>) -> Self {
        Self { text, shown }
    }

    /// Parses the text again. Returns how many of the last tree's blocks are unchanged, and the blocks that follow them.
    pub fn changes(&mut self) -> (usize, Vec<Node>) {
        let blocks = parse(&self.text);
        let kept = self.shown.iter().zip(&blocks).take_while(|(old, new)| old == new).count();
        self.shown = blocks;
        (kept, self.shown[kept..].to_vec())
    }

    /// Returns how long to wait before asking for changes again.
    pub fn pause(&self) -> Duration {
        PARSE_GAP * (1 + self.text.len() / BYTES_PER_GAP) as u32
    }
}

#[derive(Default)]
struct Tree {
    blocks: Vec<Node>,
    open: Vec<Element>,
    /// How many open elements are too deep to be kept.
    flattened: usize,
    columns: Vec<Alignment>,
}

/// Parses Markdown. HTML stays text, and an image becomes a link, because loading it would tell its server what was
/// read.
pub fn parse(text: &str) -> Vec<Node> {
    let mut tree = Tree::default();
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    for event in Parser::new_ext(text, options) {
        match event {
            Event::Start(_) if tree.open.len() == MOST_DEPTH => tree.flattened += 1,
            Event::Start(tag) => tree.start(tag),
            Event::End(_) if tree.flattened > 0 => tree.flattened -= 1,
            Event::End(_) => tree.end(),
            Event::Code(code) => {
                tree.add(Element { children: vec![Node::Text(code.into_string())], ..Element::new("code") })
            }
            Event::SoftBreak | Event::HardBreak => tree.add(Element::new("br")),
            Event::Rule => tree.add(Element::new("hr")),
            Event::TaskListMarker(is_done) => tree.write(if is_done { "☑ " } else { "☐ " }),
            Event::Text(text)
            | Event::Html(text)
            | Event::InlineHtml(text)
            | Event::InlineMath(text)
            | Event::DisplayMath(text)
            | Event::FootnoteReference(text) => tree.write(&text),
        }
    }
    tree.blocks
}

impl Tree {
    fn start(&mut self, tag: Tag) {
        let element = match tag {
            Tag::Paragraph => Element::new("p"),
            Tag::HtmlBlock => Element { class: Some("verbatim"), ..Element::new("p") },
            Tag::Heading { level, .. } => Element::new(HEADINGS[level as usize - 1]),
            Tag::BlockQuote(_) => Element::new("blockquote"),
            Tag::CodeBlock(CodeBlockKind::Indented) => Element::new("pre"),
            Tag::CodeBlock(CodeBlockKind::Fenced(info)) => {
                Element { language: info.split_whitespace().next().map(str::to_owned), ..Element::new("pre") }
            }
            Tag::List(None) => Element::new("ul"),
            Tag::List(start) => Element { start, ..Element::new("ol") },
            Tag::Item => Element::new("li"),
            Tag::Table(columns) => {
                self.columns = columns;
                Element::new("table")
            }
            Tag::TableHead => Element { class: Some("head"), ..Element::new("tr") },
            Tag::TableRow => Element::new("tr"),
            Tag::TableCell => self.cell(),
            Tag::Emphasis => Element::new("em"),
            Tag::Strong => Element::new("strong"),
            Tag::Strikethrough => Element::new("del"),
            Tag::Link { link_type: pulldown_cmark::LinkType::Email, dest_url, .. } => {
                Element::link(&format!("mailto:{dest_url}"))
            }
            Tag::Link { dest_url, .. } => Element::link(&dest_url),
            Tag::Image { dest_url, .. } => Element { class: Some("image"), ..Element::link(&dest_url) },
            _ => Element::new("span"),
        };
        self.open.push(element);
    }

    fn cell(&self) -> Element {
        let row = self.open.last();
        let class = match row.and_then(|row| self.columns.get(row.children.len())) {
            Some(Alignment::Center) => Some("center"),
            Some(Alignment::Right) => Some("right"),
            _ => None,
        };
        Element {
            class,
            ..Element::new(if row.is_some_and(|row| row.class.is_some()) { "th" } else { "td" })
        }
    }

    fn end(&mut self) {
        if let Some(element) = self.open.pop() {
            self.add(element);
        }
    }

    fn siblings(&mut self) -> &mut Vec<Node> {
        self.open.last_mut().map_or(&mut self.blocks, |parent| &mut parent.children)
    }

    fn add(&mut self, element: Element) {
        self.siblings().push(Node::Element(element));
    }

    fn write(&mut self, text: &str) {
        match self.siblings().last_mut() {
            Some(Node::Text(before)) => before.push_str(text),
            _ => self.siblings().push(Node::Text(text.to_owned())),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn html_stays_text_and_only_web_and_mail_links_are_kept() {
        let paragraph = |text| json!(parse(text))[0]["children"].clone();
        assert_eq!(paragraph("a <img src=x onerror=y()> b"), json!(["a <img src=x onerror=y()> b"]));
        assert_eq!(paragraph("<script>x()</script>"), json!(["<script>x()</script>"]));
        for link in ["[x](javascript:y())", "[x](JaVa&#9;Script:y())", "[x](data:text/html,y)", "[x](/v1)"] {
            assert_eq!(paragraph(link), json!([{"tag": "span", "children": ["x"]}]), "{link}");
        }
        assert_eq!(
            paragraph("![x](https://example.com/a.png)"),
            json!([{"tag": "a", "href": "https://example.com/a.png", "class": "image", "children": ["x"]}])
        );
        assert_eq!(paragraph("<a@example.com>")[0]["href"], "mailto:a@example.com");
    }

    #[test]
    fn a_table_has_its_head_and_its_alignment() {
        let table = json!(parse("|a|b|\n|-|-:|\n|1|2|"));
        assert_eq!(table[0]["children"][0]["children"][0], json!({"tag": "th", "children": ["a"]}));
        assert_eq!(
            table[0]["children"][1]["children"][1],
            json!({"tag": "td", "class": "right", "children": ["2"]})
        );
    }

    #[test]
    fn endless_nesting_is_flattened_and_keeps_its_words() {
        let written =
            serde_json::to_string(&parse(&format!("{} deep\n\nafter", ">".repeat(50_000)))).unwrap();
        assert_eq!(written.matches("blockquote").count(), MOST_DEPTH);
        assert!(written.contains("deep") && written.ends_with(r#"{"tag":"p","children":["after"]}]"#));
    }
}
