//! SQIsign with its round-3 parameters, in the specification's encoding.

use std::marker::PhantomData;

use rand_core::OsRng;
use sqisign_rs::{Level1, Level3, Level5, PublicKey, Signature, SigningKey, SigningLevel};

use crate::{AnySignature, Pair, Scheme, UseSecret, Verify};

struct SqiSign<L>(PhantomData<fn() -> L>);

pub fn signature(name: &str) -> Option<AnySignature> {
    Some(match name {
        "SQIsign-I" => Box::new(SqiSign::<Level1>(PhantomData)),
        "SQIsign-III" => Box::new(SqiSign::<Level3>(PhantomData)),
        "SQIsign-V" => Box::new(SqiSign::<Level5>(PhantomData)),
        _ => return None,
    })
}

impl<L: SigningLevel + 'static> Scheme<Verify> for SqiSign<L>
where
    PublicKey<L>: Send + Sync,
    SigningKey<L>: Send + Sync,
{
    fn generate(&self) -> Option<Pair> {
        let (public, secret) = sqisign_rs::generate::<L>(&mut OsRng);
        Some((public.to_bytes().to_vec(), secret.to_bytes().to_vec()))
    }

    fn with_public(&self, public: &[u8]) -> Option<Verify> {
        let public = PublicKey::<L>::from_bytes(public).ok()?;
        Some(Box::new(move |message, signature| {
            Signature::<L>::from_bytes(signature).is_ok_and(|s| public.verify(message, &s).is_ok())
        }))
    }

    fn with_secret(&self, secret: &[u8]) -> Option<UseSecret> {
        let secret = SigningKey::<L>::from_bytes(secret).ok()?;
        Some(Box::new(move |message| {
            Some(secret.sign(message, &mut OsRng).ok()?.to_bytes().to_vec())
        }))
    }
}
