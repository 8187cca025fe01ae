//! Devices, webhooks and notifications, as the gateway and the devices domain both read and change them.

mod api;
pub mod device;
mod devices;
pub mod limits;
pub mod notification;
mod sending;
mod signing;
mod subscription;
pub mod webhook;
mod webhooks;

pub use devices::{Device, Devices, Enrolment, Registry};
use everturn_base::{Author, Event};
use everturn_descriptor::{Descriptor, register, resource::ResourceKind};
use everturn_journal::{Append, NewEvent};
pub use sending::{Notification, Sending, Stage};
pub use signing::SigningKeys;
pub use subscription::{Stall, Subscription};
pub use webhooks::{Declaration, Webhooks};

/// Returns an append of one event that succeeds only while `head` is the stream's last offset.
fn decision(head: u64, event: &impl Event) -> everturn_journal::Result<Append> {
    let events = [NewEvent::new(Author::Service("notifications".to_owned()), event)?];
    Ok(Append { expect_offset: Some(head), trace: everturn_telemetry::current_trace(), ..Append::of(events) })
}

/// Deserializes a credential. Serde's own error would quote one that was given as a number.
fn unquoted<'de, D, T>(input: D) -> Result<T, D::Error>
where
    D: serde::Deserializer<'de>,
    T: serde::Deserialize<'de>,
{
    T::deserialize(input).map_err(|_| serde::de::Error::custom("must be text"))
}

/// What this domain adds to an installation.
pub static DESCRIPTOR: Descriptor = Descriptor {
    resources: &[ResourceKind::of::<api::DeviceResource>(), ResourceKind::of::<api::WebhookResource>()],
    tool_sets: &[notification::TOOLS],
    needed_by: &[device::KIND, webhook::KIND],
    ..Descriptor::new("devices")
};
register!(DESCRIPTOR);
