//! This IMAP session reads the inbox and never changes it.

use std::time::Duration;

use async_imap::{
    Authenticator, Client, Session,
    error::Error,
    types::{Fetch, UnsolicitedResponse},
};
use everturn_email_contract::{PASSWORD, Security};
use everturn_sdk::{Failure, Timestamp};
use futures::TryStreamExt;
use tokio::time::{sleep, timeout};

use crate::account::{Account, COMMAND_TIME, Socket, TRANSFER_TIME, unusable};

/// IDLE is renewed this often, which also detects a connection that has died silently.
const IDLE_TIME: Duration = Duration::from_secs(4 * 60);
/// This prevents a busy loop, because some servers announce something after every command.
const SHORTEST_WAIT: Duration = Duration::from_secs(1);
/// A server that has no IDLE is polled this often.
const POLL_GAP: Duration = Duration::from_secs(30);

pub(super) struct Mailbox {
    session: Session<Box<dyn Socket>>,
    can_idle: bool,
    validity: u32,
}

#[derive(Clone, Copy)]
pub(super) enum Section {
    Whole,
    Headers,
}

pub(super) struct Numbering {
    pub validity: u32,
    pub next_uid: u32,
}

pub(super) struct ListedMail {
    pub uid: u32,
    pub arrived_at: Timestamp,
}

impl Mailbox {
    pub async fn open(account: &Account) -> Result<(Self, Numbering), Failure> {
        let logging_in = timeout(COMMAND_TIME, log_in(account)).await;
        let mut session = logging_in.map_err(|_| broken("connecting", "no answer"))??;
        let can_idle = command("CAPABILITY", session.capabilities()).await?.has_str("IDLE");
        let status = command("EXAMINE", session.examine("INBOX")).await?;
        let validity =
            status.uid_validity.ok_or_else(|| broken("EXAMINE", "the server gave no UIDVALIDITY"))?;
        let mut mailbox = Self { session, can_idle, validity };
        let next_uid = match status.uid_next {
            Some(next_uid) => next_uid,
            None if status.exists == 0 => 1,
            None => mailbox.last_uid().await?.saturating_add(1),
        };
        Ok((mailbox, Numbering { validity, next_uid }))
    }

    /// Replaces a session that has broken.
    pub async fn reopen(&mut self, account: &Account) -> Result<(), Failure> {
        let (mailbox, _) = Self::open(account).await?;
        if mailbox.validity != self.validity {
            return Err(broken("EXAMINE", "the mailbox was renumbered"));
        }
        *self = mailbox;
        Ok(())
    }

    /// Finds the last mail's UID, for a server that gives no UIDNEXT. Few of those refuse the cheaper question.
    async fn last_uid(&mut self) -> Result<u32, Failure> {
        for uids in ["*", "1:*"] {
            if let Some(uid) =
                self.uid_fetch(uids.to_owned(), "(UID)").await?.iter().filter_map(|it| it.uid).max()
            {
                return Ok(uid);
            }
        }
        Err(broken("FETCH", "the server gave no UID"))
    }

    /// Lists the mail from this UID on, in order. It asks for no sizes, because Dovecot reads a mail to learn its size, and
    /// ends the whole listing at one that it cannot read.
    pub async fn list(&mut self, from: u32) -> Result<Vec<ListedMail>, Failure> {
        while self.session.unsolicited_responses.try_recv().is_ok() {}
        let found = self.uid_fetch(format!("{from}:*"), "(UID INTERNALDATE)").await?;
        let entry = |found: &Fetch| {
            // `*` is the last mail, even if that is before `from`.
            let uid = found.uid.filter(|uid| *uid >= from)?;
            let arrived_at = Timestamp::from_micros(found.internal_date()?.timestamp_micros());
            Some(ListedMail { uid, arrived_at })
        };
        let mut entries: Vec<_> = found.iter().filter_map(entry).collect();
        entries.sort_by_key(|entry| entry.uid);
        Ok(entries)
    }

    pub async fn size(&mut self, uid: u32) -> Result<Option<usize>, Failure> {
        let found = self.uid_fetch(uid.to_string(), "(UID RFC822.SIZE)").await?;
        Ok(found.iter().find_map(|found| found.size).map(|bytes| bytes as usize))
    }

