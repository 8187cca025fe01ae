//! Whatever models and users have said, the next request is valid for every provider.

use everturn_fakes::{HostedTool, Quirk, StreamBuilder};
use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    test_runner::{Config, RngAlgorithm, TestRng, TestRunner},
};

use super::*;

#[derive(Clone, Debug)]
enum Piece {
    Text(String),
    Thought { is_signed: bool },
    Call { id: String, name: String, arguments: String },
    Hosted { tool: HostedTool, ends: bool },
}

#[derive(Clone, Debug)]
enum Move {
    User(String, Vec<File>),
    Reply { setup: Setup, pieces: Vec<Piece>, quirks: Vec<Quirk>, stop: Stop, results: Vec<(String, bool)> },
}

#[derive(Clone, Debug)]
struct Setup {
    format: Format,
    name: &'static str,
    offers_functions: bool,
    thinking_tokens: Option<u32>,
}

fn text() -> impl Strategy<Value = String> {
    prop_oneof![
        "",
        "[ \n]",
        "[a-c]",
        "[a-z_]{1,8}",
        "\\PC{1,12}",
        "[a-z0-9]{41,90}",
        "[0-9.:-]{1,4}",
        "call0000[0-3]"
    ]
}

fn arguments() -> impl Strategy<Value = String> {
    let deep = format!("{}1{}", r#"{"a":"#.repeat(126), "}".repeat(126));
    prop_oneof![
        select(vec!["{}", r#"{"a":1}"#, r#"{"a":"x"#, "[1]", "null"]).prop_map(str::to_owned),
        Just(deep),
        text()
    ]
}

fn piece() -> impl Strategy<Value = Piece> {
    let tool = select(vec![HostedTool::WebSearch, HostedTool::CodeExecution]);
    prop_oneof![
        text().prop_map(Piece::Text),
        any::<bool>().prop_map(|is_signed| Piece::Thought { is_signed }),
        (text(), text(), arguments()).prop_map(|(id, name, arguments)| Piece::Call { id, name, arguments }),
        (tool, any::<bool>()).prop_map(|(tool, ends)| Piece::Hosted { tool, ends }),
    ]
}

fn setup() -> impl Strategy<Value = Setup> {
    (
        select(&Format::ALL[..]),
        select(vec!["small", "gemini-3"]),
        any::<bool>(),
        select(vec![None, Some(0), Some(9)]),
    )
        .prop_map(|(format, name, offers_functions, thinking_tokens)| Setup {
            format,
            name,
            offers_functions,
            thinking_tokens,
        })
}

fn any_move() -> impl Strategy<Value = Move> {
    let bytes = select(vec![&b""[..], b"\x89PNG", b"GIF89a", b"%PDF", b"\xFF"]);
    let file = (text(), select(vec!["", "text/plain", "image/png", "image/tiff"]), bytes).prop_map(
        |(name, media_type, bytes)| File { name, media_type: media_type.to_owned(), bytes: bytes.into() },
    );
    let stop = select(vec![Stop::Done, Stop::Done, Stop::Length, Stop::Refusal, Stop::Paused]);
    let reply = (
        setup(),
        vec(piece(), 0..6),
        vec(select(&Quirk::ALL[..]), 0..3),
        stop,
        vec((text(), any::<bool>()), 0..6),
    )
        .prop_map(|(setup, pieces, quirks, stop, results)| Move::Reply {
            setup,
            pieces,
            quirks,
            stop,
            results,
        });
    prop_oneof![1 => (text(), vec(file, 0..2)).prop_map(|(text, files)| Move::User(text, files)), 3 => reply]
}

impl Setup {
    fn prompt(&self, messages: &[Message]) -> Prompt {
        let base = if self.offers_functions { with_tools(self.format) } else { prompt(self.format) };
        Prompt {
            model: model(self.format, self.name),
            messages: messages.to_vec(),
            thinking_tokens: self.thinking_tokens,
            temperature: Some(0.5),
            ..base
        }
    }

    fn add(&self, reply: StreamBuilder, piece: Piece) -> StreamBuilder {
        match piece {
            Piece::Text(text) => reply.delta(text),
            Piece::Thought { is_signed: true } => reply.thought("hmm"),
            Piece::Thought { is_signed: false } => reply.unsigned_thought("hmm"),
            Piece::Call { id, name, arguments } => reply.raw_call(id, name, arguments),
            Piece::Hosted { .. } if self.format == Format::OpenAi => reply,
            Piece::Hosted { tool, ends: false } => reply.begin_hosted(tool, "input"),
            Piece::Hosted { tool, ends: true } => reply.begin_hosted(tool, "input").end_hosted(Ok("result")),
        }
    }
}

/// Returns how many calls the history came to hold.
async fn play(rig: &Rig, moves: Vec<Move>) -> Result<usize, TestCaseError> {
    let (mut messages, mut calls) = (vec![user("hi")], 0);
    for next in moves {
        let (setup, pieces, quirks, stop, results) = match next {
            Move::Reply { setup, pieces, quirks, stop, results } => (setup, pieces, quirks, stop, results),
            Move::User(text, files) => {
                messages.push(Message::User { text: text.into(), files, time: None });
                continue;
            }
        };
        let reply = pieces.into_iter().fold(Reply::stream(), |reply, piece| setup.add(reply, piece));
        let reply = quirks.into_iter().fold(reply, StreamBuilder::quirk).finish_with(stop);
        rig.fake.respond_with(move |_| reply.clone());
        let prompt = setup.prompt(&messages);
        let (text, completion) = match rig.ask(&prompt).await {
            (text, Ok(completion)) => (text, completion),
            // The arguments came as an object that is too deep to keep.
            (_, Err(ModelError::Transient { code: "model_bad_response", .. })) => continue,
            (_, Err(error)) => return Err(TestCaseError::fail(format!("{setup:?}: {error}"))),
        };
        // Calls beyond the results are left out, as those past the limit of a step may be.
        let exchanges =
            Vec::from_iter(completion.calls.into_iter().zip(results).map(|(call, (result, is_error))| {
                ToolExchange { call: call.into(), result: result.into(), is_error, files: Vec::new() }
            }));
        calls += exchanges.len();
        let said = AssistantMessage {
            text: text.into(),
            exchanges,
            model: Some(prompt.model),
            native: completion.native.into(),
            provenance: None,
        };
        messages.push(Message::Assistant(said));

        rig.fake.respond_with(|_| Reply::text("ok"));
        for format in Format::ALL {
            let (_, outcome) = rig.ask(&Setup { format, ..setup.clone() }.prompt(&messages)).await;
            prop_assert!(outcome.is_ok(), "{format:?}: {outcome:?}");
        }
    }
    for request in rig.fake.requests().iter().rev().take(Format::ALL.len()) {
        prop_assert_eq!(request.calls.len(), request.results().len());
    }
    Ok(calls)
}

#[test]
fn any_history_makes_a_request_that_every_provider_accepts() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let config = Config { cases: 96, max_shrink_iters: 200, failure_persistence: None, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let calls = std::cell::Cell::new(0);
    let verdict = runner.run(&vec(any_move(), 1..8), |moves| {
        let made = runtime.block_on(async { play(&Rig::start().await, moves).await })?;
        calls.set(calls.get() + made);
        Ok(())
    });
    verdict.unwrap();
    assert!(calls.get() > 50, "the histories held only {} calls", calls.get());
}
