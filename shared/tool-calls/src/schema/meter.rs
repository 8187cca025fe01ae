//! Bounds the work and the stack that one validation may use.
//!
//! The validator has no limits of its own, but it reads a value only through the traits that [`Metered`]
//! implements. Each read is charged to the current thread's budget, and the read that exceeds it unwinds to [`run`].

use std::{
    borrow::Cow,
    cell::Cell,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    time::{Duration, Instant},
};

use everturn_contracts::limits;
use jsonschema::{
    JsonType,
    json::{Array, Json, Node, NodeIdentity, Object, SerdeJson},
};
use serde_json::{Map, Number, Value};

use super::mistakes;

/// The largest wrong value that a mistake quotes.
const QUOTED_BYTES: usize = 200;
/// The most stack that a validation may use, which is half of a runtime thread's stack.
const STACK_BYTES: usize = 1024 * 1024;
/// Reading this much of a string costs one step.
const BYTES_PER_STEP: usize = 16;
/// A pattern that looks around or back may read the rest of a string from each of its bytes.
const SQUARED_BYTES_PER_STEP: usize = 128;
/// Steps cannot show how long a pattern took, so a schema that has one also has a time limit.
const PATTERN_TIME: Duration = Duration::from_secs(2);

/// The validation exceeded its budget, and was abandoned.
pub(super) struct Overdrawn;

/// Which kinds of regular expression a schema may hold.
#[derive(Clone, Copy, Default)]
pub(super) struct Patterns {
    has_any: bool,
    may_backtrack: bool,
}

impl Patterns {
    pub fn in_schema(json: &str) -> Self {
        let has_any = json.contains("\"pattern");
        let refers_back = ('1'..='9').any(|digit| json.contains(&format!("\\\\{digit}")));
        let looks_around = ["(?=", "(?!", "(?<=", "(?<!", "\\\\k<"].iter().any(|mark| json.contains(mark));
        Self { has_any, may_backtrack: has_any && (refers_back || looks_around) }
    }
}

#[derive(Clone, Copy, Default)]
struct Meter {
    steps_left: usize,
    stack_base: usize,
    deadline: Option<Instant>,
    may_backtrack: bool,
}

thread_local!(static METER: Cell<Meter> = Cell::default());

/// Runs `work` with a new budget. Calls must not be nested.
pub(super) fn run<T>(patterns: Patterns, work: impl FnOnce() -> T) -> Result<T, Overdrawn> {
    METER.set(Meter {
        steps_left: limits::SCHEMA_STEPS,
        stack_base: stack_address(),
        deadline: patterns.has_any.then(|| Instant::now() + PATTERN_TIME),
        may_backtrack: patterns.may_backtrack,
    });
    catch_unwind(AssertUnwindSafe(work)).map_err(|payload| match payload.downcast::<Overdrawn>() {
        Ok(overdrawn) => *overdrawn,
        Err(panic) => resume_unwind(panic),
    })
}

pub(super) fn charge(steps: usize) {
    let meter = METER.get();
    match meter.steps_left.checked_sub(steps) {
        Some(steps_left) if meter.stack_base.abs_diff(stack_address()) < STACK_BYTES => {
            METER.set(Meter { steps_left, ..meter });
        }
        _ => give_up(),
    }
}

/// Abandons the validation by unwinding. Unlike a panic, this prints nothing.
pub(super) fn give_up() -> ! {
    resume_unwind(Box::new(Overdrawn))
}

fn stack_address() -> usize {
    let local = 0_u8;
    std::ptr::from_ref(std::hint::black_box(&local)).addr()
}

/// Charges for a string that a pattern may be matched against.
fn charge_text(text: &str) {
    let Meter { deadline, may_backtrack, .. } = METER.get();
    if deadline.is_some_and(|deadline| Instant::now() > deadline) {
        give_up();
    }
    let rereading = if may_backtrack { text.len().saturating_pow(2) / SQUARED_BYTES_PER_STEP } else { 0 };
    charge(1 + text.len() / BYTES_PER_STEP + rereading);
}

fn steps_to_read(value: &Value) -> usize {
    1 + match value {
        Value::String(text) => text.len() / BYTES_PER_STEP,
        Value::Array(items) => items.iter().map(steps_to_read).sum(),
        Value::Object(members) => members.values().map(steps_to_read).sum(),
        _ => 0,
    }
}

