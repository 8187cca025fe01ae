//! HTML as text. The library is given only words and `<br>`, since it drops links' addresses, joins words
//! around a tag, and misses the end of some comments.

use mail_parser::decoders::html::html_to_text;

const BLOCKS: &[&str] = &["p", "div", "li", "tr", "hr", "h1", "h2", "h3", "h4", "pre"];
const HREF: &str = "href=";

/// Quotations get the `>` that they would have in a text, and a link's address follows its words.
pub(super) fn to_text(html: &str) -> String {
    let (mut text, mut stretch, mut depth) = (String::new(), String::new(), 0_usize);
    let mut flush = |stretch: &mut String, depth: usize| {
        for line in html_to_text(&std::mem::take(stretch)).trim().lines() {
            text.extend([if depth > 0 { "> " } else { "" }, line.trim(), "\n"]);
        }
    };
    let html = without_comments(html);
    // The open link's address, and where its words begin.
    let mut link: Option<(&str, usize)> = None;
    let mut pieces = html.split('<');
    stretch.extend(pieces.next());
    for piece in pieces {
        if !piece.starts_with(|c: char| c.is_ascii_alphabetic() || "/!?".contains(c)) {
            stretch.extend(["&lt;", piece]);
            continue;
        }
        let (tag, after) = piece.split_once('>').unwrap_or((piece, ""));
        let name = tag.split_whitespace().next().unwrap_or_default().trim_end_matches('/');
        match name.to_ascii_lowercase().as_str() {
            "style" | "script" | "title" => continue,
            name @ ("blockquote" | "/blockquote") => {
                flush(&mut stretch, depth);
                depth = if name == "blockquote" { depth + 1 } else { depth.saturating_sub(1) };
            }
            name if name == "br" || BLOCKS.contains(&name.trim_start_matches('/')) => {
                let end = stretch.trim_end().len();
                stretch.truncate(end);
                if name == "br" || !stretch.ends_with("<br>") {
                    stretch += "<br>";
                }
            }
            "a" => link = web_address(tag).map(|address| (address, stretch.len())),
            "/a" => {
                if let Some((address, start)) = link.take()
                    && stretch.get(start..).map(str::trim) != Some(address)
                {
                    stretch.extend([" &lt;", address, "&gt;"]);
                }
            }
            "/td" | "/th" => stretch.push(' '),
            _ => {}
        }
        stretch += after;
    }
    flush(&mut stretch, depth);
    text
}

fn without_comments(html: &str) -> String {
    let (mut kept, mut rest) = (String::new(), html);
    while let Some(at) = rest.find("<!--") {
        kept += &rest[..at];
        rest = rest[at..].split_once("-->").map_or("", |(_, after)| after);
    }
    kept + rest
}

fn web_address(tag: &str) -> Option<&str> {
    let at = tag.to_ascii_lowercase().find(HREF)?;
    let value = tag[at + HREF.len()..].trim_start_matches(['"', '\'', ' ']);
    let address = value.split(|c: char| c == '"' || c.is_whitespace()).next()?.trim_end_matches('\'');
    address.get(..4)?.eq_ignore_ascii_case("http").then_some(address)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_word_or_address_is_lost_and_no_style_is_read() {
        for (html, text) in [
            (
                "See <A class=x HREF=\"https://a.test/?a=1&amp;b=2\">this</A>.",
                "See this <https://a.test/?a=1&b=2>.",
            ),
            ("<a href='https://a.test'>https://a.test</a>", "https://a.test"),
            ("<a href=\"mailto:ann@a.test\">Ann</a>", "Ann"),
            ("<p><b>Do</b> not pay</p><p>if 1 < 2</p>", "Do not pay\nif 1 < 2"),
            ("one<!----> two<!-- <br> ---> three", "one two three"),
            ("<title>x</title><style type=\"text/css\">a > b {}</style>one", "one"),
        ] {
            assert_eq!(to_text(html).trim_end(), text, "{html}");
        }
    }
}
