//! ML-DSA (FIPS 204): pure, hedged, with an empty context.

use aws_lc_rs::signature::{self, KeyPair, ParsedPublicKey, PqdsaKeyPair, PqdsaSigningAlgorithm};
use pyo3::prelude::*;

use crate::refused;

fn parameters(name: &str) -> PyResult<&'static PqdsaSigningAlgorithm> {
    match name {
        "ML-DSA-44" => Ok(&signature::ML_DSA_44_SIGNING),
        "ML-DSA-65" => Ok(&signature::ML_DSA_65_SIGNING),
        "ML-DSA-87" => Ok(&signature::ML_DSA_87_SIGNING),
        _ => Err(refused("unknown parameter set")),
    }
}

#[pyclass(frozen)]
pub struct MlDsaPublic(ParsedPublicKey);

impl MlDsaPublic {
    pub fn holds(&self, message: &[u8], signature: &[u8]) -> bool {
        self.0.verify_sig(message, signature).is_ok()
    }
}

#[pymethods]
impl MlDsaPublic {
    #[new]
    fn new(name: &str, public: &[u8]) -> PyResult<Self> {
        let key = ParsedPublicKey::new(parameters(name)?.verification_algorithm(), public);
        Ok(Self(key.map_err(refused)?))
    }

    fn verify(&self, py: Python, message: &[u8], signature: &[u8]) -> bool {
        py.detach(|| self.holds(message, signature))
    }
}

#[pyclass(frozen)]
pub struct MlDsaSecret(PqdsaKeyPair);

#[pymethods]
impl MlDsaSecret {
    #[new]
    fn new(py: Python, name: &str, seed: &[u8]) -> PyResult<Self> {
        let algorithm = parameters(name)?;
        let pair = py.detach(|| PqdsaKeyPair::from_seed(algorithm, seed));
        Ok(Self(pair.map_err(refused)?))
    }

    #[getter]
    fn public(&self) -> &[u8] {
        self.0.public_key().as_ref()
    }

    fn sign(&self, py: Python, message: &[u8]) -> PyResult<Vec<u8>> {
        let mut signature = vec![0; self.0.algorithm().signature_len()];
        let signed = py.detach(|| self.0.sign(message, &mut signature));
        signed.map(|_| signature).map_err(refused)
    }
}