/// Subtracts the approximate size of a value from `room`, or returns `None` as soon as the value does not fit.
fn bytes_left(value: &Value, room: usize) -> Option<usize> {
    let room = room.checked_sub(4)?;
    match value {
        Value::String(text) => room.checked_sub(text.len()),
        Value::Array(items) => items.iter().try_fold(room, |room, item| bytes_left(item, room)),
        Value::Object(members) => members
            .iter()
            .try_fold(room, |room, (name, inner)| bytes_left(inner, room.checked_sub(name.len())?)),
        _ => Some(room),
    }
}

/// JSON values whose every read is charged.
pub(super) struct Metered;

/// A value, or the members or the items of one.
#[derive(Clone, Copy)]
pub(super) struct Read<T>(pub T);

impl<'a> Read<&'a Value> {
    fn charged(&self) -> &'a Value {
        charge(1);
        self.0
    }
}

impl Json for Metered {
    type Node<'a> = Read<&'a Value>;
    type PreparedKey = String;
    type StringBuffer = ();

    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.to_owned()
    }

    fn with_string_node<T>((): &mut (), text: &str, read: impl FnOnce(Read<&Value>) -> T) -> T {
        read(Read(&text.into()))
    }
}

impl<'a> Node<'a, Metered> for Read<&'a Value> {
    type Object = Read<&'a Map<String, Value>>;
    type Array = Read<&'a [Value]>;
    type Number = &'a Number;

    fn as_object(&self) -> Option<Self::Object> {
        self.charged().as_object().map(Read)
    }

    fn as_array(&self) -> Option<Self::Array> {
        self.charged().as_array().map(|items| Read(items.as_slice()))
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        self.charged().as_str().inspect(|text| charge_text(text)).map(Cow::Borrowed)
    }

    fn as_number(&self) -> Option<&'a Number> {
        self.charged().as_number()
    }

    fn as_boolean(&self) -> Option<bool> {
        self.charged().as_bool()
    }

    fn is_null(&self) -> bool {
        self.charged().is_null()
    }

    fn json_type(&self) -> JsonType {
        Node::<SerdeJson>::json_type(&self.charged())
    }

    fn string_length(&self) -> Option<u64> {
        let text = self.charged().as_str()?;
        charge(text.len() / BYTES_PER_STEP);
        Some(text.chars().count() as u64)
    }

    fn equals_value(&self, expected: &Value) -> bool {
        charge(steps_to_read(expected));
        jsonschema::json::cmp::equal(self.0, expected)
    }

    /// Returns the value, or a placeholder if it is large. The validator calls this only to copy the value into an
    /// error.
    fn to_value(&self) -> Cow<'a, Value> {
        mistakes::count_error();
        match bytes_left(self.charged(), QUOTED_BYTES) {
            Some(_) => Cow::Borrowed(self.0),
            None => Cow::Owned(mistakes::LEFT_OUT.into()),
        }
    }

    fn identity(&self) -> Option<NodeIdentity> {
        Node::<SerdeJson>::identity(&self.charged())
    }
}

type Member<'a> = (&'a String, &'a Value);
type Members<'a> = std::iter::Map<serde_json::map::Iter<'a>, fn(Member<'a>) -> (&'a str, Read<&'a Value>)>;

impl<'a> Object<'a, Metered> for Read<&'a Map<String, Value>> {
    type Node = Read<&'a Value>;
    type MemberName = &'a str;
    type MembersIter = Members<'a>;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn get(&self, key: &String) -> Option<Self::Node> {
        charge(1);
        Object::<SerdeJson>::get(&self.0, key).map(Read)
    }

    fn members(&self) -> Members<'a> {
        self.0.iter().map(|(name, value)| {
            charge_text(name);
            (name.as_str(), Read(value))
        })
    }
}

impl<'a> Array<'a, Metered> for Read<&'a [Value]> {
    type Node = Read<&'a Value>;
    type ElementsIter = std::iter::Map<std::slice::Iter<'a, Value>, fn(&'a Value) -> Self::Node>;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn elements(&self) -> Self::ElementsIter {
        self.0.iter().map(|item| Read(Read(item).charged()))
    }

    fn is_unique(&self) -> bool {
        charge(self.0.iter().map(steps_to_read).sum());
        jsonschema::json::unique::is_unique(self.0)
    }
}
