//! Seals receipts. `Ticket.seal` and `compact.seal_receipt` are the reference.

use pqcity_crypto::hkdf::hmac_sha256;

const RECEIPT: [u8; 2] = [1, 9];
const COMPACT_RECEIPT: [u8; 2] = [1, 12];
const REFERENCE_BYTES: usize = 6;
const MAC_BYTES: usize = 16;

pub enum Ticket {
    /// With the frame's digest.
    Message([u8; 32], [u8; 32]),
    /// With the frame's counter.
    Compact([u8; 32], u16),
}

/// For one message, or for frames of one channel.
pub fn seal(tickets: &[&Ticket], status: u8) -> Option<Vec<u8>> {
    let (body, mac) = match tickets {
        [Ticket::Message(key, digest)] => {
            let body = [&RECEIPT, &digest[..REFERENCE_BYTES], &[status]].concat();
            let mac = hmac_sha256(key, &[digest, body.as_slice()].concat());
            (body, mac)
        }
        [Ticket::Compact(key, _), ..] => {
            let mut body = [&COMPACT_RECEIPT[..], &[status]].concat();
            for ticket in tickets {
                let Ticket::Compact(_, counter) = ticket else {
                    return None;
                };
                body.extend(counter.to_be_bytes());
            }
            let mac = hmac_sha256(key, &body);
            (body, mac)
        }
        _ => return None,
    };
    Some([&body, &mac.as_ref()[..MAC_BYTES]].concat())
}
