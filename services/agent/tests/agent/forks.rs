use std::task::Poll;

use everturn_contracts::{
    agent::Agent,
    conversation::{CancelRequested, File, Message, Paused, Policy, Principal, PrincipalSet},
    external::Ended,
    fork::LeftOut,
    mounts::{Mounted, Unmounted},
    tool::Tool,
    turns::Status,
};
use everturn_conversation::copying::{Fork, Forking};
use everturn_journal::Stream;
use everturn_sdk::{Event, Outcome, system::DependentAdded, testkit::simulate};
use everturn_workspace_contract::workspace::{
    Changed, Contents, FileEntry, FileKind, FilePath, Mount, MountMode, MountsPatched,
};

use crate::world::{Act, MINUTE, SECOND, World, call, operator, say, tool};

impl<'a> World<'a> {
    pub fn fork_at(&self, turn: u64) -> Fork {
        Fork { source: self.handle(), turn, model: None, instructions: None, has_recorded_tools: false }
    }

    pub fn handle(&self) -> Stream {
        self.sim.journal().stream(&self.stream)
    }

    /// Returns a world with the same model and tools, for another conversation.
    pub fn at(&self, id: &str) -> World<'a> {
        let stream = self.sim.stream(&format!("conversations/{id}"));
        World { sim: self.sim, model: self.model.clone(), host: self.host.clone(), stream }
    }

    pub async fn fork(&self, fork: &Fork, id: &str) -> World<'a> {
        let copy = self.at(id);
        assert_eq!(fork.make(&copy.handle()).await.unwrap(), Forking::Made);
        copy
    }

    pub async fn answered(&self, text: &str) -> u64 {
        self.ask(Message::new(text)).await.id.parse().unwrap()
    }
}

#[test]
fn a_fork_has_the_past_up_to_its_turn_and_none_of_it_runs_again() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.equip(Agent::default(), [("refund", tool())]).await;
        world.script([call("refund", "{}"), say("done")]);
        world.answered("pay").await;
        let mut past = world.last_prompt();
        let turn = world.say("two").await;
        world.say("queued behind it").await;
        world.send(Message { policy: Policy::Context, ..Message::new("heard later") }).await;
        sim.advance(MINUTE).await;
        let before = (world.calls(), world.performed(), sim.commits());

        let copy = world.fork(&world.fork_at(turn), "copy").await;
        sim.advance(60 * MINUTE).await;
        assert_eq!((world.calls(), world.performed(), sim.commits()), before);
        assert_eq!(copy.turn(turn).await, world.turn(turn).await);
        sim.replay(&[&world.stream, &copy.stream]).await;

        copy.answered("three").await;
        past.extend(["done", "two", "re: two", "three"].map(str::to_owned));
        assert_eq!((copy.last_prompt(), world.calls(), world.performed()), (past, before.0 + 1, 1));
    });
}

#[test]
fn work_that_was_open_when_the_turn_ended_is_closed_in_the_fork_and_stays_open_in_its_source() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.equip(Agent::default(), [("refund", Tool { approval: Some(true), ..tool() })]).await;
        world.script([call("refund", "{}")]);
        let (apps, waiting) = (world.leave_to_app("so far").await, world.say("pay").await);
        let turn = world.say("never mind").await;
        assert_eq!(world.fork_at(turn).make(&world.at("copy").handle()).await.unwrap(), Forking::TurnIsOpen);
        sim.append(&world.stream, Paused { by: operator() }).await;
        sim.append(&world.stream, CancelRequested { turn }).await;

        let copy = world.fork(&world.fork_at(turn), "copy").await;
        let overview = copy.overview().await;
        assert!(overview.turns.0.is_empty() && overview.calls.open.is_empty());
        assert_eq!(copy.ask(Message::new("hi")).await.text, "re: hi");
        assert_eq!(world.performed(), 0);
        for open in [apps, waiting] {
            assert_eq!(copy.turn(open).await.status, Status::Cancelled);
            assert!(world.turn(open).await.status.is_open());
        }
    });
}

#[test]
fn a_fork_at_an_apps_turn_has_the_turns_that_passed_while_it_ran() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let turn = world.leave_to_app("so far").await;
        world.answered("one").await;
        world.send(Message { policy: Policy::Context, ..Message::new("aside") }).await;
        let (text, outcome) = ("the app's reply".to_owned(), Outcome::Succeeded(()));
        sim.append(&world.stream, Ended { turn, text, outcome, is_rewritten: true }).await;

        let copy = world.fork(&world.fork_at(turn), "copy").await;
        copy.answered("two").await;
        assert_eq!(copy.last_prompt(), ["one", "re: one", "aside", "for the app", "the app's reply", "two"]);
    });
}

