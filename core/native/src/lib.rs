//! The extension module `pqcity_compiled`: the steps that run for every reading, and the back ends
//! of `pqclean/native`. Each step has a reference in Python, and must give what that gives.

mod batch;
mod channel;
mod group;
mod instant;
mod merkle;
mod message;
mod pages;
mod receipt;
mod rows;
mod run;
mod shapes;
mod split;
mod sums;
mod unread;

use pqcity_crypto::refused;
use pyo3::prelude::*;

#[pymodule]
mod pqcity_compiled {
    #[pymodule_export]
    use crate::{
        group::open_group,
        merkle::merkle_root,
        pages::{body_digests, usual_observations},
        rows::Rows,
        run::{SplitBatches, split_batch},
        shapes::split_usual,
    };

    #[pymodule_export]
    use pqcity_crypto::{
        aead::Aead,
        falcon::{FalconPublic, FalconSecret},
        hkdf::hkdf_sha512,
        hqc::{HqcPublic, HqcSecret},
        mldsa::{MlDsaPublic, MlDsaSecret},
        mlkem::{MlKemPublic, MlKemSecret},
        x25519::{X25519Public, X25519Secret},
        xwing::XWingSecret,
    };
}
