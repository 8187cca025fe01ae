//! Stores users' accounts. One sealed record holds all that is known of one user's account in one service, so a
//! single compare-and-set settles every race between gateways and workers.

use std::time::Duration;

use aws_lc_rs::{
    constant_time::verify_slices_are_equal,
    digest::{SHA256, digest},
};
use everturn_base::{Author, Invalid, StreamId, Timestamp};
use everturn_broker::KeyEntry;
use everturn_contracts::{
    account::{Connected, Integration},
    conversation::Principal,
    limits,
};
use everturn_journal::{Append, NewEvent, about_to_write, escape};
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Error, Result, Vault, records::Label};

const AUTHOR: &str = "accounts";
const WHAT: &str = "a user's account";
const DIGEST_BYTES: usize = 16;
/// How long calls wait for a credential that is being stored, in case the process that stores it has died.
const STORING_TIME: Duration = Duration::from_secs(10);

/// One user's account in one service. None of these types can be printed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub principal: Principal,
    pub integration: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credential: Option<Credential>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<Link>,
    /// The calls that are parked until a credential is stored.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waiters: Vec<Waiter>,
    /// The waiters are being woken, and a credential follows by this time. No call may park meanwhile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub storing_until: Option<Timestamp>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Credential {
    pub value: String,
    /// The integration's origins when the account was connected. A later revision cannot send it elsewhere.
    pub origins: Vec<String>,
    pub connected_at: Timestamp,
    /// The value is about to expire from this time on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renew_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grant: Option<Grant>,
}

/// The means to renew a credential that came from OAuth.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    /// The OAuth client and its server, which only the tools domain reads.
    pub client: Value,
    pub refresh_token: String,
    /// It is set before the refresh token is sent. Only its holder ever clears it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<Claim>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub id: String,
    /// Others wait for the new token until this time, and then take the refresh token for lost.
    pub until: Timestamp,
}

/// The right to connect the account once.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub secret: String,
    pub expires_at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sign_in: Option<SignIn>,
}

/// An OAuth sign-in that a browser has begun at a link.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SignIn {
    pub state: String,
    /// The cookie of the browser that began it. No other browser may finish it.
    pub browser: String,
    /// What the tools domain needs to finish it, such as the PKCE verifier.
    pub details: Value,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Waiter {
    pub conversation: StreamId,
    pub incarnation: u64,
    pub call: u64,
    pub expires_at: Timestamp,
}

impl Credential {
    /// Makes a credential that is valid for the integration's present origins.
    pub fn new(value: &str, integration: &Integration, now: Timestamp) -> std::result::Result<Self, Invalid> {
        let value = value.trim();
        if !(1..=limits::SECRET_BYTES).contains(&value.len()) || value.contains(char::is_control) {
            let reason = format!("must be one line of 1 to {} bytes", limits::SECRET_BYTES);
            return Err(Invalid::new("value", reason));
        }
        let origins = integration.allowed_origins()?;
        Ok(Self { value: value.to_owned(), origins, connected_at: now, renew_at: None, grant: None })
    }
}

fn is_same(one: &str, other: &str) -> bool {
    verify_slices_are_equal(one.as_bytes(), other.as_bytes()).is_ok()
}

impl Account {
    fn blank(principal: Principal, integration: String) -> Self {
        Self {
            principal,
            integration,
            credential: None,
            link: None,
            waiters: Vec::new(),
            storing_until: None,
        }
    }

    /// Returns the open link's secret, and keeps it open until `expires_at`. If there is none, it opens one with
    /// `new_secret`. Calls that wait together thus show one link.
    pub fn open_link(&mut self, new_secret: &str, expires_at: Timestamp) -> String {
        let link = self.link.get_or_insert_with(|| Link {
            secret: new_secret.to_owned(),
            expires_at,
            sign_in: None,
        });
        link.expires_at = link.expires_at.max(expires_at);
        link.secret.clone()
    }

    pub fn has_link(&self, secret: &str) -> bool {
        self.link.as_ref().is_some_and(|link| is_same(&link.secret, secret))
    }

    /// Returns whether this browser has begun a sign-in with this state, and has not finished it.
    pub fn has_sign_in(&self, state: &str, browser: &str) -> bool {
        let sign_in = self.link.as_ref().and_then(|link| link.sign_in.as_ref());
        sign_in.is_some_and(|sign_in| is_same(&sign_in.state, state) && is_same(&sign_in.browser, browser))
    }

    fn drop_expired(&mut self, now: Timestamp) {
        self.link.take_if(|link| link.expires_at <= now);
        self.storing_until.take_if(|until| *until <= now);
        self.waiters.retain(|waiter| waiter.expires_at > now);
    }

    fn is_claimed(&self) -> bool {
        self.credential.as_ref().and_then(|credential| credential.grant.as_ref()?.claim.as_ref()).is_some()
    }

