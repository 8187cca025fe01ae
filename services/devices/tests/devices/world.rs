use std::{collections::VecDeque, sync::Arc, time::Duration};

use everturn_contracts::{
    approval::{self, Asked, Needed, Reason},
    calls::{Origin, Target, ToolCall},
    tool::ToolRef,
};
use everturn_descriptor::built_in;
use everturn_devices::DevicesSettings;
use everturn_devices_contract::{
    Devices, Enrolment, Notification, Stage, Subscription, Webhooks,
    notification::{DOMAIN, Kind, NOTIFY},
};
use everturn_fakes::{expo::FakeExpo, webhook};
use everturn_http::{Body, Client, Request, Response, SendError, StatusCode, Transport, header::RETRY_AFTER};
use everturn_sdk::{Host, Payload, StreamId, event, testkit::Sim};
use everturn_secrets::Keyring;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(60 * 60);
pub const SEND: &str = "send";
pub const RECEIPTS: &str = "getReceipts";

#[derive(Clone, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Placed(pub u64);
event!(Placed = "shop/placed", public);

#[derive(Clone, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Viewed(pub u64);
event!(Viewed = "shop/viewed", public);

/// A failure that the next request meets, whatever its address.
#[derive(Clone, Copy)]
pub enum Trouble {
    Unreachable,
    Panic,
    Status(u16),
    RetryAfter(Duration),
    /// The receiver accepts the request and never answers.
    Hang,
    /// The receiver accepts the request, and its response never ends.
    EndlessBody,
}

/// This transport plays Expo, and a webhook receiver at every other address.
pub struct Internet {
    host: Host,
    pub expo: FakeExpo,
    pub troubles: Mutex<VecDeque<Trouble>>,
    /// The receiver trusts this secret.
    pub secret: Mutex<String>,
    pub requests: Mutex<usize>,
    /// The receiver accepted these requests. Each has its `id` and `url`.
    pub received: Mutex<Vec<Value>>,
}

#[async_trait::async_trait]
impl Transport for Internet {
    async fn send(&self, Request { url, headers, body, .. }: Request) -> Result<Response<Body>, SendError> {
        let answer = |status, body: Body| Response::new(StatusCode::from_u16(status).unwrap(), body);
        let header = |name: &str| headers.get(name).map(|value| value.to_str().unwrap());
        let body = str::from_utf8(&body).unwrap();
        *self.requests.lock() += 1;
        let trouble = self.troubles.lock().pop_front();
        match trouble {
            Some(Trouble::Unreachable) => return Err(SendError::NotSent("refused".to_owned())),
            Some(Trouble::Panic) => panic!("the transport broke"),
            Some(Trouble::Status(status)) => return Ok(answer(status, "".into())),
            Some(Trouble::RetryAfter(pause)) => {
                let mut response = answer(429, "".into());
                response.headers.insert(RETRY_AFTER, pause.as_secs().into());
                return Ok(response);
            }
            Some(Trouble::Hang | Trouble::EndlessBody) | None => {}
        }
        let mut json: Value = body.parse().unwrap();
        if url.host_str() == Some("exp.host") {
            let (status, body) = self.expo.call(url.path(), header("authorization"), &json).await;
            return Ok(answer(status, body.to_string().into()));
        }
        if !webhook::is_genuine(&self.secret.lock(), header, body, self.host.now().as_micros() / 1_000_000) {
            return Ok(answer(401, "".into()));
        }
        (json["id"], json["url"]) = (json!(header("webhook-id")), json!(url.as_str()));
        self.received.lock().push(json);
        match trouble {
            Some(Trouble::EndlessBody) => {
                Ok(answer(200, Body::from_stream(futures::stream::repeat(Ok(vec![b'x'; 4096].into())))))
            }
            Some(_) => std::future::pending().await,
            None => Ok(answer(204, "".into())),
        }
    }
}

pub struct World<'a> {
    pub sim: &'a Sim,
    pub net: Arc<Internet>,
    pub conversation: StreamId,
    pub hook: StreamId,
}

pub fn keyring() -> Keyring {
    Keyring::of([7; 32])
}

pub fn call_to(tool: &str, arguments: &Value) -> ToolCall {
    let source = ToolRef { name: tool.to_owned(), revision: built_in::REVISION, is_mounted: false };
    let target = match tool {
        NOTIFY => Target::Function { domain: DOMAIN.to_owned(), tool: source },
        _ => Target::Http(source),
    };
    ToolCall {
        turns: vec![1],
        origin: Origin::Model { request: 1, index: 0 },
        tool: tool.to_owned(),
        arguments: Payload::new(arguments).unwrap(),
        target,
        principal: None,
        repeatable: tool == NOTIFY,
        doubted: Vec::new(),
        timeout_seconds: 600,
        approval: None,
        handling: Default::default(),
    }
}

