//! Tells spaces, lines and paragraphs from where a page's glyphs stand, in whichever direction its text runs.

use pdf_extract::{MediaBox, OutputDev, OutputError, Transform};

/// These gaps are in multiples of the font's size. The first is along the line, and the others are across it.
const SPACE: f64 = 0.12;
const LINE: f64 = 0.6;
const PARAGRAPH: f64 = 1.7;

type Drawn = Result<(), OutputError>;

#[derive(Default)]
pub(super) struct Layout {
    pub text: String,
    /// Where the last glyph ended, and the size of its font.
    last: Option<(f64, f64, f64)>,
    /// The next glyph is the first of a string. Wide gaps within a string are only the style of a heading.
    begins_string: bool,
}

impl Layout {
    /// Returns whether the page has glyphs, and none of them stands for a known character.
    pub fn is_unmapped(&self) -> bool {
        self.last.is_some() && self.text.is_empty()
    }
}

impl OutputDev for Layout {
    fn output_character(&mut self, at: &Transform, width: f64, _: f64, font_size: f64, text: &str) -> Drawn {
        let size = (font_size * at.m21.hypot(at.m22)).abs();
        if let Some((x, y, last_size)) = self.last.filter(|_| self.begins_string && !self.text.is_empty()) {
            let (right, up) = (at.m31 - x, at.m32 - y);
            let unit = at.m11.hypot(at.m12) * size.max(last_size);
            let along = (right * at.m11 + up * at.m12) / unit;
            let across = ((up * at.m11 - right * at.m12) / unit).abs();
            if across > PARAGRAPH {
                self.text.push_str("\n\n");
            } else if across > LINE {
                self.text.push('\n');
            } else if !(-2.0..=SPACE).contains(&along) {
                // A short step back only places an accent, or a letter that is written from the right.
                self.text.push(' ');
            }
        }
        self.text.extend(text.chars().filter(|c| c.is_whitespace() || !c.is_control()));
        let advance = width * font_size;
        self.last = Some((at.m31 + advance * at.m11, at.m32 + advance * at.m12, size));
        self.begins_string = false;
        Ok(())
    }

    fn begin_word(&mut self) -> Drawn {
        self.begins_string = true;
        Ok(())
    }

    fn begin_page(&mut self, _: u32, _: &MediaBox, _: Option<(f64, f64, f64, f64)>) -> Drawn {
        Ok(())
    }

    fn end_page(&mut self) -> Drawn {
        Ok(())
    }

    fn end_word(&mut self) -> Drawn {
        Ok(())
    }

    fn end_line(&mut self) -> Drawn {
        Ok(())
    }
}
