//! Whatever is done in whatever order, a sandbox that is kept shows exactly what the journal holds.

use everturn_sdk::{Host, Timestamp, testkit::simulate};
use everturn_workspace_contract::workspace::{DELETE, MountMode};
use serde_json::json;

use crate::world::World;

const PLACES: [&str; 4] = ["own", "copied", "shared", "fixed"];
const PATHS: [&str; 4] = ["a", "a/b", "a/b/c", "d"];
const COMMANDS: [&str; 6] =
    ["echo $$ >", "rm -r", "mkdir -p", "ln -sfn d", "chmod +x", "rm -rf own/a; cp -a copied/a own/; touch"];
const SHOW: &str = r"find . -type f -printf '%P %s\n' -o -type l -printf '%P %s\n' | LC_ALL=C sort";

#[test]
fn tools_and_commands_in_any_order_leave_the_sandbox_and_the_journal_in_agreement() {
    for seed in 0..2 {
        simulate(async |sim| {
            let (world, dice) = (World::new(sim).await, Host::simulated(seed, Timestamp::default()));
            world.folder("team", &[("a/b", "team")]).await;
            world.mount("shared", "team", MountMode::ReadWrite).await;
            world.mount("copied", "team", MountMode::CopyOnWrite).await;
            world.mount("fixed", "team", MountMode::ReadOnly).await;
            for step in 0..30 {
                let [place, path, action] = dice.random().map(usize::from);
                let path = format!("{}/{}", PLACES[place % PLACES.len()], PATHS[path % PATHS.len()]);
                // Many of these are refused, which must leave nothing behind either.
                match action % (COMMANDS.len() + 3) {
                    0 => drop(world.call(DELETE, json!({"path": path})).await),
                    1 | 2 => drop(world.write(&path, &"x".repeat(step)).await),
                    command => drop(world.exec(&format!("{} {path}", COMMANDS[command - 3])).await),
                }
                let tree = world.files().await.tree().await.unwrap();
                let files = tree.iter().filter(|(_, file)| !file.is_directory());
                let held: String =
                    files.map(|(path, file)| format!("{path} {}\n", file.entry.blob.bytes)).collect();
                assert_eq!(
                    world.exec(SHOW).await,
                    json!({"exit_code": 0, "output": held}),
                    "seed {seed}, step {step}"
                );
            }
        });
    }
}