impl<'a> World<'a> {
    pub async fn new(sim: &'a Sim) -> Self {
        let net = Arc::new(Internet {
            host: sim.journal().host().clone(),
            expo: FakeExpo::default(),
            troubles: Mutex::default(),
            secret: webhook::secret(1).into(),
            requests: Mutex::default(),
            received: Mutex::default(),
        });
        let world =
            Self { sim, net, conversation: sim.stream("conversations/c"), hook: sim.stream("webhooks/w") };
        world.deploy(keyring()).await;
        world
    }

    /// Creates a world in which the device `phone` is enrolled.
    pub async fn with_phone(sim: &'a Sim) -> Self {
        let world = Self::new(sim).await;
        world.enrol("phone").await;
        world
    }

    pub async fn deploy(&self, keyring: Keyring) {
        let net = self.net.clone();
        self.sim
            .deploy(move || {
                everturn_devices::domain(
                    &DevicesSettings::default(),
                    keyring.clone(),
                    Client::new(net.clone()),
                )
            })
            .await;
    }

    pub fn trouble(&self, troubles: impl IntoIterator<Item = Trouble>) {
        self.net.troubles.lock().extend(troubles);
    }

    pub fn requests(&self) -> usize {
        *self.net.requests.lock()
    }

    pub fn devices(&self) -> Devices {
        Devices::new(self.sim.journal(), &keyring(), "default").unwrap()
    }

    /// Enrols a device with an app of its own, and returns its token.
    pub async fn enrol(&self, name: &str) -> String {
        let token = self.net.expo.install(name, name);
        self.devices().enrol(name, &Enrolment { token: token.clone(), kinds: None }).await.unwrap();
        token
    }

    pub async fn is_registered(&self, name: &str) -> bool {
        self.devices().token(name).await.unwrap().is_some()
    }

    /// Calls `notify`, and returns the notification's stream.
    pub async fn notify(&self, arguments: Value) -> StreamId {
        let call = self.sim.append(&self.conversation, call_to(NOTIFY, &arguments)).await;
        Kind::Message.stream(&self.conversation, call).unwrap()
    }

    pub async fn hello(&self) -> StreamId {
        self.notify(json!({"title": "Hello"})).await
    }

    /// Asks for an approval, and returns the call and the notification's stream.
    pub async fn ask(&self, life: Duration) -> (u64, StreamId) {
        let needed = Needed {
            reason: Reason::Tool,
            expires_at: self.sim.now() + life,
            user_may_approve: false,
            note: None,
        };
        let request = ToolCall { approval: Some(needed), ..call_to("refund", &json!({"card": "4111"})) };
        let call = self.sim.append(&self.conversation, request).await;
        self.sim.append(&self.conversation, Asked { call, id: approval::id(&self.conversation, call) }).await;
        (call, Kind::Approval.stream(&self.conversation, call).unwrap())
    }

    /// Returns a status or an error code for each push.
    pub async fn pushes(&self, notification: &StreamId) -> Vec<String> {
        let word = |stage| match stage {
            Stage::Accepted { .. } => "accepted".to_owned(),
            Stage::Failed(fault) => fault.code,
            Stage::Uncertain(_) => "uncertain".to_owned(),
            other => format!("{other:?}").to_lowercase(),
        };
        self.sim
            .state::<Notification>(notification)
            .await
            .pushes
            .into_values()
            .map(|it| word(it.stage))
            .collect()
    }

    pub fn webhooks(&self) -> Webhooks<'_> {
        Webhooks::new(self.sim.journal(), &keyring(), "default")
    }

    /// Declares the webhook `w`.
    pub async fn subscribe(&self, fields: Value) {
        let mut declared = json!({"url": "http://receiver.test/", "secret": webhook::secret(1)});
        declared.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        self.webhooks().put("w", &serde_json::from_value(declared).unwrap()).await.unwrap();
        self.sim.settle().await;
    }

    pub async fn subscription(&self) -> Subscription {
        self.sim.state(&self.hook).await
    }

    pub async fn place(&self, order: &str, number: u64) {
        self.sim.append(&self.sim.stream(&format!("app/orders/{order}")), Placed(number)).await;
    }

    /// Returns the payload of each request that the receiver accepted.
    pub fn received(&self) -> Vec<Value> {
        self.net.received.lock().iter().map(|body| body["data"]["payload"].clone()).collect()
    }
}
