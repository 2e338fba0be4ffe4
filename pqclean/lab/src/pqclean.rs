//! PQClean's crates, which pick AVX2 code at run time where they have any.
//!
//! They panic where the C code refuses its input. Only Classic-McEliece-6960119 ever does, over its
//! padding bits, and `pqcity_crypto.backends.checks` refuses those first.

#![allow(deprecated, reason = "Rainbow's crate warns that Rainbow is broken")]

use pqcrypto_traits::{kem, sign};

use crate::{AnyKem, AnySignature, Encapsulate, Pair, Scheme, UseSecret, Verify};

/// Runs on the caller's stack if that has room, and otherwise on a new one. This code keeps several
/// copies of a key on the stack, and McEliece's and Rainbow's reach 2 MB.
fn with_room<T>(public_bytes: usize, operation: impl FnOnce() -> T) -> T {
    /// Keeps the operation's frame out of ours, which is on the caller's stack either way.
    #[inline(never)]
    fn apart<T>(operation: impl FnOnce() -> T) -> T {
        operation()
    }
    let room = (1 << 20) + 16 * public_bytes;
    stacker::maybe_grow(room, room, || apart(operation))
}

macro_rules! load {
    ($key:ty, $bytes:ident) => {
        with_room(public_key_bytes(), || {
            <$key>::from_bytes($bytes).ok().map(Box::new)
        })?
    };
}

macro_rules! generate {
    () => {
        fn generate(&self) -> Option<Pair> {
            with_room(public_key_bytes(), || {
                let (public, secret) = &keypair();
                Some((public.as_bytes().into(), secret.as_bytes().into()))
            })
        }
    };
}

macro_rules! kem {
    ($package:ident::$set:ident) => {{
        use kem::{Ciphertext as _, PublicKey as _, SecretKey as _, SharedSecret as _};
        use $package::$set::*;
        struct Set;
        impl Scheme<Encapsulate> for Set {
            generate!();
            fn with_public(&self, public: &[u8]) -> Option<Encapsulate> {
                let public = load!(PublicKey, public);
                Some(Box::new(move || {
                    let (shared, ciphertext) = encapsulate(&public);
                    Some((shared.as_bytes().into(), ciphertext.as_bytes().into()))
                }))
            }
            fn with_secret(&self, secret: &[u8]) -> Option<UseSecret> {
                let secret = load!(SecretKey, secret);
                Some(Box::new(move |ciphertext| {
                    let ciphertext = Ciphertext::from_bytes(ciphertext).ok()?;
                    Some(decapsulate(&ciphertext, &secret).as_bytes().into())
                }))
            }
        }
        Box::new(Set)
    }};
}

macro_rules! signature {
    ($package:ident::$set:ident) => {{
        use sign::{DetachedSignature as _, PublicKey as _, SecretKey as _};
        use $package::$set::*;
        struct Set;
        impl Scheme<Verify> for Set {
            generate!();
            fn with_public(&self, public: &[u8]) -> Option<Verify> {
                let public = load!(PublicKey, public);
                Some(Box::new(move |message, signature| {
                    let holds = |s| verify_detached_signature(&s, message, &public).is_ok();
                    with_room(public_key_bytes(), || {
                        DetachedSignature::from_bytes(signature).is_ok_and(holds)
                    })
                }))
            }
            fn with_secret(&self, secret: &[u8]) -> Option<UseSecret> {
                let secret = load!(SecretKey, secret);
                Some(Box::new(move |message| {
                    let signature =
                        with_room(public_key_bytes(), || detached_sign(message, &secret));
                    Some(signature.as_bytes().into())
                }))
            }
        }
        Box::new(Set)
    }};
}

