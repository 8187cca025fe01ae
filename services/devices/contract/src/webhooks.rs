//! Declaring, resuming and deleting webhooks.

use crate::limits;
use everturn_base::{Event, Invalid, StreamId, check_id, system::DefinitionDeleted};
use everturn_contracts::tool::parse_url;
use everturn_journal::{Folded, Journal, Outcome, Stream};
use everturn_secrets::{Credentials, Error, Keyring, Plaintext, Result, Vault};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    SigningKeys, Subscription, decision,
    notification::{self, Raised},
    webhook::{Cursor, Position, Resumed, Selection, Webhook},
};

#[derive(Serialize, Deserialize, JsonSchema, ToSchema)]
#[schema(as = WebhookDeclaration)]
pub struct Declaration {
    pub url: String,
    /// The signing secret: `whsec_` followed by 24 to 64 bytes in base64. It is sealed, and can never be read back.
    #[serde(deserialize_with = "crate::unquoted")]
    #[schemars(with = "String")]
    #[schema(write_only)]
    pub secret: String,
    /// During a rotation, requests are signed with this one too.
    #[serde(default, deserialize_with = "crate::unquoted", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    #[schema(write_only)]
    pub previous_secret: Option<String>,
    /// The streams to send: an exact path, or a prefix followed by `*`. The default is the whole project.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stream: Option<String>,
    /// The event types to send, each exact or a prefix followed by `*`. The default is all types if `stream` is given,
    /// and otherwise `notification/raised`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub types: Option<Vec<String>>,
}

impl Declaration {
    pub fn check(&self) -> std::result::Result<(), Invalid> {
        parse_url("url", &self.url)?;
        if self.url.len() > limits::CONNECTION_BYTES {
            return Err(Invalid::new("url", format!("is longer than {} bytes", limits::CONNECTION_BYTES)));
        }
        SigningKeys::of(&self.secrets())?;
        self.selection().map(drop)
    }

    fn secrets(&self) -> Credentials {
        let given = [("secret", Some(&self.secret)), ("previous_secret", self.previous_secret.as_ref())];
        let sealed = |(field, secret): (&str, Option<&String>)| {
            Some((field.to_owned(), Plaintext::new(secret?.trim())))
        };
        given.into_iter().filter_map(sealed).collect()
    }

    fn selection(&self) -> std::result::Result<Selection, Invalid> {
        let otherwise = if self.stream.is_some() { "*" } else { Raised::TYPE };
        let types = self.types.clone().unwrap_or_else(|| vec![otherwise.to_owned()]);
        if !(1..=limits::WEBHOOK_TYPES).contains(&types.len()) {
            return Err(Invalid::new("types", format!("must have 1 to {} items", limits::WEBHOOK_TYPES)));
        }
        for (index, pattern) in types.iter().enumerate() {
            let field = format!("types[{index}]");
            check_id(&field, pattern)?;
            check_star(&field, pattern)?;
        }
        // Under `app/`, a client can give any event a notification's type.
        let everywhere =
            if self.types.is_some() { "*".to_owned() } else { format!("{}/*", notification::KIND) };
        let stream = self.stream.as_ref().unwrap_or(&everywhere).trim_start_matches('/');
        check_star("stream", stream)?;
        // Parsing normalises the pattern as a stream's path. A bare prefix such as `app*` has no kind, so one is added
        // for the parser.
        let kind = if stream.ends_with('*') { "any/" } else { "" };
        let parsed = StreamId::parse("any", &format!("{kind}{stream}"))
            .map_err(|invalid| Invalid::new("stream", invalid.reason))?;
        Ok(Selection { stream: parsed.path().split_off(kind.len()), types })
    }
}

fn check_star(field: &str, pattern: &str) -> std::result::Result<(), Invalid> {
    if pattern.strip_suffix('*').unwrap_or(pattern).contains('*') {
        Err(Invalid::new(field, "may hold `*` only at its end"))
    } else {
        Ok(())
    }
}

