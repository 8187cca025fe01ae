//! Revisions in force, and the cache of them.

use everturn_base::{Author, Event, Payload, system::DefinitionDeleted};
use everturn_contracts::agent::Agent;
use everturn_journal::{Append, Error, Journal, NewEvent, Outcome};

use super::Site;
use crate::support::until;

async fn store(journal: &Journal, event: NewEvent) {
    let stream = journal.definition::<Agent>("default", "a").unwrap();
    assert!(matches!(stream.append(Append::of([event])).await.unwrap(), Outcome::Committed(_)));
}

fn of(event: &impl Event) -> NewEvent {
    NewEvent::new(Author::Service("test".to_owned()), event).unwrap()
}

async fn in_force(journal: &Journal) -> Result<Option<u64>, Error> {
    Ok(journal.cached_definition::<Agent>("default", "a").await?.map(|revision| revision.number))
}

pub async fn a_cached_definition_follows_each_change_of_another_process(site: &Site) {
    let (writer, reader) = (site.process().await, site.process().await);
    let (revised, deleted) = (of(&Agent::default()), of(&DefinitionDeleted {}));
    for (event, expected) in [(&revised, Some(1)), (&revised, Some(2)), (&deleted, None), (&revised, Some(4))]
    {
        assert_ne!(in_force(&writer).await.unwrap(), expected);
        assert_ne!(in_force(&reader).await.unwrap(), expected);
        store(&writer, event.clone()).await;
        assert_eq!(in_force(&writer).await.unwrap(), expected);
        until("the announcement", async || (in_force(&reader).await == Ok(expected)).then_some(())).await;
    }
}

pub async fn a_revision_that_cannot_be_read_is_never_replaced_by_the_one_before(site: &Site) {
    let journal = site.process().await;
    store(&journal, of(&Agent::default())).await;
    let payload = Payload::from_json(r#"{"tools": {"a newer": "shape"}}"#.to_owned()).unwrap();
    store(&journal, NewEvent { payload, ..of(&Agent::default()) }).await;
    assert!(matches!(in_force(&journal).await, Err(Error::TooNew(why)) if why.contains("revision 2")));
    store(&journal, of(&Agent::default())).await;
    assert_eq!(in_force(&journal).await, Ok(Some(3)));
}
