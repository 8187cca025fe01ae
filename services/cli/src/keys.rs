//! `everturn keys`

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use everturn_journal::Journal;
use everturn_secrets::{Holder, KeyReport, KeyState, Keyring, Losses, Vault};
use reqwest::Method;

use crate::{data::Site, fleet::Source, terminal};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Keys {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    keyring: Keyring,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Give up a lost key, and every value that EVERTURN_SECRET_KEY cannot open. It talks to the broker
    Abandon(Abandon),
}

#[derive(clap::Args)]
struct Abandon {
    /// Do it. Without this, it only lists what would be lost
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    site: Site,
    #[command(flatten)]
    keyring: Keyring,
}

pub async fn report(source: &Source, keyring: &Keyring) -> Result<KeyReport> {
    let direct = async |journal: &Journal| Ok(Vault::new(journal, keyring).key_report().await?);
    source.ask(Method::GET, "keys", direct).await
}

pub fn names<'a>(holders: impl IntoIterator<Item = &'a Holder>) -> String {
    let names = BTreeSet::from_iter(holders.into_iter().map(Holder::to_string));
    terminal::one_line(&Vec::from_iter(names).join(", "))
}

impl Keys {
    pub async fn run(self, json: bool) -> Result<()> {
        if let Some(Action::Abandon(abandon)) = self.action {
            return abandon.run(json).await;
        }
        let report = report(&self.source, &self.keyring).await?;
        if json {
            return terminal::json(&report);
        }
        if report.keys.is_empty() {
            return terminal::line("No service has had EVERTURN_SECRET_KEY, and nothing is sealed.");
        }
        let mut rows = vec![["KEY", "STATE", "VALUES"].map(str::to_owned)];
        for key in &report.keys {
            let state = match key.state {
                KeyState::InForce => "in force",
                KeyState::Next => "next",
                KeyState::Retiring => "retiring",
                KeyState::Unknown => "unknown",
            };
            rows.push([key.id.clone(), state.to_owned(), key.values.to_string()]);
        }
        terminal::table(&rows)?;
        advice(&report).iter().try_for_each(|line| terminal::line(format!("\n{line}")))
    }
}

fn advice(report: &KeyReport) -> Vec<String> {
    let key_in = |state| report.keys.iter().find(|key| key.state == state).map(|key| &key.id);
    let mut lines = Vec::new();
    if !report.refused.is_empty() {
        lines.push(format!("These refused to start with another key: {}.", names(&report.refused)));
    }
    if report.unreadable > 0 {
        lines.push(format!(
            "Values that no service can open: {}. `everturn keys abandon` lists them.",
            report.unreadable
        ));
    }
    if key_in(KeyState::Retiring).is_some() {
        lines.push("Keep both keys. The projects domain has still to seal the values again.".to_owned());
    } else if let Some(next) = key_in(KeyState::Next) {
        let others = names(report.running.iter().filter(|it| it.keys.first().is_some_and(|key| key != next)));
        lines.push(if others.is_empty() {
            format!("Keep both keys. The projects domain has still to bring {next} into force.")
        } else {
            format!(
                "Keep both keys. These have still to restart with {next} as EVERTURN_SECRET_KEY: {others}."
            )
        });
    } else if let Some(spare) = report.spare_key() {
        lines.push(format!(
            "EVERTURN_SECRET_KEY_PREVIOUS ({spare}) can be removed from the services. Keep a copy for as long as you \
             keep a backup from before the rotation."
        ));
    }
    lines
}

impl Abandon {
    async fn run(self, json: bool) -> Result<()> {
        let Self { yes, site, mut keyring } = self;
        // `everturn dev` cannot start with the wrong key, so its broker is started here.
        let (journal, local) = site.open_or_start().await?;
        if let Some((_, folder)) = &local {
            keyring = keyring.or(Keyring::of(folder.secret_key()?));
        }
        let vault = Vault::new(&journal, &keyring);
        let losses = if yes { vault.abandon().await } else { vault.losses().await };
        if let Some((broker, _folder)) = local {
            broker.stop().await;
        }
        let losses = losses?;
        if json {
            terminal::json(&losses)?;
        } else {
            print_losses(&losses, yes)?;
        }
        if !yes && losses != Losses::default() {
            bail!("nothing was changed; to give these up for good, add --yes");
        }
        Ok(())
    }
}

fn print_losses(losses: &Losses, is_done: bool) -> Result<()> {
    if *losses == Losses::default() {
        return terminal::line("There is nothing to give up: these keys open every value.");
    }
    losses.keys.iter().try_for_each(|key| terminal::line(format!("Lost key: {key}")))?;
    let mut rows = vec![["PROJECT", "LOST", "VALUES"].map(str::to_owned)];
    for (project, lost) in &losses.projects {
        rows.extend(lost.iter().map(|(what, count)| [project.clone(), what.clone(), count.to_string()]));
    }
    if rows.len() > 1 {
        terminal::table(&rows)?;
    }
    if is_done {
        terminal::line(
            "Done, and the services can start. Declare those secrets and credentials again. Users will be asked to \
             connect their accounts again, and tools' servers must fetch the new signing keys.",
        )?;
    }
    Ok(())
}
