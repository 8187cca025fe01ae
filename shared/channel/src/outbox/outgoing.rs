//! The outbox asks a channel to send these kinds of message.

use everturn_contracts::conversation::File;
use serde::{Deserialize, Serialize};

use crate::{Choices, files, markdown};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outgoing {
    /// Send this Markdown, which is a reply or the report of a failure. It may take several parts.
    Text(String),
    /// Show the beginning of a reply, in one part. Only a channel that records [`DraftStarted`](super::DraftStarted)
    /// gets this.
    Draft(String),
    /// Delete the draft, because the turn ended with nothing to say.
    Retract,
    /// Show the approval with this id.
    Ask(String),
    /// Show that the approval with this id can no longer be answered.
    Close(String),
    /// Send the link with which one person connects an account, to that person alone and never to the thread.
    /// [`read_link`](crate::read_link) reads it by this id. A channel that has no private messages sends nothing.
    Link(String),
    /// Ask a question that has choices. Its text may take several parts, and the buttons belong under the last. A
    /// question that needs no buttons is sent as `Text`.
    Question(Choices),
    /// Remove the buttons from the question's last part. `chosen` is the answer, if that was one of the choices.
    QuestionClosed { question: Choices, chosen: Option<String> },
    /// Send this Markdown, which may be empty, and these files. It may take several parts.
    /// [`read_file`](crate::read_file) reads a file's content.
    Files { text: String, files: Vec<File> },
    /// Show this short Markdown, which says how far a background call is, in place of its earlier report. A channel
    /// that cannot edit a message sends nothing.
    Progress(String),
}

impl Outgoing {
    /// Returns the Markdown of a text, a question or files, for a channel that has no buttons or no files.
    pub fn as_markdown(&self) -> Option<String> {
        match self {
            Self::Text(text) => Some(text.clone()),
            Self::Question(question) => Some(question.as_list()),
            Self::Files { text, files } => {
                let notes: Vec<_> = files.iter().map(files::unsent_note).collect();
                Some(markdown::paragraphs([text.as_str(), &notes.join("\n")]))
            }
            _ => None,
        }
    }
}

/// This describes what the open [`Post`](super::Post) must do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NextPost<'a> {
    pub outgoing: &'a Outgoing,
    /// This is the index of the part of a text to send, counted from 0.
    pub part: usize,
    /// The message replaces the draft, question or report with this reference. It is always set for `Retract`,
    /// `Close` and `QuestionClosed`.
    pub replaces: Option<&'a str>,
}
