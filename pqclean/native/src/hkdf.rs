//! HKDF (RFC 5869) with SHA-512 and no salt.

use aws_lc_rs::hkdf::{HKDF_SHA512, KeyType, Salt};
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
    let (key, info) = (Salt::new(HKDF_SHA512, &[]).extract(secret), [info]);
    let output = key.expand(&info, Length(length)).map_err(refused)?;
    PyBytes::new_with(py, length, |bytes| output.fill(bytes).map_err(refused))
}
