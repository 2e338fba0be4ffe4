//! liboqs, which picks vectorised code at run time where it has any.

use std::sync::Arc;

use oqs::kem::{self, Kem};
use oqs::sig::{self, Sig};

use crate::{AnyKem, AnySignature, Encapsulate, Pair, Scheme, UseSecret, Verify};

pub fn kem(name: &str) -> Option<AnyKem> {
    use kem::Algorithm::*;
    let algorithm = match name {
        "BIKE-L1" => BikeL1,
        "BIKE-L3" => BikeL3,
        "BIKE-L5" => BikeL5,
        "FrodoKEM-640-AES" => FrodoKem640Aes,
        "FrodoKEM-640-SHAKE" => FrodoKem640Shake,
        "FrodoKEM-976-AES" => FrodoKem976Aes,
        "FrodoKEM-976-SHAKE" => FrodoKem976Shake,
        "FrodoKEM-1344-AES" => FrodoKem1344Aes,
        "FrodoKEM-1344-SHAKE" => FrodoKem1344Shake,
        "Kyber512-R3" => Kyber512,
        "Kyber768-R3" => Kyber768,
        "Kyber1024-R3" => Kyber1024,
        "sntrup761" => NtruPrimeSntrup761,
        _ => return None,
    };
    oqs::init();
    Some(Box::new(Arc::new(Kem::new(algorithm).ok()?)))
}

pub fn signature(name: &str) -> Option<AnySignature> {
    use sig::Algorithm::*;
    let algorithm = match name {
        "Dilithium2-R3" => Dilithium2,
        "Dilithium3-R3" => Dilithium3,
        "Dilithium5-R3" => Dilithium5,
        _ => return None,
    };
    oqs::init();
    Some(Box::new(Arc::new(Sig::new(algorithm).ok()?)))
}

impl Scheme<Encapsulate> for Arc<Kem> {
    fn generate(&self) -> Option<Pair> {
        let (public, secret) = self.keypair().ok()?;
        Some((public.into_vec(), secret.into_vec()))
    }

    fn with_public(&self, public: &[u8]) -> Option<Encapsulate> {
        let (kem, public) = (self.clone(), self.public_key_from_bytes(public)?.to_owned());
        Some(Box::new(move || {
            let (ciphertext, shared) = kem.encapsulate(&public).ok()?;
            Some((shared.into_vec(), ciphertext.into_vec()))
        }))
    }

    fn with_secret(&self, secret: &[u8]) -> Option<UseSecret> {
        let (kem, secret) = (self.clone(), self.secret_key_from_bytes(secret)?.to_owned());
        Some(Box::new(move |ciphertext| {
            let ciphertext = kem.ciphertext_from_bytes(ciphertext)?;
            Some(kem.decapsulate(&secret, ciphertext).ok()?.into_vec())
        }))
    }
}

impl Scheme<Verify> for Arc<Sig> {
    fn generate(&self) -> Option<Pair> {
        let (public, secret) = self.keypair().ok()?;
        Some((public.into_vec(), secret.into_vec()))
    }

    fn with_public(&self, public: &[u8]) -> Option<Verify> {
        let (sig, public) = (self.clone(), self.public_key_from_bytes(public)?.to_owned());
        Some(Box::new(move |message, signature| {
            sig.signature_from_bytes(signature)
                .is_some_and(|signature| sig.verify(message, signature, &public).is_ok())
        }))
    }

    fn with_secret(&self, secret: &[u8]) -> Option<UseSecret> {
        let (sig, secret) = (self.clone(), self.secret_key_from_bytes(secret)?.to_owned());
        Some(Box::new(move |message| {
            Some(sig.sign(message, &secret).ok()?.into_vec())
        }))
    }
}
