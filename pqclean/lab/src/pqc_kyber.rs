//! The pure-Rust Kyber. Its level is fixed when it is compiled, so a build holds only one.

use rand_core::OsRng;

use crate::{AnyKem, Encapsulate, Pair, Scheme, UseSecret};

struct Kyber768;

pub fn kem(name: &str) -> Option<AnyKem> {
    (name == "Kyber768-R3").then(|| Box::new(Kyber768) as _)
}

impl Scheme<Encapsulate> for Kyber768 {
    fn generate(&self) -> Option<Pair> {
        let keys = pqc_kyber::keypair(&mut OsRng).ok()?;
        Some((keys.public.into(), keys.secret.into()))
    }

    fn with_public(&self, public: &[u8]) -> Option<Encapsulate> {
        let public = pqc_kyber::PublicKey::try_from(public).ok()?;
        Some(Box::new(move || {
            let (ciphertext, shared) = pqc_kyber::encapsulate(&public, &mut OsRng).ok()?;
            Some((shared.into(), ciphertext.into()))
        }))
    }

    fn with_secret(&self, secret: &[u8]) -> Option<UseSecret> {
        let secret = pqc_kyber::SecretKey::try_from(secret).ok()?;
        Some(Box::new(move |ciphertext| {
            Some(pqc_kyber::decapsulate(ciphertext, &secret).ok()?.into())
        }))
    }
}
