//! Agents that a user's worker runs. The tests append the events that the gateway would write for it.

use std::marker::PhantomData;

use everturn_contracts::{
    agent::Agent,
    approval::Reason,
    calls::{Origin, Refused, Target, ToolCall},
    context::Compaction,
    conversation::{CancelRequested, Message, Paused, Policy, Principal, Resumed},
    limits,
    model::{ModelName, Usage},
    task,
    tool::{Kind, Tool},
    turns::{Status, Wait},
    usage::{Attribution, Spent},
    work::{RunBegun, RunEnded, StepBegun, StepKind, Unclaimed},
};
use everturn_sdk::{
    Fault, Outcome, Payload, Recorded, Settled, Started,
    testkit::{Sim, crash_at_every_step, simulate},
};

use crate::world::{MINUTE, SECOND, World, call, error_code, operator, tool};

fn code() -> Agent {
    Agent { worker: true, ..Agent::default() }
}

/// Returns a world in which the agent `default` is code that may call `refund`, and `declared` is not code.
async fn with_code(sim: &Sim) -> World<'_> {
    let world = World::new(sim).await;
    world.equip(code(), [("refund", tool())]).await;
    world.declare("declared", Agent::default()).await;
    world
}

fn to(agent: &str, text: &str) -> Message {
    Message { agent: Some(agent.to_owned()), ..Message::new(text) }
}

impl World<'_> {
    async fn runs(&self) -> Vec<Recorded<RunBegun>> {
        self.sim.events(&self.stream).await
    }

    async fn run(&self) -> u64 {
        self.runs().await.last().unwrap().offset
    }

    async fn begin_step(&self, kind: StepKind, name: &str, arguments: &str) -> u64 {
        let arguments = Some(Payload::from_json(arguments.to_owned()).unwrap());
        let (run, key, name) = (self.run().await, self.sim.commits().to_string(), name.to_owned());
        self.sim.append(&self.stream, StepBegun { run, key, kind, name, arguments, until: None }).await
    }

    async fn end_run(&self, text: &str) {
        let ended = RunEnded { run: self.run().await, text: text.to_owned(), ..RunEnded::default() };
        self.sim.append(&self.stream, ended).await;
    }

    /// Begins and starts a dangerous function of the code's own, and returns its call.
    async fn start_function(&self, turn: u64) -> u64 {
        let step = self.begin_step(StepKind::Step, "orphan", "{}").await;
        let call = ToolCall {
            turns: vec![turn],
            origin: Origin::Code { step },
            tool: "orphan".to_owned(),
            arguments: Payload::default(),
            target: Target::Step,
            principal: None,
            repeatable: false,
            timeout_seconds: 1,
            approval: None,
            doubted: Vec::new(),
            handling: Default::default(),
        };
        let request = self.sim.append(&self.stream, call).await;
        self.sim.append(&self.stream, Started::<ToolCall> { request, attempt: 1, of: PhantomData }).await;
        request
    }

    async fn outcomes(&self) -> Vec<Outcome<String>> {
        let settled = self.sim.events::<Settled<ToolCall>>(&self.stream).await;
        settled.into_iter().map(|it| it.event.outcome.map(|result| result.text)).collect()
    }

    async fn refusals(&self) -> Vec<String> {
        self.sim.events::<Refused>(&self.stream).await.into_iter().map(|it| it.event.error.code).collect()
    }
}

