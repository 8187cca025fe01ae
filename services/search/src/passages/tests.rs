//! The formats other than PDF. The integration tests read PDFs, because that takes the service's own program.

use everturn_search_contract::limits::{HEADING_BYTES, PASSAGE_BYTES};

use super::*;

/// Returns each passage after its heading.
fn read(path: &str, bytes: impl AsRef<[u8]>) -> Result<Vec<String>, String> {
    let show = |passage: Passage| format!("[{}] {}", passage.heading.unwrap_or_default(), passage.text);
    Ok(read_text(&format::extension(path), bytes.as_ref())?.into_iter().map(show).collect())
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

const MARKDOWN: &str = "---\ntitle: Café\n---\n# Leave\n\n## For *new* `parents` {#p}\n\n| a | b |\n| - | - |\n\n\
    ```sh\n# a comment\n```\n\n---\n## Empty\n---\n\nPay\n===\n> # Quoted";
const HTML: &str = "<!-- saved --><!DOCTYPE html><title>Q&amp;A</title><style>p {}</style><h1>Q&amp;A</h1>\n\
    <h2>Café <svg><title>icon</title></svg>hours<a>¶</a></h2><script>if (a <b) '<h1>'</script>\
    <p>O<b>pen</b>\n da&shy;ily<p><img alt=Map><template><h1>Unused</h1></template>\
    <table><tr><td><p>Tea<td><p>2<tr><th>Sum<td>2</table><h2>Code</h2><pre>a\n  b</pre><ul><li>x<li>y";

#[test]
fn markdown_and_html_are_cut_at_their_headings_however_they_were_saved() {
    let markdown = [
        "[] ---\ntitle: Café\n---",
        "[Leave > For new parents] # Leave\n\n## For *new* `parents` {#p}\n\n| a | b |\n| - | - |\n\n\
         ```sh\n# a comment\n```\n\n---",
        "[Leave > Empty] ## Empty\n---",
        "[Pay] Pay\n===\n> # Quoted",
    ];
    let html = [
        "[Q&A > Café hours] Q&A\n\nQ&A\n\nCafé hours¶\n\nOpen daily\n\nMap\n\nTea | 2\nSum | 2",
        "[Q&A > Code] Code\n\na\n  b\n\nx\ny",
    ];
    for (path, text, passages) in [
        ("a.b/Leave.MD", MARKDOWN, &markdown[..]),
        ("faq.HTM", HTML, &html[..]),
        ("v1.2/faq", HTML, &html[..]),
        ("notes.txt", "<html>\n# é\n", &["[] <html>\n# é"][..]),
        ("empty.pdf", "", &[][..]),
        ("blank.html", " \n", &[][..]),
    ] {
        let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        for bytes in [text.into(), text.replace('\n', "\r").into_bytes(), utf16(&marked), marked.into_bytes()]
        {
            assert_eq!(read(path, bytes).unwrap(), passages, "{path}");
        }
    }
}

#[test]
fn a_page_is_read_in_the_character_set_that_it_declares() {
    for (bytes, text) in [
        (&b"<html><meta charset='ISO-8859-1'>caf\xe9"[..], "[] café"),
        (
            b"<html><META HTTP-EQUIV=Content-Type CONTENT='text/html; Charset=Shift_JIS'>\x93\xfa\x96\x7b",
            "[] 日本",
        ),
        (b"<html><meta charset=iso-2022-jp>\x1b$BF|K\\\x1b(B", "[] 日本"),
        (b"<html><meta charset=latin1>caf\xc3\xa9", "[] café"),
    ] {
        assert_eq!(read("page", bytes).unwrap(), [text]);
    }
}

#[test]
fn a_file_that_is_not_text_gets_a_short_reason_that_names_the_cause() {
    let long_charset = [&b"<meta charset="[..], &[b'x'; 2000], b">\xe9 "].concat();
    for (path, bytes, cause) in [
        ("a.txt", &b"one\ncaf\xe9 two"[..], "Line 2 is not UTF-8, and may be Latin-1"),
        ("a.html", b"<p>caf\xe9 two", "Latin-1"),
        ("a.md", b"caf\xc3", "truncated"),
        ("a.txt", &utf16("no mark"), "UTF-16 with no byte order mark"),
        ("a.txt", b"\xff\xfea\0b", "claims to be UTF-16LE"),
        ("a.docx", b"PK\x03\x04\x14\0\0\0", ".docx"),
        ("a.doc", b"{\\rtf1 text}", "RTF"),
        ("a", b"\x7fELF\x02\0\0\0", "binary"),
        ("a.pdf", b"\0\0\0\0", "does not begin as one"),
        ("a.html", &long_charset, "declares the character set"),
    ] {
        let reason = read(path, bytes).unwrap_err();
        assert!(reason.contains(cause) && reason.len() < 300, "{reason}");
    }
}

#[test]
fn long_markdown_keeps_its_headings_and_all_its_text() {
    let section = |number| format!("# S{number}\n\n```\n{}```\n\n", "# code\n".repeat(100));
    let text = String::from_iter((0..300).map(section));
    let wanted = Vec::from_iter((0..300).map(|number| format!("[S{number}] {}", section(number).trim())));
    assert!(read("long.md", text).unwrap() == wanted);
}

#[test]
fn hostile_markup_costs_bounded_memory_and_loses_no_word() {
    let long = "é ".repeat(200);
    for (extension, middle) in [
        ("md", format!("\n# {long}\n## {}\n{}", &long[..210], "### a\n".repeat(20_000))),
        ("md", ">".repeat(100_000)),
        ("md", "[*a ".repeat(20_000)),
        ("html", format!("<h1>{long}{}", "<h2>a".repeat(20_000))),
        ("html", "<div><b><table><td colspan=999999999>".repeat(2000)),
    ] {
        let text = format!("first {middle} last");
        let passages = read_text(extension, text.as_bytes()).unwrap();
        assert!(passages[0].text.starts_with("first") && passages.last().unwrap().text.ends_with("last"));
        let heading_bytes = |passage: &Passage| passage.heading.as_ref().map_or(0, String::len);
        assert!(
            passages.iter().all(|it| it.text.len() <= PASSAGE_BYTES && heading_bytes(it) <= HEADING_BYTES)
        );
        let bytes: usize = passages.iter().map(|it| size_of::<Passage>() + heading_bytes(it)).sum();
        assert!(bytes < 300_000 + 3 * text.len(), "{bytes}");
    }
    let attributes = String::from_iter((0..200_000).map(|number| format!(" a{number}")));
    let stopped = html::read(&format!("<p{attributes}>"), &mut Outline::default(), Duration::from_millis(50));
    assert!(stopped.unwrap_err().contains("to parse"));
}
