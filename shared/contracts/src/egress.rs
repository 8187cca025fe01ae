//! A project's rules for the requests that its tools make.

use crate::limits;
use everturn_base::{Definition, Invalid, event};
use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::{Host, Url};
use utoipa::ToSchema;

/// A project has one list, under this name.
pub const NAME: &str = "rules";

/// The first rule that matches a request decides. If none matches, an address that an operator declared is allowed, and
/// one that a model or a script chose is denied.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
pub struct Egress {
    pub rules: Vec<Rule>,
}
event!(Egress = "egress/revised");

impl Definition for Egress {
    const KIND: &'static str = "egress";
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[schema(as = EgressRule)]
pub struct Rule {
    pub action: Action,
    /// A host name, an IP address, `*.example.com` for all names under a domain, or `*` for any host.
    pub host: String,
    /// The HTTP methods that the rule matches. The default is all of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub methods: Vec<String>,
    /// The rule matches this path and those under it. The default is all paths.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = EgressAction)]
pub enum Action {
    Allow,
    Deny,
    /// Hold the request until a person approves it.
    Hold,
}

/// Whether an address was declared by an operator, or chosen by a model or a script.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Address {
    Declared,
    Chosen,
}

impl Egress {
    pub fn check(&self) -> Result<(), Invalid> {
        if self.rules.len() > limits::EGRESS_RULES {
            return Err(Invalid::new("rules", format!("may hold {} rules at most", limits::EGRESS_RULES)));
        }
        self.rules.iter().enumerate().try_for_each(|(index, rule)| {
            rule.check()
                .map_err(|Invalid { field, reason }| Invalid::new(format!("rules[{index}].{field}"), reason))
        })
    }

    pub fn judge(&self, method: &str, url: &Url, address: Address) -> Action {
        let otherwise = if address == Address::Declared { Action::Allow } else { Action::Deny };
        self.rules.iter().find(|rule| rule.matches(method, url)).map_or(otherwise, |rule| rule.action)
    }
}

impl Rule {
    fn check(&self) -> Result<(), Invalid> {
        let name = self.host.strip_prefix("*.").unwrap_or(&self.host);
        if self.host != "*" && (name.contains('*') || Host::parse(name).is_err()) {
            return Err(Invalid::new(
                "host",
                "must be a host with no scheme or port, `*.example.com`, or `*`",
            ));
        }
        if self
            .methods
            .iter()
            .any(|method| method.is_empty() || !method.bytes().all(|byte| byte.is_ascii_alphabetic()))
        {
            return Err(Invalid::new("methods", "must be methods such as GET"));
        }
        if self.path.as_ref().is_some_and(|path| !path.starts_with('/') || path.contains(['*', '?'])) {
            return Err(Invalid::new(
                "path",
                "must begin with `/` and hold no `*` or `?`; it covers all under it",
            ));
        }
        Ok(())
    }

    fn matches(&self, method: &str, url: &Url) -> bool {
        (self.methods.is_empty() || self.methods.iter().any(|listed| listed.eq_ignore_ascii_case(method)))
            && self.matches_host(url.host_str().unwrap_or_default().trim_end_matches('.'))
            && self.path.as_deref().is_none_or(|path| self.matches_path(path, url.path()))
    }

    fn matches_host(&self, host: &str) -> bool {
        let spelled = |name: &str| Host::parse(name.trim_end_matches('.')).map(|host| host.to_string());
        match self.host.strip_prefix("*.") {
            _ if self.host == "*" => true,
            Some(parent) => spelled(parent).is_ok_and(|parent| host.ends_with(&format!(".{parent}"))),
            None => spelled(&self.host).is_ok_and(|name| name == host),
        }
    }

