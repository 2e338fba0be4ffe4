//! The keys that other compiled code may use without the GIL. Each is taken from the Python object
//! of a back end that was chosen, so none stands in for another back end.

use pyo3::prelude::*;
use zeroize::Zeroizing;

use crate::falcon::FalconPublic;
use crate::mldsa::MlDsaPublic;
use crate::mlkem::MlKemSecret;
use crate::xwing::XWingSecret;

pub type SharedSecret = Zeroizing<Vec<u8>>;

#[derive(FromPyObject)]
pub enum Verifier {
    MlDsa(Py<MlDsaPublic>),
    Falcon(Py<FalconPublic>),
}

impl Verifier {
    pub fn holds(&self, message: &[u8], signature: &[u8]) -> bool {
        match self {
            Self::MlDsa(key) => key.get().holds(message, signature),
            Self::Falcon(key) => key.get().holds(message, signature),
        }
    }
}

#[derive(FromPyObject)]
pub enum Decapsulator {
    XWing(Py<XWingSecret>),
    MlKem(Py<MlKemSecret>),
}

impl Decapsulator {
    pub fn decapsulate(&self, ciphertext: &[u8]) -> Option<SharedSecret> {
        match self {
            Self::XWing(key) => key.get().shared_secret(ciphertext),
            Self::MlKem(key) => key.get().shared_secret(ciphertext),
        }
    }
}