#[test]
fn a_fork_has_a_message_that_came_between_two_that_were_answered_together() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.send(Message { debounce_ms: Some(300), ..Message::new("one") }).await;
        let between = world.leave_to_app("so far").await;
        let turn = world.answered("two").await;
        assert_eq!(world.calls(), 1);

        let copy = world.fork(&world.fork_at(turn), "copy").await;
        assert_eq!(copy.turn(between).await.status, Status::Cancelled);
    });
}

#[test]
fn a_forks_model_and_instructions_hold_for_its_agent_alone_and_pass_to_its_own_forks() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let fallback_models = vec!["openai/spare".parse().unwrap()];
        world
            .declare(
                "default",
                Agent { instructions: Some("old".into()), fallback_models, ..Agent::default() },
            )
            .await;
        world.declare("other", Agent::default()).await;
        let asked = || {
            let prompt = world.model.prompts.lock().last().cloned().unwrap();
            format!("{} {}", prompt.model, prompt.instructions.unwrap_or_default())
        };
        let first = world.answered("one").await;
        let copy =
            world.fork(&Fork { model: "openai/new".parse().ok(), ..world.fork_at(first) }, "copy").await;
        world.script([Act::SayThenFail("par")]);
        let second = copy.answered("two").await;
        assert_eq!(asked(), "openai/new old");

        let again =
            copy.fork(&Fork { instructions: Some("new".into()), ..copy.fork_at(second) }, "again").await;
        again.answered("three").await;
        assert_eq!(asked(), "openai/new new");
        again.ask(Message { agent: Some("other".into()), ..Message::new("four") }).await;
        assert_eq!(asked(), "openai/usual ");
        world.answered("five").await;
        assert_eq!(asked(), "openai/usual old");
    });
}

#[test]
fn a_fork_shares_no_task_file_or_revoked_tool_with_its_source() {
    simulate(async |sim| {
        let (world, dependent) = (World::new(sim).await, sim.stream("app/notes"));
        sim.append(&dependent, LeftOut { r#type: "a note".into() }).await;
        sim.append(&world.stream, DependentAdded { stream: dependent.clone() }).await;
        sim.append(&world.stream, Mounted { name: "kept".into(), tool: tool() }).await;
        let revision = sim.append(&world.stream, Mounted { name: "revoked".into(), tool: tool() }).await;
        let blob = world.handle().put_blob(&"the file".into()).await.unwrap();
        let files = vec![File { name: "a.txt".into(), media_type: "text/plain".into(), blob: blob.clone() }];
        let turn = world.send(Message { files, ..Message::new("read it") }).await;
        sim.advance(10 * SECOND).await;
        sim.append(&world.stream, Unmounted { name: "revoked".into(), revision }).await;

        let (copy, other) =
            (world.fork(&world.fork_at(turn), "a").await, world.fork(&world.fork_at(turn), "b").await);
        assert_eq!(Vec::from_iter(copy.overview().await.mounts.tools.into_keys()), ["kept"]);
        assert_eq!(sim.events::<LeftOut>(&copy.stream).await[0].event.r#type, DependentAdded::TYPE);
        sim.remove(&other.stream).await;
        assert_eq!(sim.events::<LeftOut>(&dependent).await.len(), 1);

        sim.remove(&world.stream).await;
        assert_eq!(world.handle().blob(&blob).await.unwrap(), None);
        assert_eq!(copy.handle().blob(&blob).await.unwrap().unwrap(), "the file");
        assert_eq!(copy.ask(Message::new("hi")).await.text, "re: hi");
    });
}

#[test]
fn a_fork_has_the_files_as_they_were_and_the_folders_that_its_source_still_has() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let path = |text: &str| FilePath::parse(text).unwrap();
        let write = async |content: &'static str| {
            let entry = FileEntry {
                kind: FileKind::File,
                blob: world.handle().put_blob(&content.into()).await.unwrap(),
            };
            let files = [(path("notes.md"), Some(entry))].into();
            sim.append(&world.stream, Changed { files, ..Changed::default() }).await;
        };
        let mount = |name: &str| (path(name), Some(Mount { folder: name.into(), mode: MountMode::ReadOnly }));
        sim.append(&world.stream, MountsPatched { mounts: [mount("kept"), mount("lost")].into() }).await;
        write("then").await;
        let turn = world.answered("hi").await;
        write("now").await;
        sim.append(&world.stream, MountsPatched { mounts: [(path("lost"), None), mount("later")].into() })
            .await;

        let copy = world.fork(&world.fork_at(turn), "copy").await;
        sim.remove(&world.stream).await;
        let Contents { files, mounts, .. } = sim.state(&copy.stream).await;
        assert_eq!(Vec::from_iter(mounts.into_keys()), [path("kept")]);
        assert_eq!(copy.handle().blob(&files[&path("notes.md")].blob).await.unwrap().unwrap(), "then");
    });
}