#[test]
fn through_any_crash_a_run_begins_once_and_each_of_its_calls_is_requested_once() {
    crash_at_every_step(async |sim| {
        let world = with_code(sim).await;
        let principal = Some(Principal { tenant: None, user: "ann".to_owned() });
        let turn = world.send(Message { principal: principal.clone(), ..Message::new("pay") }).await;
        let step = world.begin_step(StepKind::Call, "refund", r#"{"cents":5}"#).await;
        world.begin_step(StepKind::Call, "unknown", "{}").await;
        sim.advance(20 * SECOND).await;
        world.end_run("Paid.").await;

        let [run] = &world.runs().await[..] else { panic!("there is not one run") };
        assert_eq!((&run.event.turns, &run.event.principal), (&vec![turn], &principal));
        let [call] = &sim.events::<ToolCall>(&world.stream).await[..] else {
            panic!("there is not one call")
        };
        assert_eq!((call.event.origin, &call.event.principal), (Origin::Code { step }, &principal));
        assert_eq!(world.refusals().await, ["tool_not_found"]);
        let turn = world.turn(turn).await;
        assert_eq!((turn.status, turn.text.as_str(), world.calls()), (Status::Succeeded, "Paid.", 0));
    });
}

#[test]
fn messages_wait_for_the_run_unless_one_interrupts_it() {
    simulate(async |sim| {
        let world = with_code(sim).await;
        let turns = [world.say("one").await, world.say("two").await, world.say("three").await];
        assert_eq!(world.runs().await.len(), 1);
        world.end_run("").await;
        assert_eq!(world.runs().await[1].event.turns, turns[1..]);

        let last = world.send(Message { policy: Policy::Interrupt, ..Message::new("stop") }).await;
        assert_eq!(world.turn(turns[2]).await.status, Status::Cancelled);
        assert_eq!(world.runs().await[2].event.turns, [last]);
    });
}

#[test]
fn a_pause_holds_back_a_run_and_its_calls() {
    simulate(async |sim| {
        let world = with_code(sim).await;
        sim.append(&world.stream, Paused { by: operator() }).await;
        let turn = world.say("pay").await;
        assert!(world.runs().await.is_empty());
        sim.append(&world.stream, Resumed { by: operator() }).await;
        world.begin_step(StepKind::Model, "", "{}").await;
        sim.append(&world.stream, Paused { by: operator() }).await;
        world.begin_step(StepKind::Call, "refund", "{}").await;
        assert_eq!((world.turn(turn).await.status, world.performed()), (Status::Waiting, 0));
        sim.append(&world.stream, Resumed { by: operator() }).await;
        assert_eq!((world.turn(turn).await.status, world.performed()), (Status::Running, 1));
    });
}

#[test]
fn the_steps_tokens_count_against_the_conversations_budget() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.declare("default", Agent { conversation_token_budget: Some(10), ..code() }).await;
        let turn = world.say("one").await;
        let spent = Spent {
            request: world.begin_step(StepKind::Model, "", "{}").await,
            attempt: 1,
            model: ModelName::Demo,
            usage: Usage::new(7, 3),
            attribution: Attribution::default(),
            discarded_reply: None,
        };
        sim.append(&world.stream, spent).await;
        world.end_run("Done.").await;
        assert_eq!(world.turn(turn).await.usage, Some(Usage::new(7, 3)));
        assert_eq!(error_code(&world.ask(Message::new("two")).await), "token_budget_exceeded");
    });
}

#[test]
fn a_declared_agent_sees_the_codes_turns_and_no_summary_is_made_for_the_code() {
    simulate(async |sim| {
        let world = with_code(sim).await;
        world.declare("declared", Agent { context_window: Some(1000), ..Agent::default() }).await;
        world.ask(to("declared", "one")).await;
        let long = "x".repeat(1500);
        for text in ["two", "three"] {
            world.send(to("default", text)).await;
            world.end_run(&long).await;
        }
        world.say("four").await;
        let error = Some(Fault::new("ValueError", "no"));
        sim.append(&world.stream, RunEnded { run: world.run().await, error, ..RunEnded::default() }).await;
        assert!(sim.events::<Compaction>(&world.stream).await.is_empty());
        world.ask(to("declared", "five")).await;
        assert_eq!(world.last_prompt(), ["one", "re: one", "two", &long, "three", &long, "four", "five"]);
    });
}

