//! Opens a group of channel frames that each code one reading by its digits.
//! `pqcity_core.protocol.opening.open_frame` is the reference.
//!
//! It refuses nothing. A frame that fails a check here, or that holds anything else, gives None and
//! goes to the reference. The caller has made the checks that hold for a whole channel, and nothing
//! of a frame but its counter is read before its tag holds.

use std::collections::hash_map::{Entry, HashMap};
use std::io::Write;
use std::time::Instant;

use pqcity_crypto::aead::{Aead, TAG_BYTES};
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use rmp::decode::{read_array_len, read_int};
use shake::{ExtendableOutput, Shake256};

use crate::batch::{Batch, Draft, Framing, Record, SplitBatch, Steps};
use crate::merkle;
use crate::shapes::{MAX_LABEL, Splitter};

const HEAD_BYTES: usize = 10;
const TIME_BYTES: usize = 3;
const TIMED_EVERY: u16 = 32;
const MAX_COUNT: u64 = 1 << 53;
const SEED_PURPOSE: &[u8] = b"pqcity/2 seed\0";
/// A longer reading goes to the reference, which bounds what a whole group unpacks to.
const MAX_TEXT_BYTES: usize = 8192;

#[derive(FromPyObject)]
pub struct Channel {
    id: PyBackedBytes,
    cipher: PyBackedStr,
    key: PyBackedBytes,
    seed_key: PyBackedBytes,
    frames: Vec<PyBackedBytes>,
}

#[derive(FromPyObject)]
struct Template {
    parts: Vec<PyBackedBytes>,
    /// Each number's bit in the mask, its value, and its places among the parts.
    numbers: Vec<(i64, i64, Vec<usize>)>,
}

#[derive(FromPyObject)]
struct Context {
    source: PyBackedStr,
    epoch: u64,
    sequence: u64,
    kind: u64,
    template: Template,
}

/// An authentic frame's numbers.
struct Coded {
    counter: u16,
    wire_bytes: usize,
    steps: Option<Steps>,
    context: u16,
    later: i64,
    mask: i64,
    differences: Vec<i64>,
}

/// A batch or None for each frame of each channel. `find_context` takes a channel's id and a
/// counter, and gives a context or None. `reference` is `pqcity_core.shapes.split`.
#[pyfunction]
pub fn open_channels(
    py: Python,
    channels: Vec<Channel>,
    latest_epoch: u64,
    find_context: &Bound<PyAny>,
    reference: &Bound<PyAny>,
) -> PyResult<Vec<Vec<Option<SplitBatch>>>> {
    let coded: Vec<Vec<_>> = py.detach(|| channels.iter().map(Channel::decrypt_all).collect());
    let mut contexts = HashMap::<(usize, u16), Option<Context>>::new();
    for (at, frames) in coded.iter().enumerate() {
        for each in frames.iter().flatten() {
            if let Entry::Vacant(free) = contexts.entry((at, each.context)) {
                let found = find_context.call1((&*channels[at].id, each.context))?;
                free.insert(found.extract()?);
            }
        }
    }
    let drafts: Vec<Vec<_>> = py.detach(|| {
        let mut splitter = Splitter::default();
        let mut unpack = |at: usize, each: &Coded| {
            let context = contexts[&(at, each.context)].as_ref();
            let context = context.filter(|context| context.epoch <= latest_epoch)?;
            channels[at].unpack(each, context, &mut splitter)
        };
        let unpack_all = |(at, frames): (usize, &Vec<Option<Coded>>)| {
            let drafts = frames.iter().map(|each| unpack(at, each.as_ref()?));
            drafts.collect()
        };
        coded.iter().enumerate().map(unpack_all).collect()
    });
    let finish = |draft: Option<Draft>| draft.map_or(Ok(None), |draft| draft.finish(reference));
    let finish_all = |drafts: Vec<_>| drafts.into_iter().map(finish).collect();
    drafts.into_iter().map(finish_all).collect()
}

impl Channel {
    fn decrypt_all(&self) -> Vec<Option<Coded>> {
        let cipher = Aead::named(&self.cipher);
        let decrypt = |frame: &PyBackedBytes| self.decrypt(cipher.as_ref()?, frame);
        self.frames.iter().map(decrypt).collect()
    }

