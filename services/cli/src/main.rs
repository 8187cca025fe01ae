//! The everturn command.

mod apply;
mod bench;
mod chat;
mod client;
mod conversations;
mod dev;
mod fleet;
mod stream;
mod terminal;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use everturn_agent::AgentSettings;
use everturn_gateway::{Gateway, GatewaySettings};
use everturn_service::ProcessSettings;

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
    /// Declare agents from a TOML file
    Apply(apply::Apply),
    /// List conversations, latest activity first
    Conversations(conversations::Conversations),
    /// Read, append to and follow streams
    #[command(subcommand)]
    Stream(stream::StreamCommand),
    /// Show workers, partitions, lag, and what is owed
    Fleet(fleet::Source),
    /// Check the whole journal: offsets, epochs, keys and settlements
    Verify(fleet::Source),
    /// Run one service, as its own binary does
    #[command(subcommand)]
    Serve(Service),
    /// Measure a throw-away installation on this machine
    #[command(subcommand)]
    Bench(bench::Bench),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
enum Service {
    /// The HTTP API
    Gateway {
        #[command(flatten)]
        process: ProcessSettings,
        #[command(flatten)]
        gateway: GatewaySettings,
        #[command(flatten)]
        keyring: everturn_secrets::Keyring,
    },
    /// The agent domain
    Agent {
        #[command(flatten)]
        process: ProcessSettings,
        #[command(flatten)]
        agent: AgentSettings,
    },
}

fn main() -> ExitCode {
    let Everturn { json, command } = everturn_service::parse();
    match command {
        Command::Serve(Service::Gateway { process, gateway, keyring }) => {
            everturn_service::main("everturn-gateway", process, async |process| {
                Gateway::bind(gateway).await?.serve(process, keyring).await
            })
        }
        Command::Serve(Service::Agent { process, agent }) => {
            everturn_service::main("everturn-agent", process, async |process| {
                everturn_agent::run(process, agent).await
            })
        }
        Command::Dev(dev) => dev.main(json),
        Command::Chat(chat) => run(chat.run(json)),
        Command::Apply(apply) => run(apply.run(json)),
        Command::Conversations(conversations) => run(conversations.run(json)),
        Command::Stream(stream) => run(stream.run(json)),
        Command::Fleet(source) => run(source.fleet(json)),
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
