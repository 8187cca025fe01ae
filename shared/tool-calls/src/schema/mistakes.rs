//! Finds where a value that has failed its schema is wrong.
//!
//! For a failed `anyOf` or `oneOf`, the validator collects the errors of every alternative at every depth, which
//! is exponential in a recursive schema. So those two keywords are replaced here. Each is judged once for a
//! value, and reports only the alternative that the value comes closest to.

use std::{
    cell::Cell,
    cmp::Reverse,
    collections::HashMap,
    fmt,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::{Arc, Weak},
};

use jsonschema::{Keyword, Registry, ValidationError, error::ValidationErrorKind as Kind};
use parking_lot::Mutex;
use serde_json::Value;

use super::{
    Options, Validator,
    meter::{self, Metered, Read},
};

/// Stands in an error for a value that is too large to quote.
pub(super) const LEFT_OUT: &str = "…";
const MISTAKES_SHOWN: usize = 5;
const REASON_BYTES: usize = 300;
const PLACE_BYTES: usize = 1024;
/// The validator gathers all errors before it yields one. Past this many, only the first is looked for.
const ERRORS_GATHERED: usize = 64;
const STEPS_PER_ERROR: usize = 100;
const STEPS_PER_COMPILATION: usize = 50_000;
const STEPS_PER_UNION: usize = 100;
/// The address that the validator gives a schema with no `$id`.
const ROOT: &str = "json-schema:///";
const UNIONS: [&str; 2] = ["anyOf", "oneOf"];

thread_local!(static ERRORS_LEFT: Cell<usize> = const { Cell::new(usize::MAX) });

struct TooManyErrors;

/// Charges for one error that the validator makes, and unwinds once there are too many.
pub(super) fn count_error() {
    meter::charge(STEPS_PER_ERROR);
    match ERRORS_LEFT.get().checked_sub(1) {
        Some(left) => ERRORS_LEFT.set(left),
        None => resume_unwind(Box::new(TooManyErrors)),
    }
}

#[derive(Clone, PartialEq)]
pub(super) struct Mistake {
    /// A JSON Pointer into the value.
    place: String,
    reason: String,
    cause: Cause,
}

#[derive(Clone, Copy, PartialEq)]
enum Cause {
    Type,
    /// The schema allows one value here, as it does for the member that tells alternatives apart.
    Constant,
    Other,
}

impl Mistake {
    pub fn of(error: &ValidationError) -> Self {
        let cause = match error.kind() {
            Kind::Type { .. } | Kind::FalseSchema if error.instance_path().as_str().is_empty() => Cause::Type,
            Kind::Constant { .. } => Cause::Constant,
            Kind::Enum { options } if options.as_array().is_some_and(|it| it.len() == 1) => Cause::Constant,
            _ => Cause::Other,
        };
        let mut reason = match error.kind() {
            // The validator's own message for this reads the array, which may have been left out.
            Kind::AdditionalItems { limit } => format!("it has more than {limit} items"),
            _ if error.instance().as_str() == Some(LEFT_OUT) => error.masked().to_string(),
            _ => error.to_string(),
        };
        if reason.len() > REASON_BYTES {
            reason = error.masked().to_string();
        }
        Self::new(error.instance_path().as_str(), &reason, cause)
    }

    fn new(place: &str, reason: &str, cause: Cause) -> Self {
        // A long pointer is cut at its start, because its end names the member that is wrong.
        let place = match place.ceil_char_boundary(place.len().saturating_sub(PLACE_BYTES)) {
            0 => place.to_owned(),
            cut => format!("…{}", &place[cut..]),
        };
        Self { place, reason: reason[..reason.floor_char_boundary(REASON_BYTES)].to_owned(), cause }
    }

    fn depth(&self) -> usize {
        self.place.matches('/').count()
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.place.as_str() {
            "" => formatter.write_str(&self.reason),
            place => write!(formatter, "at {place}: {}", self.reason),
        }
    }
}

