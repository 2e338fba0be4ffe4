//! A batch's Merkle root. `pqcity_core.protocol.batch.reference_merkle_root` is the reference.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::types::PyBytes;
use rmp::encode::{ByteBuf, write_array_len, write_bin, write_str, write_uint};
use sha2::{Digest, Sha256};
use shake::Shake256;
use shake::digest::ExtendableOutput;

use crate::refused;

const SALT_BYTES: usize = 16;
/// A smaller batch is done sooner than another thread could take the GIL and give it back.
const RECORDS_WITHOUT_GIL: usize = 16;

struct Batch {
    source: PyBackedStr,
    epoch: u64,
    sequence: u64,
    seed: PyBackedBytes,
    records: Vec<(u64, PyBackedStr, PyBackedBytes)>,
}

#[pyfunction]
pub fn merkle_root<'py>(batch: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyBytes>> {
    let py = batch.py();
    let mut records = Vec::new();
    for record in batch.getattr(intern!(py, "records"))?.try_iter()? {
        let record = record?;
        records.push((
            record.getattr(intern!(py, "kind"))?.extract()?,
            record.getattr(intern!(py, "series"))?.extract()?,
            record.getattr(intern!(py, "body"))?.extract()?,
        ));
    }
    let batch = Batch {
        source: batch.getattr(intern!(py, "source"))?.extract()?,
        epoch: batch.getattr(intern!(py, "epoch"))?.extract()?,
        sequence: batch.getattr(intern!(py, "sequence"))?.extract()?,
        seed: batch.getattr(intern!(py, "seed"))?.extract()?,
        records,
    };
    let root = match batch.records.len() {
        0 => return Err(refused("a batch has at least one record")),
        1..RECORDS_WITHOUT_GIL => batch.root(),
        _ => py.detach(|| batch.root()),
    };
    Ok(PyBytes::new(py, &root))
}

impl Batch {
    fn root(&self) -> [u8; 32] {
        let mut salts = vec![0; SALT_BYTES * self.records.len()];
        Shake256::digest_xof(&*self.seed, &mut salts);
        let mut leaf = ByteBuf::new();
        let mut level = Vec::with_capacity(self.records.len());
        for (position, (kind, series, body)) in self.records.iter().enumerate() {
            leaf.as_mut_vec().clear();
            leaf.as_mut_vec().push(0);
            // Writing to memory cannot fail.
            let _ = write_array_len(&mut leaf, 8);
            let _ = write_bin(&mut leaf, &salts[SALT_BYTES * position..][..SALT_BYTES]);
            let _ = write_str(&mut leaf, &self.source);
            for number in [self.epoch, self.sequence, position as u64, *kind] {
                let _ = write_uint(&mut leaf, number);
            }
            let _ = write_str(&mut leaf, series);
            let _ = write_bin(&mut leaf, body);
            level.push(Sha256::digest(leaf.as_slice()).into());
        }
        while level.len() > 1 {
            level = level.chunks(2).map(parent).collect();
        }
        level[0]
    }
}

/// An odd node moves up as it is.
fn parent(children: &[[u8; 32]]) -> [u8; 32] {
    match children {
        [left, right] => Sha256::new_with_prefix([1])
            .chain_update(left)
            .chain_update(right)
            .finalize()
            .into(),
        _ => children[0],
    }
}
