//! This module hands one mail to the SMTP server.

use std::time::Duration;

use everturn_channel::Post;
use everturn_descriptor::hooks::{Health, SENDING};
use everturn_email_contract::{PASSWORD, SMTP_PASSWORD, Security};
use everturn_sdk::{Attempt, Failure, Fault};
use mail_send::{
    Credentials, Error, SmtpClient,
    smtp::{AssertReply, message::Parameters},
};
use tokio::time::timeout;

use super::Responder;
use crate::account::{Account, COMMAND_TIME, Socket, TRANSFER_TIME, unusable};

/// Servers lock an account whose password is tried too often.
const LOGIN_PAUSE: Duration = Duration::from_secs(5 * 60);

type Client = SmtpClient<Box<dyn Socket>>;

pub(super) async fn send(
    attempt: &Attempt<Responder, Post>,
    account: &Account,
    to: &str,
    mail: &[u8],
) -> Result<(), Failure> {
    let opening = timeout(COMMAND_TIME, open(account)).await;
    let mut client = match opening.map_err(|_| not_ready("connecting", &Error::Timeout)).flatten() {
        Ok(client) => client,
        Err(failure) => {
            account.report_failure(SENDING, &failure).await;
            return Err(failure);
        }
    };
    account.report(SENDING, Health::Working).await;
    let none = Parameters::default();
    client.rcpt_to(to, &none).await.map_err(|error| failure("RCPT", &error))?;
    attempt.may_act().await;
    client.timeout = TRANSFER_TIME;
    client.data(mail).await.map_err(|error| match error {
        Error::UnexpectedReply(_) => failure("DATA", &error),
        _ => Failure::Unknown(fault("DATA", &error)),
    })?;
    // The server has accepted the mail, so the result does not wait for QUIT.
    client.timeout = COMMAND_TIME;
    attempt.store().host().spawn(async move { drop(client.quit().await) }).detach();
    Ok(())
}

/// Takes a session as far as the steps that are the same for every mail.
async fn open(account: &Account) -> Result<Client, Failure> {
    let Account { settings, connected, .. } = account;
    let (server, domain) = (settings.smtp().map_err(unusable)?, settings.local_and_domain().1);
    let mut client = Client { stream: account.dial(&server).await?, timeout: COMMAND_TIME };
    let greeting = client.read().await.and_then(AssertReply::assert_positive_completion);
    greeting.map_err(|error| not_ready("connecting", &error))?;
    let mut offers = client.ehlo(domain).await.map_err(|error| not_ready("EHLO", &error))?;
    if server.security == Security::StartTls {
        let consent = client.cmd(b"STARTTLS\r\n").await.and_then(AssertReply::assert_positive_completion);
        consent.map_err(|error| not_ready("STARTTLS", &error))?;
        client.stream = account.encrypt(&server, client.stream).await?;
        offers = client.ehlo(domain).await.map_err(|error| not_ready("EHLO", &error))?;
    }
    // A relay that offers no login authorises its clients by other means.
    if offers.auth_mechanisms != 0 {
        let username = settings.smtp_username.as_deref().unwrap_or(settings.username());
        let password = connected.credential(SMTP_PASSWORD).or(connected.credential(PASSWORD));
        let token = if password.is_none() { account.access_token().await? } else { None };
        let by_token = token.as_ref().map(|token| Credentials::new_xoauth2(username, token.expose()));
        if let Some(credentials) = password.map(|password| Credentials::new(username, password)).or(by_token)
            && let Err(error) = client.authenticate(credentials, &offers).await
        {
            account.forget_access_token().await;
            return Err(Failure::Transient { fault: fault("AUTH", &error), retry_after: Some(LOGIN_PAUSE) });
        }
    }
    client
        .mail_from(&settings.address, &Parameters::default())
        .await
        .map_err(|error| failure("MAIL", &error))?;
    Ok(client)
}

/// Makes the error transient, because it is not about this mail and an operator may fix it.
fn not_ready(step: &str, error: &Error) -> Failure {
    Failure::Transient { fault: fault(step, error), retry_after: None }
}

fn failure(step: &str, error: &Error) -> Failure {
    match error {
        Error::UnexpectedReply(reply) if reply.code >= 500 => Failure::Permanent(fault(step, error)),
        _ => not_ready(step, error),
    }
}

/// Describes the error without the server's own text, which may repeat a password or an address.
fn fault(step: &str, error: &Error) -> Fault {
    let (code, cause) = match error {
        Error::UnexpectedReply(reply) | Error::AuthenticationFailed(reply) => {
            let [class, subject, detail] = reply.esc;
            ("smtp_refused", format!("the server answered {} ({class}.{subject}.{detail})", reply.code))
        }
        other => ("smtp_broken", other.to_string()),
    };
    Fault::new(code, format!("SMTP, {step}: {cause}"))
}
