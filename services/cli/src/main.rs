//! The everturn command.

mod access;
mod apply;
mod approvals;
mod bench;
mod calls;
mod chat;
mod client;
mod conversations;
mod data;
mod dev;
mod doctor;
mod events;
mod files;
mod fleet;
mod fork;
mod listing;
mod notifications;
mod processors;
mod redeliver;
mod repositories;
mod schedule;
mod services;
mod stream;
mod terminal;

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
    Dev(dev::Dev),
    /// Talk to an agent
    Chat(chat::Chat),
    /// Declare agents, tools, secrets and more from a TOML file
    Apply(apply::Apply),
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
    /// List notifications, and what became of each push
    Notifications(notifications::Notifications),
    /// Enrol, list and delete the devices that get notifications
    Devices(access::Within<notifications::Devices>),
    /// List, resume and delete outgoing webhooks
    Webhooks(access::Within<notifications::Webhooks>),
    /// Set, list and delete secrets
    Secrets(access::Within<access::Secrets>),
    /// Issue, list and revoke tokens
    Tokens(access::Within<access::Tokens>),
    /// Create, list and delete projects
    Projects(access::Within<access::Projects>),
    /// List conversations, latest activity first, or pause and resume one
    Conversations(conversations::Conversations),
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
    /// Copy the whole installation into one file, while it runs
    Backup(data::Backup),
    /// Make a new installation from a backup
    Restore(data::Restore),
    /// Erase a conversation, or all those of a user, with every derived copy
    Erase(data::Erase),
    /// Run one service, as its own binary does
    #[command(subcommand)]
    Serve(services::Service),
    /// Measure a throw-away installation on this machine
    Bench(bench::Bench),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    everturn_tools::run_script_if_asked();
    let Everturn { json, command } = everturn_service::parse();
    match command {
        Command::Serve(service) => service.main(),
        Command::Dev(dev) => dev.main(json),
        Command::Chat(chat) => run(chat.run(json)),
        Command::Apply(apply) => run(apply.run(json)),
        Command::Approvals(approvals) => run(approvals.run(json)),
        Command::Calls(calls) => run(calls.run(json)),
        Command::Schedule(schedule) => run(schedule.run(json)),
        Command::Redeliver(redeliver) => run(redeliver.run(json)),
        Command::Repositories(repositories) => run(repositories.run(json)),
        Command::Files(files) => run(files.run(json)),
        Command::Notifications(notifications) => run(notifications.run(json)),
        Command::Devices(devices) => run(devices.run(json)),
        Command::Webhooks(webhooks) => run(webhooks.run(json)),
        Command::Secrets(secrets) => run(secrets.run(json)),
        Command::Tokens(tokens) => run(tokens.run(json)),
        Command::Projects(projects) => run(projects.run(json)),
        Command::Conversations(conversations) => run(conversations.run(json)),
        Command::Fork(fork) => run(fork.run(json)),
        Command::Processors(processors) => run(processors.run(json)),
        Command::State(state) => run(state.run(json)),
        Command::Events => run(async { events::print(json) }),
        Command::Stream(stream) => run(stream.run(json)),
        Command::Fleet(source) => run(source.fleet(json)),
        Command::Backup(backup) => run(backup.run(json)),
        Command::Restore(restore) => run(restore.run(json)),
        Command::Erase(erase) => run(erase.run(json)),
        Command::Doctor(doctor) => run(doctor.run(json)),
        Command::Verify(source) => run(source.verify(json)),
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
