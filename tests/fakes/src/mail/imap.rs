//! As much of RFC 3501 and IDLE as a reader of one inbox needs. Each new mail is announced once.

use std::io;

use mail_parser::DateTime;
use tokio::io::{AsyncRead, AsyncWrite};

use super::{ADDRESS, FakeMail, PASSWORD, Refusal, State, Wire};

const MONTHS: [&str; 12] =
    ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];

pub(super) async fn serve(
    fake: &FakeMail,
    wire: &mut Wire<impl AsyncRead + AsyncWrite + Unpin>,
) -> io::Result<()> {
    let (validity, mut changes) = (fake.state.lock().validity, fake.changes.subscribe());
    let (mut is_known, mut announced) = (false, None);
    wire.say("* OK fake").await?;
    loop {
        let line = wire.line().await?;
        fake.state.lock().commands.push(line.clone());
        let (tag, command) = line.trim_end().split_once(' ').unwrap_or(("*", ""));
        let (verb, rest) = command.split_once(' ').unwrap_or((command, ""));
        let mut outcome = "OK Done".to_owned();
        match verb {
            "CAPABILITY" => wire.say("* CAPABILITY IMAP4rev1 IDLE").await?,
            "LOGIN" if rest == format!("{ADDRESS:?} {PASSWORD:?}") => is_known = true,
            "LOGIN" => outcome = format!("NO Not {rest}"),
            "AUTHENTICATE" if rest == "XOAUTH2" => {
                wire.say("+ ").await?;
                is_known = fake.takes_xoauth2(&wire.line().await?);
                if !is_known {
                    // Gmail describes the refusal in a challenge, and waits for an empty answer.
                    wire.say("+ eyJzdGF0dXMiOiI0MDAifQ==").await?;
                    outcome =
                        if wire.line().await? == "\r\n" { "NO Invalid credentials" } else { "BAD Not empty" }
                            .to_owned();
                }
            }
            "EXAMINE" if is_known && rest == "\"INBOX\"" => {
                let (count, first_uid) = fake.extent();
                let next = first_uid + count;
                announced = Some(count);
                wire.say(format!("* {count} EXISTS\r\n* OK [UIDVALIDITY {validity}] Valid")).await?;
                if !fake.state.lock().hides_uidnext {
                    wire.say(format!("* OK [UIDNEXT {next}] Next")).await?;
                }
            }
            "UID" if announced.is_some() && rest.starts_with("FETCH ") => {
                let answers =
                    fetch(&fake.state.lock(), &rest["FETCH ".len()..], announced.unwrap_or_default());
                match answers {
                    Ok(answers) => {
                        for answer in answers {
                            wire.say(answer).await?;
                        }
                    }
                    Err(Refusal::HangUp) => return wire.say("* BYE FETCH failed").await,
                    Err(_) => outcome = "NO Some messages could not be fetched".to_owned(),
                }
                announce(fake, wire, &mut announced).await?;
            }
            "IDLE" if announced.is_some() => {
                wire.say("+ Idling").await?;
                while fake.state.lock().validity == validity {
                    announce(fake, wire, &mut announced).await?;
                    tokio::select! {
                        biased;
                        done = wire.line() => { done?; break; }
                        _ = changes.changed() => {}
                    }
                }
            }
            _ => outcome = "BAD Not here".to_owned(),
        }
        if fake.state.lock().validity != validity {
            return wire.say("* BYE Renumbered").await;
        }
        wire.say(format!("{tag} {outcome}")).await?;
    }
}

impl FakeMail {
    pub(super) fn extent(&self) -> (usize, usize) {
        let state = self.state.lock();
        (state.inbox.len(), state.first_uid)
    }
}

async fn announce(
    fake: &FakeMail,
    wire: &mut Wire<impl AsyncRead + AsyncWrite + Unpin>,
    announced: &mut Option<usize>,
) -> io::Result<()> {
    let (count, _) = fake.extent();
    if announced.replace(count) == Some(count) { Ok(()) } else { wire.say(format!("* {count} EXISTS")).await }
}

/// Answers a FETCH. A session sees only the mail that it has been told of.
fn fetch(state: &State, request: &str, visible: usize) -> Result<Vec<Vec<u8>>, Refusal> {
    let (set, items) = request.split_once(' ').unwrap_or_default();
    let (first, is_open) = (set.trim_end_matches(":*").parse().unwrap_or(usize::MAX), set.ends_with('*'));
    let mut answers = Vec::new();
    for (index, (time, raw)) in state.inbox[..visible].iter().enumerate() {
        let uid = state.first_uid + index;
        // A range that is open always holds the last mail.
        if uid != first && !(is_open && (uid > first || index + 1 == visible)) {
            continue;
        }
        match state.refusals.get(&index) {
            Some(refusal) if items.contains("[]") => return Err(*refusal),
            Some(Refusal::Everything) if items.contains("[HEADER]") || items.contains("SIZE") => {
                return Err(Refusal::Everything);
            }
            _ => {}
        }
        let start = format!("* {} FETCH (UID {uid}", index + 1);
        let literal = |section: &str, bytes: &[u8]| {
            [format!("{start} BODY[{section}] {{{}}}\r\n", bytes.len()).as_bytes(), bytes, b")"].concat()
        };
        answers.push(if items.contains("[HEADER]") {
            let end = raw.windows(4).position(|end| end == b"\r\n\r\n").map_or(raw.len(), |at| at + 4);
            literal("HEADER", &raw[..end])
        } else if items.contains("[]") {
            literal("", raw)
        } else {
            let DateTime { year, month, day, hour, minute, second, .. } =
                DateTime::from_timestamp(time.as_micros() / 1_000_000);
            let date = format!(
                "{day:02}-{}-{year} {hour:02}:{minute:02}:{second:02} +0000",
                MONTHS[usize::from(month) - 1]
            );
            format!("{start} INTERNALDATE \"{date}\" RFC822.SIZE {})", raw.len()).into_bytes()
        });
    }
    Ok(answers)
}
