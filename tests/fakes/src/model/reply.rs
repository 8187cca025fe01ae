//! What a test can make the fake answer. A reply takes the format of the request that draws it.

use std::time::Duration;

use bytes::Bytes;
use serde_json::Value;

use super::{Call, Hosted, HostedTool, Quirk, Tokens};
use crate::Gate;

#[derive(Clone, Debug)]
pub struct Reply {
    pub(super) kind: Kind,
    pub(super) headers: Vec<(&'static str, String)>,
}

#[derive(Clone, Debug)]
pub(super) enum Kind {
    Stream(StreamBuilder, Ending),
    Status(u16),
    Overflow,
    Raw { status: u16, chunks: Vec<Bytes> },
    Silence,
}

#[derive(Clone, Debug)]
pub(super) enum Step {
    Delta(String),
    Thought { text: String, is_signed: bool },
    Call(Call),
    Begin(Hosted),
    End { hosted: Hosted, result: Result<String, String>, is_streamed: bool },
    Wait(Gate),
    Pause(Duration),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Ending {
    Finish(Stop),
    Error(u16),
    Close,
    Cut,
    Hang,
}

/// Why the model says that it stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Done,
    Length,
    Refusal,
    /// Anthropic's `pause_turn`. The other formats just stop.
    Paused,
}

impl Reply {
    fn new(kind: Kind) -> Self {
        Self { kind, headers: Vec::new() }
    }

    /// Makes a whole reply, with one word in each delta.
    pub fn text(text: impl AsRef<str>) -> Self {
        text.as_ref().split_inclusive(' ').fold(Self::stream(), StreamBuilder::delta).finish()
    }

    /// Makes a whole reply that is one call.
    pub fn call(name: impl Into<String>, arguments: Value) -> Self {
        Self::stream().call(name, arguments).finish()
    }

    pub fn stream() -> StreamBuilder {
        StreamBuilder { steps: Vec::new(), quirks: Vec::new(), usage: None, trailing: None }
    }

    /// Makes an error in the vendor's shape, whose message is `scripted failure`.
    pub fn status(status: u16) -> Self {
        Self::new(Kind::Status(status))
    }

    /// Makes the vendor's answer to a prompt that is larger than the window.
    pub fn overflow() -> Self {
        Self::new(Kind::Overflow)
    }

    /// Sends nothing, not even headers.
    pub fn silence() -> Self {
        Self::new(Kind::Silence)
    }

    /// Sends exactly these bytes, each item in an HTTP chunk of its own.
    pub fn raw(status: u16, chunks: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let chunks = chunks.into_iter().map(|chunk| Bytes::copy_from_slice(chunk.as_ref())).collect();
        Self::new(Kind::Raw { status, chunks })
    }

    pub fn retry_after(self, seconds: u64) -> Self {
        self.header("retry-after", seconds.to_string())
    }

    pub fn header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }
}

/// The steps of a streamed reply. Each way to end it returns the [`Reply`].
#[derive(Clone, Debug)]
pub struct StreamBuilder {
    pub(super) steps: Vec<Step>,
    pub(super) quirks: Vec<Quirk>,
    pub(super) usage: Option<Tokens>,
    pub(super) trailing: Option<Gate>,
}

impl StreamBuilder {
    pub fn delta(self, text: impl Into<String>) -> Self {
        self.then(Step::Delta(text.into()))
    }

    /// Adds reasoning, which is no part of the reply's text. It is signed in the formats that sign it.
    pub fn thought(self, text: impl Into<String>) -> Self {
        self.then(Step::Thought { text: text.into(), is_signed: true })
    }

    pub fn unsigned_thought(self, text: impl Into<String>) -> Self {
        self.then(Step::Thought { text: text.into(), is_signed: false })
    }

    pub fn call(self, name: impl Into<String>, arguments: Value) -> Self {
        self.raw_call("", name, arguments.to_string())
    }

    /// Adds a call with exactly this id, unless it is empty, and arguments that need not be JSON.
    pub fn raw_call(
        self,
        id: impl Into<String>,
        name: impl Into<String>,
        arguments: impl Into<String>,
    ) -> Self {
        self.then(Step::Call(Call { id: id.into(), name: name.into(), arguments: arguments.into() }))
    }

    pub fn quirk(mut self, quirk: Quirk) -> Self {
        self.quirks.push(quirk);
        self
    }

    /// Begins a call that the vendor runs, with this query or code. Chat Completions has none.
    ///
    /// Anthropic defers a call that the reply does not end. If the next request sends it back, the
    /// next reply begins with its result, which is `deferred`.
    pub fn begin_hosted(self, tool: HostedTool, input: impl Into<String>) -> Self {
        let number = self.last_hosted().map_or(0, |last| last.number + 1);
        self.then(Step::Begin(Hosted { number, tool, input: input.into() }))
    }

    /// Ends the hosted call that was begun last.
    pub fn end_hosted(self, result: Result<&str, &str>) -> Self {
        self.settle_hosted(result, true)
    }

    /// Ends the hosted call with no event, so that only reading a background response back can tell.
    pub fn end_hosted_unseen(self, result: Result<&str, &str>) -> Self {
        self.settle_hosted(result, false)
    }

    pub fn wait(self, gate: &Gate) -> Self {
        self.then(Step::Wait(gate.clone()))
    }

    pub fn pause(self, time: Duration) -> Self {
        self.then(Step::Pause(time))
    }

    /// Sets the tokens to report. By default, a token is four bytes of input, or one delta of output.
    pub fn usage(self, input: usize, output: usize) -> Self {
        self.tokens(Tokens { input, output, ..Tokens::default() })
    }

    /// Sets the tokens to report, including cached, reasoning and hosted ones.
    pub fn tokens(mut self, tokens: Tokens) -> Self {
        self.usage = Some(tokens);
        self
    }

    /// Keeps the HTTP body open after the last event, until the gate opens.
    pub fn trail_until(mut self, gate: &Gate) -> Self {
        self.trailing = Some(gate.clone());
        self
    }

    pub fn finish(self) -> Reply {
        self.finish_with(Stop::Done)
    }

    pub fn finish_with(self, stop: Stop) -> Reply {
        self.end(Ending::Finish(stop))
    }

    /// Ends with the error event that stands for this status.
    pub fn error(self, status: u16) -> Reply {
        self.end(Ending::Error(status))
    }

    /// Ends the HTTP body properly, but with no finish marker.
    pub fn close(self) -> Reply {
        self.end(Ending::Close)
    }

    /// Drops the connection in mid-body.
    pub fn cut(self) -> Reply {
        self.end(Ending::Cut)
    }

    /// Keeps the connection open and sends no more.
    pub fn hang(self) -> Reply {
        self.end(Ending::Hang)
    }

    fn last_hosted(&self) -> Option<&Hosted> {
        self.steps
            .iter()
            .rev()
            .find_map(|step| if let Step::Begin(hosted) = step { Some(hosted) } else { None })
    }

    fn settle_hosted(self, result: Result<&str, &str>, is_streamed: bool) -> Self {
        let hosted = self.last_hosted().expect("a hosted call was begun").clone();
        self.then(Step::End { hosted, result: result.map(str::to_owned).map_err(str::to_owned), is_streamed })
    }

    fn then(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    fn end(self, ending: Ending) -> Reply {
        Reply::new(Kind::Stream(self, ending))
    }
}
