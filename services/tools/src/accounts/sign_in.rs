//! Takes the steps of connecting an account that a gateway asks for.

use everturn_contracts::{
    conversation::Principal,
    tool::{Kind, Tool},
};
use everturn_sdk::{Failure, FairPool, Fault, Store};
use everturn_secrets::{Account, SignIn, Vault};
use everturn_tools_contract::{
    accounts::{Answer, LINK_CLOSED, Question, Step, TOPIC},
    limits,
};
use serde_json::json;

use super::{
    integration, new_secret,
    oauth::{self, Pending},
    page,
    transport::OAUTH_FAILED,
};
use crate::{
    access::{Access, Purpose},
    processor::Tools,
    secrets::from_vault,
};

/// This many steps run at once. They are shared fairly, so one project's stalled server holds up no other's users.
const STEPS_AT_ONCE: u64 = 64;
const QUESTIONS_AT_ONCE: usize = 4096;

/// Answers the gateways' questions until the future is dropped.
pub(crate) async fn serve_sign_ins(tools: &Tools, store: &Store) {
    let slots = &FairPool::new(STEPS_AT_ONCE);
    let answering = store.answer_questions(TOPIC, QUESTIONS_AT_ONCE, |question| async move {
        let answer: Answer = match serde_json::from_slice(&question) {
            Ok(Question { project, step }) => {
                let steps = Steps { tools, store, vault: Vault::new(store.raw(), &tools.keyring), project };
                let taking = async {
                    let _slot = slots.acquire(&steps.project, 1).await;
                    Box::pin(steps.take(step)).await
                };
                let late = |_| Failure::permanent(OAUTH_FAILED, "the service did not answer in time");
                let taken =
                    tokio::time::timeout(limits::SIGN_IN_STEP_TIME, taking).await.map_err(late).flatten();
                taken.map_err(|failure| Fault::new(failure.fault().map_or("", |it| &it.code), &failure))
            }
            Err(_) => Err(Fault::new("invalid_request", "the gateway's question is unreadable")),
        };
        json!(answer).to_string().into_bytes()
    });
    answering.await;
}

fn closed() -> Failure {
    Failure::permanent(LINK_CLOSED, "this link has been used, or has expired")
}

struct Steps<'a> {
    tools: &'a Tools,
    store: &'a Store,
    vault: Vault,
    project: String,
}

impl Steps<'_> {
    async fn take(&self, step: Step) -> Result<String, Failure> {
        match step {
            Step::OpenLink { principal, integration } => self.open_link(&principal, &integration).await,
            Step::BeginSignIn { link, browser } => self.begin(&link, &browser).await,
            Step::FinishSignIn { state, browser, code, issuer } => {
                self.finish(&state, &browser, &code, issuer.as_deref()).await.map(|()| String::new())
            }
        }
    }

    async fn open_link(&self, principal: &Principal, name: &str) -> Result<String, Failure> {
        if let Some(url) = integration(self.store, &self.project, name).await?.connect_url {
            return Ok(url);
        }
        let record = self.vault.account(&self.project, principal, name);
        let (new, expires_at) = (new_secret(self.store), self.store.host().now() + limits::LINK_LIFE);
        let secret = from_vault(|| record.change(|account| account.open_link(&new, expires_at))).await?;
        Ok(page(self.tools, &self.project, &record.token(&secret)))
    }

    async fn begin(&self, link: &str, browser: &str) -> Result<String, Failure> {
        let found = from_vault(|| self.vault.account_at(&self.project, link)).await?;
        let (record, account, secret) =
            found.filter(|(_, account, secret)| account.has_link(secret)).ok_or_else(closed)?;
        let (name, state) = (&account.integration, new_secret(self.store));
        let integration = integration(self.store, &self.project, name).await?;
        let redirect_uri = page(self.tools, &self.project, &format!("callback/{name}"));
        let access = self.access(name).await?;
        let (url, pending) =
            oauth::begin(self.tools, access, integration, (&redirect_uri, &record.token(&state))).await?;
        let details = json!(pending);
        if details.to_string().len() > limits::SECRET_BYTES {
            return Err(Failure::permanent(OAUTH_FAILED, "the authorization server's metadata is too large"));
        }
        let sign_in = SignIn { state, browser: browser.to_owned(), details };
        let remember = |account: &mut Account| {
            let is_open = account.has_link(secret);
            if let Some(link) = account.link.as_mut().filter(|_| is_open) {
                link.sign_in = Some(sign_in.clone());
            }
            is_open
        };
        if from_vault(|| record.change(&remember)).await? { Ok(url.into()) } else { Err(closed()) }
    }

    async fn finish(
        &self,
        state: &str,
        browser: &str,
        code: &str,
        issuer: Option<&str>,
    ) -> Result<(), Failure> {
        let found = from_vault(|| self.vault.account_at(&self.project, state)).await?;
        let (record, account, state) = found.ok_or_else(closed)?;
        // The sign-in is taken out before its code is sent, so that a repeated callback cannot send it again.
        let take = |account: &mut Account| {
            let is_begun = account.has_sign_in(state, browser);
            let link = account.link.as_mut().filter(|_| is_begun)?;
            Some((link.secret.clone(), link.sign_in.take()?))
        };
        let (link, sign_in) = from_vault(|| record.change(&take)).await?.ok_or_else(closed)?;
        let pending: Pending = oauth::decode(&sign_in.details)?;
        let access = self.access(&account.integration).await?;
        let credential = pending.finish(self.tools, access, code, issuer).await?;
        if from_vault(|| record.put(&credential, Some(&link))).await? { Ok(()) } else { Err(closed()) }
    }

    async fn access(&self, name: &str) -> Result<Access, Failure> {
        let purpose =
            Purpose { stream: format!("integrations/{name}"), offset: 0, key: new_secret(self.store) };
        Access::new(
            self.store,
            &self.tools.keyring,
            &self.project,
            (name, Tool::of_kind(Kind::Http)),
            purpose,
        )
        .await
    }
}
