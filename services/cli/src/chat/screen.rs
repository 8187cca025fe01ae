//! A reply on a terminal.

use anyhow::Result;

use crate::terminal;

/// Prints a reply as it streams. Printed text cannot be taken back, so a new attempt prints nothing for as long as it
/// repeats that text.
#[derive(Default)]
pub struct Screen {
    pub text: String,
    printed: String,
    /// The cursor is after some text, and not at the start of a line.
    is_mid_line: bool,
}

impl Screen {
    /// Makes room for a remark on standard error.
    pub fn end_line(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_mid_line) { terminal::write("\n") } else { Ok(()) }
    }

    pub fn show(&mut self, is_final: bool) -> Result<()> {
        if self.printed.starts_with(&self.text) && !is_final {
            return Ok(());
        }
        match self.text.strip_prefix(&self.printed) {
            Some("") => {}
            Some(new) => {
                // A new step begins with a line break. Leave that out if a remark has already ended the line.
                terminal::write(
                    new.strip_prefix('\n')
                        .filter(|_| !self.is_mid_line && !self.printed.is_empty())
                        .unwrap_or(new),
                )?;
                self.is_mid_line = true;
            }
            None => {
                self.end_line()?;
                eprintln!(
                    "[that reply was cut off{}]",
                    if self.text.is_empty() { "" } else { "; this one replaces it" }
                );
                terminal::write(&self.text)?;
                self.is_mid_line = !self.text.is_empty();
            }
        }
        self.printed.clone_from(&self.text);
        if is_final { self.end_line() } else { Ok(()) }
    }
}