    fn decrypt(&self, cipher: &Aead, frame: &[u8]) -> Option<Coded> {
        let (head, rest) = frame.split_first_chunk::<HEAD_BYTES>()?;
        let [.., high, low] = *head;
        let counter = u16::from_be_bytes([high, low]);
        let open = |is_trailer: bool, sealed: &[u8]| {
            let nonce = [0, 0, 0, 0, 0, 0, 0, 0, 0, is_trailer.into(), high, low];
            let mut plain = vec![0; sealed.len().checked_sub(TAG_BYTES)?];
            let opened = cipher.open(&self.key, &nonce, sealed, head, &mut plain);
            opened.ok().map(|()| plain)
        };
        let (payload, steps) = if counter % TIMED_EVERY == 0 {
            let (sealed, trailer) = rest.split_last_chunk::<{ TIME_BYTES + TAG_BYTES }>()?;
            let start = Instant::now();
            let payload = open(false, sealed)?;
            let ours = start.elapsed().as_nanos().try_into().ok();
            let theirs = open(true, trailer)?;
            let theirs = Some(theirs.iter().fold(0, |n, &byte| n << 8 | u64::from(byte)));
            let steps = [None, theirs, None, None, None, None, None, ours];
            (payload, Some(steps))
        } else {
            (open(false, rest)?, None)
        };
        let mut unread = payload.as_slice();
        let differences = read_array_len(&mut unread).ok()?.checked_sub(3)?;
        let coded = Coded {
            counter,
            wire_bytes: frame.len(),
            steps,
            context: read_int(&mut unread).ok()?,
            later: read_int(&mut unread).ok()?,
            mask: read_int(&mut unread).ok()?,
            differences: (0..differences)
                .map(|_| read_int(&mut unread).ok())
                .collect::<Option<_>>()?,
        };
        unread.is_empty().then_some(coded)
    }

    fn unpack(&self, coded: &Coded, context: &Context, splitter: &mut Splitter) -> Option<Draft> {
        let text = context.template.apply(coded.mask, &coded.differences)?;
        let end = memchr::memchr(0, &text).filter(|&end| end <= MAX_LABEL)?;
        let sequence = context.sequence.checked_add_signed(coded.later);
        let sequence = sequence.filter(|&sequence| sequence <= MAX_COUNT)?;
        let mut seed = [0; 16];
        let parts = [SEED_PURPOSE, &self.seed_key, &sequence.to_be_bytes()];
        Shake256::digest_xof(zeroize::Zeroizing::new(parts.concat()), &mut seed);
        let batch = Batch {
            source: &context.source,
            epoch: context.epoch,
            sequence,
            seed: &seed,
            records: vec![Record {
                kind: context.kind,
                series: std::str::from_utf8(&text[..end]).ok()?,
                body: &text[end + 1..],
            }],
        };
        let framing = Framing {
            merkle_root: merkle::root(&batch)?,
            wire_bytes: coded.wire_bytes,
            steps: coded.steps,
            counter: Some(coded.counter),
        };
        Draft::of(&batch, framing, splitter)
    }
}

impl Template {
    /// None unless there is one difference for each number of the mask.
    fn apply(&self, mask: i64, differences: &[i64]) -> Option<Vec<u8>> {
        let mut changed = vec![None; self.parts.len()];
        let mut differences = differences.iter();
        for (_, number, places) in self.numbers.iter().filter(|each| each.0 & mask != 0) {
            let sum = number.checked_add(*differences.next()?)?;
            for &place in places {
                *changed.get_mut(place)? = Some(sum);
            }
        }
        let mut text = Vec::with_capacity(512);
        for (part, number) in self.parts.iter().zip(changed) {
            if let Some(number) = number {
                let leading = text.len();
                write!(text, "{number}").ok()?;
                text.remove(leading);
            } else {
                text.extend_from_slice(part);
            }
        }
        (differences.next().is_none() && text.len() <= MAX_TEXT_BYTES).then_some(text)
    }
}
