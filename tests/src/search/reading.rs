//! Reading files of each format, and reporting those that cannot be read.

use pdf_extract::{
    Dictionary, Document, EncryptionState, EncryptionVersion, Object, Permissions, Stream, dictionary,
};
use serde_json::{Value, json};

use super::{Searchable, indexed, put_file, search};

const FOLDER: &str = "folders/mixed";
/// A page with this content repeats it until it is larger than any reader's memory.
const BOMB: &str = "% bomb";
/// This font has an encoding on which the parser panics.
const PANIC: &str = "BT /Odd 12 Tf (ab) Tj ET";

fn says(text: &str) -> String {
    format!("BT /Plain 12 Tf 14 TL 72 700 Td ({text}) Tj ET")
}

/// Makes a PDF with a page for each content stream.
fn document(pages: &[&str]) -> Document {
    let mut document = Document::with_version("1.5");
    let [tree, form] = [document.new_object_id(), document.new_object_id()];
    let plain = dictionary! {"Type" => "Font", "Subtype" => "Type1", "BaseFont" => "Helvetica"};
    let composite = |encoding: &str, to_unicode: Object| {
        let widths = vec![Object::Integer(1), Object::Integer(3), Object::Integer(500)];
        let glyphs = dictionary! {"FontDescriptor" => Dictionary::new(), "DW" => 0, "W" => widths};
        dictionary! {
            "Type" => "Font", "Subtype" => "Type0", "BaseFont" => "Any", "Encoding" => encoding,
            "DescendantFonts" => vec![Object::Dictionary(glyphs)], "ToUnicode" => to_unicode,
        }
    };
    let map = "3 beginbfchar\n<0001> <FB01>\n<0002> <0067>\n<0003> <0073>\nendbfchar\n";
    let map = document.add_object(Stream::new(Dictionary::new(), map.into()));
    // The form draws itself, and its font has the name of another font of the page.
    let resources = |font: Dictionary| {
        let fonts = dictionary! {"Plain" => font, "Odd" => composite("Runes", map.into())};
        dictionary! {"Font" => fonts, "XObject" => dictionary! {"Form" => form}}
    };
    let about =
        dictionary! {"Subtype" => "Form", "Resources" => resources(composite("Identity-H", map.into()))};
    let glyph_by_glyph = "BT /Plain 10 Tf <0001> Tj 5 0 Td <0002> Tj 5 0 Td <0003> Tj ET /Form Do";
    document.set_object(form, Stream::new(about, glyph_by_glyph.into()));

    let kids = Vec::from_iter(pages.iter().map(|&content| {
        let (padding, times) = if content == BOMB { (100_000, 10_000) } else { (0, 1) };
        let content = content.to_owned() + &" ".repeat(padding);
        let content = document.add_object(Stream::new(Dictionary::new(), content.into_bytes()));
        let page = dictionary! {"Type" => "Page", "Parent" => tree, "Contents" => vec![Object::from(content); times]};
        Object::from(document.add_object(page))
    }));
    document
        .set_object(tree, dictionary! {"Type" => "Pages", "Kids" => kids, "Resources" => resources(plain)});
    let catalogue = document.add_object(dictionary! {"Type" => "Catalog", "Pages" => tree});
    document.trailer.set("Root", catalogue);
    document.trailer.set("ID", vec![Object::string_literal("id"); 2]);
    document
}

fn saved(mut document: Document) -> Vec<u8> {
    let mut bytes = Vec::new();
    document.save_to(&mut bytes).unwrap();
    bytes
}

fn pdf(pages: &[&str]) -> Vec<u8> {
    saved(document(pages))
}

fn encrypted(text: &str, user_password: &str) -> Vec<u8> {
    let mut document = document(&[&says(text)]);
    let version = EncryptionVersion::V2 {
        document: &document,
        owner_password: "owner",
        user_password,
        key_length: 128,
        permissions: Permissions::all(),
    };
    let state = EncryptionState::try_from(version).unwrap();
    document.encrypt(&state).unwrap();
    saved(document)
}

#[tokio::test(flavor = "multi_thread")]
async fn files_of_each_format_are_found_and_a_bad_file_or_page_harms_no_other() {
    let site = Searchable::start().await;
    let (api, _service) = (site.api(), site.service().await);
    let typeset =
        "/Missing cs BT /Plain 12 Tf 14 TL 0 1 -1 0 90 90 Tm (Rhu-) Tj (barb) ' (pie) ' ET /Form Do";
    let good = [
        ("notes", "\u{feff}Apples\r\nkeep".encode_utf16().flat_map(u16::to_be_bytes).collect()),
        ("guide.MD", b"# Fruit\n## Yellow\nBananas bend.".to_vec()),
        ("page", b"<html><meta charset=latin1><h1>Caf\xe9</h1><script>apples</script>Cherries".to_vec()),
        ("empty.pdf", Vec::new()),
        ("report", pdf(&[&says("Dates"), PANIC, BOMB, "", typeset])),
        ("open.PDF", encrypted("Elderberries", "")),
    ];
    let whole = pdf(&[&says("Grapes")]);
    let bad = [
        ("bomb.pdf", pdf(&[BOMB]), "MiB of memory"),
        ("latin.txt", b"Grapes at the caf\xe9 today".to_vec(), "Latin-1"),
        ("letter.docx", b"PK\x03\x04\0\0".to_vec(), ".docx"),
        ("locked.pdf", encrypted("Grapes", "secret"), "password"),
        ("odd.pdf", pdf(&[PANIC]), "page 1 is damaged or not supported (unsupported encoding Runes)"),
        ("scan.pdf", pdf(&["0 0 9 9 re f"]), "no text"),
        ("short.pdf", whole[..whole.len() / 2].to_vec(), "truncated"),
    ];
    for (path, bytes) in bad.iter().map(|(path, bytes, _)| (*path, bytes.clone())).chain(good) {
        put_file(api, FOLDER, path, bytes).await;
    }

    let report = crate::support::until("every file to be read", async || {
        let report = indexed(api, FOLDER).await;
        (report["files"].as_u64()? + report["unreadable_files"].as_u64()? == 13).then_some(report)
    })
    .await;
    let unreadable = report["unreadable"].as_array().unwrap();
    assert_eq!(unreadable.len(), bad.len(), "{report}");
    for (file, (path, _, cause)) in unreadable.iter().zip(bad) {
        assert!(file["path"] == path && file["reason"].as_str().unwrap().contains(cause), "{file}");
    }
    for (query, wanted) in [
        ("apples", json!([["notes", null, null, "Apples\nkeep"]])),
        ("bananas", json!([["guide.MD", "Fruit > Yellow", null, "# Fruit\n## Yellow\nBananas bend."]])),
        ("cherries", json!([["page", "Café", null, "Café\n\nCherries"]])),
        ("dates", json!([["report", null, 1, "Dates"]])),
        ("rhubarb", json!([["report", null, 5, "Rhubarb\npie\n\nfigs"]])),
        ("elderberries", json!([["open.PDF", null, 1, "Elderberries"]])),
        ("grapes", json!([])),
    ] {
        let found = search(api, &format!("search?folder=mixed&query={query}")).await;
        let cited = found.iter().map(|it| json!([it["path"], it["heading"], it["page"], it["excerpt"]]));
        assert_eq!(Value::from_iter(cited), wanted);
    }
}
