use std::marker::PhantomData;

use everturn_contracts::{
    approval::{Decided, Decider, Needed, Reason, Verdict},
    calls::{Origin, Target, ToolCall, ToolResult},
    tool::{Kind, Tool, ToolRef},
};
use everturn_descriptor::built_in;
use everturn_fakes::{
    Gate,
    github::{Fault, REPOSITORY},
};
use everturn_github_contract::{
    mounting,
    repository::{DOMAIN, OPEN_PULL_REQUEST},
};
use everturn_sdk::{
    Author, Outcome, Payload, Settled, Started, StreamId,
    testkit::{Sim, simulate},
};
use everturn_workspace_contract::{
    files::{Content, Writer},
    workspace::{self, FileKind, FilePath, MountsPatched},
};
use serde_json::{Value, json};

use super::FILE;
use crate::world::{HOUR, MINUTE, SECOND, World};

const PUSH: &str = "POST /acme/site.git/git-receive-pack";
const OPEN: &str = "POST /repos/acme/site/pulls";

fn offer(paths: &[&str]) -> Value {
    json!({"paths": paths, "branch": "fix", "title": "Fix it"})
}

fn call_to(domain: &str, name: &str, arguments: Value) -> ToolCall {
    let tool = ToolRef { name: name.to_owned(), revision: built_in::REVISION, is_mounted: false };
    ToolCall {
        turns: vec![1],
        origin: Origin::Model { request: 1, index: 0 },
        tool: name.to_owned(),
        arguments: Payload::new(&arguments).unwrap(),
        target: Target::Function { domain: domain.to_owned(), tool },
        principal: None,
        repeatable: true,
        doubted: Vec::new(),
        timeout_seconds: 600,
        approval: None,
        handling: Default::default(),
    }
}

impl<'a> World<'a> {
    /// Creates a world in which the conversation `c` has the repository at `repo`, and has changed `a`.
    async fn changed(sim: &'a Sim) -> (Self, String) {
        let (world, base) = Self::linked(sim).await;
        sim.append(&world.chat(), mounting("site", "repo").unwrap()).await;
        world.save(&world.chat(), &[("repo/a", Some((FileKind::File, "2")))]).await;
        (world, base)
    }

    fn chat(&self) -> StreamId {
        self.sim.stream("conversations/c")
    }

