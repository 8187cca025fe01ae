use everturn_fakes::{
    Gate,
    github::{FakeGitHub, Fault, REPOSITORY},
};
use everturn_github_contract::repository::{Outdated, Repository};
use everturn_sdk::testkit::{crash_at_every_step, simulate};
use serde_json::json;

use super::{FILE, FIND, declaration};
use crate::world::{MINUTE, SECOND, World};

const CREATE: &str = "POST /orgs/acme/repos";

fn creating(remote: &str) -> Repository {
    Repository { create: true, ..declaration(remote) }
}

#[test]
fn no_crash_makes_a_repository_twice_or_records_its_commit_twice() {
    crash_at_every_step(async |sim| {
        let world = World::with_git(sim, FakeGitHub::connection).await;
        world.declare(creating("acme/new")).await;
        sim.advance(MINUTE).await;
        let commit = world.github.git("acme/new", &["rev-parse", "main"]);
        assert_eq!(world.github.calls(CREATE).len(), 1);
        assert_eq!(world.links().await, ["acme/new"]);
        assert_eq!((world.imports().await, world.versions().await), (vec![commit.clone()], vec![commit]));
    });
}

#[test]
fn a_creation_with_no_answer_ends_in_one_private_repository() {
    for (fault, requests) in [(Fault::ActThenDrop, 1), (Fault::Drop, 2), (Fault::DropThenAct(5 * SECOND), 2)]
    {
        simulate(async |sim| {
            let world = World::with_git(sim, FakeGitHub::app_connection).await;
            world.github.fail_next(CREATE, fault);
            world.declare(creating("acme/new")).await;
            sim.advance(MINUTE).await;
            let calls = world.github.calls(CREATE);
            assert_eq!((calls.len(), &calls[0].body["private"]), (requests, &json!(true)));
            assert_eq!(world.links().await, ["acme/new"]);
            assert_eq!(world.files(&world.folder()).await, json!({"README.md": "File acme/new"}));
        });
    }
}

#[test]
fn only_what_is_missing_and_allowed_is_made_and_a_token_makes_its_own_under_its_user() {
    simulate(async |sim| {
        let world = World::with_git(sim, FakeGitHub::connection).await;
        let allowed = json!({"allowed_repositories": [REPOSITORY, "helper/notes", "other/new"]});
        world.connect(world.github.connection(), allowed).await;
        for remote in [REPOSITORY, "helper/notes", "acme/new", "other/new"] {
            world.declare(creating(remote)).await;
        }
        assert_eq!(
            world.links().await,
            [REPOSITORY, "helper/notes", "repository_not_allowed", "github_not_found"]
        );
        assert_eq!((world.github.calls(CREATE).len(), world.github.calls("POST /user/repos").len()), (0, 1));
    });
}

#[test]
fn a_failed_link_costs_nothing_until_it_is_asked_for_again() {
    simulate(async |sim| {
        let world = World::with_git(sim, FakeGitHub::connection).await;
        world.declare(declaration("acme/late")).await;
        assert_eq!(world.tracked().await.error.unwrap().code, "github_not_found");
        world.stays_quiet().await;

        world.github.add_repository("acme/late");
        sim.append(&world.site(), Outdated {}).await;
        assert_eq!(world.links().await, ["github_not_found", "acme/late"]);
        assert_eq!((world.tracked().await.error, world.versions().await), (None, vec!["empty".to_owned()]));
    });
}

#[test]
fn a_new_revision_ends_the_work_of_the_old_one_and_hears_no_more_of_its_pushes() {
    simulate(async |sim| {
        let (world, first) = World::linked(sim).await;
        world.github.add_repository("acme/other");
        let other = world.github.commit("acme/other", "main", &[]);
        world.github.fail_next(FIND, Fault::ActThenHold(Gate::new()));
        world.announce(&world.commit("a", "2")).await;
        world.declare(declaration("acme/other")).await;
        world.announce(&world.commit("a", "3")).await;
        assert_eq!(world.imports().await, [&first, "cancelled", &other]);
        assert_eq!(world.versions().await, [first, other]);
        assert_eq!(world.routed().await, ["site", "repository_not_linked"]);
    });
}

#[test]
fn a_repository_that_takes_the_name_of_a_linked_one_is_not_imported() {
    simulate(async |sim| {
        let (world, first) = World::linked(sim).await;
        world.github.add_repository(REPOSITORY);
        world.commit("a", "theirs");
        sim.append(&world.site(), Outdated {}).await;
        assert_eq!(world.imports().await, [&first, "repository_replaced"]);
        assert_eq!(world.versions().await, [first]);
    });
}

#[test]
fn an_issue_of_the_former_repository_does_not_get_the_files_of_the_new_one() {
    simulate(async |sim| {
        let (world, _) = World::linked(sim).await;
        let issue = world.ask(1).await.0;
        assert_eq!(world.files(&issue).await, json!({"repo/a": "File 1"}));
        world.github.add_repository("acme/private");
        world.github.commit("acme/private", "main", &[(FILE, "plans", b"secret")]);
        world.declare(declaration("acme/private")).await;
        assert_eq!(world.files(&world.folder()).await, json!({"plans": "File secret"}));
        world.ask(1).await;
        assert_eq!(world.files(&issue).await, json!({}));
    });
}
