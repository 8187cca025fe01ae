//! Tests erasure and retention, with the worker crashing at any step.

use std::time::Duration;

use everturn_contracts::conversation::{Created, Principal, PrincipalSet};
use everturn_devices_contract::{Devices, Enrolment};
use everturn_projects_contract::{
    erasure::{Erasure, UserErased},
    retention::Retention,
    token::Token,
};
use everturn_scheduler_contract::schedule::{Kept, Owner, Schedule};
use everturn_sdk::{
    Outcome, Settled, StreamId,
    serde_json::{self, json},
    system::DependentAdded,
    testkit::{Sim, crash_at_every_step, simulate},
};
use everturn_secrets::{Credential, Vault};

use crate::{MINUTE, deploy, keyring};

const PERIOD: Duration = Duration::from_secs(3600);

async fn exists(sim: &Sim, stream: &StreamId) -> bool {
    !sim.journal().stream(stream).refresh().await.unwrap().is_empty()
}

#[test]
fn no_crash_leaves_an_erasure_half_done() {
    crash_at_every_step(async |sim| {
        deploy(sim).await;
        let [chat, task, other, erasure] =
            ["conversations/chat", "conversations/task", "conversations/other", "erasures/1"]
                .map(|path| sim.stream(path));
        let principal = Principal { tenant: None, user: "ada".to_owned() };
        sim.append(&chat, PrincipalSet { principal: principal.clone() }).await;
        sim.append(&chat, DependentAdded { stream: task.clone() }).await;
        sim.append(&task, Created {}).await;
        sim.append(&other, Created {}).await;
        sim.append(&erasure, Erasure::Principal(principal)).await;
        sim.advance(MINUTE).await;

        let settled = sim.events::<Settled<Erasure>>(&erasure).await;
        assert!(matches!(&settled[..], [one] if matches!(one.event.outcome, Outcome::Succeeded(_))));
        assert!(!exists(sim, &chat).await && !exists(sim, &task).await && exists(sim, &other).await);
        // What remains is the erasure's own events, the other conversation's event, and two tombstones.
        let own = sim.journal().stream(&erasure).refresh().await.unwrap().offset;
        assert_eq!(sim.journal().verify().await.unwrap().events, own + 3);
    });
}

#[test]
fn through_any_crash_all_that_is_a_users_goes_and_nothing_of_another_users() {
    crash_at_every_step(async |sim| {
        deploy(sim).await;
        let user =
            |tenant: &str, user: &str| Principal { tenant: Some(tenant.to_owned()), user: user.to_owned() };
        let (ada, namesake) = (user("acme", "ada"), user("globex", "ada"));
        let vault = Vault::new(sim.journal(), &keyring());
        let integration = serde_json::from_value(json!({"url": "https://notes.example"})).unwrap();
        let key = Credential::new("key", &integration, sim.now()).unwrap();
        for (id, principal) in [("hers", &ada), ("namesakes", &namesake)] {
            let conversation = sim.stream(&format!("conversations/{id}"));
            sim.append(&conversation, PrincipalSet { principal: principal.clone() }).await;
            vault.account("default", principal, "notes").put(&key, None).await.unwrap();
        }
        let schedule = |conversation: &str, principal: Option<&Principal>| Schedule {
            every_seconds: Some(3600),
            conversation: Some(conversation.to_owned()),
            principal: principal.cloned(),
            ..Schedule::default()
        };
        for (name, schedule) in [
            ("from-her", schedule("new", Some(&ada))),
            ("to-her", schedule("hers", None)),
            ("namesakes", schedule("namesakes", Some(&namesake))),
        ] {
            sim.append(&sim.stream(&format!("schedules/{name}")), schedule).await;
        }
        for (id, name, conversation) in [
            ("for-her", "web", "hers"),
            ("named", "ada", "new"),
            ("namesakes", "ada", "namesakes"),
            ("adams", "adam", "new"),
        ] {
            let pin = json!({"agent": "default", "conversation": conversation, "incarnation": 0});
            let token = json!({"name": name, "scope": "chat", "digest": "", "project_since": 0, "pin": pin});
            sim.append(&sim.stream(&format!("tokens/{id}")), serde_json::from_value::<Token>(token).unwrap())
                .await;
        }
        let erasure = sim.stream("erasures/1");
        sim.append(&erasure, Erasure::Principal(ada.clone())).await;
        sim.advance(MINUTE).await;

        for gone in
            ["conversations/hers", "schedules/from-her", "schedules/to-her", "tokens/for-her", "tokens/named"]
        {
            assert!(!exists(sim, &sim.stream(gone)).await, "{gone}");
        }
        for kept in ["conversations/namesakes", "schedules/namesakes", "tokens/namesakes", "tokens/adams"] {
            assert!(exists(sim, &sim.stream(kept)).await, "{kept}");
        }
        let holders = vault.account_holders("default", "ada").await.unwrap();
        assert_eq!(holders, [namesake]);
        assert_eq!(sim.events::<UserErased>(&erasure).await[0].event.same_user, holders);
    });
}

