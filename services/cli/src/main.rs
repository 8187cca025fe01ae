//! The everturn command.

mod access;
mod accounts;
mod apply;
mod approvals;
mod audit;
mod bench;
mod calls;
mod chat;
mod client;
mod conversations;
mod data;
mod dev;
mod doctor;
mod evals;
mod events;
mod files;
mod fleet;
mod fork;
mod keys;
mod kubernetes_secret;
mod listing;
mod memory;
mod notifications;
mod processors;
mod projects;
mod redeliver;
mod repositories;
mod schedule;
mod search;
mod services;
mod storage;
mod stream;
mod terminal;
mod transcript;
mod usage;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// A durable runtime for AI agents.
#[derive(Parser)]
#[command(version, after_help = "Start with `everturn dev`, then run `everturn chat` in another terminal.")]
struct Everturn {
    /// Print JSON, one value a line
    #[arg(long, global = true, help_heading = "Output")]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a broker, the gateway and every domain on this machine
    Dev(Box<dev::Dev>),
    /// Talk to an agent
    Chat(chat::Chat),
    /// Declare agents, tools, secrets and more from a TOML file
    Apply(apply::Apply),
    /// Try an agent, or a draft of it, on a dataset, with no effects
    Eval(Box<evals::Eval>),
    /// List datasets, and add cases to them from turns or from a file
    Datasets(evals::Datasets),
    /// Put a draft of an agent in force
    Promote(evals::Promote),
    /// List what waits for a person's approval, and answer it
    Approvals(approvals::Approvals),
    /// List the tool calls whose outcome is uncertain, and record what happened
    Calls(calls::Calls),
    /// List and trigger schedules, read their history, or try a cron expression
    #[command(alias = "schedules")]
    Schedule(schedule::Schedule),
    /// Ask GitHub for the webhooks that it could not deliver
    Redeliver(redeliver::Redeliver),
    /// List the linked GitHub repositories, or import one now
    Repositories(repositories::Repositories),
    /// Read and change the files of a conversation or a folder, and mount folders
    Files(files::Files),
    /// Search the conversations, a folder or a user's memory
    Search(search::Search),
    /// Show, correct or delete what agents remember of a user
    Memory(memory::Memory),
    /// List notifications, and what became of each push
    Notifications(notifications::Notifications),
    /// Enrol, list and delete the devices that get notifications
    Devices(access::Within<notifications::Devices>),
    /// List, resume and delete outgoing webhooks
    Webhooks(access::Within<notifications::Webhooks>),
    /// Set, list and delete secrets
    Secrets(access::Within<access::Secrets>),
    /// List, set and delete a user's accounts in other services, or print the link to connect one
    Accounts(accounts::Accounts),
    /// Count the sealed values by key, follow a rotation, or give up a lost key
    Keys(Box<keys::Keys>),
    /// Issue, list and revoke tokens, or resume them after a restore
    Tokens(access::Within<access::Tokens>),
    /// Create, list, limit, suspend and delete projects
    Projects(access::Within<projects::Projects>),
    /// List who changed what, and who gave which verdict
    Audit(audit::Audit),
    /// Show how much a project stores, and its limits
    Storage(storage::Storage),
    /// List conversations, latest activity first, or set up, pause and resume one
    Conversations(conversations::Conversations),
    /// Show tokens and their cost, by tenant, user, agent, model or day
    Usage(usage::Usage),
    /// Start a new conversation from a past turn of another
    Fork(fork::Fork),
    /// List the processors that have joined, your own among them
    Processors(processors::Processors),
    /// Print a processor's state at any offset of a stream, or follow it
    State(processors::State),
    /// Print the reference of the built-in events, or with --json their schemas
    Events,
    /// Read, append to and follow streams
    #[command(subcommand)]
    Stream(stream::StreamCommand),
    /// Show workers, partitions, lag, and what is owed
    Fleet(fleet::Source),
    /// Check the broker, the storage, the workers and the model, and say what to do
    Doctor(doctor::Doctor),
    /// Check the whole journal: offsets, epochs, keys and settlements
    Verify(fleet::Source),
    /// Copy the whole installation to an object store or a file, while it runs
    Backup(data::Backup),
    /// List the backups in an object store
    Backups(data::Backups),
    /// Make a new installation from a backup
    Restore(data::Restore),
    /// Bring the journal up to this release's storage format; stop the older services first
    Upgrade(data::Upgrade),
    /// Erase a conversation, or all those of a user, with every derived copy
    Erase(data::Erase),
    /// Keep the record of erasures outside the installation, and apply it again after a restore
    #[command(subcommand)]
    Erasures(data::Erasures),
    /// Remove what was erased from the brokers' disks; stop the services first
    Scrub(data::Scrub),
    /// Go on with what is left after the broker has lost data, in place of restoring a backup
    AcceptLoss(data::AcceptLoss),
    /// Run one service, as its own binary does
    #[command(subcommand)]
    Serve(services::Service),
    /// Make the credentials that a Secret lacks; the Helm chart runs this in a Job
    KubernetesSecret(kubernetes_secret::KubernetesSecret),
    /// Measure a throw-away installation on this machine
    Bench(bench::Bench),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    everturn_tools::run_script_if_asked();
    everturn_search::passages::read_pdf_if_asked();
    let Everturn { json, command } = everturn_service::parse();
    match command {
        Command::Serve(service) => service.main(),
        Command::Dev(dev) => dev.main(json),
        Command::Chat(chat) => run(chat.run(json)),
        Command::Apply(apply) => run(apply.run(json)),
        Command::Eval(eval) => run(eval.run(json)),
        Command::Datasets(datasets) => run(datasets.run(json)),
        Command::Promote(promote) => run(promote.run(json)),
        Command::Approvals(approvals) => run(approvals.run(json)),
        Command::Calls(calls) => run(calls.run(json)),
        Command::Schedule(schedule) => run(schedule.run(json)),
        Command::Redeliver(redeliver) => run(redeliver.run(json)),
        Command::Repositories(repositories) => run(repositories.run(json)),
        Command::Files(files) => run(files.run(json)),
        Command::Search(search) => run(search.run(json)),
        Command::Memory(memory) => run(memory.run(json)),
        Command::Notifications(notifications) => run(notifications.run(json)),
        Command::Devices(devices) => run(devices.run(json)),
        Command::Webhooks(webhooks) => run(webhooks.run(json)),
        Command::Secrets(secrets) => run(secrets.run(json)),
        Command::Accounts(accounts) => run(accounts.run(json)),
        Command::Keys(keys) => run(keys.run(json)),
        Command::Tokens(tokens) => run(tokens.run(json)),
        Command::Projects(projects) => run(projects.run(json)),
        Command::Audit(audit) => run(audit.run(json)),
        Command::Storage(storage) => run(storage.run(json)),
        Command::Conversations(conversations) => run(conversations.run(json)),
        Command::Usage(usage) => run(usage.run(json)),
        Command::Fork(fork) => run(fork.run(json)),
        Command::Processors(processors) => run(processors.run(json)),
        Command::State(state) => run(state.run(json)),
        Command::Events => run(async { events::print(json) }),
        Command::Stream(stream) => run(stream.run(json)),
        Command::Fleet(source) => run(source.fleet(json)),
        Command::Backup(backup) => run(backup.run(json)),
        Command::Backups(backups) => run(backups.run(json)),
        Command::Restore(restore) => run(restore.run(json)),
        Command::Upgrade(upgrade) => run(upgrade.run(json)),
        Command::Erase(erase) => run(erase.run(json)),
        Command::Erasures(erasures) => run(erasures.run(json)),
        Command::Scrub(scrub) => run(scrub.run(json)),
        Command::AcceptLoss(accept) => run(accept.run(json)),
        Command::Doctor(doctor) => run(doctor.run(json)),
        Command::Verify(source) => run(source.verify(json)),
        Command::KubernetesSecret(secret) => run(secret.run()),
        Command::Bench(bench) => run(bench.run(json)),
        Command::Completions { shell } => run(async {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Everturn::command(), "everturn", &mut script);
            terminal::write(str::from_utf8(&script)?)
        }),
    }
}

fn run(command: impl Future<Output = anyhow::Result<()>>) -> ExitCode {
    let result = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(command);
        // A read of standard input cannot be cancelled.
        runtime.shutdown_background();
        result
    });
    match result {
        Err(error) if error.is::<terminal::ReaderGone>() => ExitCode::SUCCESS,
        result => everturn_service::report(
            result.map_err(|error| anyhow::anyhow!(terminal::harmless(&format!("{error:#}")))),
        ),
    }
}
