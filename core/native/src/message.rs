//! Opens a signed message: checks 6, 7, 9 and 10 of `pqcity_core.protocol.opening`, in that order.
//! Nothing is decapsulated until the signature holds, and nothing decompressed until it decrypts.

use std::time::Instant;

use pqcity_crypto::aead::Aead;
use pqcity_crypto::hkdf;
use pqcity_crypto::keys::{Decapsulator, Verifier};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use sha2::{Digest, Sha256, Sha512};
use zeroize::Zeroizing;

use crate::batch::{Batch, Decompressor};
use crate::merkle;
use crate::receipt::Ticket;
use crate::shapes::Splitter;
use crate::split::{Draft, Framing};
use crate::unread::Unread;

pub const PREFIX: [u8; 2] = [1, 7];
const PURPOSE: &[u8] = b"pqcity/1 message\0";
const MAX_HEADER_BYTES: usize = 1024;
const ZERO_NONCE: [u8; 12] = [0; 12];
/// The flag that says that the node's times follow. A message with any other is the reference's.
const TRAILER: u64 = 1;

/// The node's back ends for the KEM, the signature and the cipher, as it names them.
pub type Backends = [String; 3];

/// The keys for messages whose headers start alike, which have passed checks 2 to 5 and 8.
#[derive(FromPyObject)]
pub struct Sender {
    verifier: Verifier,
    kem: Decapsulator,
    cipher: Aead,
    codec: PyBackedStr,
}

/// A frame taken apart. All of it is only a claim until it is opened.
pub struct Message<'a> {
    frame: &'a [u8],
    parts: [&'a [u8]; 5],
    /// The header up to its count: the root, node, keys, epoch, cipher and codec.
    pub sender: &'a [u8],
    count: u64,
    batch_root: &'a [u8],
}

impl<'a> Message<'a> {
    pub fn read(frame: &'a [u8]) -> Option<Self> {
        let (mut unread, mut parts) = (Unread(frame.strip_prefix(&PREFIX)?), [&[][..]; 5]);
        for part in &mut parts {
            let length = u32::from_be_bytes(unread.take(4)?.try_into().ok()?);
            *part = unread.take(length)?;
        }
        unread.end()?;
        let [header, .., trailer] = parts;
        (header.len().max(trailer.len()) <= MAX_HEADER_BYTES).then_some(())?;
        let mut unread = Unread(header);
        unread.array_of(10)?;
        let _root_node_and_keys = (
            unread.bytes()?,
            unread.word()?,
            unread.bytes()?,
            unread.bytes()?,
        );
        let _epoch_cipher_and_codec = (unread.count()?, unread.word()?, unread.word()?);
        let message = Self {
            frame,
            parts,
            sender: &header[..header.len() - unread.0.len()],
            count: unread.count()?,
            batch_root: unread.bytes()?,
        };
        (unread.count()? == TRAILER).then_some(())?;
        unread.end().and(Some(message))
    }

    pub fn open(
        &self,
        sender: &Sender,
        decompressor: &mut Decompressor,
        splitter: &mut Splitter,
    ) -> Option<(Draft, Backends)> {
        let [header, capsule, ciphertext, signature, trailer] = self.parts;
        let ((inner, digest), hash) = timed(|| {
            let inner = sha512(capsule, ciphertext);
            Some((inner, sha512(header, &inner)))
        })?;
        let signed = [PURPOSE, &digest].concat();
        let ((), verify) = timed(|| sender.verifier.holds(&signed, signature).then_some(()))?;
        let (secret, decapsulate) = timed(|| sender.kem.decapsulate(capsule))?;
        // HKDF's first three keys are the same however many follow.
        let mut keys = Zeroizing::new([[0; 32]; 3]);
        let info = [PURPOSE, &sha512(header, capsule)].concat();
        hkdf::expand(&secret, &info, keys.as_flattened_mut()).ok()?;
        let [data_key, trailer_key, receipt_key] = &*keys;
        let open =
            |key, sealed, context| sender.cipher.with(key)?.open(ZERO_NONCE, sealed, context);
        let (packed, decrypt) = timed(|| open(data_key, ciphertext, b""))?;
        let ([a, b, c, d], backends) = read_trailer(&open(trailer_key, trailer, signature)?)?;

        let batch = Batch::read(decompressor.unpack(&sender.codec, b"", &packed)?)?;
        let merkle_root = merkle::root(&batch)?;
        let found = (batch.records.len() as u64, merkle_root.as_slice());
        (found == (self.count, self.batch_root)).then_some(())?;
        let framing = Framing {
            merkle_root,
            wire_bytes: self.frame.len(),
            ticket: Ticket::Message(*receipt_key, Sha256::digest(self.frame).into()),
            steps: Some(
                [a, b, c, d, hash, verify, decapsulate, decrypt]
                    .map(Some)
                    .into(),
            ),
            seal: Some([header, &inner, signature].map(<[u8]>::to_vec).into()),
        };
        Some((Draft::of(&batch, framing, splitter)?, backends))
    }
}

/// With the nanoseconds that it took.
pub fn timed<T>(step: impl FnOnce() -> Option<T>) -> Option<(T, u64)> {
    let start = Instant::now();
    Some((step()?, start.elapsed().as_nanos().try_into().ok()?))
}

fn sha512(first: &[u8], second: &[u8]) -> [u8; 64] {
    let hash = Sha512::new_with_prefix(first).chain_update(second);
    hash.finalize().into()
}

fn read_trailer(plain: &[u8]) -> Option<([u64; 4], Backends)> {
    let mut unread = Unread(plain);
    unread.array_of(8)?;
    let times = [
        unread.count()?,
        unread.count()?,
        unread.count()?,
        unread.count()?,
    ];
    let backends = [unread.word()?, unread.word()?, unread.word()?];
    let _seed_key = unread.bytes()?;
    unread.end().map(|()| (times, backends.map(String::from)))
}
