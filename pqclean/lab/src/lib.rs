//! Algorithms for study and benchmarks. Much of this code is retired, and some of it is broken.
//!
//! Each library gives its schemes by the names in pqcity's table. Every operation releases the GIL,
//! and a key or ciphertext that a library refuses is a `ValueError`.

mod liboqs;
mod pqc_kyber;
mod pqclean;
mod sqisign;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// A public and a secret key, or a shared secret and its ciphertext.
type Pair = (Vec<u8>, Vec<u8>);

type Encapsulate = Box<dyn Fn() -> Option<Pair> + Send + Sync>;
/// Decapsulates a ciphertext, or signs a message.
type UseSecret = Box<dyn Fn(&[u8]) -> Option<Vec<u8>> + Send + Sync>;
type Verify = Box<dyn Fn(&[u8], &[u8]) -> bool + Send + Sync>;

/// Loading a key is apart from using it, so that no operation pays for copying a megabyte.
trait Scheme<UsePublic>: Send + Sync {
    fn generate(&self) -> Option<Pair>;
    fn with_public(&self, public: &[u8]) -> Option<UsePublic>;
    fn with_secret(&self, secret: &[u8]) -> Option<UseSecret>;
}

type AnyKem = Box<dyn Scheme<Encapsulate>>;
type AnySignature = Box<dyn Scheme<Verify>>;

fn run<T: Send>(py: Python, operation: impl FnOnce() -> Option<T> + Send) -> PyResult<T> {
    let result = py.detach(operation);
    result.ok_or_else(|| PyValueError::new_err("the library refused its input"))
}

fn unknown(library: &str, name: &str) -> PyErr {
    PyValueError::new_err(format!("{library} has no {name}"))
}

#[pyclass(frozen)]
struct Kem(AnyKem);

#[pymethods]
impl Kem {
    #[new]
    fn new(library: &str, name: &str) -> PyResult<Self> {
        let scheme = match library {
            "liboqs" => liboqs::kem(name),
            "pqclean-rs" => pqclean::kem(name),
            "pqc-kyber" => pqc_kyber::kem(name),
            _ => None,
        };
        scheme.map(Self).ok_or_else(|| unknown(library, name))
    }

    fn generate(&self, py: Python) -> PyResult<Pair> {
        run(py, || self.0.generate())
    }

    fn with_public(&self, py: Python, public: &[u8]) -> PyResult<Encapsulator> {
        run(py, || self.0.with_public(public).map(Encapsulator))
    }

    fn with_secret(&self, py: Python, secret: &[u8]) -> PyResult<SecretKey> {
        run(py, || self.0.with_secret(secret).map(SecretKey))
    }
}

#[pyclass(frozen)]
struct Signature(AnySignature);

#[pymethods]
impl Signature {
    #[new]
    fn new(library: &str, name: &str) -> PyResult<Self> {
        let scheme = match library {
            "liboqs" => liboqs::signature(name),
            "pqclean-rs" => pqclean::signature(name),
            "sqisign-rs" => sqisign::signature(name),
            _ => None,
        };
        scheme.map(Self).ok_or_else(|| unknown(library, name))
    }

    fn generate(&self, py: Python) -> PyResult<Pair> {
        run(py, || self.0.generate())
    }

    fn with_public(&self, py: Python, public: &[u8]) -> PyResult<Verifier> {
        run(py, || self.0.with_public(public).map(Verifier))
    }

    fn with_secret(&self, py: Python, secret: &[u8]) -> PyResult<SecretKey> {
        run(py, || self.0.with_secret(secret).map(SecretKey))
    }
}

#[pyclass(frozen)]
struct Encapsulator(Encapsulate);

#[pymethods]
impl Encapsulator {
    fn __call__(&self, py: Python) -> PyResult<Pair> {
        run(py, &self.0)
    }
}

#[pyclass(frozen)]
struct SecretKey(UseSecret);

#[pymethods]
impl SecretKey {
    fn __call__(&self, py: Python, input: &[u8]) -> PyResult<Vec<u8>> {
        run(py, || self.0(input))
    }
}

#[pyclass(frozen)]
struct Verifier(Verify);

#[pymethods]
impl Verifier {
    fn __call__(&self, py: Python, message: &[u8], signature: &[u8]) -> bool {
        py.detach(|| self.0(message, signature))
    }
}

#[pymodule]
mod pqcity_lab {
    #[pymodule_export]
    use super::{Kem, Signature};
}
