//! HKDF (RFC 5869) with SHA-512 and no salt, and HMAC with SHA-256.

use aws_lc_rs::hkdf::{HKDF_SHA512, KeyType, Salt};
use aws_lc_rs::{error::Unspecified, hmac};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::refused;

struct Length(usize);

impl KeyType for Length {
    fn len(&self) -> usize {
        self.0
    }
}

/// It keeps the GIL, being done sooner than another thread could take it and give it back.
#[pyfunction]
pub fn hkdf_sha512<'py>(
    py: Python<'py>,
    secret: &[u8],
    info: &[u8],
    length: usize,
) -> PyResult<Bound<'py, PyBytes>> {
    PyBytes::new_with(py, length, |bytes| {
        expand(secret, info, bytes).map_err(refused)
    })
}

pub fn expand(secret: &[u8], info: &[u8], keys: &mut [u8]) -> Result<(), Unspecified> {
    let key = Salt::new(HKDF_SHA512, &[]).extract(secret);
    key.expand(&[info], Length(keys.len()))?.fill(keys)
}

pub fn hmac_sha256(key: &[u8], data: &[u8]) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), data)
}
