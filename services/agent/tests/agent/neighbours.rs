//! A backlog of model calls, and those who share the worker with it.

use std::{num::NonZeroU32, sync::Arc};

use everturn_agent::provider::{CallLimits, Providers};
use everturn_contracts::{
    agent::Agent,
    conversation::{Created, Message},
};
use everturn_sdk::{
    StreamId, WorkerSettings,
    testkit::{Sim, simulate},
};

use crate::{
    model::{Act, Model, lines},
    world::SECOND,
};

const CALLS: usize = 8;

/// Starts a worker that has room for far fewer attempts and streams than a backlog has.
async fn deploy(sim: &Sim) -> Arc<Model> {
    let model = Arc::new(Model::default());
    let limits = CallLimits { openai_max_calls: NonZeroU32::new(CALLS as u32), ..CallLimits::default() };
    let (settings, kept) =
        (WorkerSettings { max_attempts: 16, max_streams: 16, ..Default::default() }, model.clone());
    sim.deploy_with(settings, move || {
        let providers = Providers::new(&Default::default(), &limits, Default::default()).unwrap();
        everturn_agent::domain("openai/usual".parse().unwrap(), kept.clone(), Arc::new(providers))
    })
    .await;
    model
}

async fn send(sim: &Sim, project: &str, conversations: std::ops::Range<usize>, message: Message) {
    for number in conversations {
        let stream = StreamId::parse(project, &format!("conversations/{number}")).unwrap();
        sim.append_undelivered(&stream, Created {}).await;
        sim.append_undelivered(&stream, message.clone()).await;
    }
    sim.settle().await;
}

#[test]
fn a_backlog_of_640_model_calls_delays_another_project_by_one_call() {
    simulate(async |sim| {
        let model = deploy(sim).await;
        send(sim, "loud", 0..640, Message::new("loud")).await;
        send(sim, "quiet", 0..1, Message::new("quiet")).await;
        let before = model.prompts.lock().len();
        assert!(before < 100, "the backlog is still there");
        sim.advance(SECOND).await;
        assert_eq!(model.prompts.lock().iter().position(|prompt| lines(prompt) == ["quiet"]), Some(before));
    });
}

#[test]
fn a_stalled_provider_holds_up_no_other_provider_of_the_same_project() {
    simulate(async |sim| {
        let model = deploy(sim).await;
        model.script.lock().extend((0..CALLS).map(|_| Act::SayThenHang("")));
        let other = Agent { model: "anthropic/m".parse().ok(), ..Agent::default() };
        sim.append(&sim.stream("agents/other"), other).await;
        send(sim, "default", 0..40, Message::new("stalled")).await;
        assert_eq!(model.prompts.lock().len(), CALLS);

        send(sim, "default", 40..41, Message { agent: Some("other".to_owned()), ..Message::new("hi") }).await;
        assert_eq!(model.prompts.lock().last().unwrap().model.to_string(), "anthropic/m");
    });
}
