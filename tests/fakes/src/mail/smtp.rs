//! Submission, with the order of commands and the limits of RFC 5321. It offers no 8BITMIME.

use std::io;

use base64::{Engine, prelude::BASE64_STANDARD};
use tokio::io::{AsyncRead, AsyncWrite};

use super::{ADDRESS, FakeMail, Fault, PASSWORD, Sent, Wire};

const COMMAND_BYTES: usize = 512;
const LINE_BYTES: usize = 1000;
const MAIL_BYTES: usize = 10 << 20;

pub(super) async fn serve(
    fake: &FakeMail,
    wire: &mut Wire<impl AsyncRead + AsyncWrite + Unpin>,
) -> io::Result<()> {
    let login = format!("PLAIN {}", BASE64_STANDARD.encode(format!("\0{ADDRESS}\0{PASSWORD}")));
    let (mut is_greeted, mut is_known, mut recipients) = (false, false, None::<Vec<String>>);
    wire.say("220 fake ESMTP").await?;
    loop {
        let line = wire.line().await?;
        fake.state.lock().commands.push(line.clone());
        let (verb, rest) = line.trim_end().split_once(' ').unwrap_or((line.trim_end(), ""));
        let answer = match (verb, &mut recipients) {
            _ if !is_sound(&line, COMMAND_BYTES) => "500 5.5.2 Bad line".to_owned(),
            ("QUIT", _) => return wire.say("221 Bye").await,
            ("EHLO", _) => {
                is_greeted = true;
                format!("250-fake\r\n250-SIZE {MAIL_BYTES}\r\n250 AUTH PLAIN XOAUTH2")
            }
            ("AUTH", None)
                if is_greeted
                    && (rest == login
                        || rest.strip_prefix("XOAUTH2 ").is_some_and(|it| fake.takes_xoauth2(it))) =>
            {
                is_known = true;
                "235 2.7.0 Welcome".to_owned()
            }
            // Some real servers repeat the credentials that they were sent.
            ("AUTH", None) if is_greeted => format!("535 5.7.8 Not {rest}"),
            ("MAIL", None) if !is_known => "530 5.7.0 Log in first".to_owned(),
            ("MAIL", None) if rest == format!("FROM:<{ADDRESS}>") => {
                recipients = Some(Vec::new());
                "250 OK".to_owned()
            }
            ("MAIL", None) => "553 5.7.1 Not your address".to_owned(),
            ("RCPT", Some(recipients)) => match rest.strip_prefix("TO:<").and_then(|to| to.strip_suffix('>'))
            {
                Some(to) if to.contains('@') && !to.contains([' ', '<', '>']) => {
                    recipients.push(to.to_owned());
                    "250 OK".to_owned()
                }
                _ => "501 5.1.3 Bad address".to_owned(),
            },
            ("DATA", Some(named)) if !named.is_empty() => {
                take(fake, wire, recipients.take().unwrap_or_default()).await?
            }
            ("AUTH" | "MAIL" | "RCPT" | "DATA", _) => "503 5.5.1 Out of order".to_owned(),
            _ => "502 5.5.1 Not offered".to_owned(),
        };
        wire.say(answer).await?;
    }
}

async fn take(
    fake: &FakeMail,
    wire: &mut Wire<impl AsyncRead + AsyncWrite + Unpin>,
    recipients: Vec<String>,
) -> io::Result<String> {
    wire.say("354 Go on").await?;
    let (mut raw, mut is_well_formed) = (String::new(), true);
    loop {
        let line = wire.line().await?;
        if line == ".\r\n" {
            break;
        }
        is_well_formed &= is_sound(&line, LINE_BYTES);
        raw += line.strip_prefix('.').unwrap_or(&line);
    }
    let mail = Sent { recipients, raw };
    let fault = fake.state.lock().faults.pop_front();
    match fault {
        _ if mail.raw.len() > MAIL_BYTES => return Ok("552 5.3.4 Too large".to_owned()),
        _ if !is_well_formed || mail.header("From").is_empty() || mail.header("Date").is_empty() => {
            return Ok("550 5.6.0 Malformed".to_owned());
        }
        Some(Fault::Refuse(code)) => return Ok(format!("{code} No")),
        _ => fake.state.lock().sent.push(mail),
    }
    if fault.is_some() {
        wire.line().await?;
    }
    Ok("250 Taken".to_owned())
}

fn is_sound(line: &str, most: usize) -> bool {
    line.len() <= most
        && line.is_ascii()
        && line.strip_suffix("\r\n").is_some_and(|text| !text.contains(['\r', '\0']))
}
