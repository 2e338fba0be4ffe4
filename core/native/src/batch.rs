//! Batches of nothing but readings, split and waiting for the ids of their rows.
//! A `Delivery`, as `pqcity_server.ingest.opener` makes it, is the reference.

use pyo3::marker::Ungil;
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::types::PyBytes;

use crate::shapes::{Split, Splitter};

pub const READING: u64 = 1;
/// A smaller batch is done sooner than another thread could take the GIL and give it back.
const RECORDS_WITHOUT_GIL: usize = 16;

/// The node's four times and then the server's, in nanoseconds.
pub type Steps = [Option<u64>; 8];

pub struct Record<'a> {
    pub kind: u64,
    pub series: &'a str,
    pub body: &'a [u8],
}

pub struct Batch<'a> {
    pub source: &'a str,
    pub epoch: u64,
    pub sequence: u64,
    pub seed: &'a [u8],
    pub records: Vec<Record<'a>>,
}

#[derive(FromPyObject)]
pub struct PyRecord {
    kind: u64,
    series: PyBackedStr,
    body: PyBackedBytes,
}

#[derive(FromPyObject)]
pub struct PyBatch {
    source: PyBackedStr,
    epoch: u64,
    sequence: u64,
    seed: PyBackedBytes,
    pub records: Vec<PyRecord>,
}

impl PyBatch {
    pub fn borrowed(&self) -> Batch<'_> {
        let records = self.records.iter().map(|each| Record {
            kind: each.kind,
            series: &each.series,
            body: &each.body,
        });
        Batch {
            source: &self.source,
            epoch: self.epoch,
            sequence: self.sequence,
            seed: &self.seed,
            records: records.collect(),
        }
    }
}

/// Runs `work` without the GIL, if there are enough records for that to pay.
pub fn for_records<T: Ungil>(py: Python, records: usize, work: impl Ungil + FnOnce() -> T) -> T {
    match records {
        ..RECORDS_WITHOUT_GIL => work(),
        _ => py.detach(work),
    }
}

pub struct Reading {
    pub series: Box<str>,
    pub split: Split,
}

/// What the frame says of a batch.
pub struct Framing {
    pub merkle_root: [u8; 32],
    pub wire_bytes: usize,
    pub steps: Option<Steps>,
    pub counter: Option<u16>,
}

#[pyclass(frozen)]
pub struct SplitBatch {
    pub source: Box<str>,
    pub epoch: u64,
    pub sequence: u64,
    pub seed: Box<[u8]>,
    pub framing: Framing,
    pub readings: Vec<Reading>,
    #[pyo3(get)]
    pub payload_bytes: usize,
}

#[pymethods]
impl SplitBatch {
    #[getter]
    fn count(&self) -> usize {
        self.readings.len()
    }

    #[getter]
    fn counter(&self) -> Option<u16> {
        self.framing.counter
    }

    fn name<'py>(&self, py: Python<'py>, node: i64) -> (i64, u64, u64, Bound<'py, PyBytes>) {
        let root = PyBytes::new(py, &self.framing.merkle_root);
        (node, self.epoch, self.sequence, root)
    }
}

type SplitOrBody = Result<Split, Vec<u8>>;

/// A batch whose unusual readings still wait for the reference.
pub struct Draft {
    batch: SplitBatch,
    readings: Vec<(Box<str>, SplitOrBody)>,
}

impl Draft {
    /// None unless all records are readings, from a source other than the node itself.
    pub fn of(batch: &Batch, framing: Framing, splitter: &mut Splitter) -> Option<Self> {
        let records = &batch.records;
        if batch.source.is_empty() || records.iter().any(|each| each.kind != READING) {
            return None;
        }
        let readings = records.iter().map(|each| {
            let split = splitter.split(each.body).ok_or_else(|| each.body.to_vec());
            (each.series.into(), split)
        });
        Some(Self {
            readings: readings.collect(),
            batch: SplitBatch {
                source: batch.source.into(),
                epoch: batch.epoch,
                sequence: batch.sequence,
                seed: batch.seed.into(),
                framing,
                readings: Vec::with_capacity(records.len()),
                payload_bytes: records.iter().map(|each| each.body.len()).sum(),
            },
        })
    }

    /// `reference` is `pqcity_core.shapes.split`. None if it finds a reading that is not text.
    pub fn finish(mut self, reference: &Bound<PyAny>) -> PyResult<Option<SplitBatch>> {
        for (series, split) in self.readings {
            let split = match split {
                Ok(split) => split,
                Err(body) => match Split::by_reference(reference, &body)? {
                    Some(split) => split,
                    None => return Ok(None),
                },
            };
            self.batch.readings.push(Reading { series, split });
        }
        Ok(Some(self.batch))
    }
}

/// For a batch that `open_frame` has verified. None leaves it to the reference.
#[pyfunction]
pub fn split_batch(
    py: Python,
    batch: PyBatch,
    merkle_root: &[u8],
    wire_bytes: usize,
    steps: Option<Steps>,
    reference: &Bound<PyAny>,
) -> PyResult<Option<SplitBatch>> {
    let framing = Framing {
        merkle_root: merkle_root.try_into()?,
        wire_bytes,
        steps,
        counter: None,
    };
    let draft = for_records(py, batch.records.len(), || {
        Draft::of(&batch.borrowed(), framing, &mut Splitter::default())
    });
    draft.map_or(Ok(None), |draft| draft.finish(reference))
}