/// Drops the work after this many of its waits, as a crash would. Returns whether it had ended before.
async fn ends_within(mut waits: usize, work: impl Future) -> bool {
    let mut work = std::pin::pin!(work);
    std::future::poll_fn(|context| match work.as_mut().poll(context) {
        Poll::Pending if waits > 0 => {
            waits -= 1;
            Poll::Pending
        }
        polled => Poll::Ready(polled.is_ready()),
    })
    .await
}

#[test]
fn a_fork_that_is_cut_off_at_any_step_is_finished_by_a_repeat_or_removed_if_its_source_is_gone() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        sim.remove(&world.stream).await;
        sim.append(&world.stream, everturn_contracts::conversation::Created {}).await;
        world.answered("one").await;
        let fork = world.fork_at(world.answered("two").await);
        let mut halves = Vec::new();
        while let [one, other] = ["a", "b"].map(|name| world.at(&format!("{name}{}", halves.len())))
            && !ends_within(halves.len(), fork.make(&one.handle())).await
        {
            ends_within(halves.len(), fork.make(&other.handle())).await;
            halves.push((one, other));
        }
        assert!(halves.iter().filter(|(half, _)| half.handle().is_partly_imported()).count() > 1);
        let principal = Principal { user: "ada".into(), tenant: None };
        sim.append(&world.stream, PrincipalSet { principal }).await;
        assert_eq!(world.calls(), 2);

        for (half, _) in &halves {
            assert_eq!(fork.make(&half.handle()).await.unwrap(), Forking::Made);
            assert_eq!(fork.make(&half.handle()).await.unwrap(), Forking::Exists);
            half.answered("three").await;
            assert_eq!(half.last_prompt(), ["one", "re: one", "two", "re: two", "three"]);
        }
        sim.remove(&world.stream).await;
        for (_, half) in &halves {
            assert_eq!(fork.make(&half.handle()).await.unwrap(), Forking::NoSuchTurn);
            assert!(half.handle().refresh().await.unwrap().is_empty());
        }
    });
}

#[test]
fn a_long_fork_takes_few_commits_and_each_event_keeps_its_time() {
    simulate(async |sim| {
        let (world, mut turn) = (World::new(sim).await, 0);
        for _ in 0..40 {
            turn = world.answered(&"word ".repeat(200)).await;
            sim.advance(SECOND).await;
        }
        let commits = async || sim.journal().verify().await.unwrap().commits;
        let before = commits().await;
        let copy = world.fork(&world.fork_at(turn), "copy").await;
        assert!((3..10).contains(&(commits().await - before)));

        let (source, copied) =
            (world.handle().read_page(0, 1000).await, copy.handle().read_page(0, 1000).await);
        let (source, copied) = (source.unwrap(), copied.unwrap());
        assert!(source.len() > 120 && copied.len() > source.len());
        for (one, other) in source.iter().zip(&copied) {
            assert_eq!((one.offset, one.time, &one.key), (other.offset, other.time, &other.key));
        }
    });
}

#[test]
fn a_fork_names_its_principal_before_its_last_commit_so_that_an_erasure_can_find_it() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let fork = world.fork_at(world.answered("one").await);
        let principal = Principal { user: "ada".into(), tenant: None };
        sim.append(&world.stream, PrincipalSet { principal: principal.clone() }).await;
        let mut halves = Vec::new();
        loop {
            let half = world.at(&format!("half{}", halves.len()));
            if ends_within(halves.len(), fork.make(&half.handle())).await {
                break;
            }
            halves.push(half);
        }

        let mut named_early = 0;
        for half in &halves {
            let is_named = half.overview().await.principal.is_some();
            named_early += usize::from(is_named && half.handle().is_partly_imported());
            fork.make(&half.handle()).await.unwrap();
            assert_eq!(half.overview().await.principal.as_ref(), Some(&principal));
        }
        assert!(named_early > 0);
    });
}
