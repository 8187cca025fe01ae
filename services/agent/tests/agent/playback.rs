use everturn_contracts::{
    agent::Agent,
    calls::ToolCall,
    conversation::{Message, Principal},
    model::Finish,
    recording::{self, RecordedCall, Recording},
    tool::{Kind, Tool},
    turns::Status,
};
use everturn_sdk::{Outcome, Payload, testkit::crash_at_every_step};

use crate::world::{Act, MINUTE, World, harmless, tool};

const CALLS: [(&str, &str); 7] = [
    ("pay", r#"{"to": "ann", "cents": 5}"#),
    ("pay", r#"{"to": "ann", "cents": 6}"#),
    ("asking", "{}"),
    ("export", "{}"),
    ("look", "{}"),
    ("helper", r#"{"task": "pay"}"#),
    ("remember", r#"{"text": "Ann is owed."}"#),
];

#[test]
fn no_call_of_any_kind_reaches_its_host_wherever_the_worker_crashes() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        let tools = [
            ("pay", tool()),
            ("asking", Tool { approval: Some(true), ..tool() }),
            ("export", Tool { background: true, ..harmless() }),
            ("look", Tool { read_only: true, ..harmless() }),
            ("helper", Tool { agent: Some("default".to_owned()), ..Tool::of_kind(Kind::Agent) }),
        ];
        world.equip(Agent { memory: true, ..Agent::default() }, tools).await;
        let paid = RecordedCall {
            tool: "pay".to_owned(),
            arguments: Payload::from_json(r#"{"cents":5,"to":"ann"}"#.to_owned()).unwrap(),
            outcome: Outcome::Succeeded("Paid".to_owned().into()),
            value: None,
        };
        world.follow(|lines| (lines.len() == 1).then(|| Act::Call("", CALLS.to_vec(), Finish::Stop)));
        sim.append(&world.stream, Recording { calls: vec![paid], ..Recording::default() }).await;
        let principal = Some(Principal { tenant: None, user: "ann".to_owned() });
        let turn = world.ask(Message { principal, ..Message::new("go") }).await;
        sim.advance(5 * MINUTE).await;

        assert_eq!((turn.status, world.performed()), (Status::Succeeded, 0));
        let requested = sim.events::<ToolCall>(&world.stream).await;
        assert_eq!(
            requested.iter().filter(|call| recording::is_played_back(&call.event.target)).count(),
            CALLS.len()
        );
        let prompt = world.last_prompt();
        assert_eq!(prompt[1], "pay -> Paid");
        assert!(prompt[2..].iter().all(|line| line.contains(recording::NOT_RECORDED)), "{prompt:?}");
        sim.replay(&[&world.stream]).await;
    });
}
