//! ML-KEM, ML-DSA and X25519 from AWS-LC, which picks AVX2 or NEON code at run time.
//!
//! Keys are immutable, so threads may share them, and every operation releases the GIL. Whatever
//! AWS-LC refuses is a `ValueError`.

mod mldsa;
mod mlkem;
mod seed;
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
        mldsa::{MlDsaPublic, MlDsaSecret},
        mlkem::{MlKemPublic, MlKemSecret},
        x25519::{X25519Public, X25519Secret},
    };
}
