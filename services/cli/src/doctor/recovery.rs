//! Checks the sealing keys, and whether tokens are held after a restore.

use everturn_journal::Journal;
use everturn_projects_contract::token::TokenHold;
use everturn_secrets::{KeyReport, Keyring};
use reqwest::Method;

use super::{Finding, PATIENCE, Status};
use crate::{
    fleet::Source,
    keys::{self, names},
};

const KEYS: &str = "keys";
const TOKENS: &str = "tokens";

pub(super) async fn examine(source: &Source, keyring: &Keyring) -> Vec<Finding> {
    let direct = async |journal: &Journal| Ok(TokenHold::of(journal).await?);
    let (report, hold) = tokio::join!(
        tokio::time::timeout(PATIENCE, keys::report(source, keyring)),
        tokio::time::timeout(PATIENCE, source.ask(Method::GET, "tokens/hold", direct)),
    );
    let unknown = |check, error: anyhow::Error| {
        Finding::new(check, Status::Unknown, format!("{error:#}"), "run `everturn doctor` again")
    };
    let keys = match report.map_err(anyhow::Error::from).flatten() {
        Ok(report) => judge(&report),
        Err(error) => unknown(KEYS, error),
    };
    let tokens = match hold.map_err(anyhow::Error::from).flatten() {
        Ok(TokenHold { held_since: None }) => None,
        Ok(TokenHold { held_since: Some(time) }) => Some(Finding::new(
            TOKENS,
            Status::Warning,
            format!("those from before the restore of {time} are refused"),
            "run `everturn erasures apply`, and then `everturn tokens resume`",
        )),
        Err(error) => Some(unknown(TOKENS, error)),
    };
    [keys].into_iter().chain(tokens).collect()
}

fn judge(report: &KeyReport) -> Finding {
    let counts = Vec::from_iter(report.keys.iter().map(|key| format!("{} under {}", key.values, key.id)));
    let counts = if counts.is_empty() {
        "nothing is sealed".to_owned()
    } else {
        format!("values: {}", counts.join(", "))
    };
    let failed =
        |fault: String, action| Finding::new(KEYS, Status::Failed, format!("{fault}; {counts}"), action);
    let give =
        "give the services the key that sealed the values, or if it is lost run `everturn keys abandon`";
    let keyless = names(report.running.iter().filter(|holder| holder.keys.is_empty()));
    if !report.refused.is_empty() {
        failed(format!("refused to start with another key: {}", names(&report.refused)), give)
    } else if !report.missing.is_empty() {
        failed(format!("this command was not given the key {}", report.missing.join(" and ")), give)
    } else if report.unreadable > 0 {
        let action = "`everturn keys abandon` lists them, and can give them up";
        failed(format!("values that no service can open: {}", report.unreadable), action)
    } else if !keyless.is_empty() && report.values() > 0 {
        failed(format!("running with no key: {keyless}"), "give each of them EVERTURN_SECRET_KEY")
    } else if report.is_rotating {
        let detail = format!("a rotation is under way; {counts}");
        Finding::new(KEYS, Status::Warning, detail, "keep both keys; `everturn keys` says what it waits for")
    } else {
        Finding::ok(KEYS, counts)
    }
}
