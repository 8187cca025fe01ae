//! A project's egress rules, as users declare them.

use everturn_base::Invalid;
use everturn_contracts::egress::{Egress, NAME};
use everturn_descriptor::resource::{About, Declared};

pub(crate) struct EgressRules;

impl Declared for EgressRules {
    const ABOUT: About = About {
        noun: "egress rules",
        only_name: Some(NAME),
        order: 20,
        ..About::new("egress", "egress", "Where tools may send requests.")
    };
    type Definition = Egress;

    fn validate(egress: &Egress) -> Result<(), Invalid> {
        egress.check()
    }

    fn undeclared(_: &str) -> Option<Egress> {
        Some(Egress::default())
    }
}