    async fn save(&self, conversation: &StreamId, changes: &[(&str, Option<(FileKind, &'static str)>)]) {
        let changes = changes.iter().map(|(path, content)| {
            (FilePath::parse(path).unwrap(), content.map(|(kind, text)| Content::new(kind, text)))
        });
        let writer = Writer { author: Author::Service("test".to_owned()), key: None, trace: None };
        self.workspace(conversation).await.save(changes.collect(), &writer).await.unwrap();
    }

    async fn request(&self, arguments: Value) {
        self.sim.append(&self.chat(), call_to(DOMAIN, OPEN_PULL_REQUEST, arguments)).await;
    }

    async fn request_for_approval(&self, arguments: Value) -> u64 {
        let needed = Needed {
            reason: Reason::Tool,
            expires_at: self.sim.now() + HOUR,
            user_may_approve: false,
            note: None,
        };
        let call = ToolCall { approval: Some(needed), ..call_to(DOMAIN, OPEN_PULL_REQUEST, arguments) };
        self.sim.append(&self.chat(), call).await
    }

    async fn approve(&self, call: u64) {
        self.approve_with(call, None).await;
    }

    async fn approve_with(&self, call: u64, arguments: Option<Value>) {
        let by = Decider { token: "admin".to_owned(), user: None };
        let arguments = arguments.map(|arguments| Payload::new(&arguments).unwrap());
        self.sim
            .append(&self.chat(), Decided { call, verdict: Verdict::Approve, by, comment: None, arguments })
            .await;
    }

    /// Starts a call to the workspace, which stays open until the test ends it.
    async fn begin_write(&self) -> u64 {
        let request =
            self.sim.append(&self.chat(), call_to(workspace::DOMAIN, "write_file", json!({}))).await;
        self.sim.append(&self.chat(), Started::<ToolCall> { request, attempt: 1, of: PhantomData }).await;
        request
    }

    async fn end_write(&self, request: u64) {
        let outcome = Outcome::Succeeded(ToolResult::from("written".to_owned()));
        self.sim.append(&self.chat(), Settled::<ToolCall> { request, attempt: 1, outcome }).await;
    }

    /// Returns each call's result, or its failure's code.
    async fn results(&self) -> Vec<Value> {
        let texts = self.outcomes::<ToolCall>(&self.chat(), |result| result.text).await;
        texts.into_iter().map(|text| serde_json::from_str(&text).unwrap_or(text.into())).collect()
    }

    async fn call(&self, arguments: Value) -> Value {
        self.request(arguments).await;
        self.results().await.pop().unwrap()
    }

    fn git(&self, arguments: &[&str]) -> String {
        self.github.git(REPOSITORY, arguments)
    }

    /// Returns the subjects of the commits that a result's branch adds to `main`.
    fn added(&self, result: &Value) -> String {
        self.git(&["log", "--format=%s", &format!("main..{}", result["branch"].as_str().unwrap())])
    }
}

#[test]
fn only_a_declaration_that_says_so_does_without_approval() {
    let declared =
        Tool { domain: Some(DOMAIN.to_owned()), timeout_seconds: Some(9), ..Tool::of_kind(Kind::Function) };
    let approval =
        |approval| built_in::completed(OPEN_PULL_REQUEST, Tool { approval, ..declared.clone() }).approval;
    assert_eq!([approval(None), approval(Some(false))], [Some(true), Some(false)]);
}

#[test]
fn the_branch_has_the_named_changes_on_the_commit_that_they_were_made_to() {
    simulate(async |sim| {
        let (world, _) = World::linked(sim).await;
        let files: [(_, _, &[u8]); 3] =
            [(FILE, "src/old", b"x"), (FILE, "src/was-file", b"y"), (FILE, r#""tab\there""#, b"z")];
        let base = world.github.commit(REPOSITORY, "main", &files);
        world.announce(&base).await;
        sim.append(&world.chat(), mounting("site", "repo").unwrap()).await;
        let file = |text| Some((FileKind::File, text));
        world.save(&world.chat(), &[("repo/src/old", None), ("repo/src/was-file", None)]).await;
        let changes = [
            ("repo/a", Some((FileKind::Executable, "1"))),
            ("repo/src/was-file/in", file("\nD a\n")),
            (r#"repo/src/-" \x $(é)"#, file("")),
            ("repo/src/link", Some((FileKind::Link, "../a"))),
            ("repo/src/.git/config", file("[core]")),
            ("repo/notes", file("not named")),
        ];
        world.save(&world.chat(), &changes).await;
        let newer = world.commit("b", "meanwhile");
        world.announce(&newer).await;

        let title = "--force $(id)\nfrom 0 @all";
        let arguments = json!({"paths": ["repo/src", "/workspace/repo/a"], "branch": "main", "title": title, "body": "<b>@all</b>"});
        let result = world.call(arguments).await;
        let branch = result["branch"].as_str().unwrap();
        let differences =
            world.git(&["diff-tree", "-r", "-z", "--name-status", &base, branch]).replace('\0', "|");
        assert_eq!(
            differences,
            r#"M|a|A|src/-" \x $(é)|A|src/link|D|src/old|D|src/was-file|A|src/was-file/in|"#
        );
        assert_eq!(
            world.git(&["ls-tree", "--format=%(objectmode)", branch, "a", "src/link"]),
            "100755\n120000"
        );
        assert_eq!(world.git(&["show", &format!("{branch}:src/was-file/in")]), "\nD a");
        let subject = "--force $(id) from 0 @\u{200b}all";
        assert_eq!(
            world.git(&["log", "-1", "--format=%P %an %s", branch]),
            format!("{base} helper[bot] {subject}")
        );
        assert_eq!(world.git(&["rev-parse", "main"]), newer);

        let [opened] = &world.github.pull_requests()[..] else { panic!("not one pull request") };
        assert_eq!(
            (&opened["title"], &opened["body"]),
            (&json!(subject), &json!("&lt;b>@\u{200b}all&lt;/b>"))
        );
        assert_eq!((&opened["base"], &opened["html_url"]), (&json!("main"), &result["url"]));
    });
}

#[test]
fn no_crash_or_lost_answer_makes_a_second_commit_or_pull_request() {
    simulate(async |sim| {
        let (world, _) = World::changed(sim).await;
        world.github.fail_next(PUSH, Fault::Drop);
        world.github.fail_next(PUSH, Fault::ActThenDrop);
        world.github.fail_next(OPEN, Fault::Drop);
        world.github.fail_next(OPEN, Fault::ActThenHold(Gate::new()));
        world.request(offer(&["repo"])).await;
        sim.advance(10 * SECOND).await;
        assert_eq!((world.github.pull_requests().len(), world.results().await), (1, vec![]));
        sim.crash().await;
        sim.advance(MINUTE).await;
        let [result] = &world.results().await[..] else { panic!("not one result") };
        assert_eq!((world.added(result), world.github.pull_requests().len()), ("Fix it".to_owned(), 1));
        assert_eq!(world.github.calls(OPEN).len(), 2);
    });
}

#[test]
fn a_push_that_git_itself_sends_again_is_not_taken_for_a_refusal() {
    simulate(async |sim| {
        let (world, _) = World::changed(sim).await;
        world.github.fail_next(PUSH, Fault::ActThenDrop);
        world.request(offer(&["repo"])).await;
        sim.advance(10 * SECOND).await;
        assert_eq!(world.added(&world.results().await[0]), "Fix it");
    });
}

#[test]
fn a_later_call_updates_the_pull_request_until_somebody_else_commits() {
    simulate(async |sim| {
        let (world, _) = World::changed(sim).await;
        let first = world.call(offer(&["repo"])).await;
        let branch = first["branch"].as_str().unwrap();
        let file = |text| Some((FileKind::File, text));
        world.save(&world.chat(), &[("repo/a", file("1")), ("repo/b", file("new"))]).await;
        let second = world.call(offer(&["repo"])).await;
        assert_eq!(
            (&second["number"], world.added(&second)),
            (&first["number"], "Fix it\nFix it".to_owned())
        );
        assert_eq!(world.git(&["diff-tree", "--name-only", "main", branch]), "b");

        let theirs = world.github.commit(REPOSITORY, branch, &[(FILE, "c", b"mine")]);
        assert_eq!(world.call(offer(&["repo"])).await, "branch_changed");
        assert_eq!(world.git(&["rev-parse", branch]), theirs);
    });
}

#[test]
fn what_people_have_closed_is_opened_again_only_with_other_changes() {
    simulate(async |sim| {
        let (world, _) = World::changed(sim).await;
        world.call(offer(&["repo"])).await;
        world.github.close_pull_requests();
        assert_eq!(world.call(offer(&["repo"])).await["state"], "closed");
        world.save(&world.chat(), &[("repo/a", None)]).await;
        assert_eq!(world.call(offer(&["repo"])).await["state"], "open");
        assert_eq!(world.github.pull_requests().len(), 2);
    });
}

#[test]
fn a_call_that_cannot_be_made_says_why_and_changes_nothing() {
    simulate(async |sim| {
        let (world, _) = World::changed(sim).await;
        let branch = json!({"paths": ["repo"], "branch": "x:refs/heads/main", "title": "t"});
        for arguments in [branch, offer(&["repo/a", "notes"]), offer(&["repo/../a"])] {
            assert_eq!(world.call(arguments).await, "invalid_arguments");
        }
        assert_eq!(world.call(offer(&["repo/b"])).await, "no_changes");
        world.git(&["config", "receive.hideRefs", "refs/heads/everturn"]);
        assert_eq!(world.call(offer(&["repo"])).await, "github_refused");
        sim.remove(&world.site()).await;
        assert_eq!(world.call(offer(&["repo"])).await, "repository_not_linked");
        assert_eq!((world.git(&["branch"]), world.github.calls(OPEN)), ("* main".to_owned(), vec![]));
    });
}

#[test]
fn an_issue_gets_its_repositorys_files_once_and_keeps_its_changes() {
    simulate(async |sim| {
        let (world, _) = World::linked(sim).await;
        let issue = world.ask(1).await.0;
        assert_eq!(world.files(&issue).await, json!({"repo/a": "File 1"}));
        world.save(&issue, &[("repo/a", Some((FileKind::File, "2")))]).await;
        world.ask(1).await;
        assert_eq!(world.files(&issue).await, json!({"repo/a": "File 2"}));
        assert_eq!((sim.events::<MountsPatched>(&issue).await.len(), world.posted().len()), (1, 2));
    });
}

#[test]
fn an_approval_does_not_cover_what_was_written_while_it_waited() {
    simulate(async |sim| {
        let (world, _) = World::changed(sim).await;
        let call = world.request_for_approval(offer(&["repo"])).await;
        let later = world.begin_write().await;
        world.save(&world.chat(), &[("repo/b", Some((FileKind::File, "unseen")))]).await;
        world.end_write(later).await;
        world.approve(call).await;
        assert_eq!(world.results().await, ["written", "files_changed"]);
        assert_eq!(world.git(&["branch"]), "* main");

        let call = world.request_for_approval(offer(&["repo/a"])).await;
        world.save(&world.chat(), &[("repo/b", None)]).await;
        world.approve(call).await;
        assert_eq!(world.added(&world.results().await[2]), "Fix it");
    });
}

#[test]
fn an_approval_covers_what_an_earlier_call_wrote_before_the_verdict_and_not_after() {
    simulate(async |sim| {
        let (world, _) = World::changed(sim).await;
        let earlier = world.begin_write().await;
        let call = world.request_for_approval(offer(&["repo"])).await;
        world.approve(call).await;
        world.save(&world.chat(), &[("repo/a", Some((FileKind::File, "unseen")))]).await;
        world.end_write(earlier).await;
        assert_eq!(world.results().await, ["written", "files_changed"]);
        assert_eq!(world.git(&["branch"]), "* main");

        let earlier = world.begin_write().await;
        let call = world.request_for_approval(offer(&["repo"])).await;
        world.save(&world.chat(), &[("repo/a", Some((FileKind::File, "seen")))]).await;
        world.approve(call).await;
        world.end_write(earlier).await;
        let result = world.results().await.pop().unwrap();
        assert_eq!(world.git(&["show", &format!("{}:a", result["branch"].as_str().unwrap())]), "seen");
    });
}

#[test]
fn a_merged_branch_is_neither_undone_nor_offered_again() {
    simulate(async |sim| {
        let (world, _) = World::changed(sim).await;
        let first = world.call(offer(&["repo/a"])).await;
        let (branch, commit) = (first["branch"].as_str().unwrap(), first["commit"].as_str().unwrap());
        world.git(&["update-ref", "refs/heads/main", commit]);
        world.github.merge_pull_requests();
        assert_eq!(world.call(offer(&["repo/a"])).await["state"], "closed");

        world.save(&world.chat(), &[("repo/b", Some((FileKind::File, "new")))]).await;
        assert_eq!(world.call(offer(&["repo/b"])).await, "branch_merged");
        assert_eq!(world.git(&["rev-parse", branch]), commit);

        world.git(&["branch", "-D", branch]);
        assert_eq!(world.call(offer(&["repo/a"])).await, "branch_merged");
        assert_eq!((world.git(&["branch"]), world.github.pull_requests().len()), ("* main".to_owned(), 1));
    });
}

#[test]
fn an_approvers_edits_decide_what_is_offered_and_which_files_must_not_have_changed() {
    simulate(async |sim| {
        let (world, _) = World::changed(sim).await;
        let call = world.request_for_approval(offer(&["repo/a"])).await;
        world.save(&world.chat(), &[("repo/b", Some((FileKind::File, "unseen")))]).await;
        world.approve_with(call, Some(offer(&["repo"]))).await;
        assert_eq!(world.results().await, ["files_changed"]);

        let call = world.request_for_approval(offer(&["repo"])).await;
        world
            .approve_with(call, Some(json!({"paths": ["repo/a"], "branch": "edited", "title": "Only a"})))
            .await;
        let result = world.results().await.pop().unwrap();
        assert!(result["branch"].as_str().unwrap().starts_with("everturn/edited-") && result["files"] == 1);
        assert_eq!(world.added(&result), "Only a");
    });
}
