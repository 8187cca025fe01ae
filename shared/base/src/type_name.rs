//! Names as types, so that the compiler can tell whether a tuple holds a given obligation.
//!
//! Rust cannot say that two types differ, but it can compare two trees of bits. So
//! [`obligation!`](crate::obligation!) gives each obligation the 32 bits of its name's hash as a type.

/// One bit of a hash, or the answer to a comparison.
pub struct Bit<const IS_SET: bool>;

/// Returns one bit of the name's FNV-1a hash.
pub const fn bit(name: &str, index: u32) -> bool {
    let (bytes, mut hash, mut at) = (name.as_bytes(), 0x811c_9dc5_u32, 0);
    while at < bytes.len() {
        hash = (hash ^ bytes[at] as u32).wrapping_mul(0x0100_0193);
        at += 1;
    }
    (hash >> index) & 1 == 1
}

/// Expands to a name's type. Each `_` doubles the number of bits.
#[doc(hidden)]
#[macro_export]
macro_rules! type_name {
    ($name:literal) => { $crate::type_name!($name, 0, _ _ _ _ _) };
    ($name:literal, $index:expr,) => { $crate::type_name::Bit<{ $crate::type_name::bit($name, $index) }> };
    ($name:literal, $index:expr, _ $($levels:tt)*) => {
        ($crate::type_name!($name, $index << 1, $($levels)*), $crate::type_name!($name, $index << 1 | 1, $($levels)*))
    };
}

/// Compares two names.
pub trait Differs<Other> {
    /// It is `Bit<true>` if any bit differs.
    type Answer;
}

/// Joins two answers.
pub trait Or<Other> {
    /// It is `Bit<true>` if either is.
    type Answer;
}

impl<const OTHER: bool> Or<Bit<OTHER>> for Bit<true> {
    type Answer = Bit<true>;
}

impl<const OTHER: bool> Or<Bit<OTHER>> for Bit<false> {
    type Answer = Bit<OTHER>;
}

impl<const IS_SET: bool> Differs<Bit<false>> for Bit<IS_SET> {
    type Answer = Bit<IS_SET>;
}

impl Differs<Bit<true>> for Bit<true> {
    type Answer = Bit<false>;
}

impl Differs<Bit<true>> for Bit<false> {
    type Answer = Bit<true>;
}

impl<A, B, C, D> Differs<(C, D)> for (A, B)
where
    A: Differs<C, Answer: Or<B::Answer>>,
    B: Differs<D>,
{
    type Answer = <A::Answer as Or<B::Answer>>::Answer;
}