    /// Returns when nothing will be left of an account that has no credential.
    fn lapses_at(&self) -> Option<Timestamp> {
        let waits = self.waiters.iter().map(|waiter| waiter.expires_at);
        waits
            .chain(self.link.as_ref().map(|link| link.expires_at))
            .max()
            .filter(|_| self.credential.is_none())
    }

    /// Returns for how long the record is kept. Users who never connect must not use up the project's share.
    fn life(&self, now: Timestamp) -> Option<Duration> {
        self.lapses_at().map(|time| Duration::from_secs(time.since(now).as_secs() + 2))
    }

    fn is_empty(&self) -> bool {
        self.credential.is_none() && self.link.is_none() && self.waiters.is_empty()
    }
}

/// Returns for how long a value of the bucket is kept, if it is an account that lapses.
pub(crate) fn life_of(key: &str, value: &[u8], now: Timestamp) -> Option<Duration> {
    key.split('.').nth(1).filter(|kind| *kind == "account")?;
    serde_json::from_slice::<Account>(value).ok()?.life(now)
}

/// The place where one account is stored, whether or not it exists.
#[derive(Clone)]
pub struct AccountRecord {
    vault: Vault,
    project: String,
    /// The digests of the user, the tenant and the integration. Links hold it, so it must reveal none of them.
    locator: String,
    blank: Account,
}

fn digest_of(project: &str, part: Option<&str>) -> String {
    hex::encode(&digest(&SHA256, json!([project, part]).to_string().as_bytes()).as_ref()[..DIGEST_BYTES])
}

fn user_locator(project: &str, Principal { tenant, user }: &Principal) -> String {
    format!("{}.{}", digest_of(project, Some(user)), digest_of(project, tenant.as_deref()))
}

fn key_of(project: &str, locator: &str) -> String {
    format!("{}.account.{locator}", escape(project))
}

impl Vault {
    pub fn account(&self, project: &str, principal: &Principal, integration: &str) -> AccountRecord {
        AccountRecord {
            vault: self.clone(),
            project: project.to_owned(),
            locator: format!(
                "{}.{}",
                user_locator(project, principal),
                digest_of(project, Some(integration))
            ),
            blank: Account::blank(principal.clone(), integration.to_owned()),
        }
    }

    /// Finds the account that a [token](AccountRecord::token) names, and returns it with the token's secret, which
    /// the caller must check. It writes nothing, so anyone may be allowed to call it.
    pub async fn account_at<'a>(
        &self,
        project: &str,
        token: &'a str,
    ) -> Result<Option<(AccountRecord, Account, &'a str)>> {
        let Some((locator, secret)) = token.rsplit_once('.') else { return Ok(None) };
        let is_digest = |part: &str| part.len() == 2 * DIGEST_BYTES && hex::decode(part).is_ok();
        if locator.split('.').count() != 3 || !locator.split('.').all(is_digest) {
            return Ok(None);
        }
        everturn_base::check_id("project", project)?;
        let found = self.read_account(&self.journal.secrets().get(&key_of(project, locator)).await?)?;
        Ok(found.map(|account| {
            (self.account(project, &account.principal, &account.integration), account, secret)
        }))
    }

    /// Returns a user's accounts, in the order of their integrations' names.
    pub async fn accounts_of(&self, project: &str, principal: &Principal) -> Result<Vec<Account>> {
        let mut accounts = Vec::new();
        for key in self.keys(key_of(project, &format!("{}.*", user_locator(project, principal)))).await {
            accounts.extend(self.read_account(&self.journal.secrets().get(&key).await?)?);
        }
        accounts.sort_by(|one, other| one.integration.cmp(&other.integration));
        Ok(accounts)
    }

    /// Returns the principal of each readable account whose user has this id, under any tenant.
    pub async fn account_holders(&self, project: &str, user: &str) -> Result<Vec<Principal>> {
        let mut holders = Vec::new();
        for key in self.keys(key_of(project, &format!("{}.*.*", digest_of(project, Some(user))))).await {
            let account = self.read_account(&self.journal.secrets().get(&key).await?);
            holders.extend(account.ok().flatten().map(|account| account.principal));
        }
        Ok(holders)
    }

    /// Erases a user's accounts and links, except those that are known to have been connected after `until`. Returns
    /// how many it erased. It needs no key, and is safe to repeat.
    pub async fn erase_accounts(
        &self,
        project: &str,
        principal: &Principal,
        until: Timestamp,
    ) -> Result<usize> {
        let mut erased = 0;
        for key in self.keys(key_of(project, &format!("{}.*", user_locator(project, principal)))).await {
            let account = self.read_account(&self.journal.secrets().get(&key).await?).ok().flatten();
            if account.and_then(|account| account.credential).is_none_or(|it| it.connected_at <= until) {
                self.erase(&key, u64::MAX).await?;
                erased += 1;
            }
        }
        Ok(erased)
    }

    fn read_account(&self, entry: &KeyEntry) -> Result<Option<Account>> {
        if entry.value.is_none() {
            return Ok(None);
        }
        let (_, bytes) = self.unseal(WHAT, entry)?;
        let mut account: Account =
            serde_json::from_slice(&bytes).map_err(|_| Error::Damaged(WHAT.to_owned()))?;
        account.drop_expired(self.journal.host().now());
        Ok(Some(account))
    }
}

