//! Finds the documents that match a query best, with the statistics of the selected documents alone.

use std::collections::BTreeMap;

use tantivy::{
    DocAddress, DocId, DocSet, Result, Searcher, SegmentReader, Term,
    collector::TopDocs,
    postings::Postings,
    query::{Bm25StatisticsProvider, BooleanQuery, ConstScoreQuery, Query, TermQuery},
    schema::{Field, IndexRecordOption},
};

use super::fields::{Fields, ID_COLUMNS, holding, id_from};
use crate::engine::{Candidate, Matches, Selector};

struct Statistics<'a> {
    searcher: &'a Searcher,
    terms: &'a [Term],
    matches: &'a Matches,
}

impl Bm25StatisticsProvider for Statistics<'_> {
    /// Only the average length follows from this, and that of the whole index is good enough to choose candidates.
    fn total_num_tokens(&self, field: Field) -> Result<u64> {
        let average = self.searcher.total_num_tokens(field)? / self.searcher.total_num_docs()?.max(1);
        Ok(average.max(1) * self.matches.documents)
    }

    fn total_num_docs(&self) -> Result<u64> {
        Ok(self.matches.documents)
    }

    fn doc_freq(&self, term: &Term) -> Result<u64> {
        Ok(self.terms.iter().position(|own| own == term).map_or(0, |index| self.matches.holders[index]))
    }
}

pub(super) fn matches(
    searcher: &Searcher,
    fields: &Fields,
    selector: &Selector,
    terms: &[String],
    limit: usize,
) -> Result<Matches> {
    let terms = Vec::from_iter(terms.iter().map(|term| fields.term(term)));
    let selected = fields.query(selector);
    let holders = |term: &Term| {
        Ok(BooleanQuery::intersection(vec![selected.box_clone(), holding(term.clone())]).count(searcher)?
            as u64)
    };
    let mut matches = Matches {
        documents: selected.count(searcher)? as u64,
        holders: terms.iter().map(holders).collect::<Result<_>>()?,
        candidates: Vec::new(),
    };
    if limit == 0 || matches.holders.iter().all(|count| *count == 0) {
        return Ok(matches);
    }
    let scored = terms.iter().map(|term| -> Box<dyn Query> {
        Box::new(TermQuery::new(term.clone(), IndexRecordOption::WithFreqs))
    });
    let query = BooleanQuery::intersection(vec![
        Box::new(ConstScoreQuery::new(selected, 0.0)),
        Box::new(BooleanQuery::union(scored.collect())),
    ]);
    let statistics = Statistics { searcher, terms: &terms, matches: &matches };
    let best = TopDocs::with_limit(limit).order_by_score();
    let mut by_segment = BTreeMap::<_, Vec<_>>::new();
    for (_, DocAddress { segment_ord, doc_id }) in
        searcher.search_with_statistics_provider(&query, &best, &statistics)?
    {
        by_segment.entry(segment_ord).or_default().push(doc_id);
    }
    for (segment, mut documents) in by_segment {
        documents.sort_unstable();
        matches.candidates.extend(describe(searcher.segment_reader(segment), fields, &terms, &documents)?);
    }
    Ok(matches)
}

/// Reads what ranking needs of some documents, which are in their order. It loads none of their text.
fn describe(
    segment: &SegmentReader,
    fields: &Fields,
    terms: &[Term],
    documents: &[DocId],
) -> Result<Vec<Candidate>> {
    let [high, low, position] = ID_COLUMNS.map(|name| segment.fast_fields().u64(name));
    let (columns, lengths) = ([high?, low?, position?], segment.get_fieldnorms_reader(fields.terms)?);
    let mut candidates = Vec::from_iter(documents.iter().map(|document| Candidate {
        id: id_from(columns.each_ref().map(|column| column.first(*document).unwrap_or_default())),
        length: lengths.fieldnorm(*document),
        counts: vec![0; terms.len()],
    }));
    let inverted = segment.inverted_index(fields.terms)?;
    for (index, term) in terms.iter().enumerate() {
        let Some(mut postings) = inverted.read_postings(term, IndexRecordOption::WithFreqs)? else {
            continue;
        };
        for (document, candidate) in documents.iter().zip(&mut candidates) {
            if postings.doc() <= *document && postings.seek(*document) == *document {
                candidate.counts[index] = postings.term_freq();
            }
        }
    }
    Ok(candidates)
}
