//! X25519 in the shape of a KEM, for X-Wing. A point of small order is refused.

use aws_lc_rs::agreement::{PrivateKey, UnparsedPublicKey, X25519, agree};
use aws_lc_rs::error::Unspecified;
use pyo3::prelude::*;

use crate::keys::SharedSecret;
use crate::refused;

fn exchange(secret: &PrivateKey, public: &[u8]) -> Result<Vec<u8>, Unspecified> {
    let public = UnparsedPublicKey::new(&X25519, public);
    agree(secret, public, Unspecified, |shared| Ok(shared.into()))
}

fn public_of(secret: &PrivateKey) -> Result<Vec<u8>, Unspecified> {
    Ok(secret.compute_public_key()?.as_ref().into())
}

#[pyclass(frozen)]
pub struct X25519Public([u8; 32]);

#[pymethods]
impl X25519Public {
    #[new]
    fn new(public: &[u8]) -> PyResult<Self> {
        Ok(Self(public.try_into().map_err(refused)?))
    }

    /// The shared secret and a fresh public key.
    fn encapsulate(&self, py: Python) -> PyResult<(Vec<u8>, Vec<u8>)> {
        py.detach(|| {
            let ephemeral = PrivateKey::generate(&X25519)?;
            Ok((exchange(&ephemeral, &self.0)?, public_of(&ephemeral)?))
        })
        .map_err(|error: Unspecified| refused(error))
    }
}

#[pyclass(frozen)]
pub struct X25519Secret(PrivateKey);

impl X25519Secret {
    pub fn shared_secret(&self, ciphertext: &[u8]) -> Option<SharedSecret> {
        exchange(&self.0, ciphertext).ok().map(Into::into)
    }
}

#[pymethods]
impl X25519Secret {
    #[new]
    fn new(secret: &[u8]) -> PyResult<Self> {
        let key = PrivateKey::from_private_key(&X25519, secret).map_err(refused)?;
        Ok(Self(key))
    }

    #[getter]
    pub fn public(&self) -> PyResult<Vec<u8>> {
        public_of(&self.0).map_err(refused)
    }

    fn decapsulate(&self, py: Python, ciphertext: &[u8]) -> PyResult<Vec<u8>> {
        py.detach(|| exchange(&self.0, ciphertext)).map_err(refused)
    }
}
