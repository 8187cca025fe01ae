//! The gateway with this channel added. Run it in place of `everturn-gateway`.

// Linking the crate is what registers its descriptor.
use sms as _;

fn main() -> std::process::ExitCode {
    everturn_gateway::main()
}
