//! How documents and selectors are written for tantivy.

use std::ops::Bound;

use tantivy::{
    TantivyDocument, Term,
    query::{BooleanQuery, Occur, Query, RangeQuery, TermQuery},
    schema::{
        FAST, Field, INDEXED, IndexRecordOption, STORED, Schema, TextFieldIndexing, TextOptions, Value,
    },
};

use crate::{
    engine::{Document, Found, Id, Selector},
    key::Key,
};

pub(super) const ORDER: &str = "order";
/// The high and the low half of a document's source, and its position.
pub(super) const ID_COLUMNS: [&str; 3] = ["source_high", "source_low", "position"];

#[derive(Clone, Copy)]
pub(super) struct Fields {
    id: Field,
    id_columns: [Field; 3],
    pub tags: Field,
    pub terms: Field,
    order: Field,
    body: Field,
}

impl Fields {
    pub fn with_schema() -> (Self, Schema) {
        let mut schema = Schema::builder();
        let counted = TextFieldIndexing::default()
            .set_tokenizer("whitespace")
            .set_index_option(IndexRecordOption::WithFreqs);
        let fields = Self {
            id: schema.add_bytes_field("id", INDEXED),
            id_columns: ID_COLUMNS.map(|name| schema.add_u64_field(name, FAST)),
            tags: schema.add_bytes_field("tags", INDEXED),
            terms: schema.add_text_field("terms", TextOptions::default().set_indexing_options(counted)),
            order: schema.add_i64_field(ORDER, FAST | STORED),
            body: schema.add_text_field("body", STORED),
        };
        (fields, schema.build())
    }

    pub fn encode(&self, Document { id, tags, order, terms, body }: &Document) -> TantivyDocument {
        let mut document = TantivyDocument::new();
        document.add_bytes(self.id, &id_bytes(*id));
        let values = [(id.source.0 >> 64) as u64, id.source.0 as u64, id.position];
        for (column, value) in self.id_columns.into_iter().zip(values) {
            document.add_u64(column, value);
        }
        for tag in tags {
            document.add_bytes(self.tags, &tag.0.to_be_bytes());
        }
        document.add_text(self.terms, terms.join(" "));
        document.add_i64(self.order, *order);
        document.add_text(self.body, body);
        document
    }

    pub fn decode(&self, document: &TantivyDocument) -> Option<Found> {
        let body = document.get_first(self.body)?.as_str()?.to_owned();
        Some(Found { order: document.get_first(self.order)?.as_i64()?, body })
    }

    pub fn id(&self, id: Id) -> Term {
        Term::from_field_bytes(self.id, &id_bytes(id))
    }

    pub fn tag(&self, tag: Key) -> Term {
        Term::from_field_bytes(self.tags, &tag.0.to_be_bytes())
    }

    pub fn term(&self, term: &str) -> Term {
        Term::from_field_text(self.terms, term)
    }

    pub fn query(&self, Selector { groups, excluded, terms, order }: &Selector) -> Box<dyn Query> {
        let any = |group: &Vec<Key>| -> Box<dyn Query> {
            Box::new(BooleanQuery::union(group.iter().map(|tag| holding(self.tag(*tag))).collect()))
        };
        let range = order.iter().map(|range| -> Box<dyn Query> {
            let bound = |order| Term::from_field_i64(self.order, order);
            Box::new(RangeQuery::new(Bound::Included(bound(range.start)), Bound::Excluded(bound(range.end))))
        });
        let required =
            groups.iter().map(any).chain(terms.iter().map(|term| holding(self.term(term)))).chain(range);
        let excluded = excluded.iter().map(|tag| (Occur::MustNot, holding(self.tag(*tag))));
        Box::new(BooleanQuery::new(required.map(|query| (Occur::Must, query)).chain(excluded).collect()))
    }
}

pub(super) fn holding(term: Term) -> Box<dyn Query> {
    Box::new(TermQuery::new(term, IndexRecordOption::Basic))
}

pub(super) fn id_from([high, low, position]: [u64; 3]) -> Id {
    Id { source: Key(u128::from(high) << 64 | u128::from(low)), position }
}

fn id_bytes(id: Id) -> Vec<u8> {
    [&id.source.0.to_be_bytes()[..], &id.position.to_be_bytes()].concat()
}
