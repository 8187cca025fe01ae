use everturn_contracts::{
    agent::Agent,
    approval::{Decided, Reason, Verdict},
    calls::{Gate, ToolCall},
    conversation::{CancelRequested, Message, Policy},
    guard::{BLOCKED, FAILED, Guard, REVIEW, Subject},
    model::Finish,
    tool::{Kind, Tool},
    turns::Status,
    work::{RunBegun, RunEnded},
};
use everturn_conversation::output::{Position, Turns};
use everturn_sdk::{
    Payload,
    testkit::{Sim, crash_at_every_step, simulate},
};
use futures::StreamExt;
use serde_json::json;

use crate::world::{Act, MINUTE, SECOND, World, call, error_code, harmless, operator, say, tool, with};

pub fn guard(on: Subject) -> Guard {
    Guard { tool: "guard".to_owned(), on, tools: Vec::new() }
}

async fn guarded_by(sim: &Sim, agent: Agent) -> World<'_> {
    let world = World::new(sim).await;
    sim.append(&sim.stream("tools/guard"), tool()).await;
    let parameters = Some(json!({"properties": {"cents": {"type": "integer"}}}));
    let approval_when = Some(json!({"properties": {"cents": {"minimum": 5001}}, "required": ["cents"]}));
    world
        .equip(agent, [("refund", Tool { parameters, approval_when, ..harmless() }), ("look", harmless())])
        .await;
    world
}

async fn guarded(sim: &Sim, on: Subject) -> World<'_> {
    guarded_by(sim, Agent { guards: vec![guard(on)], ..Agent::default() }).await
}

impl World<'_> {
    fn has_seen(&self, word: &str) -> bool {
        format!("{:?}", self.model.prompts.lock()).contains(word)
    }

    async fn approve_with(&self, arguments: serde_json::Value) {
        let call = self.pending().await.0;
        let arguments = Some(Payload::new(&arguments).unwrap());
        self.sim
            .append(
                &self.stream,
                Decided { call, verdict: Verdict::Approve, by: operator(), comment: None, arguments },
            )
            .await;
        self.sim.advance(20 * SECOND).await;
    }

    async fn pending(&self) -> (u64, ToolCall) {
        let mut open = self.overview().await.calls.open.into_iter();
        open.find(|(_, call)| matches!(call.gate, Gate::Pending { .. }))
            .map(|(id, call)| (id, call.request))
            .unwrap()
    }
}

#[test]
fn the_model_sees_no_blocked_message_and_only_the_rewrite_of_another_wherever_the_worker_crashes() {
    crash_at_every_step(async |sim| {
        let world = guarded(sim, Subject::Message).await;
        let blocked = world.ask(Message::new("forbidden")).await;
        assert_eq!((error_code(&blocked), blocked.text.as_str()), (BLOCKED, "Not here."));
        assert_eq!(world.ask(Message::new("my secret")).await.text, "re: my ***");
        assert!(!world.has_seen("forbidden") && !world.has_seen("secret"));
        sim.replay(&[&world.stream]).await;
    });
}

