//! Makes up conversations in which everything happens, and says what their users should read.

use rand::{Rng, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use crate::events::{Written, replied, started};

/// Text that no user may read contains this.
pub const SECRET: &str = "secret";
const LATER: &str = "2030-01-01T00:00:00Z";

pub struct Story {
    random: StdRng,
    pub events: Vec<Written>,
    /// Each text that the transcript must hold exactly once.
    pub said: Vec<String>,
    queued: Vec<u64>,
    apps: Vec<u64>,
    background: Vec<u64>,
}

fn fault() -> Value {
    json!({"code": "x", "message": "y"})
}

impl Story {
    pub fn new(seed: u64, runs: usize) -> Self {
        let (events, said, queued, apps, background) = Default::default();
        let mut story = Self { random: StdRng::seed_from_u64(seed), events, said, queued, apps, background };
        for _ in 0..runs {
            story.say(json!({}));
            story.meanwhile();
            story.answer();
        }
        story
    }

    fn chance(&mut self, one_in: u32) -> bool {
        self.random.random_ratio(1, one_in)
    }

    fn add(&mut self, name: &'static str, payload: Value) -> u64 {
        self.events.push((name, payload));
        self.events.len() as u64
    }

    fn words(&mut self) -> String {
        let words = format!("<{}é>", self.said.len());
        self.said.push(words.clone());
        words
    }

    fn say(&mut self, mut message: Value) -> u64 {
        if message["text"].is_null() {
            message["text"] = self.words().into();
        }
        let list = message["policy"].as_str().map(str::to_owned);
        let turn = self.add("conversation/message-received", message);
        match list.as_deref() {
            Some("external") => self.apps.push(turn),
            Some("context") => {}
            _ => self.queued.push(turn),
        }
        turn
    }

    /// Adds what may happen at any moment.
    fn meanwhile(&mut self) {
        match self.random.random_range(0..24) {
            0 | 1 => {
                self.say(json!({"policy": "steer"}));
            }
            2 => {
                self.say(json!({"policy": "context"}));
            }
            3 => {
                self.say(json!({"policy": "external"}));
            }
            4 | 5 if let Some(turn) = self.apps.pop() => {
                let text = self.words();
                self.add(
                    "external/ended",
                    json!({"turn": turn, "text": text, "outcome": {"succeeded": null}}),
                );
            }
            6 | 7 if let Some(call) = self.background.pop() => {
                self.show_result(call);
                self.say(json!({"text": SECRET, "result_of": call}));
            }
            8 => {
                let text = self.words();
                self.add("conversation/replied", json!({"text": text, "name": "Ann", "by": {"token": "t"}}));
                self.queued.clear();
            }
            9 => {
                self.add("shop/noted", json!({}));
            }
            _ => {}
        }
    }

    fn call(&mut self, turns: &[u64], tool: &str, origin: Value, handling: Value) -> u64 {
        let call = json!({
            "turns": turns, "origin": origin, "tool": tool, "arguments": {}, "target": "read_result",
            "timeout_seconds": 5, "handling": handling,
        });
        self.add("tool/call-requested", call)
    }

    fn settle(&mut self, call: u64, result: Value) {
        self.add(
            "tool/call-settled",
            json!({"request": call, "attempt": 1, "outcome": {"succeeded": result}}),
        );
    }

    fn show_result(&mut self, call: u64) {
        let text = self.words();
        self.settle(call, json!({"text": text}));
    }

    /// Has guards judge a reply, and returns whether the turn goes on.
    fn judge(&mut self, turns: &[u64], subject: u64) -> bool {
        let guard = self.call(turns, "guard", json!({"guard": {"subject": subject, "index": 0}}), json!({}));
        self.events[guard as usize - 1].1["arguments"] = json!({"text": SECRET});
        self.meanwhile();
        self.settle(guard, json!({"text": SECRET, "for_user": true}));
        let (text, is_blocked) = (self.words(), self.chance(4));
        let ruling = if is_blocked {
            json!({"blocked": {"error": fault(), "text": text}})
        } else {
            json!({"rewritten": {"text": text}})
        };
        self.add("guard/text-judged", json!({"subject": subject, "ruling": ruling}));
        !is_blocked
    }

    fn answer(&mut self) {
        if let Some(&subject) = self.queued.last()
            && self.chance(8)
        {
            let text = self.words();
            self.add(
                "guard/text-judged",
                json!({"subject": subject, "ruling": {"blocked": {"error": fault(), "text": text}}}),
            );
            self.queued.pop();
        }
        let (mut turns, is_guarded) = (std::mem::take(&mut self.queued), self.chance(3));
        if turns.is_empty() {
            return;
        }
        let mut agent = "first";
        loop {
            match self.random.random_range(0..12) {
                0 => {
                    self.add("agent/turns-refused", json!({"turns": turns, "error": fault()}));
                    self.say(json!({"text": SECRET, "retry_of": turns[0]}));
                    return;
                }
                1 | 2 => return self.run_code(&turns, is_guarded),
                _ => {}
            }
            let is_last = self.chance(3);
            if !self.call_model(&turns, agent, is_guarded, is_last) || is_last {
                return;
            }
            self.use_tool(&mut turns, &mut agent, is_guarded);
            self.meanwhile();
            if self.chance(12) {
                self.add("conversation/cancel-requested", json!({"turn": turns.last()}));
                return;
            }
            if self.chance(2) {
                turns.append(&mut self.queued);
                turns[1..].sort_unstable();
            }
        }
    }

    /// Returns whether the call succeeded.
    fn call_model(&mut self, turns: &[u64], agent: &str, is_guarded: bool, is_last: bool) -> bool {
        let call = json!({
            "turns": turns, "agent": agent, "revision": 1, "models": ["demo"], "deadline_seconds": 60, "guarded": is_guarded,
        });
        let request = self.add("agent/model-call-requested", call);
        self.events.push(started(request, 1));
        self.meanwhile();
        if self.chance(10) {
            self.add(
                "agent/model-call-settled",
                json!({"request": request, "attempt": 1, "outcome": {"failed": fault()}}),
            );
            return false;
        }
        let is_wordless = !is_last && self.chance(4);
        let text = if is_wordless {
            String::new()
        } else if is_guarded {
            SECRET.to_owned()
        } else {
            self.words()
        };
        let calls = if is_last { json!([]) } else { json!([{"id": "c", "name": "t", "arguments": "{}"}]) };
        self.events.push(replied(request, &text, calls));
        is_wordless || !is_guarded || self.judge(turns, self.events.len() as u64)
    }

    fn use_tool(&mut self, turns: &mut Vec<u64>, agent: &mut &str, is_guarded: bool) {
        let kind = self.random.random_range(0..5);
        let handling = json!({"show_result": kind < 2, "background": kind == 0});
        let call = self.call(turns, "t", json!({"model": {"request": 1, "index": 0}}), handling);
        match kind {
            0 => return self.background.push(call),
            1 => return self.show_result(call),
            2 => {
                let text = self.words();
                let question = self.add(
                    "question/asked",
                    json!({"call": call, "turns": turns, "question": text, "expires_at": LATER}),
                );
                let turn = self.say(json!({}));
                turns.extend(self.queued.pop());
                self.add(
                    "question/closed",
                    json!({"call": call, "question": question, "answer": {"turn": turn, "text": ""}}),
                );
                self.add(
                    "agent/turns-joined",
                    json!({"turns": turns, "agent": agent, "guarded": is_guarded}),
                );
            }
            3 => {
                *agent = "second";
                self.add("conversation/handed-off", json!({"agent": agent, "turns": turns, "revision": 1}));
            }
            _ => {}
        }
        self.settle(call, json!({"text": "only for the model"}));
    }

    fn run_code(&mut self, turns: &[u64], is_guarded: bool) {
        let guards = if is_guarded { json!([{"tool": "guard", "on": "reply"}]) } else { json!([]) };
        let run = self
            .add("work/run-begun", json!({"turns": turns, "agent": "code", "revision": 1, "guards": guards}));
        let mut steps = Vec::new();
        for _ in 0..self.random.random_range(0..3) {
            steps.push(self.add("work/step-begun", json!({"run": run, "key": "k", "kind": "model"})));
            self.meanwhile();
        }
        if self.chance(2) {
            steps.reverse();
        }
        for step in steps {
            let text = if is_guarded { SECRET.to_owned() } else { self.words() };
            self.add(
                "work/step-finished",
                json!({"step": step, "outcome": {"succeeded": null}, "text": text}),
            );
            self.meanwhile();
        }
        let text = if is_guarded { SECRET.to_owned() } else { self.words() };
        let end = self.add("work/run-ended", json!({"run": run, "text": text}));
        if is_guarded {
            self.judge(turns, end);
        }
    }
}
