//! X-Wing's decapsulation. `pqcity_crypto.backends.hybrid_kem` is the reference.

use aws_lc_rs::digest::{SHA3_256, digest};
use pyo3::prelude::*;
use zeroize::Zeroizing;

use crate::keys::SharedSecret;
use crate::mlkem::MlKemSecret;
use crate::refused;
use crate::x25519::X25519Secret;

const LABEL: &[u8] = br"\.//^\";

#[pyclass(frozen)]
pub struct XWingSecret {
    mlkem: Py<MlKemSecret>,
    curve: Py<X25519Secret>,
    point: Vec<u8>,
}

impl XWingSecret {
    pub fn shared_secret(&self, ciphertext: &[u8]) -> Option<SharedSecret> {
        let (capsule, ephemeral) = ciphertext.split_last_chunk::<32>()?;
        let first = self.mlkem.get().shared_secret(capsule)?;
        let second = self.curve.get().shared_secret(ephemeral)?;
        let parts: [&[u8]; 5] = [&first, &second, ephemeral, &self.point, LABEL];
        let combined = digest(&SHA3_256, &Zeroizing::new(parts.concat()));
        Some(combined.as_ref().to_vec().into())
    }
}

#[pymethods]
impl XWingSecret {
    #[new]
    fn new(mlkem: Py<MlKemSecret>, curve: Py<X25519Secret>) -> PyResult<Self> {
        let point = curve.get().public()?;
        Ok(Self {
            mlkem,
            curve,
            point,
        })
    }

    fn decapsulate(&self, py: Python, ciphertext: &[u8]) -> PyResult<Vec<u8>> {
        let shared = py.detach(|| self.shared_secret(ciphertext));
        shared
            .map(|secret| secret.to_vec())
            .ok_or_else(|| refused("the ciphertext is malformed"))
    }
}
