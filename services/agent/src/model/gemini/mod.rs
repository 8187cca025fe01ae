//! Gemini's `streamGenerateContent`.

mod decode;
mod encode;

pub(super) use self::{decode::Decoder, encode::body};

/// Google's documentation gives this as the signature for a call that the model did not make itself.
pub(super) const UNSIGNED: &str = "skip_thought_signature_validator";

/// Returns whether the model demands signatures, as Gemini does from version 3 on.
pub(super) fn needs_signatures(model: &str) -> bool {
    model.contains("gemini") && !model.contains("gemini-1") && !model.contains("gemini-2")
}
