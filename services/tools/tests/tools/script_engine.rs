//! What a script can and cannot do by itself.

use everturn_sdk::testkit::simulate;
use serde_json::json;

use crate::world::{World, fault, gist};

#[test]
fn a_script_returns_its_value_or_else_what_it_logged() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let declared = json!({"kind": "script", "source": "return {sum: args.a + args.b} // done"});
        let call = world.declare("add", declared, json!({"a": 1, "b": 2})).await;
        assert_eq!(gist(world.run(&call).await), r#"{"sum":3}"#);
        for (code, wanted) in [
            ("return 'plain \\ud800'", "plain \u{fffd}"),
            ("console.log('a', [1]); console.log(2)", "a [1]\n2"),
            ("const f = n => n && 1 + f(n - 1); return f(100)", "100"),
            (
                "return ['fetch', 'require', 'setTimeout', 'performance', 'std', 'os', 'WeakRef', 'host']
                    .filter(name => name in globalThis)",
                "[]",
            ),
            ("return await import('os').then(() => 'loaded', () => 'none')", "none"),
        ] {
            let call = world.declare("js", json!({"kind": "script"}), json!({"code": code})).await;
            assert_eq!(gist(world.run(&call).await), wanted, "{code}");
        }
    });
}

#[test]
fn an_error_names_its_line_or_its_limit() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        for (code, wanted) in [
            ("const a = 1;\r\n\r\nreturn a.b.c;", "line 3: TypeError"),
            ("1;\nreturn (;", "line 2: SyntaxError"),
            ("1;\nawait tools.missing({})", "line 2: ToolError: missing: there is no such tool"),
            ("throw 'plain'", "plain"),
            ("const a = {}; a.a = a; return a", "circular"),
            ("const f = () => f(); f()", "stack"),
            ("await new Promise(() => {})", "nothing will settle"),
            ("const a = []; for (;;) a.push(new ArrayBuffer(1 << 24))", "bytes of memory"),
            ("return 'x'.repeat(3e6)", "bytes of output"),
            ("for (;;) try { tools.any({}) } catch {}", "limit of 100 calls"),
        ] {
            let call = world.declare("js", json!({"kind": "script"}), json!({"code": code})).await;
            let message = fault(world.run(&call).await).message;
            assert!(message.contains(wanted), "{code}: {message}");
        }
    });
}

#[test]
fn no_endless_loop_outlasts_the_time_limit() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        for code in [
            "for (;;) try { for (;;); } catch {}",
            "const again = () => void Promise.resolve().then(again).catch(again); again()",
            "Array.prototype.reverse.call({length: 2 ** 53 - 1})",
            "for (;;) new Promise(() => { for (;;); })",
            "/(a+)+$/.test('a'.repeat(64) + '!')",
        ] {
            let call = world
                .declare("js", json!({"kind": "script", "timeout_seconds": 1}), json!({"code": code}))
                .await;
            assert_eq!(gist(world.run(&call).await), "failed script_limit", "{code}");
        }
    });
}

#[test]
fn json_that_javascript_would_change_can_be_read_edited_and_returned() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let written = r#"{"9":1.50,"1":"\"2\": 1.0 \\","id":9007199254740993,"__proto__":[2.0]}"#;
        for (source, wanted) in [
            ("return args", written),
            ("return JSON.stringify(args)", written),
            (
                "return [Object.keys(args), args[9] * 2, `${args.id}`]",
                r#"[["9","1","id","__proto__"],3,"9007199254740993"]"#,
            ),
            (
                "args[9] = 2; delete args[1]; args[0] = args.id + 1n; return args",
                r#"{"9":2,"id":9007199254740993,"__proto__":[2.0],"0":9007199254740994}"#,
            ),
        ] {
            let mut call = world.declare("js", json!({"kind": "script", "source": source}), json!({})).await;
            call.arguments = everturn_sdk::Payload::from_json(written.to_owned()).unwrap();
            assert_eq!(gist(world.run(&call).await), wanted, "{source}");
        }
    });
}
