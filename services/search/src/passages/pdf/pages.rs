//! Opens a PDF, and hands `pdf-extract` one page at a time, reduced to its text.
//!
//! Given a page as it is, that crate unpacks images and parses them as text, panics on many colours, ignores the
//! operators `'` and `"`, and confuses a form's fonts with the page's.

use std::iter::successors;

use anyhow::{Result, anyhow};
use pdf_extract::{
    Dictionary, Document, Object, ObjectId, OutputDev, Stream,
    content::{Content, Operation},
    dictionary, output_doc,
};

use crate::passages::{QUOTED_BYTES, one_line};

/// The deepest nesting of forms, and of the tree of pages.
const DEEPEST_NESTING: usize = 32;
/// Widths are spelled out for this many glyphs of a range. Longer ranges are of ideographs, which have the default.
const RANGE_GLYPHS: i64 = 1024;
/// A whole PDF has its end marker within this many bytes of its end.
const TRAILER_BYTES: usize = 1024;

pub(super) struct Pages {
    document: Document,
    ids: Vec<ObjectId>,
    /// The one page that the document's catalogue now leads to, and its content.
    shown: [ObjectId; 2],
}

impl Pages {
    /// Opens a file, or returns a sentence that says why it cannot be read. An empty password is tried.
    pub fn open(bytes: &[u8]) -> Result<Self, String> {
        let unreadable = |cause: &str| {
            let trailer = &bytes[bytes.len().saturating_sub(TRAILER_BYTES)..];
            if trailer.windows(5).any(|part| part == b"%%EOF") {
                format!("It is a damaged PDF ({}).", one_line(cause, QUOTED_BYTES))
            } else {
                "It is a truncated PDF, whose end is missing.".to_owned()
            }
        };
        let mut document = Document::load_mem(bytes).map_err(|error| unreadable(&error.to_string()))?;
        if document.trailer.has(b"Encrypt") {
            return Err("It needs a password; save a copy that opens without one.".to_owned());
        }
        // Collecting would reserve room for as many pages as the file claims to have.
        let mut ids = Vec::new();
        document.page_iter().for_each(|id| ids.push(id));
        if ids.is_empty() {
            return Err(unreadable("no page is found"));
        }
        let shown = [document.new_object_id(), document.new_object_id()];
        let tree = document.add_object(dictionary! {"Kids" => vec![Object::Reference(shown[0])]});
        let catalogue = document.add_object(dictionary! {"Pages" => tree});
        document.trailer.set("Root", catalogue);
        Ok(Self { document, ids, shown })
    }

    pub fn count(&self) -> usize {
        self.ids.len()
    }

    pub fn draw(&mut self, index: usize, output: &mut dyn OutputDev) -> Result<()> {
        let (document, id) = (&self.document, self.ids[index]);
        let resources = successors(document.get_dictionary(id).ok(), |node| child(document, node, b"Parent"))
            .take(DEEPEST_NESTING)
            .find_map(|node| child(document, node, b"Resources"));
        let mut text = Text { document, operations: Vec::new(), fonts: Dictionary::new(), forms: Vec::new() };
        text.add(&document.get_page_content(id)?, resources.unwrap_or(&Dictionary::new()))?;
        let Text { operations, fonts, .. } = text;

        let [page_id, content_id] = self.shown;
        let page = dictionary! {
            "Type" => "Page",
            "MediaBox" => vec![Object::Integer(0); 4],
            "Resources" => dictionary! {"Font" => fonts},
            "Contents" => content_id,
        };
        self.document.set_object(page_id, page);
        let content = Content { operations }.encode()?;
        self.document.set_object(content_id, Stream::new(Dictionary::new(), content));
        output_doc(&self.document, output).map_err(|error| anyhow!("{error}"))
    }
}

fn child<'a>(document: &'a Document, parent: &'a Dictionary, key: &[u8]) -> Option<&'a Dictionary> {
    parent.get_deref(key, document).and_then(Object::as_dict).ok()
}

/// The operations that place a page's text, including those of its forms, and the fonts that they name.
struct Text<'a> {
    document: &'a Document,
    operations: Vec<Operation>,
    fonts: Dictionary,
    /// The forms that are being drawn, outermost first.
    forms: Vec<ObjectId>,
}

