//! ML-KEM, ML-DSA and X25519 from AWS-LC, which picks AVX2 or NEON code at run time.
//!
//! Keys are immutable, so threads may share them, and every operation releases the GIL. Whatever
//! AWS-LC refuses is a `ValueError`.
//!
//! It also has faster forms of the two steps that the server runs for every reading.

mod merkle;
mod mldsa;
mod mlkem;
mod seed;
mod shapes;
mod x25519;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

fn refused(error: impl std::fmt::Display) -> PyErr {
    PyValueError::new_err(error.to_string())
}

#[pymodule]
mod pqcity_native {
    #[pymodule_export]
    use crate::{
        merkle::merkle_root,
        mldsa::{MlDsaPublic, MlDsaSecret},
        mlkem::{MlKemPublic, MlKemSecret},
        shapes::split_usual,
        x25519::{X25519Public, X25519Secret},
    };
}
