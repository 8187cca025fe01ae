//! This module converts Markdown to Telegram's HTML.

use everturn_channel::markdown::{self, Dialect, Part, Style};

const MESSAGE_UNITS: usize = 4096;

struct Html;

pub(crate) fn split(markdown: &str) -> Vec<Part> {
    markdown::split(markdown, &Html)
}

pub(crate) fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// Counts the markup as well as the text. Telegram's stated limit is on the text, but it has an undocumented
/// one on markup.
pub(crate) fn fits(html: &str) -> bool {
    html.encode_utf16().count() <= MESSAGE_UNITS
}

impl Dialect for Html {
    fn wrap(&self, style: &Style, inner: &str) -> String {
        match style {
            Style::Bold => format!("<b>{inner}</b>"),
            Style::Italic => format!("<i>{inner}</i>"),
            Style::Strike => format!("<s>{inner}</s>"),
            Style::Code => format!("<code>{inner}</code>"),
            Style::CodeBlock(language) if language.is_empty() => format!("<pre>{inner}</pre>"),
            Style::CodeBlock(language) => {
                format!("<pre><code class=\"language-{language}\">{inner}</code></pre>")
            }
            Style::Quote => format!("<blockquote>{inner}</blockquote>"),
            Style::Link(url) => format!("<a href=\"{}\">{inner}</a>", escape(url).replace('"', "&quot;")),
        }
    }

    fn escape(&self, text: &str, _: bool) -> String {
        escape(text)
    }

    fn fits(&self, part: &Part) -> bool {
        fits(&part.markup)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markdown_becomes_html_and_the_models_own_markup_stays_text() {
        for (markdown, html) in [
            ("# Hi\n\n**a** *b* ~~c~~ `d<e`", "<b>Hi</b>\n\n<b>a</b> <i>b</i> <s>c</s> <code>d&lt;e</code>"),
            ("1 <b>2</b> &amp;lt; a_b_c", "1 &lt;b&gt;2&lt;/b&gt; &amp;lt; a_b_c"),
            ("[Ann](tg://user?id=1)", "Ann (tg://user?id=1)"),
            ("[x](https://e.com/?a=\"&b)", "<a href=\"https://e.com/?a=&quot;&amp;b\">x</a>"),
            ("> one\n> two", "<blockquote>one\ntwo</blockquote>"),
            ("```rs\"x\n</pre>\n```", "<pre><code class=\"language-rs\">&lt;/pre&gt;</code></pre>"),
        ] {
            assert_eq!(split(markdown).into_iter().map(|part| part.markup).collect::<Vec<_>>(), [html]);
        }
    }
}