pub fn kem(name: &str) -> Option<AnyKem> {
    Some(match name {
        "Classic-McEliece-348864" => kem!(pqcrypto_classicmceliece::mceliece348864),
        "Classic-McEliece-348864f" => kem!(pqcrypto_classicmceliece::mceliece348864f),
        "Classic-McEliece-460896" => kem!(pqcrypto_classicmceliece::mceliece460896),
        "Classic-McEliece-460896f" => kem!(pqcrypto_classicmceliece::mceliece460896f),
        "Classic-McEliece-6688128" => kem!(pqcrypto_classicmceliece::mceliece6688128),
        "Classic-McEliece-6688128f" => kem!(pqcrypto_classicmceliece::mceliece6688128f),
        "Classic-McEliece-6960119" => kem!(pqcrypto_classicmceliece::mceliece6960119),
        "Classic-McEliece-6960119f" => kem!(pqcrypto_classicmceliece::mceliece6960119f),
        "Classic-McEliece-8192128" => kem!(pqcrypto_classicmceliece::mceliece8192128),
        "Classic-McEliece-8192128f" => kem!(pqcrypto_classicmceliece::mceliece8192128f),
        "Kyber512-R3" => kem!(pqcrypto_kyber::kyber512),
        "Kyber768-R3" => kem!(pqcrypto_kyber::kyber768),
        "Kyber1024-R3" => kem!(pqcrypto_kyber::kyber1024),
        "Kyber512-90s-R3" => kem!(pqcrypto_kyber::kyber51290s),
        "Kyber768-90s-R3" => kem!(pqcrypto_kyber::kyber76890s),
        "Kyber1024-90s-R3" => kem!(pqcrypto_kyber::kyber102490s),
        "NTRU-HPS-2048-509" => kem!(pqcrypto_ntru::ntruhps2048509),
        "NTRU-HPS-2048-677" => kem!(pqcrypto_ntru::ntruhps2048677),
        "NTRU-HPS-4096-821" => kem!(pqcrypto_ntru::ntruhps4096821),
        "NTRU-HPS-4096-1229" => kem!(pqcrypto_ntru::ntruhps40961229),
        "NTRU-HRSS-701" => kem!(pqcrypto_ntru::ntruhrss701),
        "NTRU-HRSS-1373" => kem!(pqcrypto_ntru::ntruhrss1373),
        _ => return None,
    })
}

pub fn signature(name: &str) -> Option<AnySignature> {
    Some(match name {
        "Dilithium2-R3" => signature!(pqcrypto_dilithium::dilithium2),
        "Dilithium3-R3" => signature!(pqcrypto_dilithium::dilithium3),
        "Dilithium5-R3" => signature!(pqcrypto_dilithium::dilithium5),
        "Dilithium2-AES-R3" => signature!(pqcrypto_dilithium::dilithium2aes),
        "Dilithium3-AES-R3" => signature!(pqcrypto_dilithium::dilithium3aes),
        "Dilithium5-AES-R3" => signature!(pqcrypto_dilithium::dilithium5aes),
        "Falcon-512" => signature!(pqcrypto_falcon::falcon512),
        "Falcon-1024" => signature!(pqcrypto_falcon::falcon1024),
        "Rainbow-I-Classic" => signature!(pqcrypto_rainbow::rainbowiclassic),
        "Rainbow-I-Circumzenithal" => signature!(pqcrypto_rainbow::rainbowicircumzenithal),
        "Rainbow-I-Compressed" => signature!(pqcrypto_rainbow::rainbowicompressed),
        "Rainbow-III-Classic" => signature!(pqcrypto_rainbow::rainbowiiiclassic),
        "Rainbow-III-Circumzenithal" => signature!(pqcrypto_rainbow::rainbowiiicircumzenithal),
        "Rainbow-III-Compressed" => signature!(pqcrypto_rainbow::rainbowiiicompressed),
        "Rainbow-V-Classic" => signature!(pqcrypto_rainbow::rainbowvclassic),
        "Rainbow-V-Circumzenithal" => signature!(pqcrypto_rainbow::rainbowvcircumzenithal),
        "Rainbow-V-Compressed" => signature!(pqcrypto_rainbow::rainbowvcompressed),
        "SPHINCS+-SHA2-128f" => signature!(pqcrypto_sphincsplus::sphincssha2128fsimple),
        "SPHINCS+-SHA2-128s" => signature!(pqcrypto_sphincsplus::sphincssha2128ssimple),
        "SPHINCS+-SHA2-192f" => signature!(pqcrypto_sphincsplus::sphincssha2192fsimple),
        "SPHINCS+-SHA2-192s" => signature!(pqcrypto_sphincsplus::sphincssha2192ssimple),
        "SPHINCS+-SHA2-256f" => signature!(pqcrypto_sphincsplus::sphincssha2256fsimple),
        "SPHINCS+-SHA2-256s" => signature!(pqcrypto_sphincsplus::sphincssha2256ssimple),
        "SPHINCS+-SHAKE-128f" => signature!(pqcrypto_sphincsplus::sphincsshake128fsimple),
        "SPHINCS+-SHAKE-128s" => signature!(pqcrypto_sphincsplus::sphincsshake128ssimple),
        "SPHINCS+-SHAKE-192f" => signature!(pqcrypto_sphincsplus::sphincsshake192fsimple),
        "SPHINCS+-SHAKE-192s" => signature!(pqcrypto_sphincsplus::sphincsshake192ssimple),
        "SPHINCS+-SHAKE-256f" => signature!(pqcrypto_sphincsplus::sphincsshake256fsimple),
        "SPHINCS+-SHAKE-256s" => signature!(pqcrypto_sphincsplus::sphincsshake256ssimple),
        _ => return None,
    })
}
