//! AES-256-GCM and ChaCha20-Poly1305, with the tag after the ciphertext.

use aws_lc_rs::aead::{self, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::error::Unspecified;
use pyo3::marker::Ungil;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::refused;

pub const TAG_BYTES: usize = 16;
/// Less is done sooner than another thread could take the GIL and give it back.
const BYTES_WITHOUT_GIL: usize = 16_384;

#[pyclass(frozen, from_py_object)]
#[derive(Clone)]
pub struct Aead(&'static aead::Algorithm);

pub struct Key(LessSafeKey);

impl Key {
    pub fn open(&self, nonce: [u8; 12], sealed: &[u8], context: &[u8]) -> Option<Vec<u8>> {
        let (nonce, mut plain) = (Nonce::assume_unique_for_key(nonce), sealed.to_vec());
        let opened = self.0.open_in_place(nonce, Aad::from(context), &mut plain);
        let length = opened.ok()?.len();
        plain.truncate(length);
        Some(plain)
    }
}

impl Aead {
    pub fn with(&self, key: &[u8]) -> Option<Key> {
        Some(Key(LessSafeKey::new(UnboundKey::new(self.0, key).ok()?)))
    }

    fn prepare(&self, key: &[u8], nonce: &[u8]) -> Result<(LessSafeKey, Nonce), Unspecified> {
        let key = LessSafeKey::new(UnboundKey::new(self.0, key)?);
        Ok((key, Nonce::try_assume_unique_for_key(nonce)?))
    }
}

#[pymethods]
impl Aead {
    #[new]
    fn new(name: &str) -> PyResult<Self> {
        match name {
            "AES-256-GCM" => Ok(Self(&aead::AES_256_GCM)),
            "ChaCha20-Poly1305" => Ok(Self(&aead::CHACHA20_POLY1305)),
            _ => Err(refused("unknown cipher")),
        }
    }

    fn encrypt<'py>(
        &self,
        py: Python<'py>,
        key: &[u8],
        nonce: &[u8],
        data: &[u8],
        context: &[u8],
    ) -> PyResult<Bound<'py, PyBytes>> {
        PyBytes::new_with(py, data.len() + TAG_BYTES, |sealed| {
            let (text, tag) = sealed.split_at_mut(data.len());
            run(py, data.len(), || {
                let (key, nonce) = self.prepare(key, nonce)?;
                text.copy_from_slice(data);
                let made = key.seal_in_place_separate_tag(nonce, Aad::from(context), text)?;
                tag.copy_from_slice(made.as_ref());
                Ok(())
            })
        })
    }

    fn decrypt<'py>(
        &self,
        py: Python<'py>,
        key: &[u8],
        nonce: &[u8],
        data: &[u8],
        context: &[u8],
    ) -> PyResult<Bound<'py, PyBytes>> {
        PyBytes::new_with(py, data.len().saturating_sub(TAG_BYTES), |plain| {
            run(py, data.len(), || {
                let (text, tag) = data.split_last_chunk::<TAG_BYTES>().ok_or(Unspecified)?;
                let (key, nonce) = self.prepare(key, nonce)?;
                key.open_separate_gather(nonce, Aad::from(context), text, tag, plain)
            })
        })
    }
}

fn run(
    py: Python,
    bytes: usize,
    operation: impl Ungil + FnOnce() -> Result<(), Unspecified>,
) -> PyResult<()> {
    match bytes {
        ..BYTES_WITHOUT_GIL => operation(),
        _ => py.detach(operation),
    }
    .map_err(refused)
}
