//! Tests wrong keys, lost keys and rotations, under virtual time.
#![expect(clippy::unwrap_used, reason = "a failure here is a test's failure")]

use std::{
    collections::BTreeSet,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use everturn_base::{Host, Task, Timestamp};
use everturn_broker::{MemoryBroker, Write};
use everturn_contracts::{conversation::Principal, secret::Secret};
use everturn_journal::{Config, Journal};
use everturn_secrets::{Credentials, Error, Hold, KeyReport, Keyring, Plaintext, Retired, Rotation, Vault};
use everturn_testkit::{Fate, Interference, Link, with_virtual_time};
use futures::future::BoxFuture;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;
use tokio::time::{Instant, sleep};

const OLD: u8 = 1;
const NEW: u8 = 2;

/// Returns a keyring with this current key, and perhaps a previous one.
fn keyring(keys: &[u8]) -> Keyring {
    keys.iter().rev().fold(Keyring::default(), |keyring, key| keyring.rotated_to([*key; 32]))
}

fn id(key: u8) -> String {
    keyring(&[key]).ids().remove(0)
}

async fn pass(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

/// Holds up the next value that a process stores, and counts its reads of the sealed values.
#[derive(Default)]
struct Stall {
    seconds: AtomicU64,
    reads: AtomicU64,
}

impl Interference for Stall {
    fn write(&self, write: &Write) -> Fate {
        if !write.subject.contains("_secrets.") || write.payload.is_empty() {
            return Fate::Delivered;
        }
        Fate::Slow(Duration::from_secs(self.seconds.swap(0, Ordering::Relaxed)), Duration::ZERO)
    }

    fn delay(&self, log: &str, _: bool) -> BoxFuture<'static, ()> {
        self.reads.fetch_add(u64::from(log.ends_with("_secrets")), Ordering::Relaxed);
        Box::pin(std::future::ready(()))
    }
}

struct Site {
    broker: Arc<MemoryBroker>,
    began: Instant,
    processes: AtomicU64,
    /// The secrets whose puts were acknowledged.
    saved: Arc<Mutex<BTreeSet<String>>>,
    /// Whatever went wrong in a task, where a panic would not fail the test.
    faults: Arc<Mutex<Vec<String>>>,
}

struct Process {
    journal: Journal,
    vault: Vault,
    stall: Arc<Stall>,
}

struct Pod {
    process: Process,
    hold: Hold,
    _rotation: Option<Task>,
}

impl Site {
    fn new() -> Self {
        Self {
            broker: Arc::default(),
            began: Instant::now(),
            processes: AtomicU64::new(0),
            saved: Arc::default(),
            faults: Arc::default(),
        }
    }

    async fn process(&self, keys: &[u8]) -> Process {
        let now = Timestamp::from_micros(1_800_000_000_000_000) + self.began.elapsed();
        let host = Host::simulated(self.processes.fetch_add(1, Ordering::Relaxed), now);
        let stall = Arc::new(Stall::default());
        let link = Arc::new(Link::new(self.broker.clone(), host.clone(), stall.clone()));
        let journal = Journal::open(host, link, &Config::new("test")).await.unwrap();
        Process { vault: Vault::new(&journal, &keyring(keys)), journal, stall }
    }

    /// Starts a service. The one named `projects` also sees rotations through.
    async fn start(&self, service: &str, keys: &[u8]) -> Result<Pod, Error> {
        let (process, faults) = (self.process(keys).await, self.faults.clone());
        let stop = move || faults.lock().unwrap().push("a running service lacked a key".to_owned());
        let hold = process.vault.hold(service, stop).await?;
        let rotating = rotate(process.vault.clone(), self.faults.clone());
        let rotation =
            (service == "projects" && keys.len() == 2).then(|| process.journal.host().spawn(rotating));
        Ok(Pod { process, hold, _rotation: rotation })
    }

    /// Begins to save a secret, whose value reaches the broker only after a stall.
    fn save(&self, process: &Process, name: &str, stall_seconds: u64) {
        process.stall.seconds.store(stall_seconds, Ordering::Relaxed);
        let (vault, saved, name) = (process.vault.clone(), self.saved.clone(), name.to_owned());
        let saving = async move {
            if vault.put("p", &name, &Plaintext::new(name.clone()), &[], None).await.is_ok() {
                saved.lock().unwrap().insert(name);
            }
        };
        process.journal.host().spawn(saving).detach();
    }

    async fn assert_opens_everything(&self, vault: &Vault) {
        let names = self.saved.lock().unwrap().clone();
        for name in names {
            assert_eq!(vault.open("p", &name).await.unwrap().value.expose(), name);
        }
        assert_eq!(vault.key_report().await.unwrap().unreadable, 0);
        assert_eq!(*self.faults.lock().unwrap(), [""; 0]);
    }
}

async fn rotate(vault: Vault, faults: Arc<Mutex<Vec<String>>>) {
    let mut rotation = Rotation::new(vault.clone());
    loop {
        if let Ok(Some(Retired(keys))) = rotation.step().await {
            let report = vault.key_report().await.unwrap();
            if report.keys.iter().any(|key| keys.contains(&key.id) && key.values > 0) {
                faults.lock().unwrap().push(format!("a key was retired too early: {report:?}"));
            }
        }
        sleep(Rotation::PAUSE).await;
    }
}

fn counts(report: &KeyReport) -> Vec<(String, u64)> {
    report.keys.iter().map(|key| (key.id.clone(), key.values)).collect()
}

#[derive(Clone, Debug)]
enum Step {
    /// The operator changes the settings with which pods start.
    Configure(&'static [u8]),
    /// A new pod starts, and if it is admitted the old one stops or is killed.
    Restart {
        pod: usize,
        is_killed: bool,
    },
    RestartAll {
        first: usize,
    },
    Save {
        pod: usize,
        name: u8,
        stall_seconds: u64,
    },
    Pass(u64),
}

const SERVICES: [&str; 3] = ["gateway", "tools", "projects"];
const SETTINGS: [&[u8]; 6] = [&[NEW, OLD], &[NEW, OLD], &[NEW, OLD], &[OLD, NEW], &[OLD], &[NEW]];

fn step() -> impl Strategy<Value = Step> {
    let stall = prop_oneof![Just(0u64), 1..100u64];
    prop_oneof![
        2 => (0..SETTINGS.len()).prop_map(|index| Step::Configure(SETTINGS[index])),
        3 => (0..3usize, any::<bool>()).prop_map(|(pod, is_killed)| Step::Restart { pod, is_killed }),
        2 => (0..3usize).prop_map(|first| Step::RestartAll { first }),
        4 => (0..3usize, 0..5u8, stall).prop_map(|(pod, name, stall_seconds)| Step::Save { pod, name, stall_seconds }),
        3 => prop_oneof![0..4u64, 30..40u64].prop_map(Step::Pass),
    ]
}

async fn restart(site: &Site, pod: &mut Pod, service: &str, keys: &[u8], is_killed: bool) -> bool {
    let new = match site.start(service, keys).await {
        Err(Error::WrongKey { .. }) => return false,
        started => started.unwrap(),
    };
    let Pod { process, hold, .. } = std::mem::replace(pod, new);
    if !is_killed {
        hold.release().await.unwrap();
    }
    process.journal.host().freeze();
    true
}

async fn live_through(steps: Vec<Step>) {
    let (site, mut settings, mut pods) = (Site::new(), SETTINGS[0], Vec::new());
    for service in SERVICES {
        pods.push(site.start(service, &[OLD]).await.unwrap());
    }
    let signing_keys = pods[0].process.vault.jwks("p").await.unwrap();
    for step in steps {
        match step {
            Step::Configure(keys) => settings = keys,
            Step::Restart { pod, is_killed } => {
                restart(&site, &mut pods[pod], SERVICES[pod], settings, is_killed).await;
            }
            Step::RestartAll { first } => {
                for pod in (first..first + 3).map(|pod| pod % 3) {
                    restart(&site, &mut pods[pod], SERVICES[pod], settings, false).await;
                }
            }
            Step::Save { pod, name, stall_seconds } => {
                site.save(&pods[pod].process, &format!("s{name}"), stall_seconds)
            }
            Step::Pass(seconds) => pass(seconds).await,
        }
        sleep(Duration::from_millis(10)).await;
        for pod in &pods {
            site.assert_opens_everything(&pod.process.vault).await;
        }
    }
    // From wherever that has led, the documented steps finish the rotation. Every stalled write lands meanwhile.
    for keys in [&[NEW, OLD][..], &[NEW]] {
        for (pod, service) in pods.iter_mut().zip(SERVICES) {
            assert!(restart(&site, pod, service, keys, false).await);
        }
        pass(110).await;
        let report = pods[0].process.vault.key_report().await.unwrap();
        assert_eq!(report.spare_key().cloned(), keys.get(1).copied().map(id), "{report:?}");
    }
    site.assert_opens_everything(&pods[0].process.vault).await;
    assert_eq!(pods[0].process.vault.jwks("p").await.unwrap(), signing_keys);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn in_no_order_of_restarts_and_writes_does_a_running_service_fail_to_open_a_value(
        steps in prop::collection::vec(step(), 4..20),
    ) {
        with_virtual_time(live_through(steps));
    }
}

#[test]
fn a_write_under_the_old_key_that_lands_after_the_rotation_is_refused() {
    with_virtual_time(async {
        let site = Site::new();
        // It never says which keys it has, so the rotation does not wait for it.
        let (straggler, other) = (site.process(&[OLD]).await, site.process(&[OLD]).await);
        site.save(&straggler, "old", 0);
        pass(1).await;
        site.save(&straggler, "old", 60);
        site.save(&other, "new", 60);
        pass(1).await;
        let projects = site.start("projects", &[NEW, OLD]).await.unwrap();
        pass(70).await;
        let report = projects.process.vault.key_report().await.unwrap();
        assert_eq!((counts(&report), report.spare_key()), (vec![(id(NEW), 1)], Some(&id(OLD))));
        assert_eq!(Vec::from_iter(site.saved.lock().unwrap().clone()), ["old"]);
        assert!(matches!(straggler.vault.signer("p").await, Err(Error::WrongKey { .. })));
    });
}

#[test]
fn the_old_key_stays_in_force_while_a_service_has_no_other() {
    with_virtual_time(async {
        let site = Site::new();
        let tools = site.start("tools", &[OLD]).await.unwrap();
        let _keyless = site.start("agent", &[]).await.unwrap();
        let projects = site.start("projects", &[NEW, OLD]).await.unwrap();
        site.save(&projects.process, "bank", 0);
        pass(300).await;
        site.assert_opens_everything(&tools.process.vault).await;
        let report = projects.process.vault.key_report().await.unwrap();
        assert!(
            report.is_rotating && report.spare_key().is_none() && counts(&report).contains(&(id(OLD), 1))
        );

        // A service that stays silent is passed over, and stops when it comes back.
        tools.process.journal.host().freeze();
        pass(45).await;
        assert_eq!(counts(&projects.process.vault.key_report().await.unwrap()), [(id(NEW), 1)]);
        tools.process.journal.host().thaw();
        pass(15).await;
        assert_eq!(site.faults.lock().unwrap().len(), 1);
        assert!(matches!(tools.hold.release().await, Err(Error::WrongKey { .. })));
    });
}

#[test]
fn a_link_that_nobody_uses_still_lapses_after_a_rotation() {
    with_virtual_time(async {
        let site = Site::new();
        let old = site.process(&[OLD]).await;
        let (ada, soon) = (
            Principal { tenant: None, user: "ada".to_owned() },
            old.journal.host().now() + Duration::from_secs(60),
        );
        old.vault.account("p", &ada, "crm").change(|account| account.open_link("x", soon)).await.unwrap();
        let projects = site.start("projects", &[NEW, OLD]).await.unwrap();
        for (seconds, values) in [(10, 1), (60, 0)] {
            pass(seconds).await;
            assert_eq!(counts(&projects.process.vault.key_report().await.unwrap()), [(id(NEW), values)]);
        }
    });
}

#[test]
fn only_the_first_start_after_a_restore_or_an_upgrade_reads_the_values() {
    with_virtual_time(async {
        let site = Site::new();
        let old = site.process(&[OLD]).await;
        old.vault.signer("p").await.unwrap();
        let bucket = old.journal.bucket();
        bucket.delete("sealing.keys", bucket.get("sealing.keys").await.unwrap().revision).await.unwrap();

        for (keys, is_admitted, reads_values) in [(NEW, false, true), (NEW, false, false), (OLD, true, false)]
        {
            let process = site.process(&[keys]).await;
            process.stall.reads.store(0, Ordering::Relaxed);
            assert_eq!(process.vault.hold("tools", || ()).await.is_ok(), is_admitted);
            assert_eq!(process.stall.reads.load(Ordering::Relaxed) > 0, reads_values);
            assert_eq!(old.vault.key_report().await.unwrap().refused.is_empty(), is_admitted);
        }
        old.stall.reads.store(0, Ordering::Relaxed);
        assert_eq!(old.vault.unreadable_values().await, Ok(0));
        assert_eq!(old.stall.reads.load(Ordering::Relaxed), 0);
        assert_eq!(site.process(&[]).await.vault.unreadable_values().await, Ok(1));
    });
}

#[test]
fn giving_up_a_key_erases_what_it_sealed_and_makes_new_signing_keys() {
    with_virtual_time(async {
        let site = Site::new();
        let Pod { process: old, hold, .. } = site.start("tools", &[OLD]).await.unwrap();
        site.save(&old, "bank", 0);
        let credentials = Credentials::from([("key".to_owned(), Plaintext::new("k"))]);
        old.vault.seal_credentials("a b", "provider:own", &credentials).await.unwrap();
        let signing_keys = old.vault.jwks("p").await.unwrap();
        pass(1).await;

        let new = site.process(&[NEW]).await;
        assert!(matches!(new.vault.abandon().await, Err(Error::KeyNotLost { .. })));
        hold.release().await.unwrap();
        assert!(site.start("tools", &[NEW]).await.is_err());
        let expected = json!({"keys": [id(OLD)], "projects": {
            "a b": {"credentials of the provider own": 1}, "p": {"secret bank": 1, "signing key": 1},
        }});
        assert_eq!(json!(new.vault.losses().await.unwrap()), expected);
        assert_eq!(json!(new.vault.abandon().await.unwrap()), expected);

        let report = new.vault.key_report().await.unwrap();
        assert!(counts(&report) == [(id(NEW), 1)] && report.refused.is_empty(), "{report:?}");
        assert_ne!(new.vault.jwks("p").await.unwrap(), signing_keys);
        let listed = new.journal.definition::<Secret>("p", "bank").unwrap();
        assert!(listed.latest_revision::<Secret>().await.unwrap().is_none());
        assert!(site.start("tools", &[NEW]).await.is_ok() && site.start("tools", &[OLD]).await.is_err());
    });
}

#[test]
fn a_damaged_value_is_counted_and_can_be_given_up_alone() {
    with_virtual_time(async {
        let site = Site::new();
        let Process { journal, vault, .. } = site.process(&[OLD]).await;
        let kept = vault.jwks("p").await.unwrap();
        let (bucket, moved) =
            (journal.secrets(), journal.secrets().get("p.signing").await.unwrap().value.unwrap());
        bucket
            .put("q.signing", moved.to_vec(), bucket.get("q.signing").await.unwrap().revision)
            .await
            .unwrap();
        assert_eq!(vault.unreadable_values().await, Ok(1));
        assert_eq!(
            json!(vault.abandon().await.unwrap()),
            json!({"keys": [], "projects": {"q": {"signing key": 1}}})
        );
        assert_eq!((vault.unreadable_values().await, vault.jwks("p").await.unwrap()), (Ok(0), kept));
        vault.jwks("q").await.unwrap();
    });
}

#[test]
fn a_value_under_an_unknown_key_is_recovered_once_that_is_given_as_the_previous_key() {
    with_virtual_time(async {
        let (site, elsewhere) = (Site::new(), Site::new().process(&[OLD]).await);
        let signing_keys = elsewhere.vault.jwks("p").await.unwrap();
        let stray = elsewhere.journal.secrets().get("p.signing").await.unwrap().value.unwrap();
        let tools = site.start("tools", &[NEW]).await.unwrap();
        let (bucket, vault) = (tools.process.journal.secrets(), &tools.process.vault);
        bucket
            .put("p.signing", stray.to_vec(), bucket.get("p.signing").await.unwrap().revision)
            .await
            .unwrap();
        assert_eq!(vault.unreadable_values().await, Ok(1));

        let _projects = site.start("projects", &[NEW, OLD]).await.unwrap();
        pass(5).await;
        assert_eq!((vault.unreadable_values().await, vault.jwks("p").await.unwrap()), (Ok(0), signing_keys));
    });
}
