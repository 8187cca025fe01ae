//! A project's devices. A token goes to the vault, and never comes back.

use everturn_base::{Invalid, Timestamp};
use everturn_descriptor::{
    api::{Code, Level, Page, Paging, Result, limit},
    resource::{About, Context, Resource},
};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::{Device, Devices, Enrolment, notification::Kind};

#[derive(Serialize, ToSchema)]
#[schema(as = Device)]
pub(crate) struct Shown {
    name: String,
    revision: u64,
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
    kinds: Vec<Kind>,
    status: DeviceStatus,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum DeviceStatus {
    Active,
    /// The push service no longer knows its token. It gets nothing until it is enrolled again.
    Unregistered,
}

fn show(name: &str, device: &Device) -> Shown {
    Shown {
        name: name.to_owned(),
        revision: device.revision,
        created_at: device.enrolled_at,
        kinds: device.kinds.clone(),
        status: if device.is_registered { DeviceStatus::Active } else { DeviceStatus::Unregistered },
    }
}

fn devices(context: &Context) -> Result<Devices> {
    Ok(Devices::new(&context.journal, &context.keyring, &context.project)?)
}

pub(crate) struct DeviceResource;

impl Resource for DeviceResource {
    const ABOUT: About = About {
        on_put: "Each enrolment is a new revision, even with the same token.",
        order: 90,
        // An app's backend enrols its users' devices.
        write_level: Level::Operate,
        read_only_fields: &["name", "status"],
        not_found: Code::not_found("device_not_found"),
        ..About::new("devices", "device", "The phones that get push notifications.")
    };
    type Declaration = Enrolment;
    type Shown = Shown;

    fn check(enrolment: &Enrolment) -> std::result::Result<(), Invalid> {
        enrolment.check()
    }

    async fn read(context: &Context, name: &str) -> Result<Option<Shown>> {
        Ok(devices(context)?.registry().await?.state.0.get(name).map(|device| show(name, device)))
    }

    /// Lists the devices in order of name.
    async fn list(context: &Context, paging: Paging) -> Result<Page<Shown>> {
        let registry = context.with_deadline(async { Ok(devices(context)?.registry().await?) }).await?.state;
        let mut rest = registry.0.iter().filter(|(name, _)| Some(*name) > paging.cursor.as_ref());
        let items: Vec<_> =
            rest.by_ref().take(limit(paging.limit)?).map(|(name, device)| show(name, device)).collect();
        let next = rest.next().and(items.last()).map(|last| last.name.clone());
        Ok(Page { items, next })
    }

    async fn put(context: &Context, name: &str, enrolment: Enrolment) -> Result<Shown> {
        Ok(show(name, &devices(context)?.enrol(name, &enrolment).await?))
    }

    async fn delete(context: &Context, name: &str) -> Result<()> {
        Ok(devices(context)?.delete(name).await?)
    }

    fn is_comparable(_: &Value) -> bool {
        false
    }

    /// Most devices are enrolled by an app, and no file names them.
    fn may_prune(_: &Value) -> bool {
        false
    }
}
