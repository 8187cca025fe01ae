//! This module converts a mail's HTML to text with `html2text`, within limits on time and memory.

mod filter;

use std::time::{Duration, Instant};

use html2text::{Element, Handle};
use html5ever::local_name;

use self::filter::{Budget, Filter};

/// Ordinary mail takes milliseconds.
const LONGEST_PARSE: Duration = Duration::from_secs(2);
/// Lines are this wide so that none is wrapped.
const WIDTH: usize = 1 << 30;

/// Converts the HTML parts of one mail, which share its limits.
pub(super) struct Converter {
    budget: Budget,
    deadline: Instant,
    /// Some of the HTML was left out.
    pub is_cut: bool,
}

impl Converter {
    pub fn new() -> Self {
        Self::with_time_limit(LONGEST_PARSE)
    }

    fn with_time_limit(limit: Duration) -> Self {
        Self { budget: Budget::new(), deadline: Instant::now() + limit, is_cut: false }
    }

    /// Quotations get the `>` that they would have in plain text, and a web link's URL follows its words.
    pub fn convert(&mut self, html: &str) -> String {
        let filter = Filter::new(&self.budget);
        let may_go_on = || !self.budget.is_spent() && Instant::now() < self.deadline;
        let is_whole = everturn_html::read(html, |piece| filter.take(piece), may_go_on);
        let dom = filter.into_dom();
        keep_text_between_items(&dom.document);

        let config = html2text::config::plain_no_decorate();
        let text = config.dom_to_render_tree(&dom).and_then(|tree| config.render_to_string(tree, WIDTH));
        self.is_cut |= !is_whole || text.is_err();
        text.unwrap_or_default().lines().flat_map(|line| [line.trim_end(), "\n"]).collect()
    }
}

/// `html2text` drops whatever is in a numbered list but outside its items, and mail clients put nested lists
/// there. This moves such nodes into the item before them, or in front of the list.
fn keep_text_between_items(parent: &Handle) {
    let has_name = |node: &Handle, wanted| matches!(&node.data, Element { name, .. } if name.local == wanted);
    for child in parent.children.take() {
        keep_text_between_items(&child);
        if has_name(&child, local_name!("ol")) {
            let mut items: Vec<Handle> = Vec::new();
            for node in child.children.take() {
                if has_name(&node, local_name!("li")) {
                    items.push(node);
                } else {
                    items.last().unwrap_or(parent).children.borrow_mut().push(node);
                }
            }
            child.children.replace(items);
        }
        parent.children.borrow_mut().push(child);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With this limit, a slow machine cannot change a test's result.
    const AMPLE: Duration = Duration::from_secs(60 * 60);

    fn convert(html: &str) -> (String, bool) {
        let mut converter = Converter::with_time_limit(AMPLE);
        (converter.convert(html).trim().to_owned(), converter.is_cut)
    }

    #[test]
    fn no_word_or_address_is_lost_and_no_style_is_read() {
        for (html, text) in [
            (
                "See <A class=x HREF=\"https://a.test/?a=1&amp;b=2\">this</A>.",
                "See this <https://a.test/?a=1&b=2>.",
            ),
            ("<a href='https://a.test'>https://a.test</a>", "https://a.test"),
            (
                "<a href=https://a.test>one <a href=https://b.test>two",
                "one <https://a.test> two <https://b.test>",
            ),
            ("<a href=\"mailto:ann@a.test\">Ann</a>", "Ann"),
            ("<p><b>Do</b> not pay</p><p>if 1 < 2</p>", "Do not pay\n\nif 1 < 2"),
            ("one<!----> two<!-- <br> ---> three", "one two three"),
            ("<title>x</title><style type=\"text/css\">a > b {}</style>one", "one"),
            ("one<script>if (a <b) { '<p>' }</script><title>x</title> two", "one two"),
            ("one<hr>two", "one\ntwo"),
            ("<pre>a\n  b</pre>", "a\n  b"),
            ("<blockquote>a<blockquote>b</blockquote></blockquote>c", "> a\n>\n> > b\n\nc"),
        ] {
            assert_eq!(convert(html), (text.to_owned(), false), "{html}");
        }
    }

    #[test]
    fn every_part_of_a_list_or_a_table_is_read() {
        for (html, text) in [
            ("<ul><li>a<li>b</ul>", "* a\n* b"),
            ("<ol start=3>first<li>a</li><ol><li>b</ol><li>c</ol>", "first\n3. a\n   1. b\n4. c"),
            ("<ol start=9223372036854775807><li>a<li>b</ol>", "1. a\n2. b"),
            ("<dl><div><dt>a<dd>b</div></dl>", "a\nb"),
            (
                "<table><caption>Bill</caption><tr><td colspan=999999999999>Tea<td>2<tfoot><tr><th>Sum<td>2</table>",
                "Bill\nTea 2\nSum 2",
            ),
        ] {
            assert_eq!(convert(html), (text.to_owned(), false), "{html}");
        }
    }

    #[test]
    fn a_long_paragraph_is_not_wrapped_and_an_inline_image_costs_no_text() {
        let words = "día ".repeat(2000);
        let html = format!("<img src=\"data:image/png;base64,{}\">{words}", "A".repeat(2 << 20));
        assert_eq!(convert(&html), (words.trim().to_owned(), false));
    }

    #[test]
    fn deep_nesting_is_flattened_and_loses_no_word() {
        for tag in ["<div>", "<blockquote>", "<ol><li>", "<b>", "<table><tr><td>", "<div></li>"] {
            let (text, is_cut) = convert(&format!("first {} last", tag.repeat(2000)));
            assert!(text.starts_with("first") && text.ends_with("last") && !is_cut, "{tag}");
            assert!(text.len() < 1000, "{tag}: {} bytes", text.len());
        }
    }

    #[test]
    fn huge_html_is_cut_and_its_beginning_is_kept() {
        for rest in ["<p>x".repeat(1_000_000), "word ".repeat(1_000_000)] {
            let (text, is_cut) = convert(&format!("first {rest} last"));
            assert!(text.starts_with("first") && !text.ends_with("last") && is_cut);
            assert!(text.len() < 2 << 20, "{} bytes", text.len());
        }
    }

    #[test]
    fn a_tag_with_a_million_attributes_is_cut_off_by_the_time_limit() {
        let attributes: String = (0..1_000_000).map(|number| format!(" a{number}")).collect();
        let html = format!("first <p{attributes}> last");
        let mut converter = Converter::new();
        assert_eq!(converter.convert(&html).trim(), "first");
        assert!(converter.is_cut);
    }

    #[test]
    fn the_parts_of_one_mail_share_its_limits() {
        let mut converter = Converter::with_time_limit(AMPLE);
        converter.convert(&"word ".repeat(1_000_000));
        assert_eq!(converter.convert("more"), "");
    }
}
