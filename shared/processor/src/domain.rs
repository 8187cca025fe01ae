use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use everturn_base::{
    Event, EventSet, StoredEvent,
    routing::may_be_routed,
    system::{Removed, Resumed},
};
use everturn_fleet::{Contract, Features, ServedProjects, answer_for_states};
use everturn_journal::{Journal, Selection, Streams};
use futures::{FutureExt, future::BoxFuture};

use crate::{
    Consumed, Follower, Processor, Store,
    follower::AnyFollower,
    inspect,
    obligations::{Kinds, Stage},
    runner::{Actor, ActorContext},
};

/// The operator's own project.
const DEFAULT_PROJECT: &str = "default";

type WorkerTask = Arc<dyn Fn(Store) -> BoxFuture<'static, ()> + Send + Sync>;

/// The processors that one binary hosts. Its replicas share the partitions between them.
#[derive(Clone)]
pub struct Domain {
    pub(crate) name: String,
    pub(crate) is_built_in: bool,
    pub(crate) processors: Vec<Arc<dyn AnyProcessor>>,
    projects: ServedProjects,
    /// The indexes of the processors that run in every project, whatever `projects` says.
    unconfined: BTreeSet<usize>,
    /// These are the processors that are followers, by their index.
    pub(crate) followers: BTreeMap<usize, Arc<dyn AnyFollower>>,
    pub(crate) tasks: Vec<WorkerTask>,
}

impl Domain {
    /// Makes a domain with no processors. Its name is lower-case letters, digits and hyphens. A worker is refused
    /// if the name is a built-in domain's, or that of another running program.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            is_built_in: false,
            processors: Vec::new(),
            projects: ServedProjects(vec![DEFAULT_PROJECT.to_owned()]),
            unconfined: BTreeSet::new(),
            followers: BTreeMap::new(),
            tasks: Vec::new(),
        }
    }

    /// Names the projects that the domain serves, in place of `default`. The name `*` stands for all. In any other
    /// project its processors do nothing, however an event gets there. `EVERTURN_PROJECTS` overrides this.
    pub fn in_projects(self, projects: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { projects: ServedProjects(projects.into_iter().map(Into::into).collect()), ..self }
    }

    /// Adds a processor that runs in every project, and itself refuses the work of those that it does not serve.
    #[doc(hidden)]
    pub fn with_in_every_project<P: Processor>(mut self, processor: P) -> Self {
        self.unconfined.insert(self.processors.len());
        self.with(processor)
    }

    /// Returns whether the processor at this index works in a project.
    pub(crate) fn serves(&self, processor: usize, project: &str) -> bool {
        self.is_built_in || self.projects.include(project) || self.unconfined.contains(&processor)
    }

    /// Returns what other processes are told about one of its processors.
    pub(crate) fn contract(&self, processor: &dyn AnyProcessor) -> Contract {
        let projects = if self.is_built_in { ServedProjects::default() } else { self.projects.clone() };
        Contract { projects, ..processor.contract(&self.name) }
    }

    /// Adds a processor.
    pub fn with<P: Processor>(self, processor: P) -> Self {
        self.with_shared(Arc::new(processor))
    }

    /// Adds a follower.
    pub fn with_follower<F: Follower>(mut self, follower: F) -> Self {
        let follower = Arc::new(follower);
        self.followers.insert(self.processors.len(), follower.clone());
        self.with_shared(follower)
    }

    /// Adds work that each replica does for as long as it runs, whichever partitions it owns, such as listening to
    /// [broadcasts](Store::broadcasts). It is given an [unfenced](Store::unfenced) store.
    pub fn with_task<F>(mut self, task: impl Fn(Store) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.tasks.push(Arc::new(move |store| task(store).boxed()));
        self
    }

    fn with_shared<P: Processor>(mut self, processor: Arc<P>) -> Self {
        self.processors.push(Arc::new(Registered { processor, kinds: Arc::new(Kinds::of()) }));
        self
    }

    /// Marks one of Everturn's own domains, whose name no other program may take. It serves every project.
    #[doc(hidden)]
    pub fn built_in(self) -> Self {
        Self { is_built_in: true, ..self }
    }

    /// Returns the domain's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the commits that the broker must send this domain.
    pub(crate) fn selections(&self) -> Vec<Selection> {
        let needed = |processor: &Arc<dyn AnyProcessor>| {
            let mut selection = processor.selection(&self.name);
            if !processor.waking_types().into_iter().any(may_be_routed) {
                selection.addressed_to = Some(self.name.clone());
            }
            selection
        };
        self.processors.iter().map(needed).collect()
    }

    /// Returns each processor's name with its features.
    pub(crate) fn features(&self) -> Features {
        self.processors.iter().map(|processor| (processor.name().to_owned(), processor.features())).collect()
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
pub(crate) trait AnyProcessor: Send + Sync {
    fn name(&self) -> &'static str;
    fn streams(&self) -> Streams;
    /// Returns the commits in which the processor wants its waking types.
    fn selection(&self, domain: &str) -> Selection;
    fn waking_types(&self) -> Vec<&'static str>;
    fn reads_all_history(&self) -> bool;
    /// Returns whether an event can give the processor work in a stream where it has none.
    fn wakes_for(&self, event: &StoredEvent) -> bool;
    fn features(&self) -> BTreeSet<String>;
    fn step(&self, context: ActorContext) -> BoxFuture<'static, ()>;
    fn contract(&self, domain: &str) -> Contract;
    fn answer_for_states(&self, journal: Journal, domain: &str) -> BoxFuture<'static, ()>;
}

struct Registered<P: Processor> {
    processor: Arc<P>,
    kinds: Arc<Kinds<P>>,
}

impl<P: Processor> AnyProcessor for Registered<P> {
    fn name(&self) -> &'static str {
        P::NAME
    }

    fn streams(&self) -> Streams {
        P::STREAMS
    }

    fn selection(&self, domain: &str) -> Selection {
        Selection {
            addressed_to: P::ADDRESSED_ONLY.then(|| domain.to_owned()),
            ..Selection::all_of(P::STREAMS)
        }
    }

    fn waking_types(&self) -> Vec<&'static str> {
        self.kinds.waking_types()
    }

    fn wakes_for(&self, event: &StoredEvent) -> bool {
        // The actor deals with what cannot be decoded here, since it can report that.
        let is_claimed = match self.kinds.find(&event.event_type) {
            Some((kind, Stage::Requested)) => kind.claims(&self.processor, &event.payload).unwrap_or(true),
            _ => false,
        };
        let is_wanted =
            |decoded: Result<_, _>| decoded.map_or(true, |event| self.processor.wakes_for(&event));
        is_claimed
            || [Some(Removed::TYPE), Some(Resumed::TYPE), P::BIRTH].contains(&Some(&event.event_type))
            || Consumed::<P>::decode(event).is_some_and(is_wanted)
    }

    fn reads_all_history(&self) -> bool {
        P::ALL_HISTORY
    }

    fn features(&self) -> BTreeSet<String> {
        self.processor.features().into_iter().collect()
    }

    fn step(&self, context: ActorContext) -> BoxFuture<'static, ()> {
        Box::pin(Actor::new(self.processor.clone(), self.kinds.clone(), context).run())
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
