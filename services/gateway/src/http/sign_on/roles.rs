//! Maps the claims of an identity provider to projects and scopes.

use std::{collections::BTreeMap, str::FromStr};

use anyhow::{bail, ensure};
use everturn_contracts::project;
use everturn_descriptor::api::Level;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The operator's rules. A person has the highest scope that any of them gives.
pub(super) struct Roles(Vec<Role>);

struct Role {
    claim: Claim,
    /// The root's role has no project.
    project: Option<String>,
    level: Level,
}

/// A claim's name, and one value that it has.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Claim(String, String);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    claim: String,
    value: String,
    project: Option<String>,
    scope: String,
}

impl FromStr for Roles {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let read = |Written { claim, value, project, scope }| {
            let level = match (scope.as_str(), &project) {
                ("root", None) => Level::Root,
                ("admin", Some(_)) => Level::Admin,
                ("operate", Some(_)) => Level::Operate,
                _ => bail!(
                    "the role for {value:?} must have `root` and no project, or `admin` or `operate` and one"
                ),
            };
            project.as_deref().map_or(Ok(()), project::check_name)?;
            Ok(Role { claim: Claim(claim, value), project, level })
        };
        let written: Vec<Written> = serde_json::from_str(text)?;
        ensure!(!written.is_empty(), "it is empty, so nobody could sign on");
        Ok(Self(written.into_iter().map(read).collect::<anyhow::Result<_>>()?))
    }
}

impl Claim {
    fn is_in(&self, claims: &Value) -> bool {
        let Self(name, wanted) = self;
        // At many providers a user can type any address into their profile.
        if name == "email" && claims["email_verified"] != true {
            return false;
        }
        // A name may hold dots itself, as a URL does, so it is a path only if no claim has the whole name.
        match claims.get(name).unwrap_or_else(|| name.split('.').fold(claims, |within, key| &within[key])) {
            Value::Array(values) => values.iter().any(|value| value == wanted),
            value => value == wanted,
        }
    }
}

impl Roles {
    /// Returns those of a person's claims that some role asks for.
    pub fn held_in(&self, claims: &Value) -> Vec<Claim> {
        self.0.iter().map(|role| &role.claim).filter(|claim| claim.is_in(claims)).cloned().collect()
    }

    pub fn levels(&self, held: &[Claim]) -> BTreeMap<Option<String>, Level> {
        let mut levels = BTreeMap::new();
        for role in self.0.iter().filter(|role| held.contains(&role.claim)) {
            let level = levels.entry(role.project.clone()).or_insert(role.level);
            *level = role.level.max(*level);
        }
        levels
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn levels(claims: &Value) -> Vec<(Option<String>, Level)> {
        let roles = json!([
            {"claim": "groups", "value": "support", "project": "shop", "scope": "operate"},
            {"claim": "realm_access.roles", "value": "lead", "project": "shop", "scope": "admin"},
            {"claim": "https://shop.example/team", "value": "bank", "project": "bank", "scope": "operate"},
            {"claim": "email", "value": "root@shop.example", "scope": "root"},
        ]);
        let roles: Roles = roles.to_string().parse().unwrap();
        roles.levels(&roles.held_in(claims)).into_iter().collect()
    }

    #[test]
    fn a_claim_may_be_a_list_a_path_or_a_url_and_the_highest_scope_wins() {
        let claims = json!({
            "groups": ["staff", "support"], "realm_access": {"roles": ["lead"]}, "https://shop.example/team": "bank",
        });
        let expected = [(Some("bank".to_owned()), Level::Operate), (Some("shop".to_owned()), Level::Admin)];
        assert_eq!(levels(&claims), expected);
        assert_eq!(levels(&json!({"groups": "supporters", "realm_access": 7})), []);
    }

    #[test]
    fn an_address_counts_only_once_the_provider_has_verified_it() {
        assert_eq!(levels(&json!({"email": "root@shop.example"})), []);
        assert_eq!(
            levels(&json!({"email": "root@shop.example", "email_verified": true})),
            [(None, Level::Root)]
        );
    }

    #[test]
    fn a_role_that_could_be_misread_is_refused() {
        for mistake in [
            json!([]),
            json!([{"claim": "groups", "value": "a", "scope": "admin"}]),
            json!([{"claim": "groups", "value": "a", "scope": "root", "project": "shop"}]),
            json!([{"claim": "groups", "value": "a", "scope": "root", "projects": "shop"}]),
            json!([{"claim": "groups", "value": "a", "scope": "admin", "project": "*"}]),
        ] {
            assert!(mistake.to_string().parse::<Roles>().is_err(), "{mistake}");
        }
    }
}
