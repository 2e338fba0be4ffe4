//! Opens a channel's frames that hold a batch: checks 7 and 9 of `pqcity_core.protocol.opening`.
//! Nothing of a frame but its counter is read before its tag holds.

use std::io::Write;

use pqcity_crypto::aead::{Aead, Key, TAG_BYTES};
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use shake::{ExtendableOutput, Shake256, Update};

use crate::batch::{Batch, Decompressor, Record, SEED_BYTES, read_records};
use crate::merkle;
use crate::message::timed;
use crate::receipt::Ticket;
use crate::shapes::{MAX_LABEL, Splitter};
use crate::split::{Draft, Framing, Steps};
use crate::unread::{MAX_COUNT, Unread};

pub const PREFIX: [u8; 2] = [1, 11];
pub const ID_BYTES: usize = 6;
const HEAD_BYTES: usize = 10;
const TIME_BYTES: usize = 3;
const TIMED_EVERY: u16 = 32;
const SEED_PURPOSE: &[u8] = b"pqcity/2 seed\0";
const WHOLE: u8 = 1;
const AGAINST_CONTEXT: u8 = 3;
const MAX_NUMBERS: u32 = 62;

/// A channel that has passed checks 2 to 5 and 8.
#[derive(FromPyObject)]
pub struct Channel {
    cipher: Aead,
    codec: PyBackedStr,
    key: PyBackedBytes,
    seed_key: PyBackedBytes,
    receipt_key: [u8; 32],
}

#[derive(FromPyObject)]
struct Template {
    parts: Vec<PyBackedBytes>,
    /// Each number's bit in the mask, its value, and its places among the parts.
    numbers: Vec<(i64, i64, Vec<usize>)>,
}

#[derive(FromPyObject)]
pub struct Context {
    source: PyBackedStr,
    epoch: u64,
    sequence: u64,
    kind: u64,
    template: Template,
    dictionary: PyBackedBytes,
}

/// An authentic frame.
pub struct Decrypted {
    counter: u16,
    wire_bytes: usize,
    steps: Option<Box<Steps>>,
    payload: Vec<u8>,
}

impl Decrypted {
    pub fn of(key: &Key, frame: &[u8]) -> Option<Self> {
        let (head, rest) = frame.split_first_chunk::<HEAD_BYTES>()?;
        let [.., high, low] = *head;
        let counter = u16::from_be_bytes([high, low]);
        let open = |is_trailer: bool, sealed| {
            let nonce = [0, 0, 0, 0, 0, 0, 0, 0, 0, is_trailer.into(), high, low];
            key.open(nonce, sealed, head)
        };
        let (payload, steps) = if counter % TIMED_EVERY == 0 {
            let (sealed, trailer) = rest.split_last_chunk::<{ TIME_BYTES + TAG_BYTES }>()?;
            let (payload, ours) = timed(|| open(false, sealed))?;
            let theirs = open(true, trailer)?;
            let theirs = Some(theirs.iter().fold(0, |n, &byte| n << 8 | u64::from(byte)));
            let steps = [None, theirs, None, None, None, None, None, Some(ours)];
            (payload, Some(steps.into()))
        } else {
            (open(false, rest)?, None)
        };
        Some(Self {
            counter,
            wire_bytes: frame.len(),
            steps,
            payload,
        })
    }

    /// The counter of the context that it is coded against.
    pub fn context(&self) -> Option<u16> {
        let payload = self.payload.as_slice();
        let mut unread = Unread(payload.strip_prefix(&[AGAINST_CONTEXT]).unwrap_or(payload));
        unread.array().filter(|&length| length >= 3)?;
        unread.number()
    }
}

impl Channel {
    pub fn key(&self) -> Option<Key> {
        self.cipher.with(&self.key)
    }

    /// `context` is the one that the frame names.
    pub fn unpack(
        &self,
        frame: Decrypted,
        context: Option<&Context>,
        decompressor: &mut Decompressor,
        splitter: &mut Splitter,
    ) -> Option<Draft> {
        let (text, seed);
        let batch = match frame.payload.split_first()? {
            (&WHOLE, packed) => Batch::read(decompressor.unpack(&self.codec, b"", packed)?)?,
            (&AGAINST_CONTEXT, rest) => {
                let (context, mut unread) = (context?, Unread(rest));
                unread.array_of(4)?;
                let sequence = context.sequence_in(&mut unread)?;
                seed = match unread.bytes()? {
                    [] => self.seed(sequence),
                    sent => sent.try_into().ok()?,
                };
                let packed = unread.bytes()?;
                unread.end()?;
                let plain = decompressor.unpack(&self.codec, &context.dictionary, packed)?;
                context.batch(sequence, &seed, read_records(plain)?)
            }
            _ => {
                let (context, mut unread) = (context?, Unread(&frame.payload));
                let differences = unread.array()?.checked_sub(3)?;
                let sequence = context.sequence_in(&mut unread)?;
                text = context.template.apply(unread, differences)?;
                seed = self.seed(sequence);
                let end = memchr::memchr(0, &text).filter(|&end| end <= MAX_LABEL)?;
                let record = Record {
                    kind: context.kind,
                    series: std::str::from_utf8(&text[..end]).ok()?,
                    body: &text[end + 1..],
                };
                context.batch(sequence, &seed, vec![record])
            }
        };
        let framing = Framing {
            merkle_root: merkle::root(&batch)?,
            wire_bytes: frame.wire_bytes,
            ticket: Ticket::Compact(self.receipt_key, frame.counter),
            steps: frame.steps,
            seal: None,
        };
        Draft::of(&batch, framing, splitter)
    }

    fn seed(&self, sequence: u64) -> [u8; SEED_BYTES] {
        let (mut seed, hash) = ([0; SEED_BYTES], Shake256::default().chain(SEED_PURPOSE));
        let hash = hash.chain(&*self.seed_key).chain(sequence.to_be_bytes());
        hash.finalize_xof_into(&mut seed);
        seed
    }
}

impl Context {
    /// Reads this context's counter, and then by how much a batch is later.
    fn sequence_in(&self, unread: &mut Unread) -> Option<u64> {
        unread.number::<u16>()?;
        let sequence = self.sequence.checked_add_signed(unread.number()?);
        sequence.filter(|&sequence| sequence <= MAX_COUNT)
    }

    fn batch<'a>(&'a self, sequence: u64, seed: &'a [u8], records: Vec<Record<'a>>) -> Batch<'a> {
        Batch {
            source: &self.source,
            epoch: self.epoch,
            sequence,
            seed,
            records,
        }
    }
}

impl Template {
    /// Reads a mask and that many differences. None unless there is one for each of its numbers.
    fn apply(&self, mut unread: Unread, mut differences: u32) -> Option<Vec<u8>> {
        let mask: i64 = unread.number().filter(|_| differences <= MAX_NUMBERS)?;
        let mut changed = vec![None; self.parts.len()];
        for (_, number, places) in self.numbers.iter().filter(|each| each.0 & mask != 0) {
            differences = differences.checked_sub(1)?;
            let sum = number.checked_add(unread.number()?)?;
            for &place in places {
                *changed.get_mut(place)? = Some(sum);
            }
        }
        unread.end().filter(|()| differences == 0)?;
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
        Some(text)
    }
}
