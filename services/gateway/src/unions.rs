//! Rewrites the OpenAPI document's unions as choices between plain objects.
//!
//! A tagged or flattened Rust enum is described by `allOf` and `oneOf` nested in each other. That is valid, but
//! generators of clients drop such a schema, and with it every response that holds it.

use std::collections::BTreeMap;

use utoipa::openapi::{Object, OneOf, RefOr, Schema};

type Schemas = BTreeMap<String, RefOr<Schema>>;

pub(crate) fn flatten(schemas: &mut Schemas) {
    let original = schemas.clone();
    for schema in schemas.values_mut() {
        let description = match schema {
            RefOr::T(Schema::AllOf(all)) => all.description.clone(),
            RefOr::T(Schema::OneOf(one)) if one.items.iter().any(is_all_of) => one.description.clone(),
            _ => continue,
        };
        if let Some(objects) = choices(schema, &original).filter(|objects| objects.len() > 1) {
            let mut union = OneOf::new();
            union.description = description;
            union.items = objects.into_iter().map(|object| RefOr::T(Schema::Object(object))).collect();
            *schema = RefOr::T(Schema::OneOf(union));
        }
    }
}

fn is_all_of(schema: &RefOr<Schema>) -> bool {
    matches!(schema, RefOr::T(Schema::AllOf(_)))
}

/// Returns the objects of which a value must match one, or `None` if the schema cannot be put that way.
fn choices(schema: &RefOr<Schema>, schemas: &Schemas) -> Option<Vec<Object>> {
    match schema {
        RefOr::Ref(reference) => choices(schemas.get(reference.ref_location.rsplit('/').next()?)?, schemas),
        RefOr::T(Schema::Object(object)) => Some(vec![object.clone()]),
        RefOr::T(Schema::OneOf(one)) => {
            let each: Option<Vec<_>> = one.items.iter().map(|item| choices(item, schemas)).collect();
            Some(each?.concat())
        }
        RefOr::T(Schema::AllOf(all)) => {
            let mut start = Object::new();
            start.description.clone_from(&all.description);
            all.items.iter().try_fold(vec![start], |so_far, item| {
                let more = choices(item, schemas)?;
                Some(
                    so_far.iter().flat_map(|first| more.iter().map(|second| joined(first, second))).collect(),
                )
            })
        }
        RefOr::T(_) => None,
    }
}

fn joined(first: &Object, second: &Object) -> Object {
    let mut both = first.clone();
    both.description = both.description.or_else(|| second.description.clone());
    both.required.extend(second.required.iter().cloned());
    both.properties.extend(second.properties.clone());
    both
}
