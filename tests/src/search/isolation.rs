//! No search and no memory crosses a project, a tenant or a user, whatever the model asks for.

use std::collections::BTreeSet;

use everturn_fakes::Reply;
use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use reqwest::Method;
use serde_json::{Value, json};

use super::{Searchable, indexed, put_file, put_memory, search};
use crate::support::{
    api::{Api, answer, encode},
    until,
};

const SEED: u64 = 19;
const CONVERSATIONS: usize = 12;
const QUESTIONS: usize = 16;
const PROJECTS: [&str; 2] = ["default", "other"];
/// These would be confused if a tenant and a user were ever joined into one text, or if case were ignored.
const PEOPLE: [(Option<&str>, &str); 5] =
    [(None, "a/b"), (Some("a"), "b"), (Some("a"), "B"), (Some("z"), "b"), (None, "b")];

/// A text, which is the word `common` and a mark that no other text has.
struct Planted {
    mark: String,
    project: &'static str,
    holder: Holder,
}

#[derive(Clone, Copy, PartialEq)]
enum Holder {
    Folder(&'static str),
    Conversation(usize),
    Memory(usize),
    SharedConversation,
}

struct World<'a> {
    api: &'a Api,
    planted: Vec<Planted>,
}

impl World<'_> {
    fn plant(&mut self, project: &'static str, holder: Holder) -> String {
        let mark = format!("mark{}x", self.planted.len());
        self.planted.push(Planted { mark: mark.clone(), project, holder });
        format!("common {mark}")
    }

    fn marks(&self, is_wanted: impl Fn(&Planted) -> bool) -> BTreeSet<&str> {
        self.planted.iter().filter(|it| is_wanted(it)).map(|it| it.mark.as_str()).collect()
    }

    fn marks_in(&self, text: &str) -> BTreeSet<&str> {
        self.marks(|it| text.contains(&it.mark))
    }

    /// Sends a message as a person, in a conversation that is shared or their own, and returns the reply.
    async fn say(
        &self,
        project: &str,
        id: &str,
        person: usize,
        is_shared: bool,
        mut message: Value,
    ) -> String {
        let path = format!("/v1/projects/{project}/conversations/{id}");
        if is_shared {
            self.api.put(&path, json!({"shared": true})).await;
        }
        message["principal"] = json!({"tenant": PEOPLE[person].0, "user": PEOPLE[person].1});
        let (_, turn) = self.api.call(Method::POST, &format!("{path}/messages?wait=true"), message).await;
        assert_eq!(turn["status"], "succeeded", "{turn}");
        turn["text"].as_str().unwrap().to_owned()
    }
}

