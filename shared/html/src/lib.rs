//! Reads the tags and the text of HTML that anybody may have written. It builds no tree, so nesting costs nothing.

use std::cell::Cell;

use html5ever::tokenizer::{
    BufferQueue, Token, TokenSink, TokenSinkResult, Tokenizer, TokenizerOpts, states::RawKind,
};
pub use html5ever::tokenizer::{StartTag, Tag};

/// The caller's limits are checked after each piece of this size.
const CHUNK_BYTES: usize = 4096;

pub enum Piece<'a> {
    Tag(Tag),
    /// A part of the text, with its character references decoded.
    Text(&'a str),
    /// A part of a `<title>`.
    Title(&'a str),
}

/// Passes each piece to `take`, leaving out scripts, styles and comments. It returns whether it reached the end.
///
/// It stops once `may_go_on` returns false. That must limit the time, because the tokenizer needs quadratic time for
/// one tag with very many attributes, and those cannot be counted until the tag has ended.
pub fn read(html: &str, take: impl Fn(Piece<'_>), may_go_on: impl Fn() -> bool) -> bool {
    let tokenizer = Tokenizer::new(Sink { take, raw: Cell::new(None) }, TokenizerOpts::default());
    let (input, mut rest) = (BufferQueue::default(), html);
    while !rest.is_empty() && may_go_on() {
        let (chunk, after) = rest.split_at(rest.floor_char_boundary(CHUNK_BYTES));
        input.push_back(chunk.into());
        let _never_paused = tokenizer.feed(&input);
        rest = after;
    }
    tokenizer.end();
    rest.is_empty()
}

/// Returns the value of a tag's attribute, whose name is given in lower case.
pub fn attribute<'a>(tag: &'a Tag, name: &str) -> Option<&'a str> {
    tag.attrs.iter().find(|it| &*it.name.local == name).map(|it| &*it.value)
}

struct Sink<F> {
    take: F,
    /// The tokenizer is inside a script, a style or a title, where a `<` opens no tag.
    raw: Cell<Option<RawKind>>,
}

impl<F: Fn(Piece<'_>)> TokenSink for Sink<F> {
    type Handle = ();

    fn process_token(&self, token: Token, _line: u64) -> TokenSinkResult<()> {
        match (token, self.raw.get()) {
            (Token::TagToken(tag), _) => {
                let kind = match &*tag.name {
                    "script" => RawKind::ScriptData,
                    "style" => RawKind::Rawtext,
                    "title" => RawKind::Rcdata,
                    _ => {
                        (self.take)(Piece::Tag(tag));
                        return TokenSinkResult::Continue;
                    }
                };
                self.raw.set((tag.kind == StartTag && !tag.self_closing).then_some(kind));
                return self.raw.get().map_or(TokenSinkResult::Continue, TokenSinkResult::RawData);
            }
            (Token::CharacterTokens(text), None) => (self.take)(Piece::Text(&text)),
            (Token::CharacterTokens(text), Some(RawKind::Rcdata)) => (self.take)(Piece::Title(&text)),
            _ => {}
        }
        TokenSinkResult::Continue
    }
}
