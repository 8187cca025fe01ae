//! Runs a script as far as its recorded results take it. Nothing here does I/O.

use std::{
    cell::RefCell,
    rc::Rc,
    time::{Duration, Instant},
};

use everturn_sdk::{Fault, Timestamp};
use everturn_tools_contract::limits;
use rquickjs::{
    Coerced, Context, Ctx, Function, Object, Runtime, Value,
    context::{EvalOptions, intrinsic},
};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::{marks::marked, state::Invocation};

const FILE: &str = "script";
/// After this much processor time, a script lets any thread that waits for its core go first.
const YIELDS_AFTER: Duration = Duration::from_millis(10);
/// It does not while it has had less than one such part of the time that has passed, so a busy machine cannot starve it.
const LEAST_PART: u32 = 8;

/// A script gets every built-in object but the clock and weak references, which would differ between two
/// runs.
type Intrinsics = (
    intrinsic::Date,
    intrinsic::Eval,
    intrinsic::RegExpCompiler,
    intrinsic::RegExp,
    intrinsic::Json,
    intrinsic::Proxy,
    intrinsic::MapSet,
    intrinsic::TypedArrays,
    intrinsic::Promise,
);

#[derive(Serialize, Deserialize)]
pub(super) struct Input {
    pub source: String,
    pub arguments: String,
    /// The results so far, each with the index of its call. They are handed over one at a time, in this
    /// order.
    pub results: Vec<(usize, Result<String, Fault>)>,
    pub now: Timestamp,
    pub seed: Vec<u8>,
    pub time: Duration,
    /// The process ends with no output if it grows by more bytes than this. The script itself cannot tell.
    pub allowance: Option<u64>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Output {
    /// Every call that the script has made, in order.
    pub calls: Vec<Invocation>,
    pub returned: Option<String>,
}

#[derive(Default)]
struct Recording {
    output: Output,
    bytes: usize,
    /// The first fault. It stops the engine, so a script cannot catch it.
    fault: Option<Fault>,
}

impl Recording {
    fn fail(&mut self, fault: Fault) {
        self.fault.get_or_insert(fault);
    }

    fn admits(&mut self, bytes: usize) -> bool {
        self.bytes += bytes;
        if self.bytes > limits::SCRIPT_OUTPUT_BYTES {
            self.fail(over_limit(format!("{} bytes of output", limits::SCRIPT_OUTPUT_BYTES)));
        }
        self.fault.is_none()
    }

    fn call(&mut self, mut tool: String, arguments: String) -> usize {
        let index = self.output.calls.len();
        if index == limits::SCRIPT_CALLS {
            self.fail(over_limit(format!("{index} calls")));
        }
        // A name that is too long stays too long after this cut, and so names no tool.
        tool.truncate(tool.ceil_char_boundary(limits::TOOL_NAME_BYTES + 1));
        if self.admits(arguments.len()) {
            self.output.calls.push(Invocation { tool, arguments });
        }
        index
    }

