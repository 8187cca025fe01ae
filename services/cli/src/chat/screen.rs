//! A reply on a terminal.

use anyhow::Result;

use crate::terminal;

/// What is printed cannot be taken back, so a new attempt is silent for as long as it says the same.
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
                // After a remark, the line that a new step begins by ending has been ended.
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