impl AccountRecord {
    /// Joins a secret, which must hold no dot, to the means of finding this account again.
    pub fn token(&self, secret: &str) -> String {
        format!("{}.{secret}", self.locator)
    }

    /// Returns the account as it is now. One that was never stored is empty.
    pub async fn read(&self) -> Result<Account> {
        Ok(self.load().await?.1)
    }

    /// Changes the account, and returns what `edit` does. `edit` runs again whenever another write comes first.
    pub async fn change<T>(&self, edit: impl Fn(&mut Account) -> T) -> Result<T> {
        loop {
            let (entry, before) = self.load().await?;
            let mut after = before.clone();
            let answer = edit(&mut after);
            if after == before || self.store(&entry, &before, &after).await? {
                return Ok(answer);
            }
        }
    }

    /// Stores the credential that `edit` sets, unless that returns `false`, and lets the waiting calls go on.
    ///
    /// The calls are woken first, and wait for the credential. If this process dies in between, they find none and
    /// park again. So no crash leaves a call parked beside a credential that it could use.
    pub async fn connect(&self, edit: impl Fn(&mut Account) -> bool) -> Result<bool> {
        let mut woken = Vec::new();
        loop {
            let (entry, before) = self.load().await?;
            let mut after = Account { waiters: Vec::new(), storing_until: None, ..before.clone() };
            if !edit(&mut after) {
                return Ok(false);
            }
            if before.waiters.iter().all(|waiter| woken.contains(waiter)) {
                if self.store(&entry, &before, &after).await? {
                    return Ok(true);
                }
                continue;
            }
            let storing_until = Some(self.vault.journal.host().now() + STORING_TIME);
            if self.store(&entry, &before, &Account { storing_until, ..before.clone() }).await? {
                try_join_all(before.waiters.iter().map(|waiter| self.wake(waiter))).await?;
                woken = before.waiters;
            }
        }
    }

    /// Stores a credential, and closes the open link. With `link`, it does so only if that is the link's secret.
    pub async fn put(&self, credential: &Credential, link: Option<&str>) -> Result<bool> {
        self.connect(|account| {
            let is_allowed = link.is_none_or(|secret| account.has_link(secret));
            (account.credential, account.link) = (Some(credential.clone()), None);
            is_allowed
        })
        .await
    }

    /// Erases the credential. Calls that wait for a new one go on waiting. It is safe to repeat.
    pub async fn disconnect(&self) -> Result<()> {
        match self.change(|account| account.credential = None).await {
            Err(Error::NoKey | Error::UnknownKey(_) | Error::Damaged(_)) => {
                self.vault.erase(&key_of(&self.project, &self.locator), u64::MAX).await
            }
            other => other,
        }
    }

    async fn load(&self) -> Result<(KeyEntry, Account)> {
        let entry = self.vault.journal.secrets().get(&key_of(&self.project, &self.locator)).await?;
        let account = self.vault.read_account(&entry)?.unwrap_or_else(|| self.blank.clone());
        Ok((entry, account))
    }

    /// Returns `false` if another write came first.
    async fn store(&self, entry: &KeyEntry, before: &Account, after: &Account) -> Result<bool> {
        let (journal, bucket) = (&self.vault.journal, self.vault.journal.secrets());
        if after.is_empty() {
            about_to_write().await?;
            let delete = || bucket.delete(&entry.key, entry.revision);
            return match journal.write_even_if_full(bucket.log(), delete).await {
                Err(everturn_broker::Error::Conflict) => Ok(false),
                deleted => Ok(deleted.map(|_| true)?),
            };
        }
        let value = json!(after).to_string();
        let old_bytes = if entry.value.is_some() { json!(before).to_string().len() } else { 0 };
        // A refresh is never refused, because its new token would be lost.
        let is_limited = value.len() > old_bytes && !before.is_claimed() && !after.is_claimed();
        let _room = if is_limited {
            Some(journal.reserve_sealed(&self.project, value.len() - old_bytes, false).await?)
        } else {
            None
        };
        let life = after.life(journal.host().now());
        self.vault.replace_for(entry, Label::default(), value.as_bytes(), life).await
    }

    async fn wake(&self, Waiter { conversation, incarnation, call, .. }: &Waiter) -> Result<()> {
        let event = NewEvent::new(Author::Service(AUTHOR.to_owned()), &Connected { call: *call })?;
        let append = Append { incarnation: Some(*incarnation), ..Append::of([event]) };
        match self.vault.journal.stream(conversation).append(append).await {
            // One damaged conversation must not keep the user from connecting.
            Ok(_) | Err(everturn_journal::Error::Damaged(_)) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}