/// Returns the first few mistakes. It must run under the meter.
pub(super) fn find(options: fn() -> Options<'static>, schema: &Value, value: &Value) -> Vec<Mistake> {
    let (schema, mut unions) = (Arc::new(schema.clone()), HashMap::new());
    locate_unions(&schema, &mut String::new(), &mut unions);
    let Ok(registry) = Registry::new().add(ROOT, schema).and_then(|builder| builder.prepare()) else {
        return Vec::new();
    };
    let finder = Arc::new_cyclic(|this| Finder {
        this: this.clone(),
        options,
        registry,
        unions,
        compiled: Mutex::default(),
        judged: Mutex::default(),
        reports: Mutex::default(),
    });
    finder.mistakes(&finder.validator(""), value)
}

fn address(value: &Value) -> usize {
    std::ptr::from_ref(value).addr()
}

fn locate_unions(schema: &Value, pointer: &mut String, unions: &mut HashMap<usize, String>) {
    let mut enter = |name: &str, inner: &Value| {
        let length = pointer.len();
        pointer.push('/');
        pointer.push_str(&name.replace('~', "~0").replace('/', "~1"));
        if UNIONS.contains(&name) {
            meter::charge(pointer.len());
            unions.insert(address(inner), pointer.clone());
        }
        locate_unions(inner, pointer, unions);
        pointer.truncate(length);
    };
    match schema {
        Value::Object(members) => members.iter().for_each(|(name, inner)| enter(name, inner)),
        Value::Array(items) => items.iter().enumerate().for_each(|(at, inner)| enter(&at.to_string(), inner)),
        _ => {}
    }
}

struct Finder {
    this: Weak<Self>,
    options: fn() -> Options<'static>,
    registry: Registry<'static>,
    /// The pointer of each list of alternatives, by its address.
    unions: HashMap<usize, String>,
    /// Subschemas, by their pointers.
    compiled: Mutex<HashMap<String, Arc<Validator>>>,
    /// The verdicts so far, by the addresses of a union and a value. Each is `None` if the value passes, or else an
    /// index into `reports`.
    judged: Mutex<HashMap<(usize, usize), Option<usize>>>,
    /// The mistakes found under each failed union. A keyword's error can hold only a message, so a union's error holds
    /// an index into this list.
    reports: Mutex<Vec<Vec<Mistake>>>,
}

impl Finder {
    fn validator(&self, pointer: &str) -> Arc<Validator> {
        if let Some(validator) = self.compiled.lock().get(pointer) {
            return validator.clone();
        }
        meter::charge(STEPS_PER_COMPILATION);
        let mut options = (self.options)().with_registry(&self.registry);
        for keyword in UNIONS {
            let finder = self.this.clone();
            options = options.with_keyword(keyword, move |_, alternatives, _| {
                Ok(Box::new(Union {
                    finder: finder.clone(),
                    address: address(alternatives),
                    count: alternatives.as_array().map_or(0, Vec::len),
                    is_exclusive: keyword == "oneOf",
                }))
            });
        }
        let validator = Arc::new(options.build_at(ROOT, pointer).unwrap_or_else(|_| meter::give_up()));
        self.compiled.lock().insert(pointer.to_owned(), validator.clone());
        validator
    }

    fn mistakes(&self, validator: &Validator, value: &Value) -> Vec<Mistake> {
        let outer = ERRORS_LEFT.replace(ERRORS_GATHERED);
        let gathered = catch_unwind(AssertUnwindSafe(|| Vec::from_iter(validator.iter_errors(Read(value)))));
        ERRORS_LEFT.set(usize::MAX);
        let errors = match gathered {
            Ok(errors) => errors,
            Err(cause) if cause.is::<TooManyErrors>() => {
                Vec::from_iter(validator.validate(Read(value)).err())
            }
            Err(cause) => resume_unwind(cause),
        };
        ERRORS_LEFT.set(outer);
        errors.iter().flat_map(|error| self.unpack(error)).take(MISTAKES_SHOWN).collect()
    }

