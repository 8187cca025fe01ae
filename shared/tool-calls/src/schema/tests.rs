use serde_json::{Map, json};

use super::*;

const KINDS: usize = 11;

/// Returns the schema of a document whose nodes hold other nodes. Their kinds differ by the value of `type`, or else by
/// a required member.
fn tree(union: &str, is_tagged: bool) -> Value {
    let kind = |number| {
        let mut properties = json!({
            "content": {"type": "array", "items": {"$ref": "#/$defs/node"}},
            "text": {"type": "string"},
        });
        let (name, tag) = tag(number, is_tagged);
        properties[&name] = if is_tagged { json!({"const": tag}) } else { json!({"type": "string"}) };
        json!({"type": "object", "properties": properties, "required": [name]})
    };
    let node = Map::from_iter([(union.to_owned(), Value::from_iter((0..KINDS).map(kind)))]);
    json!({"type": "object", "properties": {"doc": {"$ref": "#/$defs/node"}}, "$defs": {"node": node}})
}

fn tag(kind: usize, is_tagged: bool) -> (String, String) {
    let name = format!("kind{}", kind % KINDS);
    (if is_tagged { "type".to_owned() } else { name.clone() }, name)
}

fn document(depth: usize, is_tagged: bool, text: Value) -> Value {
    let node = |kind, member: &str, value| {
        let (name, tag) = tag(kind, is_tagged);
        json!({member: value, name: tag})
    };
    let sibling = || node(3, "text", json!("fine"));
    let leaf = node(7, "text", text);
    json!({"doc": (0..depth).fold(leaf, |inner, kind| node(kind, "content", json!([sibling(), inner])))})
}

#[test]
fn one_wrong_leaf_of_a_recursive_union_is_named_at_any_depth() {
    for (union, is_tagged) in [("anyOf", true), ("oneOf", true), ("anyOf", false), ("oneOf", false)] {
        for depth in [0, 6, 30, 60] {
            let schema = tree(union, is_tagged);
            assert_eq!(validate(&schema, &document(depth, is_tagged, json!("right"))), Ok(()));
            assert_eq!(
                validate(&schema, &document(depth, is_tagged, json!(5))),
                Err(format!("at /doc{}/text: 5 is not of type \"string\"", "/content/1".repeat(depth))),
                "{union}, {is_tagged}"
            );
        }
    }
}

#[test]
fn alternatives_that_all_fit_until_the_leaf_name_it_too() {
    let content = json!({"type": "array", "items": {"$ref": "#"}});
    let kind = |most| json!({"type": "object", "properties": {"content": content}, "maxProperties": most});
    let mut schema = json!({"anyOf": Value::from_iter((1..=KINDS).map(kind))});
    let value = (0..30).fold(json!(true), |inner, _| json!({"content": [inner]}));
    let named = format!("at {}: true is not of type \"object\"", "/content/0".repeat(30));
    assert_eq!(validate(&schema, &value), Err(named.clone()));
    schema["$id"] = "https://shop.example/node.json".into();
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    assert_eq!(validate(&schema, &value), Err(named));
}

#[test]
fn a_value_that_is_no_alternative_is_told_what_it_could_be() {
    let unknown = validate(&tree("anyOf", true), &json!({"doc": {"type": "other"}})).unwrap_err();
    assert!(unknown.starts_with("at /doc/type: \"kind0\" was expected, or \"kind1\" was"), "{unknown}");

    let optional = json!({"anyOf": [{"type": "null"}, {"type": "string", "maxLength": 1}]});
    assert_eq!(validate(&optional, &json!("ab")).unwrap_err(), "\"ab\" is longer than 1 character");
    let neither = "1 is not of type \"null\", or 1 is not of type \"string\"";
    assert_eq!(validate(&optional, &json!(1)).unwrap_err(), neither);
    let both = json!({"oneOf": [{"type": "integer"}, {"minimum": 0}]});
    assert!(validate(&both, &json!(1)).unwrap_err().contains("more than one"));
}

#[test]
fn a_large_value_passes_and_its_many_mistakes_are_not_all_gathered() {
    let wide = |text: Value| {
        let nodes = vec![json!({"kind10": "", "text": text}); 20_000];
        json!({"doc": {"kind10": "", "content": nodes}})
    };
    let schema = tree("anyOf", false);
    assert_eq!(validate(&schema, &wide(json!("right"))), Ok(()));
    assert_eq!(
        validate(&schema, &wide(json!(5))).unwrap_err(),
        "at /doc/content/0/text: 5 is not of type \"string\""
    );

    let few = validate(&json!({"items": {"type": "string"}}), &json!([1, 2, 3, 4, 5, 6, 7])).unwrap_err();
    assert_eq!(few.split("; ").count(), 5);
}

