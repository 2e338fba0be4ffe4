//! RustCrypto's HQC, to the specification of August 2025.

use hqc_kem::{
    Ciphertext, DecapsulationKey, EncapsulationKey, Hqc128Params, Hqc192Params, Hqc256Params,
    HqcKem, HqcParams,
};
use pyo3::prelude::*;
use rand::rand_core::UnwrapErr;
use rand::rngs::SysRng;

use crate::{Pair, refused};

type Encapsulate = Box<dyn Fn() -> Pair + Send + Sync>;
type Decapsulate = Box<dyn Fn(&[u8]) -> PyResult<Vec<u8>> + Send + Sync>;

/// One parameter set's operations, without the library's types.
struct Parameters {
    generate: fn() -> Pair,
    with_public: fn(&[u8]) -> PyResult<Encapsulate>,
    with_secret: fn(&[u8]) -> PyResult<Decapsulate>,
}

fn parameters(name: &str) -> PyResult<Parameters> {
    match name {
        "HQC-1" => Ok(parameters_of::<Hqc128Params>()),
        "HQC-3" => Ok(parameters_of::<Hqc192Params>()),
        "HQC-5" => Ok(parameters_of::<Hqc256Params>()),
        _ => Err(refused("unknown parameter set")),
    }
}

fn parameters_of<P: HqcParams + 'static>() -> Parameters
where
    EncapsulationKey<P>: Send + Sync,
    DecapsulationKey<P>: Send + Sync,
{
    Parameters {
        generate: || {
            let (public, secret) = HqcKem::<P>::generate_key(&mut UnwrapErr(SysRng));
            (public.as_ref().into(), secret.as_ref().into())
        },
        with_public: |public| {
            let public = EncapsulationKey::<P>::try_from(public).map_err(refused)?;
            Ok(Box::new(move || {
                let (ciphertext, shared) = public.encapsulate(&mut UnwrapErr(SysRng));
                (shared.as_ref().into(), ciphertext.as_ref().into())
            }))
        },
        with_secret: |secret| {
            let secret = DecapsulationKey::<P>::try_from(secret).map_err(refused)?;
            Ok(Box::new(move |ciphertext| {
                let ciphertext = Ciphertext::try_from(ciphertext).map_err(refused)?;
                Ok(secret.decapsulate(&ciphertext).as_ref().into())
            }))
        },
    }
}

#[pyclass(frozen)]
pub struct HqcPublic(Encapsulate);

#[pymethods]
impl HqcPublic {
    #[new]
    fn new(name: &str, public: &[u8]) -> PyResult<Self> {
        (parameters(name)?.with_public)(public).map(Self)
    }

    /// The shared secret and the ciphertext.
    fn encapsulate(&self, py: Python) -> Pair {
        py.detach(&self.0)
    }
}

#[pyclass(frozen)]
pub struct HqcSecret(Decapsulate);

#[pymethods]
impl HqcSecret {
    #[new]
    fn new(name: &str, secret: &[u8]) -> PyResult<Self> {
        (parameters(name)?.with_secret)(secret).map(Self)
    }

    #[staticmethod]
    fn generate(py: Python, name: &str) -> PyResult<Pair> {
        Ok(py.detach(parameters(name)?.generate))
    }

    fn decapsulate(&self, py: Python, ciphertext: &[u8]) -> PyResult<Vec<u8>> {
        py.detach(|| self.0(ciphertext))
    }
}
