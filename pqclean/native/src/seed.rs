//! Expands an ML-KEM seed. `aws-lc-rs` loads only expanded keys, but the C library beneath it reads
//! a seed in PKCS #8. This is the only unsafe code in this crate.

use std::mem::MaybeUninit;

use aws_lc_sys as lc;
use zeroize::Zeroizing;

const LARGEST_KEY: usize = 3168;

/// The public key and the expanded secret key. `arc` ends the parameter set's object identifier.
pub fn expand(arc: u8, seed: &[u8; 64]) -> Option<(Vec<u8>, Zeroizing<Vec<u8>>)> {
    #[rustfmt::skip]
    let header = [
        0x30, 84, 0x02, 1, 0, // PrivateKeyInfo, version 0
        0x30, 11, 0x06, 9, 0x60, 0x86, 0x48, 1, 101, 3, 4, 4, arc, // 2.16.840.1.101.3.4.4.arc
        0x04, 66, 0x80, 64, // the "seed" choice of RFC 9935
    ];
    let der = Zeroizing::new([&header[..], seed].concat());
    let (mut public, mut public_len) = (vec![0; LARGEST_KEY], LARGEST_KEY);
    let (mut secret, mut secret_len) = (Zeroizing::new(vec![0; LARGEST_KEY]), LARGEST_KEY);
    let mut reader = MaybeUninit::uninit();
    aws_lc_rs::init();
    // SAFETY: `der` outlives `reader`, which CBS_init fills. Each buffer goes with its true length.
    // `key` is used only if it is not null, and is freed once (freeing null does nothing).
    let expanded = unsafe {
        lc::CBS_init(reader.as_mut_ptr(), der.as_ptr(), der.len());
        let key = lc::EVP_parse_private_key(reader.as_mut_ptr());
        let expanded = !key.is_null()
            && lc::EVP_PKEY_get_raw_public_key(key, public.as_mut_ptr(), &mut public_len) == 1
            && lc::EVP_PKEY_get_raw_private_key(key, secret.as_mut_ptr(), &mut secret_len) == 1;
        lc::EVP_PKEY_free(key);
        expanded
    };
    public.truncate(public_len);
    secret.truncate(secret_len);
    expanded.then_some((public, secret))
}
