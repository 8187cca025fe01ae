//! The attribute macros of `everturn-sdk`. Use them through its prelude.
//!
//! Serde's derives expect `serde` among a crate's own dependencies. These attributes point them at the
//! SDK's copy, so that the SDK is the only dependency that you need.
#![deny(missing_docs)]

use proc_macro::TokenStream;

const SERDE: &str = r#"
    #[derive(::core::clone::Clone, ::everturn_sdk::serde::Serialize, ::everturn_sdk::serde::Deserialize)]
    #[serde(crate = "::everturn_sdk::serde")]
"#;

/// Derives what an event, a result or a function's arguments need: `Clone`, `Serialize`, `Deserialize` and
/// `JsonSchema`. Put it above any `#[serde(...)]` attribute.
#[proc_macro_attribute]
pub fn payload(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let schema = r#"
        #[derive(::everturn_sdk::schemars::JsonSchema)]
        #[schemars(crate = "::everturn_sdk::schemars")]
    "#;
    with_attributes(schema, &arguments, item)
}

/// Derives what a reducer's state needs: `Clone`, `Default`, `Serialize` and `Deserialize`.
/// Put it above any `#[serde(...)]` attribute.
#[proc_macro_attribute]
pub fn state(arguments: TokenStream, item: TokenStream) -> TokenStream {
    with_attributes("#[derive(::core::default::Default)]", &arguments, item)
}

fn with_attributes(attributes: &str, arguments: &TokenStream, item: TokenStream) -> TokenStream {
    let refusal =
        if arguments.is_empty() { "" } else { r#"compile_error!("this attribute takes no arguments");"# };
    let mut tokens: TokenStream =
        [refusal, SERDE, attributes].concat().parse().expect("the text is valid Rust");
    tokens.extend(item);
    tokens
}
