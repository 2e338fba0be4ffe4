//! ML-KEM (FIPS 203).

use aws_lc_rs::kem::{self, Algorithm, DecapsulationKey, EncapsulationKey};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::keys::SharedSecret;
use crate::{refused, seed};

/// The algorithm, and the last arc of its object identifier (RFC 9935).
fn parameters(name: &str) -> PyResult<(&'static Algorithm, u8)> {
    match name {
        "ML-KEM-512" => Ok((&kem::ML_KEM_512, 1)),
        "ML-KEM-768" => Ok((&kem::ML_KEM_768, 2)),
        "ML-KEM-1024" => Ok((&kem::ML_KEM_1024, 3)),
        _ => Err(refused("unknown parameter set")),
    }
}

#[pyclass(frozen)]
pub struct MlKemPublic(EncapsulationKey);

#[pymethods]
impl MlKemPublic {
    #[new]
    fn new(name: &str, public: &[u8]) -> PyResult<Self> {
        let key = EncapsulationKey::new(parameters(name)?.0, public).map_err(refused)?;
        Ok(Self(key))
    }

    /// The shared secret and the ciphertext.
    fn encapsulate(&self, py: Python) -> PyResult<(Vec<u8>, Vec<u8>)> {
        let (ciphertext, shared) = py.detach(|| self.0.encapsulate()).map_err(refused)?;
        Ok((shared.as_ref().into(), ciphertext.as_ref().into()))
    }
}

#[pyclass(frozen)]
pub struct MlKemSecret(DecapsulationKey);

impl MlKemSecret {
    /// AWS-LC refuses a ciphertext of any other length than its own.
    pub fn shared_secret(&self, ciphertext: &[u8]) -> Option<SharedSecret> {
        let shared = self.0.decapsulate(ciphertext.into()).ok()?;
        Some(shared.as_ref().to_vec().into())
    }
}

#[pymethods]
impl MlKemSecret {
    #[new]
    fn new(name: &str, expanded: &[u8]) -> PyResult<Self> {
        let key = DecapsulationKey::new(parameters(name)?.0, expanded).map_err(refused)?;
        Ok(Self(key))
    }

    /// The public key and the expanded secret key that a seed stands for.
    #[staticmethod]
    fn expand(py: Python, name: &str, seed: &[u8]) -> PyResult<(Vec<u8>, Py<PyBytes>)> {
        let (arc, seed) = (parameters(name)?.1, seed.try_into().map_err(refused)?);
        let pair = py.detach(|| seed::expand(arc, seed));
        let (public, expanded) = pair.ok_or_else(|| refused("the seed was refused"))?;
        Ok((public, PyBytes::new(py, &expanded).unbind()))
    }

    fn decapsulate(&self, py: Python, ciphertext: &[u8]) -> PyResult<Vec<u8>> {
        let shared = py.detach(|| self.0.decapsulate(ciphertext.into()));
        Ok(shared.map_err(refused)?.as_ref().into())
    }
}
