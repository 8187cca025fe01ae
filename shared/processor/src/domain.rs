use std::sync::Arc;

use everturn_base::{
    Event, EventSet,
    system::{Removed, Resumed},
};
use everturn_fleet::{Contract, answer_for_states};
use everturn_journal::{Journal, Streams};
use futures::future::BoxFuture;

use crate::{
    Consumed, Processor, inspect,
    obligations::Kinds,
    runner::{Actor, Seat},
};

/// The processors that one binary hosts. Its replicas share the partitions between them.
#[derive(Clone)]
pub struct Domain {
    pub(crate) name: String,
    pub(crate) processors: Vec<Arc<dyn Hosted>>,
}

impl Domain {
    /// The name is lower-case letters, digits and hyphens.
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), processors: Vec::new() }
    }

    pub fn with<P: Processor>(mut self, processor: P) -> Self {
        self.processors
            .push(Arc::new(Hosting { processor: Arc::new(processor), kinds: Arc::new(Kinds::of()) }));
        self
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn is_woken_by(&self, streams: Streams, event_type: &str) -> bool {
        self.processors.iter().any(|it| it.streams() == streams && it.is_woken_by(event_type))
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let names: Vec<_> = self.processors.iter().map(|processor| processor.name()).collect();
        let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        for name in names.iter().copied().chain([self.name()]) {
            if !(1..=64).contains(&name.len()) || !name.bytes().all(is_plain) {
                return Err(format!(
                    "the name {name:?} is not 1 to 64 lower-case letters, digits and hyphens"
                ));
            }
        }
        match names.iter().enumerate().find(|(index, name)| names[..*index].contains(name)) {
            Some((_, name)) => Err(format!("two processors are named {name}")),
            None if names.is_empty() => Err(format!("the domain {} has no processor", self.name)),
            None => Ok(()),
        }
    }
}

/// A processor, as the parts of the runner that serve them all see it.
pub(crate) trait Hosted: Send + Sync {
    fn name(&self) -> &'static str;
    fn streams(&self) -> Streams;
    fn is_woken_by(&self, event_type: &str) -> bool;
    fn tend(&self, seat: Seat) -> BoxFuture<'static, ()>;
    fn contract(&self, domain: &str) -> Contract;
    fn answer_for_states(&self, journal: Journal, domain: &str) -> BoxFuture<'static, ()>;
}

struct Hosting<P: Processor> {
    processor: Arc<P>,
    kinds: Arc<Kinds<P>>,
}

impl<P: Processor> Hosted for Hosting<P> {
    fn name(&self) -> &'static str {
        P::NAME
    }

    fn streams(&self) -> Streams {
        P::STREAMS
    }

    fn is_woken_by(&self, event_type: &str) -> bool {
        Consumed::<P>::contains(event_type)
            || self.kinds.find(event_type).is_some()
            || [Some(Removed::TYPE), Some(Resumed::TYPE), P::BIRTH].contains(&Some(event_type))
    }

    fn tend(&self, seat: Seat) -> BoxFuture<'static, ()> {
        Box::pin(Actor::new(self.processor.clone(), self.kinds.clone(), seat).run())
    }

    fn contract(&self, domain: &str) -> Contract {
        inspect::contract(domain, &self.kinds)
    }

    fn answer_for_states(&self, journal: Journal, domain: &str) -> BoxFuture<'static, ()> {
        let contract = self.contract(domain);
        Box::pin(async move {
            let fold = |asked| inspect::state::<P>(journal.clone(), contract.domain.clone(), asked);
            answer_for_states(&journal, &contract, fold).await;
        })
    }
}

#[cfg(test)]
mod tests {
    use everturn_base::Nothing;

    use super::*;
    use crate::{Purger, Stateless};

    struct Facet;

    impl Processor for Facet {
        const NAME: &'static str = "facet";
        const STREAMS: Streams = Streams::Under("conversations", "radio");
        const BIRTH: Option<&'static str> = Some("radio/tuned");

        type State = Stateless;
        type Emits = Nothing;
        type Performs = ();
    }

    #[test]
    fn an_event_wakes_a_domain_only_on_the_streams_of_a_processor_that_takes_it() {
        let domain = Domain::new("radio").with(Purger).with(Facet);
        assert!(domain.is_woken_by(Facet::STREAMS, "radio/tuned"));
        assert!(!domain.is_woken_by(Streams::All, "radio/tuned"));
        assert!(!domain.is_woken_by(Facet::STREAMS, "radio/static"));
        assert!(domain.is_woken_by(Streams::All, Removed::TYPE));
    }
}
