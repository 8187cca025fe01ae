//! Renews a credential, and never sends one refresh token twice. A server that rotates its tokens takes a second
//! use for theft, and revokes the user's whole grant.
//!
//! A worker claims the token in the account's record before it sends it. Nobody ever takes a claim over, so if the
//! worker dies the token is lost, and the user is asked to connect again.

use everturn_contracts::tool::{Kind, Tool};
use everturn_sdk::Failure;
use everturn_secrets::{Account, AccountRecord, Claim, Credential, Grant};
use everturn_tools_contract::limits;

use super::{
    Wanted, new_secret,
    oauth::{GRANT_ENDED, TokenEndpoint, decode},
};
use crate::{
    access::{Access, Purpose},
    processor::Tools,
    secrets::from_vault,
};

/// Renews `old`, and returns whether this worker did. Either way, the caller reads the account again.
pub(super) async fn refresh(
    tools: &Tools,
    access: &Access,
    wanted: &Wanted,
    old: &Credential,
) -> Result<bool, Failure> {
    let Some(grant) = old.grant.clone() else { return Ok(false) };
    let (store, id) = (access.store.detached(), new_secret(&access.store));
    let purpose =
        Purpose { stream: access.purpose.stream.clone(), offset: access.purpose.offset, key: id.clone() };
    let tool = (access.name.as_str(), Tool::of_kind(Kind::Http));
    let own = Access::new(&store, &tools.keyring, &access.project, tool, purpose).await?;
    let record = own.vault.account(&access.project, &wanted.principal, &wanted.name);
    let client = decode(&grant.client)?;
    let endpoint = TokenEndpoint::new(tools, own, &wanted.integration, client, &grant.refresh_token).await?;

    // The work has a task of its own, so that cancelling the attempt cannot lose the new token.
    let ((done, ended), old, host) = (tokio::sync::oneshot::channel(), old.clone(), store.host().clone());
    let renewing = async move {
        let claim = Claim { id, until: host.now() + 2 * limits::OAUTH_REQUEST_TIME };
        let _unless_cancelled = done.send(spend(&record, endpoint, (&old, &grant), &claim).await);
    };
    store.host().spawn(renewing).detach();
    ended.await.unwrap_or_else(|_| Err(Failure::transient("worker_lost", "the worker is stopping")))
}

fn grant_of(account: &mut Account) -> Option<&mut Grant> {
    account.credential.as_mut()?.grant.as_mut()
}

async fn spend(
    record: &AccountRecord,
    endpoint: TokenEndpoint,
    (old, grant): (&Credential, &Grant),
    claim: &Claim,
) -> Result<bool, Failure> {
    // A write can land although its answer is lost, so the claim is recognised by its id.
    let is_held =
        |account: &mut Account| grant_of(account).is_some_and(|it| it.claim.as_ref() == Some(claim));
    let take = |account: &mut Account| {
        if account.credential.as_ref() == Some(old)
            && let Some(unclaimed) = grant_of(account)
        {
            unclaimed.claim = Some(claim.clone());
        }
        is_held(account)
    };
    if !from_vault(|| record.change(&take)).await? {
        return Ok(false);
    }
    let (left, ended) = match endpoint.refresh(old, &grant.refresh_token).await {
        Ok(new) => {
            let renew =
                |account: &mut Account| is_held(account) && account.credential.replace(new.clone()).is_some();
            return from_vault(|| record.connect(&renew)).await;
        }
        Err(failure) if failure.has_code(GRANT_ENDED) || matches!(failure, Failure::Unknown(_)) => {
            tracing::info!(%failure, "a user's token could not be refreshed, so the account must be connected again");
            (Credential { grant: None, ..old.clone() }, Ok(false))
        }
        // The server has certainly not taken the token, so it can be sent again.
        Err(failure) => (old.clone(), Err(failure)),
    };
    let release = |account: &mut Account| {
        if is_held(account) {
            account.credential = Some(left.clone());
        }
    };
    from_vault(|| record.change(&release)).await?;
    ended
}