    fn unpack(&self, error: &ValidationError) -> Vec<Mistake> {
        let (reports, outer) = (self.reports.lock(), error.instance_path());
        let report = match error.kind() {
            Kind::Custom { keyword, message } if UNIONS.contains(&keyword.as_str()) => {
                message.parse().ok().and_then(|index: usize| reports.get(index))
            }
            _ => None,
        };
        let moved =
            |inner: &Mistake| Mistake::new(&format!("{outer}{}", inner.place), &inner.reason, inner.cause);
        report.map_or_else(|| vec![Mistake::of(error)], |report| report.iter().map(moved).collect())
    }

    /// Returns the index of a report, if the value fails the union.
    fn judge(&self, union: &Union, value: &Value) -> Option<usize> {
        meter::charge(STEPS_PER_UNION);
        let key = (union.address, address(value));
        if let Some(verdict) = self.judged.lock().get(&key) {
            return *verdict;
        }
        // A union of one of the built-in meta-schemas has no place in this schema.
        let Some(pointer) = self.unions.get(&union.address) else { meter::give_up() };
        let alternatives = || (0..union.count).map(|index| self.validator(&format!("{pointer}/{index}")));
        let passing = alternatives().filter(|alternative| alternative.is_valid(Read(value)));
        let report = match passing.take(1 + usize::from(union.is_exclusive)).count() {
            0 => Some(closest(alternatives().map(|it| self.mistakes(&it, value)).collect())),
            1 => None,
            _ => Some(vec![Mistake::new(
                "",
                "it fits more than one of the alternatives in `oneOf`",
                Cause::Other,
            )]),
        };
        let verdict = report.map(|report| {
            let mut reports = self.reports.lock();
            reports.push(report);
            reports.len() - 1
        });
        // A string's verdict is not cached: a member's name is checked as a temporary string, whose address the next
        // name reuses.
        if value.is_object() || value.is_array() {
            self.judged.lock().insert(key, verdict);
        }
        verdict
    }
}

/// Given the mistakes under each alternative, returns those of the alternative that was most likely meant. That one
/// matches the value's type and constants, and has the deepest and fewest mistakes.
fn closest(mut alternatives: Vec<Vec<Mistake>>) -> Vec<Mistake> {
    let distance = |mistakes: &Vec<Mistake>| {
        let has = |cause, depth| mistakes.iter().any(|it| it.cause == cause && it.depth() <= depth);
        let shallowest = mistakes.iter().map(Mistake::depth).min();
        (has(Cause::Type, 0), has(Cause::Constant, 1), Reverse(shallowest), mistakes.len())
    };
    alternatives.retain(|mistakes| !mistakes.is_empty());
    let Some(least) = alternatives.iter().map(distance).min() else { meter::give_up() };
    // If the value has no alternative's constant, that is all that is known to be wrong with it.
    let lacks_constant = least.1;
    if lacks_constant {
        alternatives.iter_mut().for_each(|it| it.retain(|it| it.cause == Cause::Constant && it.depth() <= 1));
        alternatives.retain(|mistakes| !mistakes.is_empty());
    } else {
        alternatives.retain(|mistakes| distance(mistakes) == least);
    }
    let first = &alternatives[0][0];
    let mut reasons = Vec::new();
    for other in alternatives.iter().map(|mistakes| &mistakes[0]).filter(|other| other.place == first.place) {
        if !reasons.contains(&other.reason.as_str()) {
            reasons.push(&other.reason);
        }
    }
    match reasons.len() {
        1 => alternatives.swap_remove(0),
        _ => vec![Mistake::new(&first.place, &reasons.join(", or "), first.cause)],
    }
}

/// Stands in for one `anyOf` or `oneOf`.
struct Union {
    finder: Weak<Finder>,
    address: usize,
    count: usize,
    is_exclusive: bool,
}

impl<'i> Keyword<'i, Metered> for Union {
    fn validate(&self, value: Read<&'i Value>) -> Result<(), ValidationError<'i>> {
        let report = self.finder.upgrade().and_then(|finder| finder.judge(self, value.0));
        report.map_or(Ok(()), |index| Err(ValidationError::custom(index.to_string())))
    }

    fn is_valid(&self, value: Read<&'i Value>) -> bool {
        self.validate(value).is_ok()
    }
}
