//! A batch of nothing but readings, split and waiting for the ids of its rows.
//! A `Delivery`, as `pqcity_server.ingest.opener` makes it, is the reference.

use std::ops::Range;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::batch::{Batch, SEED_BYTES};
use crate::receipt::Ticket;
use crate::shapes::{Columns, Split, Splitter};

const READING: u64 = 1;
/// About what storing a record takes beside its body.
pub const RECORD_OVERHEAD: usize = 200;

/// The node's four times and then the server's, in nanoseconds.
pub type Steps = [Option<u64>; 8];
/// A message's header, inner hash and signature.
pub type Seal = [Vec<u8>; 3];

/// What the frame says of a batch.
pub struct Framing {
    pub merkle_root: [u8; 32],
    pub wire_bytes: usize,
    pub ticket: Ticket,
    pub steps: Option<Box<Steps>>,
    pub seal: Option<Box<Seal>>,
}

/// The texts of a batch, end to end, so that a reading needs no allocation of its own.
pub struct Texts(String);
pub type Text = Range<usize>;

impl Texts {
    fn add(&mut self, text: &str) -> Text {
        self.0.push_str(text);
        self.0.len() - text.len()..self.0.len()
    }

    pub fn get(&self, text: &Text) -> &str {
        &self.0[text.clone()]
    }
}

pub struct Reading {
    pub series: Text,
    pub split: Split<Text>,
}

pub struct SplitBatch {
    pub texts: Texts,
    pub source: Text,
    pub epoch: u64,
    pub sequence: u64,
    pub seed: [u8; SEED_BYTES],
    pub framing: Framing,
    pub readings: Vec<Reading>,
    pub payload_bytes: usize,
}

impl SplitBatch {
    pub fn size(&self) -> usize {
        self.payload_bytes + RECORD_OVERHEAD * self.readings.len()
    }
}

/// A batch whose unusual readings still wait for the reference.
pub struct Draft {
    pub batch: SplitBatch,
    /// The position and the body of each.
    unusual: Vec<(usize, Vec<u8>)>,
}

impl Draft {
    /// None unless all records are readings, from a source other than the node itself.
    pub fn of(batch: &Batch, framing: Framing, splitter: &mut Splitter) -> Option<Self> {
        let records = &batch.records;
        if batch.source.is_empty() || records.iter().any(|each| each.kind != READING) {
            return None;
        }
        let mut texts = Texts(String::with_capacity(32 * (1 + records.len())));
        let (mut readings, mut unusual) = (Vec::with_capacity(records.len()), Vec::new());
        for (position, record) in records.iter().enumerate() {
            let split = splitter.split(record.body).unwrap_or_else(|| {
                unusual.push((position, record.body.to_vec()));
                Split::default()
            });
            readings.push(Reading {
                series: texts.add(record.series),
                split: split.map(|text| texts.add(text)),
            });
        }
        let batch = SplitBatch {
            source: texts.add(batch.source),
            texts,
            epoch: batch.epoch,
            sequence: batch.sequence,
            seed: batch.seed.try_into().ok()?,
            framing,
            readings,
            payload_bytes: records.iter().map(|each| each.body.len()).sum(),
        };
        Some(Self { batch, unusual })
    }

    /// `reference` is `pqcity_core.shapes.split`. None if it finds a reading that is not text.
    pub fn finish(self, reference: &Bound<PyAny>) -> PyResult<Option<Arc<SplitBatch>>> {
        let Self { mut batch, unusual } = self;
        for (position, body) in unusual {
            let found = reference.call1((PyBytes::new(reference.py(), &body),))?;
            let Some(columns) = found.extract::<Option<Columns<String>>>()? else {
                return Ok(None);
            };
            batch.readings[position].split = Split::from(columns).map(|t| batch.texts.add(&t));
        }
        Ok(Some(batch.into()))
    }
}