/// Returns a schema whose definitions each refer to the next one, down to `last`.
fn chain(length: usize, link: impl Fn(Value) -> Value, last: Value) -> Value {
    let reference = |index: usize| json!({"$ref": format!("#/$defs/{index}")});
    let links = (0..length).map(|index| (index.to_string(), link(reference(index + 1))));
    json!({"$ref": "#/$defs/0", "$defs": Value::from_iter(links.chain([(length.to_string(), last)]))})
}

#[test]
fn a_schema_that_doubles_its_work_at_each_step_still_gets_its_verdict() {
    for keyword in ["allOf", "anyOf", "oneOf"] {
        let doubling = |last| chain(60, |next| json!({keyword: [next, next]}), last);
        assert!(validate(&doubling(json!({"type": "string"})), &json!(1)).is_err(), "{keyword}");
        assert!(validate(&doubling(json!(false)), &json!({"a": 1})).is_err(), "{keyword}");
    }
    let mut passing = chain(60, |next| json!({"allOf": [next, next]}), json!(true));
    assert_eq!(validate(&passing, &json!({})), Ok(()));
    passing["required"] = json!(["a"]);
    assert!(validate(&passing, &json!({})).is_err());
}

#[test]
fn a_validation_that_would_overflow_the_stack_or_take_hours_is_given_up() {
    let deep = chain(1200, |next| json!({"allOf": [next]}), json!({"items": {"$ref": "#"}}));
    let nested = (0..120).fold(json!([]), |inner, _| json!([inner]));
    assert_eq!(validate(&deep, &nested).unwrap_err(), TOO_COSTLY);

    let rereading = json!({"pattern": "(?=.*x)y"});
    assert_eq!(validate(&rereading, &json!("a".repeat(2_000_000))).unwrap_err(), TOO_COSTLY);
    assert_eq!(validate(&rereading, &json!("yx")), Ok(()));

    let repeated = json!({"allOf": vec![json!({"minLength": 1}); 3000]});
    assert_eq!(validate(&repeated, &json!("a".repeat(2_000_000))).unwrap_err(), TOO_COSTLY);
}

#[test]
fn a_rust_type_takes_only_its_own_numbers_also_within_a_union() {
    let schema =
        Typed::new(&json!({"anyOf": [{"type": "null"}, {"type": "integer", "format": "uint8"}]})).unwrap();
    assert_eq!(schema.validate(&json!(255)), Ok(()));
    assert_eq!(schema.validate(&json!(256)).unwrap_err(), "256 is not an integer from 0 to 255");
}

#[test]
fn a_wrong_value_is_quoted_only_if_it_is_small() {
    let schema = json!({"type": "string"});
    assert_eq!(validate(&schema, &json!([1])).unwrap_err(), "[1] is not of type \"string\"");
    assert_eq!(validate(&schema, &json!(vec![1; 1000])).unwrap_err(), "value is not of type \"string\"");
    let pair = json!({"$schema": "http://json-schema.org/draft-07/schema#", "items": [{}, {}], "additionalItems": false});
    assert_eq!(validate(&pair, &json!(vec![1; 1000])).unwrap_err(), "it has more than 2 items");
}

#[test]
fn a_schema_whose_ids_make_billions_of_paths_is_refused() {
    let ladder = |rungs: usize| {
        let resource = |(rung, side): (usize, &str)| {
            let next = ["a", "b"].map(|side| json!({"$ref": format!("{side}{}", rung + 1)}));
            let (id, rest) =
                (format!("{side}{rung}"), if rung < rungs { json!(next) } else { json!([false]) });
            (id.clone(), json!({"$id": id, "$dynamicAnchor": format!("n{rung}"), "anyOf": rest}))
        };
        let resources = (0..=rungs).flat_map(|rung| [(rung, "a"), (rung, "b")]).map(resource);
        json!({"$id": "https://shop.example/root", "$ref": "a0", "$defs": Value::from_iter(resources)})
    };
    assert!(check("schema", &ladder(4)).is_ok());
    assert!(check("schema", &ladder(40)).unwrap_err().reason.contains("too many paths"));
}
