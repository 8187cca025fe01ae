//! Skills in the prompt, and the tool `read_skill`.

use everturn_agent_contract::{limits, skills};
use everturn_contracts::{agent::Agent, conversation::Message};
use everturn_sdk::{
    Author,
    testkit::{Sim, simulate},
};
use everturn_workspace_contract::{
    files::{Changes, Content, Workspace, Writer},
    workspace::{self, FileKind, FilePath},
};

use crate::world::{World, call};

fn skill(name: &str, description: &str) -> (String, String) {
    (format!("{name}/SKILL.md"), format!("---\nname: {name}\ndescription: {description}\n---\nDo {name}."))
}

fn file(path: &str, text: &str) -> (String, String) {
    (path.to_owned(), text.to_owned())
}

async fn store(sim: &Sim, folder: &str, files: impl IntoIterator<Item = (String, String)>) {
    let stream = sim.journal().stream(&workspace::folder("default", folder).unwrap());
    let change = |(path, text): (String, String)| {
        (FilePath::parse(&path).unwrap(), Some(Content::new(FileKind::File, text)))
    };
    let writer = Writer { author: Author::Service("test".to_owned()), key: None, trace: None };
    let changes: Changes = files.into_iter().map(change).collect();
    Workspace::open(&stream).await.unwrap().save(changes, &writer).await.unwrap();
}

fn names(folders: &[&str]) -> Vec<String> {
    folders.iter().map(ToString::to_string).collect()
}

#[test]
fn the_prompt_lists_the_valid_skills_the_turn_names_the_others_and_the_tool_reads_only_its_own() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let long = "x".repeat(20_000);
        let files = [skill("refund", "Pays </description> & more"), file("refund/forms/a.md", &long)];
        store(sim, "ours", files.into_iter().chain([file("bad/SKILL.md", "Hello"), file("pay.md", "?")]))
            .await;
        store(sim, "more", [skill("refund", "Again"), skill("audit", "Checks")]).await;
        store(sim, "private", [skill("payroll", "Pays staff")]).await;
        world
            .declare("default", Agent { skills: names(&["ours", "more", "gone"]), ..Agent::default() })
            .await;

        let turn = world.ask(Message::new("hi")).await;
        let instructions = || world.model.prompts.lock().last().unwrap().instructions.clone().unwrap();
        assert!(instructions().ends_with(
            "<available_skills>\n\
             <skill><name>refund</name><description>Pays &lt;/description&gt; &amp; more</description></skill>\n\
             <skill><name>audit</name><description>Checks</description></skill>\n</available_skills>"
        ));
        assert_eq!(
            Vec::from_iter(turn.warnings.iter().map(|warning| warning.message.as_str())),
            [
                "There is no folder named gone.",
                "The skill ours/bad/SKILL.md is left out: it must begin with front matter, which is YAML between two \
                 lines of `---`",
                "The skill more/refund/SKILL.md is left out: ours/refund/SKILL.md has the same name",
            ]
        );

        for (arguments, expected) in [
            (r#"{"name": "refund"}"#, "Do refund.\n[The skill's other files are [\"forms/a.md\"]."),
            (r#"{"name": "refund", "path": "forms/a.md"}"#, "call read_skill with \"from\": 13312.]"),
            (r#"{"name": "refund", "path": "forms/a.md", "from": 19998}"#, "read_skill -> xx"),
            (r#"{"name": "refund", "path": "../pay.md"}"#, "invalid_arguments"),
            (r#"{"name": "refund", "path": "pay.md"}"#, "file_not_found"),
            (r#"{"name": "payroll"}"#, "skill_not_found"),
        ] {
            world.script([call(skills::READ, arguments)]);
            world.answered("go").await;
            let result = world.last_prompt().pop().unwrap();
            assert!(result.contains(expected), "{arguments}: {result}");
        }

        store(sim, "more", [skill("audit", "Checks twice")]).await;
        world.answered("again").await;
        assert!(instructions().contains("Checks twice"));
    });
}

#[test]
fn a_large_folder_is_cut_to_the_limits_and_is_read_again_only_when_it_changes() {
    simulate(async |sim| {
        let description = "d".repeat(1000);
        let many = (0..=limits::FOLDER_SKILLS).map(|number| skill(&format!("s{number:03}"), &description));
        store(sim, "many", many).await;
        let folders = names(&["many"]);
        let list = async || skills::list(sim.journal(), "default", &folders).await.unwrap();
        let found = list().await;
        assert_eq!(found.skills.len() + found.problems.len(), limits::FOLDER_SKILLS + 1);
        assert!(found.problems[0].reason.starts_with("the folder has 257 skills"));
        let listed = skills::instructions(&found.skills).unwrap().len();
        assert!(listed.abs_diff(limits::SKILL_LIST_BYTES) < 1200, "{listed}");
        assert_eq!(found.warnings().len(), 9);

        let before = sim.requests();
        assert_eq!(list().await, found);
        assert!(sim.requests() - before <= 1);
        sim.remove(&workspace::folder("default", "many").unwrap()).await;
        assert_eq!(list().await.missing, ["many"]);
    });
}