#[test]
fn code_hands_out_tasks_side_by_side_and_a_missing_agent_is_refused() {
    simulate(async |sim| {
        let world = with_code(sim).await;
        world.say("go").await;
        world.begin_step(StepKind::Agent, "default", r#"{"task":"slow"}"#).await;
        world.begin_step(StepKind::Agent, "default", r#"{"task":"slow too"}"#).await;
        assert_eq!(world.last_tool_call(&world.stream).await.event.approval, None);
        world.begin_step(StepKind::Agent, "declared", r#"{"task":"look"}"#).await;
        world.begin_step(StepKind::Agent, "nobody", r#"{"task":"look"}"#).await;
        world.begin_step(StepKind::Agent, "declared", "{}").await;
        sim.advance(20 * SECOND).await;
        assert_eq!(world.outcomes().await, [Outcome::Succeeded("re: look".to_owned())]);
        assert_eq!(world.refusals().await, ["agent_not_found", "invalid_arguments"]);

        // The code ends its turn without waiting for the slow tasks, so they are withdrawn.
        world.end_run("Done.").await;
        assert!(world.overview().await.calls.open.is_empty());
    });
}

#[test]
fn tasks_of_code_stop_at_the_depth_limit() {
    simulate(async |sim| {
        let mut world = with_code(sim).await;
        world.say("go").await;
        for _ in 0..limits::TASK_DEPTH {
            world.begin_step(StepKind::Agent, "default", r#"{"task":"again"}"#).await;
            world.stream =
                task::stream(&world.stream, world.last_tool_call(&world.stream).await.offset).unwrap();
        }
        world.begin_step(StepKind::Agent, "default", r#"{"task":"again"}"#).await;
        assert_eq!(world.refusals().await, ["task_too_deep"]);
    });
}

#[test]
fn code_answers_a_declared_agents_task_whose_turn_says_that_it_waits_for_a_worker() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.declare("coded", code()).await;
        let ask = Tool { agent: Some("coded".to_owned()), ..Tool::of_kind(Kind::Agent) };
        world.equip(Agent::default(), [("ask", ask)]).await;
        world.script([call("ask", r#"{"task": "count"}"#)]);
        let turn = world.say("go").await;
        let stream = task::stream(&world.stream, world.last_tool_call(&world.stream).await.offset).unwrap();
        let task = world.at(stream.name());
        sim.append(&stream, Unclaimed { work: task.run().await, name: "coded".to_owned() }).await;
        assert_eq!(
            world.turn(turn).await.waiting_for,
            [Wait::Worker { name: "coded".to_owned(), error: None }]
        );
        task.end_run("seven").await;
        sim.advance(20 * SECOND).await;
        assert_eq!(world.turn(turn).await.text, "re: ask -> seven");
    });
}

#[test]
fn a_call_after_an_uncertain_one_needs_approval_and_a_function_is_never_overdue() {
    simulate(async |sim| {
        let world = with_code(sim).await;
        let turn = world.say("pay").await;
        let function = world.start_function(turn).await;
        world.begin_step(StepKind::Call, "refund", r#"{"times_out":true}"#).await;
        sim.advance(30 * MINUTE).await;
        assert_eq!(Vec::from_iter(world.overview().await.calls.open.into_keys()), [function]);
        world.begin_step(StepKind::Call, "refund", "{}").await;
        let approval = world.last_tool_call(&world.stream).await.event.approval;
        assert_eq!((approval.unwrap().reason, world.performed()), (Reason::EarlierCallUncertain, 1));
    });
}

#[test]
fn a_fork_keeps_the_codes_turns_and_closes_the_run_and_the_function_that_a_cancel_left_open() {
    simulate(async |sim| {
        let world = with_code(sim).await;
        world.say("one").await;
        let together = [world.say("two").await, world.say("three").await];
        world.end_run("First.").await;
        let function = world.start_function(together[0]).await;
        sim.append(&world.stream, CancelRequested { turn: together[0] }).await;

        let fork = world.fork(&world.fork_at(together[0]), "fork").await;
        let ended = sim.events::<RunEnded>(&fork.stream).await;
        assert_eq!((ended.len(), ended[1].event.run), (2, world.run().await));
        let calls = fork.overview().await.calls;
        assert!(calls.open.is_empty() && calls.uncertain.contains_key(&function), "{calls:?}");
        fork.ask(to("declared", "four")).await;
        assert_eq!(fork.last_prompt()[..4], ["one", "First.", "two", "three"]);
        assert_eq!(fork.runs().await.len(), 2);
    });
}
