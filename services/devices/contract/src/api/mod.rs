//! Devices and outgoing webhooks in the API.

mod devices;
mod webhooks;

pub(crate) use self::{devices::DeviceResource, webhooks::WebhookResource};
