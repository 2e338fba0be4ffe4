//! RustCrypto's HQC, to the specification of August 2025.

use std::marker::PhantomData;

use hqc_kem::{Ciphertext, DecapsulationKey, EncapsulationKey, HqcKem, HqcParams};
use rand::rand_core::UnwrapErr;
use rand::rngs::SysRng;

use crate::{AnyKem, Encapsulate, Pair, Scheme, UseSecret};

struct Hqc<P>(PhantomData<P>);

pub fn kem(name: &str) -> Option<AnyKem> {
    Some(match name {
        "HQC-1" => Box::new(Hqc::<hqc_kem::Hqc128Params>(PhantomData)),
        "HQC-3" => Box::new(Hqc::<hqc_kem::Hqc192Params>(PhantomData)),
        "HQC-5" => Box::new(Hqc::<hqc_kem::Hqc256Params>(PhantomData)),
        _ => return None,
    })
}

impl<P: HqcParams + Send + Sync + 'static> Scheme<Encapsulate> for Hqc<P>
where
    EncapsulationKey<P>: Send + Sync,
    DecapsulationKey<P>: Send + Sync,
{
    fn generate(&self) -> Option<Pair> {
        let (public, secret) = HqcKem::<P>::generate_key(&mut UnwrapErr(SysRng));
        Some((public.as_ref().into(), secret.as_ref().into()))
    }

    fn with_public(&self, public: &[u8]) -> Option<Encapsulate> {
        let public = EncapsulationKey::<P>::try_from(public).ok()?;
        Some(Box::new(move || {
            let (ciphertext, shared) = public.encapsulate(&mut UnwrapErr(SysRng));
            Some((shared.as_ref().into(), ciphertext.as_ref().into()))
        }))
    }

    fn with_secret(&self, secret: &[u8]) -> Option<UseSecret> {
        let secret = DecapsulationKey::<P>::try_from(secret).ok()?;
        Some(Box::new(move |ciphertext| {
            let ciphertext = Ciphertext::try_from(ciphertext).ok()?;
            Some(secret.decapsulate(&ciphertext).as_ref().into())
        }))
    }
}
