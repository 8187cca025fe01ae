//! What ranking knows of English beyond its stemmer. Every word here is folded and not stemmed.

use std::{collections::HashMap, sync::LazyLock};

/// tantivy's list lacks the words that questions are made of.
const STOP_WORDS: &str = "\
    a about after again all also am an and any anything are aren't as at be because been before being \
    between both but by can can't could couldn't did didn't do does doesn't doing don't during each for from \
    further had has hasn't have haven't having he her here hers herself him himself his how i if in into is \
    isn't it its itself just kind kinds likely many me might more most much must my myself no nor not of on \
    once only or other our ours ourselves out over same shall she should shouldn't so some something such \
    than that the their theirs them themselves then there these they this those through to too under until \
    up us very was wasn't we were weren't what when where whether which while who whom whose why will with \
    won't would wouldn't you your yours yourself";

/// Each group is a word, followed by those of its forms that the stemmer does not know.
const IRREGULAR: &str = "\
    arise arose arisen, awake awoke awoken, beat beaten, become became, begin began begun, bend bent, bite \
    bitten, bleed bled, blow blew blown, break broke broken, breed bred, bring brought, build built, burn \
    burnt, buy bought, catch caught, child children, choose chose chosen, come came, deal dealt, dig dug, \
    draw drew drawn, dream dreamt, drink drank drunk, drive drove driven, eat ate eaten, fall fell fallen, \
    feed fed, feel felt, fight fought, find found, flee fled, fly flew flown, foot feet, forbid forbade \
    forbidden, forget forgot forgotten, forgive forgave forgiven, freeze froze frozen, get got gotten, give \
    gave given, go goes went gone, grow grew grown, hang hung, hear heard, hide hid hidden, hold held, keep \
    kept, knife knives, know knew known, lay laid, lead led, learn learnt, leave left, lend lent, lose lost, \
    make made, man men, mean meant, meet met, mouse mice, overcome overcame, pay paid, person people, ride \
    rode ridden, ring rang rung, rise risen, run ran, say said, see saw seen, seek sought, sell sold, send \
    sent, shake shook shaken, shoot shot, show shown, sing sang sung, sink sank sunk, sit sat, sleep slept, \
    speak spoke spoken, spend spent, stand stood, steal stole stolen, stick stuck, strike struck, swear \
    swore sworn, sweep swept, swim swam swum, take took taken, teach taught, tear tore torn, tell told, \
    think thought, throw threw thrown, tooth teeth, understand understood, wake woke woken, wear wore worn, \
    wife wives, win won, withdraw withdrew withdrawn, woman women, write wrote written";

/// A passage with one of these probably says when something happened.
const TIME_WORDS: &str = "\
    yesterday today tonight tomorrow ago last next recently since week weeks weekend month months year years \
    monday tuesday wednesday thursday friday saturday sunday";

/// The months, in their order.
const MONTHS: &str = "\
    january february march april may june july august september october november december";

pub(super) fn is_stop_word(word: &str) -> bool {
    STOP_WORDS.split(' ').any(|stop| stop == word)
}

/// Returns the word of which this one is an irregular form, or else the word itself.
pub(super) fn base_form(word: &str) -> &str {
    static BASES: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
        let groups = IRREGULAR.split(", ").filter_map(|group| group.split_once(' '));
        groups.flat_map(|(base, forms)| forms.split(' ').map(move |form| (form, base))).collect()
    });
    BASES.get(word).copied().unwrap_or(word)
}

pub(super) fn is_time_word(word: &str) -> bool {
    static WORDS: LazyLock<Vec<&str>> = LazyLock::new(|| TIME_WORDS.split(' ').collect());
    WORDS.contains(&word)
}

pub(super) fn asks_for_time(words: &[&str]) -> bool {
    matches!(words, ["when", ..] | ["how", "long", ..])
}

/// Returns the number of the month that a word names, counted from 1.
pub(super) fn month(word: &str) -> Option<i8> {
    MONTHS.split(' ').zip(1..).find_map(|(name, number)| (name == word).then_some(number))
}
