//! Telling the person why a turn is quiet, and asking them what it needs to know.

use std::{collections::HashSet, time::Duration};

use anyhow::Result;
use everturn_contracts::{
    calls::ApprovalStatus,
    turns::{Turn, Wait},
};
use reqwest::Method;
use serde_json::json;
use tokio::sync::Notify;

use super::input::Input;
use crate::{
    approvals::{self, Approval},
    client::Client,
    terminal,
};

const LOOK_AGAIN: Duration = Duration::from_secs(3);

/// Watches a turn, reports why it is waiting, and asks for approvals. It returns the turn once that needs nothing but
/// the answer to a question. Notifying `news` makes it check the turn at once.
pub async fn attend(client: &Client, turn_path: &str, input: &mut Input, news: &Notify) -> Result<Turn> {
    let mut said = HashSet::new();
    loop {
        let _or_news = tokio::time::timeout(LOOK_AGAIN, news.notified()).await;
        let Ok(turn) = client.json::<Turn>(client.request(Method::GET, turn_path)).await else { continue };
        // A turn may retry for minutes, as when the model's address is wrong.
        if let Some(error) =
            turn.last_error.as_ref().filter(|error| turn.text.is_empty() && said.insert(error.code.clone()))
        {
            eprintln!("[trying again: {}]", terminal::harmless(&error.message));
        }
        // An answer begins another turn, which does not show this one's approvals.
        let is_unasked = |wait: &Wait| matches!(wait, Wait::Approval { id } if !said.contains(id));
        if turn.question().is_some() && !turn.waiting_for.iter().any(is_unasked) {
            return Ok(turn);
        }
        for wait in turn.waiting_for {
            match wait {
                Wait::Approval { id } if said.insert(id.clone()) => {
                    super::warn(ask(client, &id, input).await)
                }
                Wait::Review { id } if said.insert(id.clone()) => {
                    eprintln!("[a guard has asked a person to look first; see `everturn approvals`]");
                }
                Wait::Account(request)
                    if said.insert(format!("{:?}", (&request.integration, &request.url))) =>
                {
                    let link = request.url.as_deref().unwrap_or("the link from `everturn accounts link`");
                    eprintln!(
                        "[connect your {} account at {}]",
                        request.integration,
                        terminal::one_line(link)
                    );
                }
                Wait::Resume { .. } if said.insert("resume".to_owned()) => {
                    eprintln!("[paused until `everturn conversations resume`]");
                }
                Wait::Worker { name, error } if said.insert(format!("worker {name} {}", error.is_some())) => {
                    let cause =
                        error.as_ref().map(|error| format!(": {}", terminal::harmless(&error.message)));
                    eprintln!(
                        "[waiting for a worker that runs {}{}]",
                        terminal::one_line(&name),
                        cause.unwrap_or_default()
                    );
                }
                Wait::Sleep { until } if said.insert(format!("sleep {until}")) => {
                    eprintln!("[sleeping until {until}]");
                }
                Wait::Signal { name } if said.insert(format!("signal {name}")) => {
                    eprintln!("[waiting for the signal {}]", terminal::one_line(&name));
                }
                _ => {}
            }
        }
    }
}

async fn ask(client: &Client, id: &str, input: &mut Input) -> Result<()> {
    let read = async || client.json::<Approval>(approvals::request(client, Method::GET, id)?).await;
    let approval = read().await?;
    if approval.status != ApprovalStatus::Pending {
        return Ok(());
    }
    let answered_elsewhere = async {
        while !read().await.is_ok_and(|now| now.status != ApprovalStatus::Pending) {
            tokio::time::sleep(LOOK_AGAIN).await;
        }
    };
    let question = format!("Approve {}? [y/n]", approval.call());
    let verdict = tokio::select! {
        verdict = input.verdict(&question) => verdict?,
        () = answered_elsewhere => return Ok(()),
    };
    match verdict {
        Some(verdict) => {
            client
                .send(approvals::request(client, Method::POST, id)?.json(&json!({"verdict": verdict})))
                .await?;
        }
        None => eprintln!("[waiting for `everturn approvals approve {id}`, or `reject`]"),
    }
    Ok(())
}
