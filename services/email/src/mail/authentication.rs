//! This module reads the receiving server's report on who sent a mail (RFC 8601).

/// Returns whether that server's topmost header vouches for the sender's domain. The sender may have forged
/// any header below it.
pub(super) fn authenticates(
    headers: impl Iterator<Item = impl AsRef<str>>,
    server: &str,
    sender: &str,
) -> bool {
    let mut headers = headers.map(|header| clauses(header.as_ref()));
    let is_own = |id: &String| id.trim_matches('"').eq_ignore_ascii_case(server);
    let Some(clauses) = headers.find(|clauses| clauses[0].first().is_some_and(is_own)) else { return false };
    let domain = domain_of(sender);
    let passes = |words: &Vec<String>| {
        let property = |name: &str| words.iter().find_map(|word| word.strip_prefix(name));
        let proven = match words.first().map(String::as_str) {
            Some("dmarc=pass") => property("header.from="),
            Some("dkim=pass") => property("header.d=").or_else(|| property("header.i=")),
            Some("spf=pass") => property("smtp.mailfrom="),
            _ => None,
        };
        // Related domains are left to DMARC, which knows where an organisation ends.
        proven.is_some_and(|proven| domain_of(proven).eq_ignore_ascii_case(domain))
    };
    let fails = |words: &Vec<String>| words.first().is_some_and(|word| word == "dmarc=fail");
    clauses[1..].iter().any(passes) && !clauses.iter().any(fails)
}

fn domain_of(identity: &str) -> &str {
    identity.rsplit('@').next().unwrap_or_default().trim_matches('"')
}

/// Splits a header at semicolons into clauses of lower-case words, without comments. There is always at least
/// one clause.
///
/// A server quotes the sender in comments and in strings, so nothing inside those may end a word or a clause.
pub(super) fn clauses(header: &str) -> Vec<Vec<String>> {
    let (mut clauses, mut words, mut word) = (Vec::new(), Vec::new(), String::new());
    let (mut depth, mut is_quoted, mut chars) = (0_usize, false, header.chars());
    while let Some(c) = chars.next() {
        match c {
            '\\' if is_quoted || depth > 0 => {
                chars.next();
            }
            '(' if !is_quoted => depth += 1,
            ')' if depth > 0 => depth -= 1,
            _ if depth > 0 => {}
            ';' | ' ' | '\t' | '\r' | '\n' if !is_quoted => {
                words.extend((!word.is_empty()).then(|| std::mem::take(&mut word)));
                if c == ';' {
                    clauses.push(std::mem::take(&mut words));
                }
            }
            _ => {
                is_quoted ^= c == '"';
                word.push(c.to_ascii_lowercase());
            }
        }
    }
    words.extend((!word.is_empty()).then_some(word));
    clauses.push(words);
    clauses
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_servers_own_topmost_result_for_the_senders_domain_counts() {
        let pass = "mx; dmarc=pass header.from=a.test";
        for (headers, is_proven) in [
            (&[pass][..], true),
            (&["MX 1;\r\n\tDKIM=pass (good; key) header.i=@A.test header.s=x"], true),
            (&["other; none", "mx; spf=pass smtp.mailfrom=\"bounce@a.test\"; dmarc=none"], true),
            (&[], false),
            (&[""], false),
            (&["mx; none", pass], false),
            (&["mx.other; dmarc=pass header.from=a.test"], false),
            (&["mx; dmarc=pass header.from=b.test"], false),
            (&["mx; dmarc=pass"], false),
            (&["mx; dkim=pass header.d=nota.test; spf=pass smtp.helo=a.test"], false),
            (&["mx; dkim=pass header.d=b.test header.i=@a.test"], false),
            (&["mx; spf=pass smtp.mailfrom=a.test; dmarc=fail header.from=a.test"], false),
            (&["mx; spf=none (x (y) \\); dmarc=pass header.from=a.test )"], false),
            (&["mx; spf=pass smtp.mailfrom=\"x@a.test; dmarc=pass header.from=a.test \"@b.test"], false),
        ] {
            assert_eq!(authenticates(headers.iter(), "mx", "ann@a.test"), is_proven, "{headers:?}");
        }
    }
}
