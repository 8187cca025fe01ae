//! An example channel: an agent answers text messages that arrive by webhook.

mod responder;
mod router;
mod webhook;

use everturn_descriptor::{Descriptor, register};
use everturn_sdk::{http::Client, prelude::*};
use everturn_secrets::Keyring;

/// This names the domain, the kind of connection, and the channel of its conversations.
const SMS: &str = "sms";

pub static DESCRIPTOR: Descriptor = Descriptor { channels: &[&webhook::Sms], ..Descriptor::new(SMS) };
register!(DESCRIPTOR);

/// Returns the channel's processors. The keyring opens each connection's credentials.
pub fn domain(keyring: Keyring, client: Client) -> Domain {
    Domain::new(SMS)
        .with(router::Router { keyring: keyring.clone() })
        .with(responder::Responder { keyring, client })
}
