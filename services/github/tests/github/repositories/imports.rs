use everturn_fakes::{
    Gate,
    github::{FakeGitHub, Fault, REPOSITORY, SUBMODULE},
};
use everturn_github_contract::repository::Outdated;
use everturn_sdk::testkit::simulate;
use everturn_workspace_contract::limits;
use serde_json::json;

use super::{FETCH, FILE, FIND, declaration};
use crate::world::{HOUR, MINUTE, World};

#[test]
fn the_folder_has_the_heads_bytes_and_kinds_and_lacks_what_a_workspace_cannot_hold() {
    simulate(async |sim| {
        let world = World::with_git(sim, FakeGitHub::connection).await;
        let large = vec![0; limits::FILE_BYTES + 1];
        let commit = world.github.commit(
            REPOSITORY,
            "main",
            &[
                (FILE, ".gitattributes", b"* eol=crlf export-ignore"),
                (FILE, "--help/$(é) x", b"\0\xff\n"),
                (FILE, "empty", b""),
                ("100755", "run", b"ls\n"),
                ("120000", "link", b"../out"),
                (SUBMODULE, "vendor", b""),
                (FILE, r#""line\nbreak""#, b""),
                (FILE, r#""not-utf-8-\377""#, b""),
                (FILE, "large", &large),
            ],
        );
        world.declare(declaration(REPOSITORY)).await;
        let files = json!({
            ".gitattributes": "File * eol=crlf export-ignore",
            "--help/$(é) x": r"File \x00\xff\n",
            "empty": "File ",
            "run": r"Executable ls\n",
            "link": "Link ../out",
        });
        assert_eq!(world.files(&world.folder()).await, files);
        let head = json!({"branch": "main", "commit": commit, "left_out": 4});
        assert_eq!(json!(world.tracked().await.head), head);
    });
}

#[test]
fn pushes_that_pile_up_cost_one_more_import_and_a_late_one_takes_nothing_back() {
    simulate(async |sim| {
        let ((world, first), gate) = (World::linked(sim).await, Gate::new());
        world.github.fail_next(FIND, Fault::ActThenHold(gate.clone()));
        let (late, mut newest) = (world.commit("a", "late"), String::new());
        for text in ["2", "3", "4", "5"] {
            newest = world.commit("a", text);
            world.announce(&newest).await;
        }
        gate.open();
        sim.settle().await;
        assert_eq!(world.imports().await, [&*first, &newest, &newest]);

        world.announce(&late).await;
        assert_eq!(world.versions().await, [first, newest]);
        assert_eq!(world.files(&world.folder()).await, json!({"a": "File 5"}));
        world.stays_quiet().await;
        sim.replay(&[&world.site(), &world.router()]).await;
    });
}

#[test]
fn a_forced_push_to_an_earlier_commit_is_followed() {
    simulate(async |sim| {
        let (world, first) = World::linked(sim).await;
        let second = world.commit("b", "2");
        world.announce(&second).await;
        world.github.git(REPOSITORY, &["update-ref", "refs/heads/main", &first]);
        world.announce(&first).await;
        assert_eq!(world.versions().await, [&*first, &second, &first]);
        assert_eq!(world.files(&world.folder()).await, json!({"a": "File 1"}));
    });
}

#[test]
fn deletions_tags_and_other_branches_do_nothing() {
    simulate(async |sim| {
        let (world, first) = World::linked(sim).await;
        let (calls, second) = (world.github.calls(""), world.commit("a", "2"));
        for (git_ref, after) in
            [("refs/heads/main", "0000"), ("refs/heads/next", &second), ("refs/tags/main", &second)]
        {
            world.deliver(&world.github.push(git_ref, &first, after)).await;
        }
        assert_eq!(world.routed().await, ["branch_deleted", "not_default_branch", "not_default_branch"]);
        assert_eq!((world.imports().await, world.github.calls("")), (vec![first], calls));
    });
}

#[test]
fn an_import_outlasts_an_outage_and_a_crash_while_the_folder_keeps_its_tree() {
    simulate(async |sim| {
        let (world, first) = World::linked(sim).await;
        world.github.fail_always(FETCH, Some(Fault::Drop));
        let second = world.commit("a", "2");
        world.announce(&second).await;
        sim.crash_for(HOUR).await;
        assert_eq!(world.tracked().await.error.unwrap().code, "git_failed");
        assert_eq!(world.versions().await, [&*first]);

        world.github.fail_always(FETCH, None);
        sim.advance(10 * MINUTE).await;
        assert_eq!((world.versions().await, world.tracked().await.error), (vec![first, second], None));
    });
}

#[test]
fn git_follows_no_redirect_renews_a_refused_token_and_stops_when_it_is_forbidden() {
    simulate(async |sim| {
        let (world, first) = World::linked(sim).await;
        let grants = || world.github.calls("access_tokens").len();
        let before = grants();
        world.github.fail_next(
            "info/refs",
            Fault::Moved("/acme/elsewhere.git/info/refs?service=git-upload-pack".to_owned()),
        );
        world.github.fail_next("info/refs", Fault::Status(401));
        world.github.fail_next("info/refs", Fault::Status(403));
        world.announce(&world.commit("a", "2")).await;
        sim.advance(MINUTE).await;
        assert_eq!(world.imports().await, [&first, "github_forbidden"]);
        assert_eq!((world.github.calls("elsewhere"), grants()), (vec![], before + 1));
    });
}

#[test]
fn a_tree_past_the_limit_is_refused_and_the_earlier_one_stays() {
    simulate(async |sim| {
        let (world, first) = World::linked(sim).await;
        let paths: Vec<_> = (0..limits::FILLED_FILES).map(|n| format!("{}/{n}", n % 100)).collect();
        let files: Vec<_> = paths.iter().map(|path| (FILE, path.as_str(), &b""[..])).collect();
        world.github.commit(REPOSITORY, "main", &files);
        sim.append(&world.site(), Outdated {}).await;
        let tracked = world.tracked().await;
        assert!(tracked.error.unwrap().message.contains("has 20001 files"));
        assert_eq!(world.imports().await, [&first, "repository_too_large"]);
        assert_eq!(
            (tracked.head.unwrap().commit, world.versions().await),
            (Some(first.clone()), vec![first])
        );
    });
}

#[test]
fn a_deleted_folder_is_filled_again_without_its_earlier_trees() {
    simulate(async |sim| {
        let (world, _) = World::linked(sim).await;
        let second = world.commit("a", "2");
        world.announce(&second).await;
        sim.remove(&world.folder()).await;
        sim.journal().stream(&world.folder()).purge_removed().await.unwrap();
        sim.settle().await;
        assert_eq!(world.versions().await, [second]);
        assert_eq!(world.files(&world.folder()).await, json!({"a": "File 2"}));
    });
}
