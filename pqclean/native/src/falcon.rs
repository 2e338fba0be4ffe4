//! Falcon of NIST's third round, with the keys and signatures of PQClean.
//!
//! `fn-dsa` pads each signature with zeros to a fixed length. PQClean writes none, and accepts a
//! signature that is unpadded or padded in full. So does this, except that it cannot check one that
//! is longer than the padded form: `pqcity_crypto.backends.falcon` deals with those.

use std::sync::Mutex;

use fn_dsa::{
    DOMAIN_NONE, FN_DSA_LOGN_512, FN_DSA_LOGN_1024, HASH_ID_ORIGINAL_FALCON, KeyPairGenerator,
    KeyPairGeneratorStandard, SigningKey, SigningKeyStandard, VerifyingKey, VerifyingKeyStandard,
    sign_key_size, signature_size, vrfy_key_size,
};
use pyo3::prelude::*;
use rand_core::OsRng;

use crate::{Pair, refused};

/// The logarithm of the degree.
fn parameters(name: &str) -> PyResult<u32> {
    match name {
        "Falcon-512" => Ok(FN_DSA_LOGN_512),
        "Falcon-1024" => Ok(FN_DSA_LOGN_1024),
        _ => Err(refused("unknown parameter set")),
    }
}

/// The signature as `fn-dsa` takes it. Its compressed form never ends in a zero byte.
fn padded(signature: &[u8], length: usize) -> Option<Vec<u8>> {
    let unpadded = signature.len() < length && *signature.last()? != 0;
    (unpadded || signature.len() == length).then(|| {
        let mut padded = signature.to_vec();
        padded.resize(length, 0);
        padded
    })
}

#[pyclass(frozen)]
pub struct FalconPublic {
    key: VerifyingKeyStandard,
    /// The longest signature that `verify` can accept.
    #[pyo3(get)]
    padded_bytes: usize,
}

impl FalconPublic {
    pub fn holds(&self, message: &[u8], signature: &[u8]) -> bool {
        padded(signature, self.padded_bytes).is_some_and(|signature| {
            self.key
                .verify(&signature, &DOMAIN_NONE, &HASH_ID_ORIGINAL_FALCON, message)
        })
    }
}

#[pymethods]
impl FalconPublic {
    #[new]
    fn new(py: Python, name: &str, public: &[u8]) -> PyResult<Self> {
        let logn = parameters(name)?;
        let key = py.detach(|| VerifyingKeyStandard::decode(public));
        let key = key.filter(|_| public.len() == vrfy_key_size(logn));
        Ok(Self {
            key: key.ok_or_else(|| refused("the public key is malformed"))?,
            padded_bytes: signature_size(logn),
        })
    }

    fn verify(&self, py: Python, message: &[u8], signature: &[u8]) -> bool {
        py.detach(|| self.holds(message, signature))
    }
}

/// The key holds the memory that signing works in, so threads take turns with it.
#[pyclass(frozen)]
pub struct FalconSecret(Box<Mutex<SigningKeyStandard>>);

#[pymethods]
impl FalconSecret {
    #[new]
    fn new(py: Python, name: &str, secret: &[u8]) -> PyResult<Self> {
        let logn = parameters(name)?;
        let key = py.detach(|| {
            let key = SigningKeyStandard::decode(secret)?;
            (key.get_logn() == logn).then(|| Self(Box::new(Mutex::new(key))))
        });
        key.ok_or_else(|| refused("the secret key is malformed"))
    }

    #[staticmethod]
    fn generate(py: Python, name: &str) -> PyResult<Pair> {
        let logn = parameters(name)?;
        let mut public = vec![0; vrfy_key_size(logn)];
        let mut secret = vec![0; sign_key_size(logn)];
        py.detach(|| {
            KeyPairGeneratorStandard::default().keygen(logn, &mut OsRng, &mut secret, &mut public);
        });
        Ok((public, secret))
    }

    fn sign(&self, py: Python, message: &[u8]) -> PyResult<Vec<u8>> {
        py.detach(|| {
            let mut key = self.0.lock().map_err(refused)?;
            let mut signature = vec![0; signature_size(key.get_logn())];
            let id = &HASH_ID_ORIGINAL_FALCON;
            key.sign(&mut OsRng, &DOMAIN_NONE, id, message, &mut signature);
            while signature.last() == Some(&0) {
                signature.pop();
            }
            Ok(signature)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::padded;

    #[test]
    fn a_signature_is_unpadded_or_padded_in_full() {
        assert_eq!(padded(&[7, 1], 4), Some(vec![7, 1, 0, 0]));
        assert_eq!(padded(&[7, 1, 0, 0], 4), Some(vec![7, 1, 0, 0]));
        assert_eq!(padded(&[7, 1, 0], 4), None);
        assert_eq!(padded(&[7, 1, 1, 1, 1], 4), None);
        assert_eq!(padded(&[], 4), None);
    }
}
