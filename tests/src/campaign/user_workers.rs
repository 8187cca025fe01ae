//! Users' workers, which run an agent that pays refunds, and which are killed, frozen and cut off while they pay.
//!
//! They run in the test's own process, and have faults of their own beside the rounds. A lease takes ten seconds to
//! lapse, and no round should have to wait for that.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use everturn_base::{Host, Signal, Task};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::evidence::refund_asked_in;
use super::gateways::{Gateways, PROJECT, RETRY_PAUSE, is_excused};
use super::vendors::{ModelCall, Vendors};

pub const AGENT: &str = "cashier";
const SLOTS: usize = 4;
const REQUEST_TIME: Duration = Duration::from_secs(8);
const THINKING: Duration = Duration::from_millis(200);
/// Each worker is spared this long after a fault.
const CALM: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Freeze(Duration),
    /// It cannot reach a gateway, but still reaches the bank.
    Cut(Duration),
}

const FAULTS: [Fault; 6] = {
    use Fault::{Cut, Freeze, Kill};
    let (short, longer_than_a_lease) = (Duration::from_secs(2), Duration::from_secs(14));
    [Kill, Freeze(longer_than_a_lease), Cut(longer_than_a_lease), Kill, Freeze(short), Cut(short)]
};

struct Shared {
    gateways: Gateways,
    bank_url: String,
    model_calls: Arc<Mutex<Vec<ModelCall>>>,
    is_calm: Signal<bool>,
}

/// The running workers. Dropping it kills them.
pub struct UserWorkers {
    shared: Arc<Shared>,
    _supervisors: JoinSet<()>,
}

impl UserWorkers {
    pub fn start(urls: Vec<String>, vendors: &Vendors) -> Self {
        let shared = Arc::new(Shared {
            gateways: Gateways::new(urls, 0),
            bank_url: vendors.bank_url().to_owned(),
            model_calls: vendors.calls.clone(),
            is_calm: Signal::new(false),
        });
        Self { _supervisors: (0..3).map(|index| supervise(shared.clone(), index)).collect(), shared }
    }

    /// Ends the faults, so that the open turns can end.
    pub fn calm(&self) {
        self.shared.is_calm.set(true);
    }

    pub fn wrong_answers(&self) -> Vec<String> {
        self.shared.gateways.wrong_answers()
    }
}

/// Runs one worker, and strikes it whenever it has paid after a calm.
async fn supervise(shared: Arc<Shared>, index: usize) {
    let start = |life: usize| {
        let worker = Arc::new(Worker {
            shared: shared.clone(),
            id: format!("worker-{index}-{life}"),
            host: Host::system(),
            holding: Mutex::default(),
            is_cut_off: Signal::new(false),
            payments: Signal::new(0),
        });
        (worker.host.spawn(worker.clone().claim()), worker)
    };
    let lasting = async |length| {
        let _over_or_calm = tokio::time::timeout(length, shared.is_calm.wait_for(|is| is)).await;
    };
    let mut running = start(0);
    for (life, fault) in (1..).zip(FAULTS.into_iter().cycle().skip(index)) {
        let worker = running.1.clone();
        sleep(CALM).await;
        worker.payments.changed().await;
        match fault {
            _ if shared.is_calm.get() => {}
            Fault::Kill => running = start(life),
            Fault::Freeze(length) => {
                worker.host.freeze();
                lasting(length).await;
                worker.host.thaw();
            }
            Fault::Cut(length) => {
                worker.is_cut_off.set(true);
                lasting(length).await;
                worker.is_cut_off.set(false);
            }
        }
    }
}

/// It is careless, and goes on with its turns however long ago their leases lapsed.
struct Worker {
    shared: Arc<Shared>,
    id: String,
    host: Host,
    holding: Mutex<BTreeSet<String>>,
    is_cut_off: Signal<bool>,
    /// How many payments it has made.
    payments: Signal<u32>,
}

