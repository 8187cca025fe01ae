//! What the person types: messages, and answers to requests for approval.

use std::{
    fs::File,
    io::{ErrorKind, IsTerminal, Read},
    os::unix::fs::OpenOptionsExt,
    time::Duration,
};

use anyhow::Result;
use everturn_contracts::approval::Verdict;
use rustyline::{Behavior, Config, DefaultEditor, error::ReadlineError};
use tokio::io::{AsyncBufReadExt, BufReader, Lines, Stdin};

const KEY_CHECK: Duration = Duration::from_millis(50);

pub enum Input {
    /// Reads from a terminal with a line editor, because a terminal's own editing cuts long lines and passes arrow keys
    /// on as text.
    Editor(Box<DefaultEditor>),
    Piped {
        lines: Lines<BufReader<Stdin>>,
        unread: Option<String>,
    },
}

impl Input {
    pub fn new() -> Result<Self> {
        let config = Config::builder().auto_add_history(true).behavior(Behavior::PreferTerm).build();
        Ok(if std::io::stdin().is_terminal() {
            Self::Editor(DefaultEditor::with_config(config)?.into())
        } else {
            Self::Piped { lines: BufReader::new(tokio::io::stdin()).lines(), unread: None }
        })
    }

    pub async fn message(&mut self) -> Result<Option<String>> {
        match self {
            Self::Editor(editor) => match tokio::task::block_in_place(|| editor.readline("> ")) {
                Err(ReadlineError::Eof | ReadlineError::Interrupted) => Ok(None),
                line => Ok(Some(line?)),
            },
            Self::Piped { unread, .. } if unread.is_some() => Ok(unread.take()),
            Self::Piped { lines, .. } => tokio::select! {
                line = lines.next_line() => Ok(line?.map(|line| line.trim_start_matches('\u{feff}').to_owned())),
                _ = tokio::signal::ctrl_c() => Ok(None),
            },
        }
    }

    /// Asks for a verdict, and returns `None` if none can be had here. The future can be dropped without losing input,
    /// as when somebody else has answered.
    pub async fn verdict(&mut self, question: &str) -> Result<Option<Verdict>> {
        match self {
            Self::Editor(_) => ask_terminal(question).await,
            Self::Piped { unread: Some(_), .. } => Ok(None),
            Self::Piped { lines, unread } => {
                eprintln!("{question}");
                *unread = lines.next_line().await?;
                let verdict = unread.as_deref().and_then(read_verdict);
                unread.take_if(|_| verdict.is_some());
                Ok(verdict)
            }
        }
    }
}

fn read_verdict(answer: &str) -> Option<Verdict> {
    match answer.trim_start_matches('\u{feff}').trim().to_lowercase().as_str() {
        "y" | "yes" => Some(Verdict::Approve),
        "n" | "no" => Some(Verdict::Reject),
        _ => None,
    }
}

/// Reads a verdict straight from the terminal, because a read by the line editor cannot be cancelled.
async fn ask_terminal(question: &str) -> Result<Option<Verdict>> {
    let flags = rustix::fs::OFlags::NONBLOCK | rustix::fs::OFlags::NOCTTY;
    let mut terminal =
        File::options().read(true).custom_flags(flags.bits().cast_signed()).open("/dev/stdin")?;
    let mut line = [0; 256];
    // Discard what was typed before the question, because it is no answer to it.
    while terminal.read(&mut line).is_ok_and(|bytes| bytes > 0) {}
    loop {
        eprint!("{question} ");
        let bytes = loop {
            match terminal.read(&mut line) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => tokio::time::sleep(KEY_CHECK).await,
                read => break read?,
            }
        };
        let verdict = read_verdict(&String::from_utf8_lossy(&line[..bytes]));
        if verdict.is_some() || bytes == 0 {
            return Ok(verdict);
        }
    }
}
