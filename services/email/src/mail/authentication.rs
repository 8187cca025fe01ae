//! This module reads the receiving server's report on who sent a mail (RFC 8601).

/// The `authserv_id` of Microsoft's servers, which usually leave it out.
pub(super) const MICROSOFT: &str = "mx.microsoft.com";
/// A header that has one of these results says something about the sender.
const METHODS: [&str; 5] = ["dmarc", "dkim", "spf", "auth", "none"];

/// What one header says. Each result is a list of words, such as `spf=pass` and `smtp.mailfrom=a.test`.
pub(super) struct Report {
    server: Option<String>,
    results: Vec<Vec<String>>,
}

impl Report {
    pub fn parse(header: &str) -> Self {
        let mut results = clauses(header);
        let first = results[0].first().map_or("", |word| word.trim_matches('"'));
        let server = (!first.contains('=')).then(|| first.to_owned());
        results.drain(..usize::from(server.is_some()));
        Self { server, results }
    }

    /// Finds this server's report on the sender. `headers` come from the top down, each with its position among all
    /// the mail's headers.
    ///
    /// The sender may have forged any header below the server's own. So a lower one is read only if it directly
    /// follows the server's topmost ones, and those say nothing about the sender, as at Fastmail.
    pub fn of_server(headers: impl Iterator<Item = (usize, impl AsRef<str>)>, server: &str) -> Option<Self> {
        let server = server.to_ascii_lowercase();
        let mut reports = headers.map(|(position, header)| (position, Self::parse(header.as_ref())));
        if server == MICROSOFT {
            let (_, topmost) = reports.next()?;
            return topmost.server.as_ref().is_none_or(|name| name == MICROSOFT).then_some(topmost);
        }
        let (mut position, mut report) = reports.find(|(_, report)| report.is_by(&server))?;
        while report.is_about_other_things() {
            (position, report) =
                reports.next().filter(|(next, it)| *next == position + 1 && it.is_by(&server))?;
        }
        Some(report)
    }

    /// Returns whether the report vouches for the sender. `own_domain` is that of the mailbox.
    pub fn proves(&self, sender: &str, own_domain: &str) -> bool {
        let (local, domain) = sender.split_once('@').unwrap_or_default();
        let passes = |words: &Vec<String>| {
            let property = |name: &str| {
                words
                    .iter()
                    .find_map(|word| word.strip_prefix(name))
                    .map(|it| it.trim_matches(['"', '<', '>']))
            };
            let envelope = || property("smtp.mailfrom=").or_else(|| property("smtp.mail="));
            let proven = match words.first().map(String::as_str) {
                Some("dmarc=pass") => property("header.from="),
                Some("dkim=pass") => property("header.d=").or_else(|| property("header.i=")),
                Some("spf=pass") => envelope(),
                // A login proves one account of this server, and not the rest of its domain.
                Some("auth=pass") => {
                    let is_colleague = domain.eq_ignore_ascii_case(own_domain);
                    return match property("smtp.auth=") {
                        Some(login) if login.contains('@') => login.eq_ignore_ascii_case(sender),
                        Some(login) => is_colleague && login.eq_ignore_ascii_case(local),
                        None => is_colleague && envelope().is_some_and(|it| it.eq_ignore_ascii_case(sender)),
                    };
                }
                _ => None,
            };
            // Related domains are left to DMARC, which knows where an organisation ends.
            proven.and_then(|it| it.rsplit('@').next()).is_some_and(|it| it.eq_ignore_ascii_case(domain))
        };
        self.results.iter().any(passes) && !self.fails_dmarc()
    }

    pub fn fails_dmarc(&self) -> bool {
        self.verdicts().any(|verdict| verdict == "dmarc=fail")
    }

    fn is_by(&self, server: &str) -> bool {
        self.server.as_ref().is_some_and(|name| match server.strip_prefix('*') {
            Some(ending) if ending.starts_with('.') => name.ends_with(ending),
            _ => name == server,
        })
    }

    fn is_about_other_things(&self) -> bool {
        let is_about_sender =
            |verdict: &String| METHODS.contains(&verdict.split(['=', '/']).next().unwrap_or_default());
        self.verdicts().next().is_some() && !self.verdicts().any(is_about_sender)
    }

    fn verdicts(&self) -> impl Iterator<Item = &String> {
        self.results.iter().filter_map(|words| words.first())
    }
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
            let report = Report::of_server(headers.iter().enumerate(), "mx");
            assert_eq!(
                report.is_some_and(|it| it.proves("ann@a.test", "own.test")),
                is_proven,
                "{headers:?}"
            );
        }
    }
}
