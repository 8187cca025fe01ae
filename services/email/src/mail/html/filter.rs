//! The filter sits between the HTML tokenizer and the tree builder, and passes on only the structure of the text.
//!
//! Anybody can send mail, and unfiltered HTML is not safe to parse or lay out. Nesting costs quadratic time,
//! an unclosed `<b>` or `<a>` is copied into every later paragraph, and a table's `colspan` is allocated.

use std::cell::{Cell, RefCell};

use everturn_email_contract::limits;
use everturn_html::{Piece, attribute};
use html2text::{Handle, RcDom};
use html5ever::{
    LocalName, local_name,
    tokenizer::{StartTag, Tag, Token, TokenSink},
    tree_builder::{Tracer, TreeBuilder, TreeBuilderOpts},
};

/// An element that would be nested deeper than this is replaced by a space.
const DEEPEST_NESTING: usize = 64;
/// This leaves room for indentation and for quoted history, which are removed later.
const TEXT_BYTES: usize = 4 * limits::MAIL_TEXT_BYTES;
/// Each tag and each line break counts as this much text, because it becomes a node or a line.
const NODE_BYTES: usize = 32;

/// The number of bytes that may still be passed on.
pub(super) struct Budget(Cell<usize>);

impl Budget {
    pub fn new() -> Self {
        Self(Cell::new(TEXT_BYTES))
    }

    pub fn is_spent(&self) -> bool {
        self.0.get() == 0
    }

    fn spend(&self, bytes: usize) {
        self.0.set(self.0.get().saturating_sub(bytes));
    }
}

pub(super) struct Filter<'a> {
    builder: TreeBuilder<Handle, RcDom>,
    budget: &'a Budget,
    link: RefCell<Option<Link>>,
}

/// A web link whose end has not been reached.
struct Link {
    url: String,
    words: String,
}

impl<'a> Filter<'a> {
    pub fn new(budget: &'a Budget) -> Self {
        let builder = TreeBuilder::new(RcDom::default(), TreeBuilderOpts::default());
        Self { builder, budget, link: RefCell::new(None) }
    }

    pub fn take(&self, piece: Piece<'_>) {
        match piece {
            Piece::Tag(tag) => self.tag(tag),
            Piece::Text(text) => self.text(text),
            Piece::Title(_) => {}
        }
    }

    pub fn into_dom(self) -> RcDom {
        self.end_link();
        self.pass(Token::EOFToken);
        self.builder.sink
    }

    fn tag(&self, tag: Tag) {
        match &*tag.name {
            "a" => {
                self.end_link();
                self.link.replace(web_url(&tag).map(|url| Link { url, words: String::new() }));
            }
            "p" | "div" | "br" | "pre" | "blockquote" | "ul" | "ol" | "li" | "h1" | "h2" | "h3" | "h4"
            | "h5" | "h6" => self.element(tag.name.clone(), tag),
            // Mail uses tables for layout, so each row is read as one line.
            "table" | "caption" | "tr" | "dt" | "dd" | "address" | "article" | "center" | "footer"
            | "header" | "section" => self.element(local_name!("div"), tag),
            "td" | "th" => self.text(" "),
            "hr" => self.element(local_name!("br"), tag),
            _ => {}
        }
    }

    fn element(&self, name: LocalName, mut tag: Tag) {
        if tag.kind == StartTag && name != local_name!("br") && self.depth() >= DEEPEST_NESTING {
            return self.text(" ");
        }
        // The only attribute that matters is a list's first number, which must not overflow.
        tag.attrs.retain(|it| it.name.local == local_name!("start") && it.value.parse::<i32>().is_ok());
        tag.attrs.shrink_to_fit();
        self.budget.spend(NODE_BYTES);
        self.pass(Token::TagToken(Tag { name, ..tag }));
    }

    fn text(&self, text: &str) {
        if let Some(link) = &mut *self.link.borrow_mut() {
            link.words.push_str(text);
        }
        self.budget.spend(text.len() + NODE_BYTES * text.matches('\n').count());
        self.pass(Token::CharacterTokens(text.into()));
    }

    fn end_link(&self) {
        if let Some(Link { url, words }) = self.link.take()
            && words.trim() != url
        {
            let space_after = if words.ends_with(char::is_whitespace) { " " } else { "" };
            self.text(&format!(" <{url}>{space_after}"));
        }
    }

    fn pass(&self, token: Token) {
        // The builder has instructions for the tokenizer only after tags that are never passed on.
        let _always_continue = self.builder.process_token(token, 1);
    }

    /// Counts the open elements. The builder is asked, because it opens and closes some without a tag.
    fn depth(&self) -> usize {
        let counter = Counter(Cell::new(0));
        self.builder.trace_handles(&counter);
        counter.0.get()
    }
}

struct Counter(Cell<usize>);

impl Tracer for Counter {
    type Handle = Handle;

    fn trace_handle(&self, _: &Handle) {
        self.0.set(self.0.get() + 1);
    }
}

fn web_url(tag: &Tag) -> Option<String> {
    let url = attribute(tag, "href")?.trim();
    let is_web = url.get(..4)?.eq_ignore_ascii_case("http") && url.len() <= limits::MAIL_TEXT_BYTES;
    (is_web && tag.kind == StartTag).then(|| url.to_owned())
}
