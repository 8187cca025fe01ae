//! Undoes what typesetting has done to words: ligatures, and breaks at the ends of lines.

use std::collections::HashSet;

use unicode_normalization::UnicodeNormalization;

const SOFT_HYPHEN: char = '\u{ad}';
const HYPHENS: [char; 3] = ['-', '\u{2010}', SOFT_HYPHEN];

#[derive(Default)]
pub(super) struct Words {
    /// The words that the document has so far written with a hyphen within a line, in lower case.
    compounds: HashSet<String>,
}

impl Words {
    pub fn mend(&mut self, page: &str) -> String {
        let page = spelled_out(page);
        let words = page.split(|c: char| !c.is_alphabetic() && c != '-');
        self.compounds
            .extend(words.filter(|word| word.trim_matches('-').contains('-')).map(str::to_lowercase));

        let (mut text, mut gap) = (String::new(), "");
        for line in page.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")) {
            if line.is_empty() {
                gap = "\n\n";
                continue;
            }
            match text.strip_suffix(HYPHENS).filter(|before| before.ends_with(char::is_alphabetic)) {
                Some(before) if self.is_one_word(before, &line) => text.truncate(before.len()),
                Some(_) if gap == "\n" => {}
                _ if gap == "\n" && text.ends_with(is_unspaced) && line.starts_with(is_unspaced) => {}
                _ => text.push_str(gap),
            }
            text.push_str(&line);
            gap = "\n";
        }
        text.trim_start().replace(SOFT_HYPHEN, "")
    }

    /// Returns whether the hyphen between two lines is there only because the line ended.
    fn is_one_word(&self, before: &str, after: &str) -> bool {
        // A word is looked at only so far, since a page may be one endless word.
        const LETTERS: usize = 64;
        let is_letter = |c: &char| c.is_alphabetic() || *c == '-';
        let first = Vec::from_iter(before.chars().rev().take(LETTERS).take_while(is_letter));
        let whole = first.into_iter().rev().chain(['-']).chain(after.chars().take_while(is_letter));
        after.starts_with(char::is_lowercase)
            && !self.compounds.contains(&String::from_iter(whole).to_lowercase())
    }
}

/// Replaces ligatures, the positional forms of Arabic, and the radicals that fonts confuse with ideographs.
fn spelled_out(page: &str) -> String {
    let mut text = String::with_capacity(page.len());
    for character in page.chars() {
        if matches!(character, '\u{2f00}'..='\u{2fdf}' | '\u{fb00}'..='\u{fdff}' | '\u{fe70}'..='\u{fefc}') {
            text.extend(std::iter::once(character).nfkc());
        } else {
            text.push(character);
        }
    }
    text
}

/// Returns whether a character is Chinese or Japanese, whose lines break within words and with no hyphen.
fn is_unspaced(character: char) -> bool {
    matches!(character, '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn broken_words_are_joined_and_real_hyphens_stay() {
        let mut words = Words::default();
        for (page, text) in [
            (
                " The o\u{fb03}ce  re- \nfunds inter\u{ad}\n\nnational fares",
                "The office refunds international fares",
            ),
            ("A Part-time job", "A Part-time job"),
            (
                "part-\ntime, COVID-\n19, Anglo-\nSaxon, 1 -\nb\n\n\nEnd",
                "part-time, COVID-19, Anglo-Saxon, 1 -\nb\n\nEnd",
            ),
            ("事務\n所の\u{2f08}", "事務所の人"),
        ] {
            assert_eq!(words.mend(page), text);
        }
    }
}