    /// Servers differ in how they interpret a path. So a rule that allows must match under every interpretation, while
    /// a rule that denies or holds need only match under one.
    fn matches_path(&self, prefix: &str, path: &str) -> bool {
        let as_written = |path: &str| -> Vec<_> {
            let segments = path.split('/').filter(|segment| !segment.is_empty());
            segments.map(|segment| percent_decode_str(segment).decode_utf8_lossy().into_owned()).collect()
        };
        let readings = [
            as_written(path).starts_with(&as_written(prefix)),
            read_loosely(path).starts_with(&read_loosely(prefix)),
        ];
        if self.action == Action::Allow { readings == [true, true] } else { readings.contains(&true) }
    }
}

fn read_loosely(path: &str) -> Vec<String> {
    let mut segments = Vec::new();
    for segment in percent_decode_str(path).decode_utf8_lossy().to_lowercase().split(['/', '\\']) {
        match segment.split(';').next().unwrap_or_default() {
            "" | "." => {}
            ".." => {
                segments.pop();
            }
            name => segments.push(name.to_owned()),
        }
    }
    segments
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn rules(rules: Value) -> Egress {
        serde_json::from_value(json!({"rules": rules})).unwrap()
    }

    fn judge(rules: &Egress, method: &str, url: &str) -> Action {
        rules.judge(method, &Url::parse(url).unwrap(), Address::Chosen)
    }

    #[test]
    fn the_first_rule_that_matches_decides_and_with_none_only_a_declared_address_is_allowed() {
        let rules = rules(json!([
            {"action": "hold", "host": "API.example.com", "methods": ["post"]},
            {"action": "allow", "host": "*.example.com"},
            {"action": "allow", "host": "bücher.example"},
        ]));
        for (method, url, action) in [
            ("POST", "https://api.example.com.:8443/", Action::Hold),
            ("GET", "https://api.example.com/", Action::Allow),
            ("GET", "https://a.b.example.com/", Action::Allow),
            ("GET", "https://xn--bcher-kva.example/", Action::Allow),
            ("GET", "https://example.com/", Action::Deny),
            ("GET", "https://notexample.com/", Action::Deny),
            ("GET", "https://api.example.com.other.example/", Action::Deny),
        ] {
            assert_eq!(judge(&rules, method, url), action, "{method} {url}");
        }
        let unlisted = Url::parse("https://other.example/").unwrap();
        assert_eq!(rules.judge("POST", &unlisted, Address::Declared), Action::Allow);
    }

    #[test]
    fn a_path_is_stopped_if_any_reading_matches_and_allowed_only_if_all_do() {
        let stopping = rules(json!([
            {"action": "deny", "host": "*", "path": "/admin"},
            {"action": "allow", "host": "*"},
        ]));
        let allowing = rules(json!([{"action": "allow", "host": "*", "path": "/admin/"}]));
        for (path, is_stopped, is_allowed) in [
            ("/admin", true, true),
            ("//%61dmin/users?x=1", true, true),
            ("/other/../admin", true, true),
            ("/ADMIN", true, false),
            ("/admin;v=1", true, false),
            ("/other/..%2Fadmin", true, false),
            ("/admin/..%2Fother", true, false),
            ("/administrators", false, false),
        ] {
            let url = format!("https://example.com{path}");
            assert_eq!(judge(&stopping, "GET", &url) == Action::Deny, is_stopped, "{path}");
            assert_eq!(judge(&allowing, "GET", &url) == Action::Allow, is_allowed, "{path}");
        }
    }

    #[test]
    fn a_rule_that_could_never_match_is_refused() {
        for (field, value) in [
            ("host", json!("https://example.com")),
            ("host", json!("example.com:443")),
            ("host", json!("api.*.com")),
            ("methods", json!(["GET, POST"])),
            ("path", json!("/v1/*")),
        ] {
            let mut rule = json!({"action": "deny", "host": "*"});
            rule[field] = value;
            assert_eq!(rules(json!([rule])).check().unwrap_err().field, format!("rules[0].{field}"));
        }
    }
}
