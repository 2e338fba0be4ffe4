//! A batch's Merkle root. `pqcity_core.protocol.batch.reference_merkle_root` is the reference.

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use rmp::encode::{ByteBuf, write_array_len, write_bin, write_str, write_uint};
use sha2::{Digest, Sha256};
use shake::{ExtendableOutput, Shake256};

use crate::batch::{Batch, PyBatch, for_records};
use crate::refused;

const SALT_BYTES: usize = 16;

#[pyfunction]
pub fn merkle_root(py: Python<'_>, batch: PyBatch) -> PyResult<Bound<'_, PyBytes>> {
    let root = for_records(py, batch.records.len(), || root(&batch.borrowed()));
    let root = root.ok_or_else(|| refused("a batch has at least one record"))?;
    Ok(PyBytes::new(py, &root))
}

pub fn root(batch: &Batch) -> Option<[u8; 32]> {
    let mut salts = vec![0; SALT_BYTES * batch.records.len()];
    Shake256::digest_xof(batch.seed, &mut salts);
    let mut leaf = ByteBuf::with_capacity(1024);
    let mut level = Vec::with_capacity(batch.records.len());
    for (position, record) in batch.records.iter().enumerate() {
        leaf.as_mut_vec().clear();
        leaf.as_mut_vec().push(0);
        // Writing to memory cannot fail.
        let _ = write_array_len(&mut leaf, 8);
        let _ = write_bin(&mut leaf, &salts[SALT_BYTES * position..][..SALT_BYTES]);
        let _ = write_str(&mut leaf, batch.source);
        for number in [batch.epoch, batch.sequence, position as u64, record.kind] {
            let _ = write_uint(&mut leaf, number);
        }
        let _ = write_str(&mut leaf, record.series);
        let _ = write_bin(&mut leaf, record.body);
        level.push(Sha256::digest(leaf.as_slice()).into());
    }
    while level.len() > 1 {
        level = level.chunks(2).map(parent).collect();
    }
    level.pop()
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
