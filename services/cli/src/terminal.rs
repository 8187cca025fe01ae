//! Prints to the terminal. Text that users and models wrote must never be able to control it.

use std::{
    fmt,
    io::{ErrorKind, IsTerminal, Write},
};

use anyhow::Result;
use serde::Serialize;

/// The other end of a pipe has closed, as `head` does. That is no error.
#[derive(Debug)]
pub struct ReaderGone;

impl fmt::Display for ReaderGone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("standard output was closed")
    }
}

impl std::error::Error for ReaderGone {}

pub fn harmless(text: &str) -> String {
    let is_harmful = |character: char| character.is_control() && !matches!(character, '\n' | '\t');
    text.replace('\r', "").replace(is_harmful, "\u{fffd}")
}

/// Escapes every character that would break the line, is invisible, or changes the direction of the text.
pub fn one_line(text: &str) -> String {
    let is_hidden = |character: char| character.escape_debug().len() > 2 || character.is_control();
    let spelled = text.chars().map(|character| {
        if is_hidden(character) { character.escape_debug().to_string() } else { character.to_string() }
    });
    spelled.collect()
}

pub fn write(text: &str) -> Result<()> {
    write_bytes(text.as_bytes())
}

pub fn write_bytes(bytes: &[u8]) -> Result<()> {
    let mut out = std::io::stdout().lock();
    let written = if out.is_terminal() {
        out.write_all(harmless(&String::from_utf8_lossy(bytes)).as_bytes())
    } else {
        out.write_all(bytes)
    };
    match written.and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(ReaderGone.into()),
        other => Ok(other?),
    }
}

pub fn line(text: impl fmt::Display) -> Result<()> {
    write(&format!("{text}\n"))
}

pub fn json(value: &impl Serialize) -> Result<()> {
    // A payload keeps its writer's white space. Its line breaks are safe to replace, because they are never inside a
    // string.
    line(serde_json::to_string(value)?.replace(['\n', '\r'], " "))
}

/// Prints rows in aligned columns. The first row is the heading.
pub fn table(rows: &[impl AsRef<[String]>]) -> Result<()> {
    let width =
        |column| rows.iter().filter_map(|row| Some(row.as_ref().get::<usize>(column)?.chars().count())).max();
    let widths = Vec::from_iter((0..).map_while(width));
    rows.iter().try_for_each(|row| {
        let cells: Vec<_> = row
            .as_ref()
            .iter()
            .zip(&widths)
            .map(|(cell, width)| cell.clone() + &" ".repeat(width - cell.chars().count()))
            .collect();
        line(cells.join("  ").trim_end())
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_is_shown_on_one_line_hides_nothing() {
        assert_eq!(super::one_line("\"é日\"\n\u{202e}01\u{200b}"), r#""é日"\n\u{202e}01\u{200b}"#);
    }

    #[test]
    fn escape_sequences_are_defused_and_layout_is_kept() {
        assert_eq!(super::harmless("a\u{1b}[2J\u{9b}b\r\n\tc"), "a\u{fffd}[2J\u{fffd}b\n\tc");
    }
}