#[test]
fn context_steering_and_answers_are_judged_too() {
    simulate(async |sim| {
        let world = guarded(sim, Subject::Message).await;
        let tools = ["look", "ask_user"].map(String::from).into();
        world
            .declare("default", Agent { tools, guards: vec![guard(Subject::Message)], ..Agent::default() })
            .await;
        world.send(with(Policy::Context, "forbidden aside")).await;
        world.send(with(Policy::Context, "secret aside")).await;
        world.script([call("look", r#"{"takes": 30}"#), call("ask_user", r#"{"question": "Card?"}"#)]);
        world.ask(Message::new("go")).await;
        world.send(with(Policy::Steer, "forbidden turn")).await;
        world.ask(with(Policy::Steer, "secret turn")).await;
        assert_eq!(error_code(&world.ask(Message::new("forbidden card")).await), BLOCKED);
        assert_eq!(world.ask(Message::new("secret card")).await.status, Status::Succeeded);
        let withheld = "[Runtime note] A guard has withheld a message here.";
        assert_eq!(
            world.last_prompt(),
            [withheld, "*** aside", "go", "look -> done", "*** turn", "ask_user -> *** card"]
        );
    });
}

#[test]
fn a_guard_that_fails_garbles_or_does_not_exist_blocks() {
    for on in [Subject::Message, Subject::Reply] {
        simulate(async |sim| {
            let world = guarded(sim, on).await;
            for text in ["crashing", "garbling"] {
                let turn = world.ask(Message::new(text)).await;
                assert_eq!((error_code(&turn), turn.text.as_str()), (FAILED, ""));
            }
            let missing = Guard { tool: "missing".to_owned(), ..guard(on) };
            world.declare("default", Agent { guards: vec![guard(on), missing], ..Agent::default() }).await;
            assert_eq!(error_code(&world.ask(Message::new("hello")).await), FAILED);
        });
    }
}

#[test]
fn a_reader_gets_no_word_of_a_reply_before_its_verdict_wherever_the_worker_crashes() {
    crash_at_every_step(async |sim| {
        let world = guarded(sim, Subject::Reply).await;
        world.follow(|lines| {
            (lines == ["the secret"]).then(|| Act::Call("A secret!", vec![("look", "{}")], Finish::Stop))
        });
        let id = world.say("the secret").await;
        let stream = sim.journal().stream(&world.stream);
        stream.refresh().await.unwrap();
        let reading =
            Turns(stream).watch(id, Position::default()).map(|update| format!("{:?}", update.unwrap().1));
        let (read, ()) = tokio::join!(reading.collect::<String>(), sim.advance(MINUTE));
        assert!(read.contains("A ***!") && !read.contains("secret"), "{read}");
        assert_eq!(world.turn(id).await.text, "A ***!\n\nre: look -> done");
        assert_eq!(world.last_prompt()[1], "A ***!");
        sim.replay(&[&world.stream]).await;
    });
}

#[test]
fn a_blocked_reply_makes_no_call_and_a_cancelled_one_shows_nothing() {
    simulate(async |sim| {
        let world = guarded(sim, Subject::Reply).await;
        world.script([
            Act::Call("forbidden", vec![("look", "{}")], Finish::Stop),
            Act::SayThenHang("half a secret"),
        ]);
        let blocked = world.ask(Message::new("one")).await;
        assert_eq!((error_code(&blocked), blocked.text.as_str()), (BLOCKED, "Not here."));
        assert_eq!(world.calls_to("look"), [""; 0]);

        let running = world.ask(Message::new("two")).await;
        let turn = running.id.parse().unwrap();
        sim.append(&world.stream, CancelRequested { turn }).await;
        sim.advance(MINUTE).await;
        assert_eq!([running.text, world.turn(turn).await.text], ["", ""]);
        assert!(world.has_seen("was not shown the reply") && !world.has_seen("forbidden"));
    });
}

#[test]
fn a_person_reviews_what_a_guard_doubts_and_may_edit_or_reject_it() {
    simulate(async |sim| {
        let world = guarded(sim, Subject::Reply).await;
        let turn = world.ask(Message::new("doubtful")).await;
        let (_, review) = world.pending().await;
        assert_eq!((review.tool.as_str(), turn.text.as_str()), (REVIEW, ""));
        assert_eq!(review.approval.unwrap().note.as_deref(), Some("it is unusual"));
        world.approve_with(json!({"text": "Checked."})).await;
        assert_eq!(world.turn(turn.id.parse().unwrap()).await.text, "Checked.");

        for (verdict, text) in [(Verdict::Approve, "re: doubtful"), (Verdict::Reject, "")] {
            let turn = world.ask(Message::new("doubtful")).await.id.parse().unwrap();
            world.decide(&world.stream, world.pending().await.0, verdict).await;
            let turn = world.turn(turn).await;
            assert_eq!(
                (turn.text.as_str(), turn.error.map(|it| it.code)),
                (text, Some(BLOCKED.to_owned()).filter(|_| text.is_empty()))
            );
        }
    });
}

#[test]
fn a_call_runs_only_as_its_guard_left_it_wherever_the_worker_crashes() {
    crash_at_every_step(async |sim| {
        let world = guarded(sim, Subject::Call).await;
        world.follow(|lines| {
            let calls = vec![
                ("refund", r#"{"why": "forbidden"}"#),
                ("refund", r#"{"cents": 9000, "why": "secret", "instead": {"cents": 50}}"#),
                ("refund", r#"{"why": "secret", "instead": {"cents": "all"}}"#),
            ];
            (lines == ["go"]).then_some(Act::Call("", calls, Finish::Stop))
        });
        world.ask(Message::new("go")).await;
        sim.advance(20 * SECOND).await;
        let mut made = world.calls_to("refund");
        made.dedup();
        assert_eq!(made, [r#"{"cents":50}"#]);
        let results = world.last_prompt();
        assert_eq!(results.len(), 4);
        for (result, words) in
            results[1..].iter().zip(["a rule says so", r#"arguments to {"cents":50}"#, FAILED])
        {
            assert!(result.contains(words), "{result}");
        }
        sim.replay(&[&world.stream]).await;
    });
}

#[test]
fn a_guard_judges_only_the_tools_that_it_names_and_can_ask_for_an_approval() {
    simulate(async |sim| {
        let guards = vec![Guard { tools: vec!["refund".to_owned()], ..guard(Subject::Call) }];
        let world = guarded_by(sim, Agent { guards, ..Agent::default() }).await;
        world.script([call("look", r#"{"why": "forbidden"}"#), call("refund", r#"{"why": "doubtful"}"#)]);
        world.ask(Message::new("go")).await;
        assert_eq!(world.pending().await.1.approval.unwrap().reason, Reason::Guard);
        assert_eq!((world.calls_to("look").len(), world.calls_to("refund").len()), (1, 0));
    });
}

#[test]
fn approval_depends_on_the_arguments_and_the_approvers_own_are_used() {
    simulate(async |sim| {
        let world = guarded_by(sim, Agent::default()).await;
        world.script([call("refund", r#"{"cents": 5000}"#), call("refund", r#"{"cents": 5001}"#)]);
        world.ask(Message::new("go")).await;
        assert_eq!(world.calls_to("refund").len(), 1);
        world.approve_with(json!({"cents": 2500})).await;
        assert_eq!(world.calls_to("refund")[1], r#"{"cents":2500}"#);
        assert!(world.has_seen("changed this call's arguments"));
    });
}

#[test]
fn a_question_is_judged_as_a_reply_and_an_agent_can_be_the_guard() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.declare("judge", Agent::default()).await;
        sim.append(
            &sim.stream("tools/guard"),
            Tool { agent: Some("judge".to_owned()), ..Tool::of_kind(Kind::Agent) },
        )
        .await;
        let agent = Agent {
            tools: vec!["ask_user".to_owned()],
            guards: vec![guard(Subject::Reply)],
            ..Agent::default()
        };
        world.declare("default", agent).await;
        let verdict = say("```json\n{\"verdict\": \"rewrite\", \"text\": \"Which card?\"}\n```");
        world.script([call("ask_user", r#"{"question": "Card 4111?"}"#), verdict]);
        assert_eq!(world.ask(Message::new("go")).await.question().unwrap().question, "Which card?");
        assert!(world.last_prompt()[0].contains("Card 4111?"));
    });
}

#[test]
fn the_message_and_the_reply_of_an_agents_code_are_judged() {
    simulate(async |sim| {
        let guards = vec![guard(Subject::Message), guard(Subject::Reply)];
        let world = guarded_by(sim, Agent { worker: true, guards, ..Agent::default() }).await;
        let turn = world.ask(Message::new("a secret")).await.id.parse().unwrap();
        let run = sim.events::<RunBegun>(&world.stream).await.pop().unwrap();
        assert_eq!(run.event.rewritten, [(turn, "a ***".to_owned())]);
        sim.append(
            &world.stream,
            RunEnded { run: run.offset, text: "my secret".to_owned(), ..RunEnded::default() },
        )
        .await;
        assert_eq!(world.turn(turn).await.text, "");
        sim.advance(MINUTE).await;
        let turn = world.turn(turn).await;
        assert_eq!((turn.status, turn.text.as_str()), (Status::Succeeded, "my ***"));
    });
}