impl Worker {
    async fn claim(self: Arc<Self>) {
        let mut turns = Vec::<(String, Task)>::new();
        loop {
            let holding = self.holding.lock().unwrap().clone();
            turns.retain(|(id, _)| holding.contains(id));
            let claim = json!({
                "protocol": 1, "worker": self.id, "build": "campaign", "agents": [AGENT],
                "slots": SLOTS.saturating_sub(holding.len()), "holding": holding,
            });
            let Some(mut answer) = self.post("claim", claim).await else { continue };
            for lease in serde_json::from_value::<Vec<Value>>(answer["leases"].take()).unwrap() {
                let (worker, id) = (self.clone(), lease["id"].as_str().unwrap().to_owned());
                self.holding.lock().unwrap().insert(id.clone());
                let own_id = id.clone();
                let turn = async move {
                    worker.turn(&own_id, lease["text"].as_str().unwrap()).await;
                    worker.holding.lock().unwrap().remove(&own_id);
                };
                turns.push((id, self.host.spawn(turn)));
            }
        }
    }

    /// The agent's code. It returns `None` if the lease is over before the turn.
    async fn turn(&self, lease: &str, prompt: &str) -> Option<Value> {
        let arguments = json!({"cents": refund_asked_in(prompt).unwrap()});
        let pay = async {
            let paying = self.shared.gateways.http.post(&self.shared.bank_url).json(&arguments).send();
            let receipt = paying.await.unwrap().text().await.unwrap();
            // The worst moment for a fault is when the bank has paid, and nobody else knows.
            self.payments.update(|count| count + 1);
            sleep(THINKING).await;
            json!({"result": receipt})
        };
        let refund = json!({"key": "refund#1", "kind": "step", "name": "refund", "arguments": arguments, "approval": true});
        self.step(lease, refund, pay).await?;
        let ask_model = async {
            let reply = format!("[{lease}]");
            self.shared
                .model_calls
                .lock()
                .unwrap()
                .push(ModelCall { prompt: prompt.to_owned(), reply: reply.clone() });
            sleep(THINKING).await;
            json!({"text": reply})
        };
        self.step(lease, json!({"key": "model#1", "kind": "model"}), ask_model).await?;
        self.post(&format!("leases/{lease}/end"), json!({"text": ""})).await
    }

    async fn step(&self, lease: &str, begin: Value, run: impl Future<Output = Value>) -> Option<()> {
        let (steps, wait) = (format!("leases/{lease}/steps"), format!("leases/{lease}/wait"));
        loop {
            let answer = self.post(&steps, json!({"begin": [begin]})).await?;
            if answer["steps"][0]["status"] == "done" {
                return Some(());
            } else if answer["steps"][0]["status"] == "run" {
                break;
            }
            let waited = self.post(&wait, json!({"keys": [begin["key"]], "may_park": true})).await?;
            if waited["status"] == "parked" {
                return None;
            }
        }
        let mut finish = run.await;
        finish["key"] = begin["key"].clone();
        self.post(&steps, json!({"finish": [finish]})).await.map(drop)
    }

    /// Repeats a request until it has an answer. Returns `None` if that is a refusal.
    async fn post(&self, route: &str, body: Value) -> Option<Value> {
        let (gateways, path) = (&self.shared.gateways, format!("{PROJECT}/work/{route}"));
        loop {
            self.is_cut_off.wait_for(|is| !is).await;
            let request = gateways.request(Method::POST, &path).timeout(REQUEST_TIME).json(&body);
            if let Ok(response) = request.send().await
                && let status = response.status()
                && let Ok(answer) = response.json::<Value>().await
                && !self.is_cut_off.get()
                && !is_excused(status)
            {
                if !status.is_success() && (status != StatusCode::CONFLICT || answer["code"] != "lease_lost")
                {
                    gateways.note_wrong_answer(format!("{path}: {answer}"));
                    sleep(RETRY_PAUSE).await;
                }
                return status.is_success().then_some(answer);
            }
            sleep(RETRY_PAUSE).await;
        }
    }
}
