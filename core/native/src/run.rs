//! Split batches that came from one node in one way. They stay here, so that Python does nothing
//! for each of them. `pqcity_server.store.delivery.SplitBatches` says what each method gives.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::batch::{PyBatch, for_records};
use crate::receipt::{self, Ticket};
use crate::refused;
use crate::shapes::Splitter;
use crate::split::{Draft, Framing, SplitBatch, Steps};

#[pyclass(frozen)]
pub struct SplitBatches(pub Vec<Arc<SplitBatch>>);

#[pymethods]
impl SplitBatches {
    fn __len__(&self) -> usize {
        self.0.len()
    }

    #[getter]
    fn size(&self) -> usize {
        self.0.iter().map(|each| each.size()).sum()
    }

    fn names(&self, node: i64) -> Vec<(i64, u64, u64, &[u8])> {
        let names = self.0.iter().map(|each| {
            let root = each.framing.merkle_root.as_slice();
            (node, each.epoch, each.sequence, root)
        });
        names.collect()
    }

    fn spans(&self, node: i64) -> Vec<(i64, u64, u64, u64)> {
        let rising = self
            .0
            .chunk_by(|a, b| a.epoch == b.epoch && a.sequence < b.sequence);
        let ends = rising.map(|some| (&some[0], &some[some.len() - 1]));
        ends.map(|(first, last)| (node, first.epoch, first.sequence, last.sequence))
            .collect()
    }

    fn seals(&self) -> Vec<[&[u8]; 3]> {
        let seals = self.0.iter().flat_map(|each| &each.framing.seal);
        seals
            .map(|seal| seal.each_ref().map(Vec::as_slice))
            .collect()
    }

    fn only(&self, positions: Vec<usize>) -> PyResult<Self> {
        let kept = positions.iter().map(|&at| self.0.get(at).cloned());
        let kept = kept.collect::<Option<_>>();
        kept.map(Self).ok_or_else(|| refused("no such batch"))
    }

    fn receipts(&self, status: u8, listed: usize) -> PyResult<Vec<Vec<u8>>> {
        let tickets: Vec<_> = self.0.iter().map(|each| &each.framing.ticket).collect();
        let sealed = tickets.chunks(listed.max(1));
        let sealed = sealed.map(|some| receipt::seal(some, status));
        let sealed = sealed.collect::<Option<_>>();
        sealed.ok_or_else(|| refused("a message has a receipt of its own"))
    }
}

#[derive(FromPyObject)]
enum PyTicket {
    Compact { key: [u8; 32], counter: u16 },
    Message { key: [u8; 32], digest: [u8; 32] },
}

#[derive(FromPyObject)]
struct PySeal {
    header: PyBackedBytes,
    inner_hash: PyBackedBytes,
    signature: PyBackedBytes,
}

#[derive(FromPyObject)]
pub struct VerifiedBatch {
    batch: PyBatch,
    merkle_root: [u8; 32],
    ticket: PyTicket,
    steps: Option<Steps>,
    seal: Option<PySeal>,
}

/// For a batch that `open_frame` has verified, as with a back end that is not the core's.
/// None leaves it to the reference.
#[pyfunction]
pub fn split_batch(
    py: Python,
    verified: VerifiedBatch,
    wire_bytes: usize,
    reference: &Bound<PyAny>,
) -> PyResult<Option<SplitBatches>> {
    let parts = |s: PySeal| [s.header, s.inner_hash, s.signature].map(|part| part.to_vec());
    let framing = Framing {
        merkle_root: verified.merkle_root,
        wire_bytes,
        ticket: match verified.ticket {
            PyTicket::Compact { key, counter } => Ticket::Compact(key, counter),
            PyTicket::Message { key, digest } => Ticket::Message(key, digest),
        },
        steps: verified.steps.map(Box::new),
        seal: verified.seal.map(parts).map(Box::new),
    };
    let draft = for_records(py, verified.batch.records.len(), || {
        Draft::of(
            &verified.batch.borrowed(),
            framing,
            &mut Splitter::default(),
        )
    });
    let batch = draft.map_or(Ok(None), |draft| draft.finish(reference))?;
    Ok(batch.map(|batch| SplitBatches(vec![batch])))
}