    /// Returns `None` if the server refuses the mail, or no longer has it.
    pub async fn fetch(&mut self, uid: u32, section: Section) -> Result<Option<Vec<u8>>, Failure> {
        let is_whole = matches!(section, Section::Whole);
        let items = if is_whole { "(UID BODY.PEEK[])" } else { "(UID BODY.PEEK[HEADER])" };
        let content = if is_whole { Fetch::body } else { Fetch::header };
        let found = self.uid_fetch(uid.to_string(), items).await?;
        Ok(found.iter().find_map(content).filter(|bytes| !bytes.is_empty()).map(<[u8]>::to_vec))
    }

    /// Returns when there may be new mail.
    pub async fn wait(mut self) -> Result<Self, Failure> {
        if !self.can_idle {
            sleep(POLL_GAP).await;
            return command("NOOP", self.session.noop()).await.map(|()| self);
        }
        let (news, mut idle) = (self.session.unsolicited_responses.clone(), self.session.idle());
        let least_wait = sleep(SHORTEST_WAIT);
        command("IDLE", idle.init()).await?;
        // The server does not repeat what it has announced since the last listing.
        let mut announced = std::iter::from_fn(|| news.try_recv().ok());
        if !news.is_full() && !announced.any(|news| matches!(news, UnsolicitedResponse::Exists(_))) {
            let (waiting, _interrupt) = idle.wait();
            if let Ok(Err(error)) = timeout(IDLE_TIME, waiting).await {
                return Err(refused("IDLE", &error));
            }
        }
        least_wait.await;
        Ok(Self { session: command("IDLE", idle.done()).await?, can_idle: true, validity: self.validity })
    }

    async fn uid_fetch(&mut self, uids: String, items: &'static str) -> Result<Vec<Fetch>, Failure> {
        let fetching = async { self.session.uid_fetch(uids, items).await?.try_collect().await };
        let fetched = timeout(TRANSFER_TIME, fetching).await.map_err(|_| broken("FETCH", "no answer"))?;
        fetched.map_err(|error| refused("FETCH", &error))
    }
}

async fn log_in(account: &Account) -> Result<Session<Box<dyn Socket>>, Failure> {
    let server = account.settings.imap().map_err(unusable)?;
    let mut client = Client::new(account.dial(&server).await?);
    client.read_response().await.map_err(|error| refused("connecting", &error.into()))?;
    if server.security == Security::StartTls {
        command("STARTTLS", client.run_command_and_check_ok("STARTTLS", None)).await?;
        client = Client::new(account.encrypt(&server, client.into_inner()).await?);
    }
    let username = account.settings.username();
    let Some(token) = account.access_token().await? else {
        let password = account.connected.credential(PASSWORD).unwrap_or_default();
        return client.login(username, password).await.map_err(|(error, _)| login_refused("LOGIN", &error));
    };
    let proof = XOauth2(format!("user={username}\x01auth=Bearer {}\x01\x01", token.expose()));
    let session =
        client.authenticate("XOAUTH2", proof).await.map_err(|(error, _)| login_refused("XOAUTH2", &error));
    if session.is_err() {
        account.forget_access_token().await;
    }
    session
}

struct XOauth2(String);

impl Authenticator for XOauth2 {
    type Response = String;

    /// A second challenge describes a refusal, and its answer must be empty.
    fn process(&mut self, _: &[u8]) -> String {
        std::mem::take(&mut self.0)
    }
}

fn login_refused(command: &str, error: &Error) -> Failure {
    match error {
        Error::No(_) | Error::Bad(_) => Failure::transient(
            "login_refused",
            format!("IMAP, {command}: the server refused the username or its credentials"),
        ),
        _ => refused(command, error),
    }
}

async fn command<T>(name: &str, command: impl Future<Output = Result<T, Error>>) -> Result<T, Failure> {
    let answer = timeout(COMMAND_TIME, command).await.map_err(|_| broken(name, "no answer"))?;
    answer.map_err(|error| refused(name, &error))
}

/// Describes the error without the library's text, which quotes the server and so may repeat a password or a
/// mail.
fn refused(command: &str, error: &Error) -> Failure {
    match error {
        Error::No(_) | Error::Bad(_) => broken(command, "the server refused"),
        Error::Io(error) => broken(command, &error.kind().to_string()),
        Error::ConnectionLost => broken(command, "the connection was lost"),
        _ => broken(command, "the answer makes no sense"),
    }
}

fn broken(command: &str, cause: &str) -> Failure {
    Failure::transient("imap_broken", format!("IMAP, {command}: {cause}"))
}