impl Text<'_> {
    fn add(&mut self, content: &[u8], resources: &Dictionary) -> Result<()> {
        let document = self.document;
        let resource = |kind: &[u8], name: &[u8]| child(document, resources, kind)?.get(name).ok();
        for Operation { operator, operands } in Content::decode(content)?.operations {
            match (operator.as_str(), &operands[..]) {
                ("BT" | "ET" | "q" | "Q" | "cm" | "Tm" | "Td" | "TD" | "T*" | "Tj" | "TJ", _)
                | ("Tc" | "Tw" | "Tz" | "TL" | "Ts", _) => self.push(&operator, operands),
                ("'" | "\"", [.., string]) => {
                    self.push("T*", Vec::new());
                    self.push("Tj", vec![string.clone()]);
                }
                ("Tf", [Object::Name(name), size]) => {
                    if let Some(font) = resource(b"Font", name) {
                        let name = self.add_font(name, font)?;
                        self.push("Tf", vec![name, size.clone()]);
                    }
                }
                ("Do", [Object::Name(name)]) => {
                    if let Some(Object::Reference(id)) = resource(b"XObject", name) {
                        self.add_form(*id, resources)?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn push(&mut self, operator: &str, operands: Vec<Object>) {
        self.operations.push(Operation::new(operator, operands));
    }

    /// Returns a name for a font that no other font on the page has.
    fn add_font(&mut self, name: &[u8], font: &Object) -> Result<Object> {
        let (id, font) = self.document.dereference(font)?;
        let name = match id {
            Some((number, _)) => format!("F{number}"),
            None => format!("In{}-{}", self.forms.last().map_or(0, |form| form.0), hex::encode(name)),
        };
        if !self.fonts.has(name.as_bytes()) {
            let mut font = font.as_dict()?.clone();
            if let Some(descendant) = descendant_with_listed_widths(self.document, &font) {
                font.set("DescendantFonts", vec![Object::Dictionary(descendant)]);
            }
            self.fonts.set(name.as_str(), font);
        }
        Ok(Object::Name(name.into_bytes()))
    }

    fn add_form(&mut self, id: ObjectId, outer_resources: &Dictionary) -> Result<()> {
        let document = self.document;
        let Ok(form) = document.get_object(id).and_then(Object::as_stream) else { return Ok(()) };
        let is_form = form.dict.get(b"Subtype").and_then(Object::as_name).is_ok_and(|name| name == b"Form");
        if !is_form || self.forms.contains(&id) || self.forms.len() == DEEPEST_NESTING {
            return Ok(());
        }
        self.forms.push(id);
        self.push("q", Vec::new());
        if let Ok(matrix) = form.dict.get(b"Matrix").and_then(Object::as_array) {
            self.push("cm", matrix.clone());
        }
        let resources = child(document, &form.dict, b"Resources").unwrap_or(outer_resources);
        self.add(&form.get_plain_content()?, resources)?;
        self.push("Q", Vec::new());
        self.forms.pop();
        Ok(())
    }
}

/// Returns a composite font's glyphs, with each range of widths spelled out. `pdf-extract` misreads those ranges, and
/// wrong widths put spaces into the words of a page that a browser has printed.
fn descendant_with_listed_widths(document: &Document, font: &Dictionary) -> Option<Dictionary> {
    let descendants = font.get_deref(b"DescendantFonts", document).ok()?.as_array().ok()?;
    let mut descendant = document.dereference(descendants.first()?).ok()?.1.as_dict().ok()?.clone();
    if let Ok(width) = descendant.get(b"DW").and_then(Object::as_float) {
        descendant.set("DW", width.round() as i64);
    }
    let written = descendant.get_deref(b"W", document).and_then(Object::as_array).ok();
    let (mut rest, mut widths) = (written.map_or(&[][..], Vec::as_slice), Vec::new());
    loop {
        rest = match rest {
            [Object::Integer(first), Object::Integer(last), width, after @ ..] => {
                let glyphs = last.saturating_sub(*first).clamp(0, RANGE_GLYPHS) as usize + 1;
                widths.extend([Object::Integer(*first), Object::Array(vec![width.clone(); glyphs])]);
                after
            }
            [first, list, after @ ..] => {
                widths.extend([first.clone(), list.clone()]);
                after
            }
            _ => break,
        };
    }
    descendant.set("W", widths);
    Some(descendant)
}