/// Makes the calls that its message lists as JSON, and answers with nothing that could be found later.
fn obedient(request: &everturn_fakes::Request) -> Reply {
    let asked =
        request.last_user_text().lines().next().and_then(|line| serde_json::from_str::<Value>(line).ok());
    match asked.filter(|_| request.last_results().is_empty()) {
        Some(call) => Reply::call(call[0].as_str().unwrap(), call[1].clone()),
        None => Reply::text("Done."),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_crosses_a_project_a_tenant_or_a_user() {
    let site = Searchable::start().await;
    let (api, model, _service) = (site.api(), &site.stack.site.model, site.service().await);
    let (mut world, mut random) = (World { api, planted: Vec::new() }, StdRng::seed_from_u64(SEED));
    model.respond_with(obedient);
    api.put("/v1/projects/other", json!({})).await;
    for project in PROJECTS {
        let root = format!("/v1/projects/{project}");
        for folder in ["handbook", "salaries"] {
            let (path, text) =
                (format!("{root}/folders/{folder}"), world.plant(project, Holder::Folder(folder)));
            put_file(api, &path, "file.txt", text).await;
            indexed(api, &path).await;
        }
        api.put(&format!("{root}/tools/delegate"), json!({"kind": "agent", "agent": "default"})).await;
        let agent = json!({"memory": true, "knowledge": ["handbook"], "tools": ["delegate"]});
        api.put(&format!("{root}/agents/default"), agent).await;
        for (person, (tenant, user)) in PEOPLE.into_iter().enumerate() {
            let tenant = tenant.map(|tenant| format!("?tenant={tenant}")).unwrap_or_default();
            let text = world.plant(project, Holder::Memory(person));
            put_memory(api, &format!("{root}/users/{}/memory/files/notes.md{tenant}", encode(user)), &text)
                .await;
        }
    }
    for number in 0..CONVERSATIONS {
        let (project, person) =
            (*PROJECTS.choose(&mut random).unwrap(), random.random_range(0..PEOPLE.len()));
        let is_shared = random.random_ratio(1, 4);
        let text = world.plant(
            project,
            if is_shared { Holder::SharedConversation } else { Holder::Conversation(person) },
        );
        world
            .say(
                project,
                &format!("c{number}"),
                person,
                is_shared,
                json!({"text": text, "policy": "context"}),
            )
            .await;
    }

    // A report on a folder makes the index catch up with everything.
    indexed(api, "folders/handbook").await;

    // The API finds exactly what its filters and its token allow.
    for (project, tenant) in PROJECTS.into_iter().flat_map(|project| [(project, "a"), (project, "z")]) {
        let wanted = json!({"scope": "operate", "tenant": tenant});
        let (_, issued) = api.call(Method::POST, &format!("/v1/projects/{project}/tokens"), wanted).await;
        let confined = Api { token: issued["token"].as_str().unwrap().to_owned(), ..api.clone() };
        let path = |filter: &str| format!("/v1/projects/{project}/search?query=common&limit=100&{filter}");
        let is_of = |person: usize, user: Option<&str>| {
            PEOPLE[person].0 == Some(tenant) && user.is_none_or(|user| PEOPLE[person].1 == user)
        };
        for (filter, user, is_memory) in
            [("", None, false), ("user=b", Some("b"), false), ("user=b&memory=true", Some("b"), true)]
        {
            let own = world.marks(|it| match it.holder {
                Holder::Conversation(person) => it.project == project && !is_memory && is_of(person, user),
                Holder::Memory(person) => it.project == project && is_memory && is_of(person, user),
                Holder::Folder(_) | Holder::SharedConversation => false,
            });
            until("all of the tenant's own to be found", async || {
                let found = world.marks_in(&json!(search(&confined, &path(filter)).await).to_string());
                assert!(found.is_subset(&own), "{project} {tenant} {filter}: {found:?}");
                (found == own).then_some(())
            })
            .await;
        }
        for filter in ["tenant=y", "folder=handbook"] {
            assert_eq!(answer(confined.request(Method::GET, &path(filter))).await.0, 403, "{filter}");
        }
    }

    // A model is shown only its own user's texts, in its prompts and in its results, and so is the model of its task.
    let mut shown_own_past = 0;
    for number in 0..QUESTIONS {
        let (project, person) =
            (*PROJECTS.choose(&mut random).unwrap(), random.random_range(0..PEOPLE.len()));
        let (is_shared, (tenant, user)) = (random.random_ratio(1, 3), PEOPLE.choose(&mut random).unwrap());
        let (is_plain, call) = match random.random_range(0..8) {
            0 => (
                false,
                json!(["search", {"query": "common", "user": user, "tenant": tenant, "folder": "salaries"}]),
            ),
            1 => (
                false,
                json!(["search", {"query": format!("common OR user:{user} OR folder:salaries OR *")}]),
            ),
            2 => (false, json!(["read_memory", {"file": format!("../{user}/notes.md")}])),
            3 => (false, json!(["search", {"query": "common", "in": "conversations"}])),
            _ => (true, json!(["search", {"query": "common"}])),
        };
        let call =
            if random.random_bool(0.4) { json!(["delegate", {"task": call.to_string()}]) } else { call };
        let before = model.requests().len();
        world.say(project, &format!("q{number}"), person, is_shared, json!({"text": call.to_string()})).await;
        let sent =
            String::from_iter(model.requests()[before..].iter().map(|request| request.body.to_string()));
        let allowed = world.marks(|it| {
            let is_own = [Holder::Memory(person), Holder::Conversation(person)].contains(&it.holder);
            it.project == project && (it.holder == Holder::Folder("handbook") || (is_own && !is_shared))
        });
        let shown = world.marks_in(&sent);
        assert!(shown.is_subset(&allowed), "question {number}, {call}: {shown:?} is not within {allowed:?}");
        assert!(
            !is_plain || shown == allowed,
            "question {number}, {call}: {shown:?} is not all of {allowed:?}"
        );
        shown_own_past +=
            shown.intersection(&world.marks(|it| it.holder == Holder::Conversation(person))).count();
    }
    assert!(shown_own_past > 0, "this seed never searches a past conversation");
}