    fn finish(&mut self, text: String) {
        if self.admits(text.len()) {
            self.output.returned = Some(text);
        }
    }
}

fn over_limit(limit: String) -> Fault {
    Fault::new("script_limit", format!("the script went past its limit of {limit}"))
}

pub(super) fn too_slow(time: Duration) -> Fault {
    over_limit(format!("{} s", time.as_secs()))
}

pub(super) fn out_of_memory() -> Fault {
    over_limit(format!("{} bytes of memory", limits::SCRIPT_MEMORY_BYTES))
}

fn thrown(message: &str, stack: &str) -> Fault {
    // With no memory left for an error, the engine throws null.
    if ["InternalError: out of memory", "null"].contains(&message) {
        return out_of_memory();
    }
    let line = stack.split_once(&format!("{FILE}:")).and_then(|(_, location)| {
        location.split(|c: char| !c.is_ascii_digit()).next().filter(|line| !line.is_empty())
    });
    let location = line.map(|line| format!("line {line}: ")).unwrap_or_default();
    Fault::new("script_failed", format!("{location}{message}"))
}

/// Returns the processor time that this process has used. A script is timed by it, so that waiting for a core does not
/// count against the script.
pub(super) fn processor_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

pub(super) fn run(input: Input) -> Result<Output, Fault> {
    let record = Rc::new(RefCell::new(Recording::default()));
    let unstarted = |error: rquickjs::Error| Fault::new("script_failed", error);
    let runtime = Runtime::new().map_err(unstarted)?;
    runtime.set_memory_limit(limits::SCRIPT_MEMORY_BYTES);
    runtime.set_max_stack_size(limits::SCRIPT_STACK_BYTES);
    let (watched, time, began) = (record.clone(), input.time, processor_time());
    let began_at = Instant::now();
    runtime.set_interrupt_handler(Some(Box::new(move || {
        let (mut record, used) = (watched.borrow_mut(), processor_time().saturating_sub(began));
        if used > time {
            record.fail(too_slow(time));
        }
        // A low priority is not enough. Linux lets a running thread end its slice of a few milliseconds, and a turn
        // would wait for that each time it passes from one process to another.
        if used > YIELDS_AFTER && used * LEAST_PART > began_at.elapsed() {
            std::thread::yield_now();
        }
        record.fault.is_some()
    })));
    Context::custom::<Intrinsics>(&runtime).map_err(unstarted)?.with(|context| {
        if let Err(error) = drive(&context, &record, input) {
            let fault = if error.is_exception() { describe(context.catch()) } else { unstarted(error) };
            record.borrow_mut().fail(fault);
        }
    });
    let Recording { output, fault, .. } = record.take();
    fault.map_or(Ok(output), Err)
}

fn drive(context: &Ctx, record: &Rc<RefCell<Recording>>, input: Input) -> rquickjs::Result<()> {
    let host = Object::new(context.clone())?;
    let [calling, finishing, failing] = [(); 3].map(|()| record.clone());
    let call = move |tool, arguments| calling.borrow_mut().call(tool, arguments);
    let finish = move |text| finishing.borrow_mut().finish(text);
    let fail = move |message: String, stack: String| failing.borrow_mut().fail(thrown(&message, &stack));
    host.set("call", Function::new(context.clone(), call)?)?;
    host.set("finish", Function::new(context.clone(), finish)?)?;
    host.set("fail", Function::new(context.clone(), fail)?)?;
    host.set("marked", Function::new(context.clone(), |json: String, mark: String| marked(&json, &mark))?)?;
    let now = (input.now.as_micros() / 1000) as f64;
    let prelude = evaluate(context, "prelude", include_str!("prelude.js").to_owned())?;
    let driver: Object = prelude.call((host, now, hex::encode(input.seed)))?;
    let (start, deliver): (Function, Function) = (driver.get("start")?, driver.get("deliver")?);

    // The wrapper opens on the source's first line, so that lines keep their numbers.
    let script = evaluate(context, FILE, format!("(async function (args, tools) {{{}\n}})", input.source))?;
    let run_jobs = || {
        context
            .drain_jobs()
            .or_else(|error| error.into_value(context).and_then(|error| Err(context.throw(error))))
    };
    start.call::<_, ()>((script, input.arguments))?;
    run_jobs()?;
    for (index, result) in input.results {
        match result {
            Ok(text) => deliver.call::<_, ()>((index, text))?,
            Err(Fault { code, message }) => deliver.call((index, message, code))?,
        }
        run_jobs()?;
    }
    Ok(())
}

fn evaluate<'js>(context: &Ctx<'js>, file: &str, source: String) -> rquickjs::Result<Function<'js>> {
    let mut options = EvalOptions::default();
    (options.filename, options.strict) = (Some(file.to_owned()), false);
    context.eval_with_options(source, options)
}

fn describe(error: Value) -> Fault {
    let stack = error.as_exception().and_then(|exception| exception.stack()).unwrap_or_default();
    let message = error.get::<Coerced<String>>().map_or_else(|_| "an error".to_owned(), |message| message.0);
    thrown(&message, &stack)
}