/// Reads and changes the webhooks of one project. It is cheap to create.
pub struct Webhooks<'a> {
    journal: &'a Journal,
    project: &'a str,
    vault: Vault,
}

fn holder(name: &str) -> String {
    format!("webhook:{name}")
}

impl<'a> Webhooks<'a> {
    pub fn new(journal: &'a Journal, keyring: &Keyring, project: &'a str) -> Self {
        Self { journal, project, vault: Vault::new(journal, keyring) }
    }

    pub fn stream(&self, name: &str) -> Result<Stream> {
        check_id("name", name)?;
        Ok(self.journal.definition::<Webhook>(self.project, name)?)
    }

    /// Declares a webhook, and makes a new revision only if something differs. The secrets are sealed first, so that a
    /// single append then switches everything to the new revision.
    pub async fn put(&self, name: &str, declared: &Declaration) -> Result<()> {
        declared.check()?;
        let (stream, selection, secrets) = (self.stream(name)?, declared.selection()?, declared.secrets());
        loop {
            let Folded { offset: head, state, .. } = Subscription::read(&stream).await?;
            let alike =
                state.webhook.as_ref().filter(|it| it.url == declared.url && it.selection == selection);
            if let Some(alike) = alike {
                match self.vault.open_credentials(self.project, &holder(name), &alike.seal).await {
                    Ok(Some(stored)) if stored == secrets => return Ok(()),
                    Ok(_) | Err(Error::UnknownKey(_) | Error::Damaged(_)) => {}
                    Err(error) => return Err(error),
                }
            }
            stream.check_room(0).await?;
            let start = self.end_of_journal().await?;
            let seal = self.vault.seal_credentials(self.project, &holder(name), &secrets).await?;
            let webhook = Webhook { url: declared.url.clone(), selection: selection.clone(), seal, start };
            if self
                .vault
                .supersede(&stream, &holder(name), decision(head, &webhook)?, Some(&webhook.seal))
                .await?
            {
                return Ok(());
            }
            self.vault.erase_credentials(self.project, &holder(name), &webhook.seal).await?;
        }
    }

    async fn end_of_journal(&self) -> Result<Position> {
        let time = self.journal.host().now();
        let cursor = |sequence| Cursor { sequence, time, ..Cursor::default() };
        let cursors = self.journal.shard_heads().await?.into_iter().map(|head| cursor(head.get())).collect();
        Ok(Position { era: self.journal.layout().era.get(), cursors, former: Vec::new() })
    }

    /// Resumes a stalled webhook. It does nothing to one that is not stalled.
    pub async fn resume(&self, name: &str, skip: bool) -> Result<()> {
        let stream = self.stream(name)?;
        loop {
            let Folded { offset: head, state, .. } = Subscription::read(&stream).await?;
            let resumption = decision(head, &Resumed { skip })?;
            if state.stall.is_none() || matches!(stream.append(resumption).await?, Outcome::Committed(_)) {
                return Ok(());
            }
        }
    }

    /// Deletes a webhook. This needs no secret key, and is safe to repeat.
    pub async fn delete(&self, name: &str) -> Result<()> {
        let stream = self.stream(name)?;
        loop {
            let Folded { offset: head, state, .. } = Subscription::read(&stream).await?;
            let is_gone = state.webhook.is_none()
                && self.vault.credential_seals(self.project, &holder(name)).await.is_empty();
            let deletion = decision(head, &DefinitionDeleted {})?;
            if is_gone || self.vault.supersede(&stream, &holder(name), deletion, None).await? {
                return Ok(());
            }
        }
    }

    pub async fn keys(&self, name: &str, webhook: &Webhook) -> Result<SigningKeys> {
        let secrets = self.vault.open_credentials(self.project, &holder(name), &webhook.seal).await?;
        Ok(SigningKeys::of(&secrets.ok_or_else(|| Error::NotFound(holder(name)))?)?)
    }
}
