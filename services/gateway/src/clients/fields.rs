//! Reading another API's JSON member by member, so that whatever is left over can be refused by name.

use everturn_base::Invalid;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::http::input::Body;

pub(super) type Parsed<T> = Result<T, Invalid>;

/// A JSON object whose members are taken out as they are read. A member that is null counts as absent.
pub(super) struct Fields {
    path: String,
    members: Map<String, Value>,
}

impl Fields {
    pub fn of_body(body: &Body) -> Parsed<Self> {
        Self::at(String::new(), body.parse()?)
    }

    fn at(path: String, value: Value) -> Parsed<Self> {
        let Value::Object(mut members) = value else { return Err(Invalid::new(path, "must be an object")) };
        members.retain(|_, value| !value.is_null());
        Ok(Self { path, members })
    }

    pub fn name(&self, member: &str) -> String {
        if self.path.is_empty() { member.to_owned() } else { format!("{}.{member}", self.path) }
    }

    pub fn invalid(&self, member: &str, reason: impl Into<String>) -> Invalid {
        Invalid::new(self.name(member), reason)
    }

    pub fn peek(&self, member: &str) -> Option<&Value> {
        self.members.get(member)
    }

    /// Returns the member's items, or none if it is not an array.
    pub fn items_mut(&mut self, member: &str) -> &mut [Value] {
        self.members.get_mut(member).and_then(Value::as_array_mut).map(Vec::as_mut_slice).unwrap_or_default()
    }

    pub fn take<T: DeserializeOwned>(&mut self, member: &str) -> Parsed<Option<T>> {
        let taken = self.members.shift_remove(member).map(serde_json::from_value).transpose();
        taken.map_err(|error| self.invalid(member, format!("is not valid: {error}")))
    }

    pub fn require<T: DeserializeOwned>(&mut self, member: &str) -> Parsed<T> {
        self.take(member)?.ok_or_else(|| self.invalid(member, "is required"))
    }

    /// Takes a member that is an object. An absent member gives an empty object.
    pub fn object(&mut self, member: &str) -> Parsed<Self> {
        Self::at(self.name(member), self.take(member)?.unwrap_or_else(|| json!({})))
    }

    /// Works like [`Fields::object`], for a member that may be any JSON value. Other values give an empty object.
    pub fn object_or_nothing(&mut self, member: &str) -> Parsed<Self> {
        Self::at(self.name(member), self.take(member)?.filter(Value::is_object).unwrap_or_else(|| json!({})))
    }

    /// Takes a member that is an array of objects. An absent member gives an empty list.
    pub fn objects(&mut self, member: &str) -> Parsed<Vec<Self>> {
        let items = self.take::<Vec<Value>>(member)?.unwrap_or_default().into_iter().enumerate();
        items.map(|(index, item)| Self::at(format!("{}[{index}]", self.name(member)), item)).collect()
    }

    /// Takes the member if it is a string, and leaves any other value in place.
    pub fn take_if_text(&mut self, member: &str) -> Option<String> {
        self.peek(member).filter(|value| value.is_string())?;
        self.take(member).ok()?
    }

    /// Refuses an unsupported setting, unless it has one of the `neutral` values, which ask for the default behaviour.
    pub fn allow_only(&mut self, member: &str, neutral: &[Value]) -> Parsed<()> {
        let Some(given) = self.take::<Value>(member)? else { return Ok(()) };
        let is_given =
            |value: &Value| *value == given || (given.is_number() && value.as_f64() == given.as_f64());
        if neutral.iter().any(is_given) {
            return Ok(());
        }
        let values = Vec::from_iter(neutral.iter().map(Value::to_string)).join(" or ");
        Err(self.invalid(member, format!("is not supported, unless it is {values}")))
    }

    /// Discards members that have no effect, such as those of an earlier answer that the client sends back.
    pub fn skip(&mut self, members: &[&str]) {
        self.members.retain(|name, _| !members.contains(&name.as_str()));
    }

    /// Finishes reading the object, and refuses any remaining member that is not among `hints`.
    pub fn end_with(mut self, hints: &[&str]) -> Parsed<()> {
        self.skip(hints);
        self.end()
    }

    pub fn end(self) -> Parsed<()> {
        self.members.keys().next().map_or(Ok(()), |member| Err(self.invalid(member, "is not supported")))
    }
}
