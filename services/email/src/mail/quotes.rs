//! This module removes the quoted history from a reply. Unclear cases are kept, because losing words is worse
//! than repeating them.

/// The agent's address must appear within this many lines of a copied header block.
const HEADER_LINES: usize = 3;

pub(super) fn trim(text: &str, own_address: &str) -> String {
    let lines: Vec<_> = text.lines().collect();
    let history = copied_from(&lines, own_address).or_else(|| quoted_from(&lines, own_address));
    let kept = lines[..history.unwrap_or(lines.len())].join("\n");
    if kept.trim().is_empty() { text.to_owned() } else { kept }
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
        for history in [
            "On 1 May 2026, Agent <agent@a.test> wrote:\n> old\n>\n> > older\n",
            "On Fri, 1 May 2026 at 10:00, Agent <\nagent@a.test> wrote:\n\n> old\n\n-- \nAnn",
            "Am 01.05.2026 schrieb agent@a.test:\n> alt",
            "-----Original Message-----\nFrom: Agent <Agent@a.test>\n\nold",
            "________________________________\nVon: agent@a.test\n\nalt",
        ] {
            assert_eq!(trim(&format!("Yes.\n\n{history}"), "agent@a.test").trim(), "Yes.");
        }
        for whole in [
            "agent@a.test wrote:\n> Which?\nThe red.\n> When?\nNow.",
            "Is he right?\n\nOn 1 May 2026, Bob <bob@b.test> wrote:\n> It is paid.",
            "I get this:\n> no such file",
            "See below.\n-----Original Message-----\nFrom: bob@b.test\n\nforwarded",
            "agent@a.test wrote:\n> only this",
        ] {
            assert_eq!(trim(whole, "agent@a.test"), whole);
        }
    }
}