#[test]
fn erasing_a_user_takes_their_devices_and_their_text_in_a_schedule_that_is_now_anothers() {
    simulate(async |sim| {
        deploy(sim).await;
        let devices = Devices::new(sim.journal(), &keyring(), "default").unwrap();
        for name in ["ada's phone", "adam"] {
            devices
                .enrol(name, &Enrolment { token: "ExpoPushToken[x]".to_owned(), kinds: None })
                .await
                .unwrap();
        }
        let principal = |user: &str| Principal { tenant: None, user: user.to_owned() };
        let of = |user| Schedule {
            every_seconds: Some(3600),
            principal: Some(principal(user)),
            ..Schedule::default()
        };
        let (daily, erasure) = (sim.stream("schedules/daily"), sim.stream("erasures/1"));
        sim.append(&daily, of("ada")).await;
        sim.append(&daily, of("bob")).await;
        sim.append(&erasure, Erasure::Principal(principal("ada"))).await;
        sim.advance(MINUTE).await;

        assert_eq!(Vec::from_iter(devices.registry().await.unwrap().state.0.keys()), ["adam"]);
        let revisions = sim.events::<Schedule>(&daily).await;
        assert_eq!(Vec::from_iter(revisions.into_iter().map(|it| it.event)), [of("bob")]);
        assert_eq!(
            sim.events::<UserErased>(&erasure).await[0].event,
            UserErased { devices: 1, ..UserErased::default() }
        );
    });
}

#[test]
fn a_fork_that_is_made_while_its_user_is_being_erased_is_erased_too() {
    simulate(async |sim| {
        deploy(sim).await;
        let principal = Principal { tenant: None, user: "ada".to_owned() };
        let theirs = PrincipalSet { principal: principal.clone() };
        // There are so many conversations that the erasure is still running when the fork appears.
        let chats = Vec::from_iter((0..100).map(|number| sim.stream(&format!("conversations/c{number}"))));
        for chat in &chats {
            sim.append(chat, theirs.clone()).await;
        }
        let (fork, erasure) = (sim.stream("conversations/fork"), sim.stream("erasures/1"));
        let first = sim.journal().stream(chats.iter().min().unwrap());
        let forking = async {
            // The first conversation's tombstone shows that the erasure has finished its search.
            first.read_next(1).await.unwrap();
            sim.append(&fork, theirs.clone()).await;
        };
        futures::future::join(forking, sim.append(&erasure, Erasure::Principal(principal))).await;
        sim.advance(MINUTE).await;

        let settled = sim.events::<Settled<Erasure>>(&erasure).await;
        assert!(matches!(&settled[..], [one] if matches!(one.event.outcome, Outcome::Succeeded(101))));
        assert!(!exists(sim, &fork).await);
    });
}

#[test]
fn retention_sleeps_until_a_conversation_is_due_and_for_good_once_it_is_off() {
    simulate(async |sim| {
        deploy(sim).await;
        let [first, second, policy] =
            ["conversations/first", "conversations/second", "retention/conversations"]
                .map(|path| sim.stream(path));
        sim.append(&first, Created {}).await;
        sim.append(&policy, Retention { finished_seconds: Some(3600) }).await;
        sim.advance(PERIOD / 10).await;
        let requests = sim.requests();
        sim.append(&second, Created {}).await;
        sim.advance(PERIOD * 8 / 10).await;
        assert_eq!(sim.requests(), requests);

        sim.crash().await;
        sim.advance(PERIOD * 11 / 100).await;
        assert!(!exists(sim, &first).await && exists(sim, &second).await);

        sim.append(&policy, Retention::default()).await;
        sim.advance(PERIOD).await;
        assert!(exists(sim, &second).await && sim.owed().await.is_empty());
    });
}

#[test]
fn retention_spares_a_conversation_until_its_agents_reminder_is_gone() {
    simulate(async |sim| {
        deploy(sim).await;
        let chat = sim.stream("conversations/chat");
        let schedule = Owner { conversation: chat.clone(), call: 1 }.schedule().unwrap();
        sim.append(&chat, Kept { name: "renewal".to_owned(), call: 1 }).await;
        let (conversation, text) = (Some("chat".to_owned()), Some("Renew it".to_owned()));
        let at = Some(sim.now() + PERIOD * 10);
        sim.append(&schedule, Schedule { at, conversation, text, ..Schedule::default() }).await;
        sim.append(&sim.stream("retention/conversations"), Retention { finished_seconds: Some(60) }).await;
        sim.advance(3 * MINUTE).await;
        assert!(exists(sim, &chat).await);

        sim.remove(&schedule).await;
        sim.advance(2 * MINUTE).await;
        assert!(!exists(sim, &chat).await);
    });
}
