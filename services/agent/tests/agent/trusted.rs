//! A conversation's own instructions and time zone.

use everturn_agent::{
    model::{self, ModelError, Prompt},
    provider::Providers,
};
use everturn_contracts::{
    agent::Agent,
    calls::ToolCall,
    context::Restarted,
    conversation::{Message, ModelCall},
    model::{Api, ModelName},
    overview::Overview,
    task,
    tool::{Kind, Tool},
    trusted::TrustedContext,
};
use everturn_sdk::testkit::simulate;
use everturn_workspace_contract::workspace::Contents;
use jiff::tz::{TimeZone, offset};

use crate::world::{Act, World, call};

fn in_tokyo(instructions: &str) -> TrustedContext {
    TrustedContext { instructions: Some(instructions.to_owned()), timezone: Some("Asia/Tokyo".to_owned()) }
}

fn last_request(world: &World) -> Prompt {
    world.model.prompts.lock().last().unwrap().clone()
}

#[test]
fn every_provider_gets_the_instructions_and_local_times_after_a_summary_a_restart_and_a_fork() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world
            .declare("default", Agent { instructions: Some("Be kind.".to_owned()), ..Agent::default() })
            .await;
        let own = "The user is Ada. ".repeat(20);
        sim.append(&world.stream, in_tokyo(&own)).await;
        let sent = world.ask(Message::new("one")).await.created_at;
        let tokyo = TimeZone::fixed(offset(9));
        let local = jiff::Timestamp::from_microsecond(sent.as_micros()).unwrap().to_zoned_datetime(tokyo);
        let providers = Providers::new(&Default::default(), &Default::default(), Default::default()).unwrap();
        for api in Api::ALL {
            let model = ModelName::Hosted { provider: api.as_str().to_owned(), name: "usual".to_owned() };
            let prompt = Prompt { model, ..last_request(&world) };
            let body = model::body(&providers.operators(api.as_str()).unwrap(), &prompt).unwrap();
            let body = serde_json::to_string(&body).unwrap();
            let stamp = local.strftime("[Sent %A %Y-%m-%d %H:%M +09:00 Asia/Tokyo]").to_string();
            assert!(body.contains(&format!("Be kind.\\n\\n{own}")) && body.contains(&stamp), "{body}");
        }
        assert_eq!(
            sim.events::<ModelCall>(&world.stream).await[0].event.fixed_tokens,
            (8 + own.len() as u64) / 4
        );

        world.answered("two").await;
        let overflow = || Act::Fail(ModelError::Overflow { message: "too long".to_owned() });
        world.script([overflow(), overflow()]);
        let turn = world.answered("three").await;
        assert_eq!(sim.events::<Restarted>(&world.stream).await.len(), 1);
        let summarised = world.model.summarised.lock()[0].clone();
        assert!(summarised.contains(&local.strftime("User (%Y-%m-%dT%H:%M Asia/Tokyo): one").to_string()));
        assert!(!summarised.contains("Ada"));
        sim.crash().await;
        world.answered("four").await;
        world.fork(&world.fork_at(turn), "copy").await.answered("five").await;
        let expected = Some(format!("Be kind.\n\n{own}"));
        assert!(
            world.model.prompts.lock().iter().all(|it| it.instructions == expected && it.timezone.is_some())
        );

        sim.append(&world.stream, TrustedContext::default()).await;
        world.answered("six").await;
        let Prompt { instructions, timezone, .. } = last_request(&world);
        assert_eq!((instructions.as_deref(), timezone), (Some("Be kind."), None));
    });
}

#[test]
fn a_task_gets_the_time_zone_and_the_knowledge_but_not_the_instructions() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.declare("clerk", Agent::default()).await;
        let ask = Tool { agent: Some("clerk".to_owned()), ..Tool::of_kind(Kind::Agent) };
        world
            .equip(Agent { knowledge: vec!["handbook".to_owned()], ..Agent::default() }, [("ask", ask)])
            .await;
        sim.append(&world.stream, in_tokyo("The user is Ada.")).await;
        world.script([call("ask", r#"{"task": "look it up"}"#)]);
        let turn = world.answered("go").await;

        let task =
            task::stream(&world.stream, sim.events::<ToolCall>(&world.stream).await[0].offset).unwrap();
        let expected = TrustedContext { instructions: None, ..in_tokyo("") };
        assert_eq!(sim.state::<Overview>(&task).await.trusted, expected);
        assert!(world.model.prompts.lock()[1].timezone.is_some());
        let mounted = async |world: &World<'_>| {
            let contents = sim.state::<Contents>(&world.stream).await;
            Vec::from_iter(contents.all_mounts().map(|(point, _)| point.to_string()))
        };
        assert_eq!(mounted(&world.at(task.name())).await, ["handbook"]);

        // A fork gets its folders from its own first turn, so it cannot bring back what the agent has lost.
        let copy = world.fork(&world.fork_at(turn), "copy").await;
        assert!(mounted(&copy).await.is_empty());
        copy.answered("go on").await;
        assert_eq!(mounted(&copy).await, ["handbook"]);
        sim.replay(&[&world.stream, &task]).await;
    });
}
