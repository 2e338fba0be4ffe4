//! A batch as a node sent it. `pqcity_core.protocol.batch` is the reference.
//!
//! Each reader gives None for whatever is in the least unusual, which leaves it to the reference.

use pyo3::marker::Ungil;
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use zstd_safe::DCtx;

use crate::unread::Unread;

const MAX_BATCH_BYTES: usize = 1_500_000;
const MAX_RECORD_BYTES: usize = 1_000_000;
const MAX_RECORDS: u32 = 10_000;
pub const SEED_BYTES: usize = 16;
/// A smaller batch is done sooner than another thread could take the GIL and give it back.
const RECORDS_WITHOUT_GIL: usize = 16;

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

impl<'a> Batch<'a> {
    pub fn read(plain: &'a [u8]) -> Option<Self> {
        let mut unread = Unread(plain);
        unread.array_of(5)?;
        Some(Self {
            source: unread.label()?,
            epoch: unread.count()?,
            sequence: unread.count()?,
            seed: unread.bytes().filter(|seed| seed.len() == SEED_BYTES)?,
            records: read_records(unread.0)?,
        })
    }
}

/// They must take up all of `plain`.
pub fn read_records(plain: &[u8]) -> Option<Vec<Record<'_>>> {
    let mut unread = Unread(plain);
    let count = unread.array().filter(|n| (1..=MAX_RECORDS).contains(n))?;
    let mut records = Vec::with_capacity(count as usize);
    for _ in 0..count {
        unread.array_of(3)?;
        records.push(Record {
            kind: unread.number::<u8>()?.into(),
            series: unread.label()?,
            body: unread.bytes().filter(|b| b.len() <= MAX_RECORD_BYTES)?,
        });
    }
    unread.end().and(Some(records))
}

/// As `Codec.decompress`: a bomb is refused before any of it is expanded.
#[derive(Default)]
pub struct Decompressor {
    plain: Vec<u8>,
    /// What it has been asked to unpack, whether or not that was of use.
    pub unpacked_bytes: usize,
}

impl Decompressor {
    pub fn unpack(&mut self, codec: &str, dictionary: &[u8], data: &[u8]) -> Option<&[u8]> {
        let size = match codec {
            "none" => data.len(),
            "zstd" => zstd_safe::get_frame_content_size(data)
                .ok()??
                .try_into()
                .ok()?,
            _ => return None,
        };
        (1..=MAX_BATCH_BYTES).contains(&size).then_some(())?;
        self.unpacked_bytes += size;
        self.plain.clear();
        if codec == "none" {
            self.plain.extend_from_slice(data);
        } else {
            (zstd_safe::find_frame_compressed_size(data) == Ok(data.len())).then_some(())?;
            self.plain.resize(size, 0);
            let mut context = DCtx::try_create()?;
            context.ref_prefix(dictionary).ok()?;
            (context.decompress(&mut self.plain[..], data) == Ok(size)).then_some(())?;
        }
        Some(&self.plain)
    }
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
