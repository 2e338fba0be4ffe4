//! The compiled core's back ends: ML-KEM, ML-DSA, X25519, HKDF and the ciphers from AWS-LC, Falcon
//! from `fn-dsa`, and HQC from `hqc-kem`. None needs more than its architecture's first instruction
//! set: AVX2 and the extensions of later ARM processors are looked for at run time.
//!
//! Threads may share keys, and every operation with a public or secret key releases the GIL.
//! Whatever a library refuses is a `ValueError`.

pub mod aead;
pub mod falcon;
pub mod hkdf;
pub mod hqc;
pub mod keys;
pub mod mldsa;
pub mod mlkem;
mod seed;
pub mod x25519;
pub mod xwing;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// A public and a secret key, or a shared secret and its ciphertext.
type Pair = (Vec<u8>, Vec<u8>);

pub fn refused(error: impl std::fmt::Display) -> PyErr {
    PyValueError::new_err(error.to_string())
}

// Cargo goes by files' times, so in a shared target folder it could keep another checkout's crates.
// The build sets this to the digest of the sources, and Cargo compiles again when it differs.
const _: Option<&str> = option_env!("PQCITY_SOURCES");
