//! This module removes the quoted history from a reply. Unclear cases are kept, because losing words is worse
//! than repeating them.

use crate::digest;

/// The agent's address must appear within this many lines of a copied header block.
const HEADER_LINES: usize = 3;
/// A copied header block ends within this many lines.
const LONGEST_HEADER: usize = 10;
const FINGERPRINT_DIGITS: usize = 12;
const COPY_NOTE: &str = "[A copy of your mail follows. The sender may have written inside it.]";

/// What a reply may quote.
#[derive(Clone, Copy)]
pub(crate) struct Answered<'a> {
    pub own_address: &'a str,
    /// The Message-ID of the mail that is answered. If the agent wrote that mail, it holds its [`fingerprint`].
    pub message_id: Option<&'a str>,
}

pub(super) fn trim(text: &str, answered: Answered) -> String {
    let lines: Vec<_> = text.lines().collect();
    let history = match copied_from(&lines, answered.own_address) {
        Some(copy) if !is_untouched(&lines[copy..], answered.message_id.unwrap_or_default()) => {
            return [&lines[..copy], &[COPY_NOTE], &lines[copy..]].concat().join("\n");
        }
        copy => copy.or_else(|| quoted_from(&lines, answered.own_address)),
    };
    let kept = lines[..history.unwrap_or(lines.len())].join("\n");
    if kept.trim().is_empty() { text.to_owned() } else { kept }
}

/// Returns a digest of a text's words, which survives a mail client's copy of it. It leaves out layout and the
/// targets of links, because clients rewrap the one and filters rewrite the other.
pub(crate) fn fingerprint<'a>(lines: impl IntoIterator<Item = &'a str>) -> String {
    let is_layout = |c: &char| c.is_whitespace() || "*-•<>".contains(*c);
    let pieces = lines.into_iter().flat_map(|line| line.split('<').enumerate());
    let pieces = pieces.map(|(index, piece)| match piece.split_once('>') {
        Some((target, rest))
            if index > 0 && (target.starts_with("http") || target.starts_with("mailto:")) =>
        {
            rest
        }
        _ => piece,
    });
    let letters: String = pieces.flat_map(str::chars).filter(|c| !is_layout(c)).collect();
    digest(&letters)[..FINGERPRINT_DIGITS].to_owned()
}

/// Returns whether what follows a copied header block is just what the agent wrote. Nothing marks the lines of such
/// a copy, so nothing else tells them from answers between them.
fn is_untouched(copy: &[&str], message_id: &str) -> bool {
    let Some(sent) = message_id.split('@').next().and_then(|local| local.split('.').nth(2)) else {
        return false;
    };
    let first_field = copy.iter().position(|line| line.contains(':')).unwrap_or_default();
    let is_field = |line: &&&str| line.contains(':');
    let fields = copy[first_field..].iter().take(LONGEST_HEADER).take_while(is_field).count();
    // If no blank line ends the block, the body's first lines may look like fields.
    (1..=fields).any(|skipped| fingerprint(copy[first_field + skipped..].iter().copied()) == sent)
}

/// Removes a signature, which begins with a line of two hyphens.
pub(crate) fn without_signature(text: &str) -> &str {
    ["\n-- \n", "\n--\n"]
        .iter()
        .find_map(|mark| text.split_once(mark))
        .map_or(text, |(words, _)| words.trim_end())
}

/// Finds history as Outlook writes it: unmarked, below a rule or a copy of the agent's headers.
fn copied_from(lines: &[&str], own_address: &str) -> Option<usize> {
    let own_address = own_address.to_ascii_lowercase();
    let is_own = |line: &&str| !line.starts_with('>') && line.to_ascii_lowercase().contains(&own_address);
    (0..lines.len()).find(|at| match lines[*at].trim() {
        rule if rule.starts_with("-----") || rule.starts_with("_____") => {
            lines[*at..].iter().take(HEADER_LINES).any(is_own)
        }
        line => line.starts_with("From:") && is_own(&line),
    })
}

/// Finds history as other clients write it: a final quotation, after a line that says who wrote it. Answers
/// between quotations stay.
fn quoted_from(lines: &[&str], own_address: &str) -> Option<usize> {
    let end = lines.iter().rposition(|line| line.starts_with('>'))?;
    let after = lines[end + 1..].iter().find(|line| !line.trim().is_empty());
    if after.is_some_and(|line| line.trim_end() != "--") {
        return None;
    }
    let last = lines[..end].iter().rposition(|line| !line.starts_with('>') && !line.trim().is_empty())?;
    // A long attribution is wrapped into a paragraph of two lines.
    let is_wrapped = last >= 2
        && lines[last - 2].trim().is_empty()
        && lines[last - 1].contains(|c: char| c.is_ascii_digit())
        && !lines[last].contains(|c: char| c.is_ascii_digit());
    let first = if is_wrapped { last - 1 } else { last };
    let attribution = lines[first..=last].concat();
    // A quotation of somebody else stays, because the agent may never have seen it.
    let may_be_own = if attribution.contains('@') {
        attribution.to_ascii_lowercase().contains(&own_address.to_ascii_lowercase())
    } else {
        attribution.trim_end().ends_with("wrote:")
    };
    (attribution.trim_end().ends_with(':') && may_be_own).then_some(first)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn history_goes_and_the_persons_own_words_stay() {
        let id = format!("token.1.{}@a.test", fingerprint(["old"]));
        let answered = Answered { own_address: "agent@a.test", message_id: Some(&id) };
        for history in [
            "On 1 May 2026, Agent <agent@a.test> wrote:\n> old\n>\n> > older\n",
            "On Fri, 1 May 2026 at 10:00, Agent <\nagent@a.test> wrote:\n\n> old\n\n-- \nAnn",
            "Am 01.05.2026 schrieb agent@a.test:\n> alt",
            "-----Original Message-----\nFrom: Agent <Agent@a.test>\n\nold",
            "________________________________\nVon: agent@a.test\n\nold",
        ] {
            assert_eq!(trim(&format!("Yes.\n\n{history}"), answered).trim(), "Yes.");
        }
        for whole in [
            "agent@a.test wrote:\n> Which?\nThe red.\n> When?\nNow.",
            "Is he right?\n\nOn 1 May 2026, Bob <bob@b.test> wrote:\n> It is paid.",
            "I get this:\n> no such file",
            "See below.\n-----Original Message-----\nFrom: bob@b.test\n\nforwarded",
            "agent@a.test wrote:\n> only this",
        ] {
            assert_eq!(trim(whole, answered), whole);
        }
    }
}
