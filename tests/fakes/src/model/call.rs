//! Tool calls in a scripted reply, and the ways in which servers write them.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    /// The call's id. In a script, an empty id is replaced by a unique one.
    pub id: String,
    pub name: String,
    pub arguments: String,
}

/// A way to write calls that some real server has. A format ignores those that it cannot show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quirk {
    NoIndex,
    /// Every call has the index 0.
    SameIndex,
    NoId,
    /// The name comes again in every delta.
    RepeatedName,
    SplitName,
    /// The arguments are an object, and not a string that holds one.
    ObjectArguments,
    /// Each call comes in one chunk.
    WholeCalls,
    /// The finish reason is that of a reply without calls.
    PlainStop,
    /// Calls carry a signature in `extra_content`. In Gemini's own format they are always signed.
    SignedCalls,
}

impl Quirk {
    pub const ALL: [Self; 9] = [
        Self::NoIndex,
        Self::SameIndex,
        Self::NoId,
        Self::RepeatedName,
        Self::SplitName,
        Self::ObjectArguments,
        Self::WholeCalls,
        Self::PlainStop,
        Self::SignedCalls,
    ];
}

/// A tool that the vendor runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostedTool {
    WebSearch,
    CodeExecution,
}

#[derive(Clone, Debug)]
pub(super) struct Hosted {
    /// The call's index among the reply's hosted calls.
    pub number: usize,
    pub tool: HostedTool,
    /// The query, or the code.
    pub input: String,
}
