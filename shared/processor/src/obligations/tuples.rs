//! Defines the tuple in which a processor lists the obligations that it performs.

use everturn_base::{
    Obligation,
    type_name::{Bit, Differs},
};

use super::Kind;
use crate::{Performs, Processor};

/// A tuple of up to six obligations that `P` implements [`Performs`] for.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tuple of obligations that `{P}` performs",
    note = "write `()` or `(Refund,)`, and implement `Performs<Refund>`"
)]
pub trait Obligations<P: Processor> {
    #[doc(hidden)]
    fn kinds() -> Vec<Kind<P>>;
}

/// A tuple of obligations that holds `O`.
///
/// The runner performs only the obligations in [`Processor::Performs`], so one that is left out would never
/// run or expire. This bound on [`Performs`] makes that a compile error.
#[diagnostic::on_unimplemented(
    message = "`{O}` is missing from this processor's `Performs` tuple",
    label = "the runner would never perform `{O}`",
    note = "add `{O}` to `type Performs`, which is now `{Self}`"
)]
pub trait Lists<O> {}

/// Goes on with the rest of a tuple if its first obligation differs from `O`.
pub trait OrLater<Rest, O> {}

impl<Rest, O> OrLater<Rest, O> for Bit<false> {}

impl<Rest: Lists<O>, O> OrLater<Rest, O> for Bit<true> {}

#[diagnostic::do_not_recommend]
impl<O> Lists<O> for (O,) {}

macro_rules! lists {
    ($(($first:ident $(, $rest:ident)+)),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<O: Obligation, $first: Obligation, $($rest),+> Lists<O> for ($first, $($rest),+)
        where
            $first::Name: Differs<O::Name, Answer: OrLater<($($rest,)+), O>>,
        {
        }
    )*};
}
lists!((A, B), (A, B, C), (A, B, C, D), (A, B, C, D, E), (A, B, C, D, E, F));

macro_rules! tuples {
    ($(($($each:ident),*)),*) => {$(
        impl<P: Processor $(+ Performs<$each>)*, $($each: Obligation),*> Obligations<P> for ($($each,)*) {
            fn kinds() -> Vec<Kind<P>> {
                vec![$(Kind::of::<$each>()),*]
            }
        }
    )*};
}
tuples!((), (A), (A, B), (A, B, C), (A, B, C, D), (A, B, C, D, E), (A, B, C, D, E, F));
