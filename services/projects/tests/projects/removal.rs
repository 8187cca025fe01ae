use everturn_contracts::{
    conversation::Message,
    project::{self, Project, Registration, Removal},
};
use everturn_projects_contract::token::{self, Scope, Token};
use everturn_sdk::{
    Started, StreamId,
    system::DefinitionDeleted,
    testkit::{Sim, crash_at_every_step, simulate},
};
use everturn_secrets::{Plaintext, Vault};

use crate::{MINUTE, deploy, keyring};

async fn streams_of(sim: &Sim, project: &str) -> usize {
    sim.journal().latest_streams(project, 1000).await.unwrap().len()
}

/// Creates the project with a secret, a signing key and `count` conversations.
async fn fill(sim: &Sim, name: &str, count: usize) -> StreamId {
    let (registration, vault) = (project::stream(name).unwrap(), Vault::new(sim.journal(), &keyring()));
    sim.append(&registration, Project::default()).await;
    vault.put(name, "key", &Plaintext::new("value"), &[], None).await.unwrap();
    vault.signer(name).await.unwrap();
    for number in 0..count {
        let conversation = StreamId::parse(name, &format!("conversations/mail/{number}")).unwrap();
        sim.append(&conversation, Message::new("hi")).await;
    }
    registration
}

#[test]
fn through_any_crash_a_deleted_project_loses_all_it_held_and_its_neighbour_nothing() {
    crash_at_every_step(async |sim| {
        deploy(sim).await;
        let registration = fill(sim, "acme", 2).await;
        fill(sim, "acme2", 1).await;
        sim.append(&registration, DefinitionDeleted {}).await;
        assert_eq!(sim.state::<Registration>(&registration).await, Registration::BeingRemoved);
        sim.advance(MINUTE).await;

        assert_eq!(sim.state::<Registration>(&registration).await, Registration::Absent);
        assert_eq!((streams_of(sim, "acme").await, streams_of(sim, "acme2").await), (0, 2));
        let vault = Vault::new(sim.journal(), &keyring());
        assert_eq!(vault.key_report().await.unwrap().values(), 2);
        assert_eq!(vault.open("acme2", "key").await.unwrap().value.expose(), "value");
    });
}

#[test]
fn a_late_write_is_removed_too_and_a_replay_spares_the_next_project_of_that_name() {
    simulate(async |sim| {
        deploy(sim).await;
        let registration = fill(sim, "acme", 70).await;
        sim.refuse_next::<Started<Removal>>();
        sim.append(&registration, DefinitionDeleted {}).await;
        sim.advance(MINUTE / 20).await;
        assert_eq!(streams_of(sim, "acme").await, 0);
        sim.append(&StreamId::parse("acme", "app/late").unwrap(), Message::new("hi")).await;
        sim.advance(MINUTE).await;
        assert_eq!(streams_of(sim, "acme").await, 0);

        fill(sim, "acme", 1).await;
        sim.replay(&[&registration]).await;
        assert_eq!(streams_of(sim, "acme").await, 2);
    });
}

#[test]
fn through_any_crash_a_token_is_removed_once_it_has_expired_and_no_sooner() {
    crash_at_every_step(async |sim| {
        deploy(sim).await;
        for (id, expires_at) in [("brief", Some(sim.now() + 2 * MINUTE)), ("lasting", None)] {
            let (name, digest) = (id.to_owned(), String::new());
            let token = Token {
                name,
                scope: Scope::Operate,
                digest,
                project_since: 0,
                expires_at,
                pin: None,
                tenant: None,
                issued_by: None,
                issuers: Vec::new(),
            };
            sim.append(&token::stream("default", id).unwrap(), token).await;
        }
        sim.advance(MINUTE).await;
        assert_eq!(streams_of(sim, "default").await, 2);
        sim.advance(2 * MINUTE).await;
        assert_eq!(sim.journal().latest_streams("default", 9).await.unwrap(), [sim.stream("tokens/lasting")]);
        assert!(sim.owed().await.is_empty());
    });
}
