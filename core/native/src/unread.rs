//! Reads MessagePack, and takes no more than the reference's types do.

use num_traits::FromPrimitive;
use rmp::decode::{read_array_len, read_bin_len, read_int, read_str_len};

use crate::shapes::MAX_LABEL;

pub const MAX_COUNT: u64 = 1 << 53;
const MAX_WORD: usize = 100;

/// After a None, what is left is of no use.
pub struct Unread<'a>(pub &'a [u8]);

impl<'a> Unread<'a> {
    pub fn take(&mut self, length: u32) -> Option<&'a [u8]> {
        let (taken, rest) = self.0.split_at_checked(length.try_into().ok()?)?;
        self.0 = rest;
        Some(taken)
    }

    pub fn array(&mut self) -> Option<u32> {
        read_array_len(&mut self.0).ok()
    }

    pub fn array_of(&mut self, length: u32) -> Option<()> {
        (self.array()? == length).then_some(())
    }

    pub fn number<T: FromPrimitive>(&mut self) -> Option<T> {
        read_int(&mut self.0).ok()
    }

    pub fn count(&mut self) -> Option<u64> {
        self.number().filter(|&count| count <= MAX_COUNT)
    }

    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = read_bin_len(&mut self.0).ok()?;
        self.take(length)
    }

    pub fn label(&mut self) -> Option<&'a str> {
        let length = read_str_len(&mut self.0).ok()?;
        let text = std::str::from_utf8(self.take(length)?).ok()?;
        (text.len() <= MAX_LABEL && !text.contains('\0')).then_some(text)
    }

    pub fn word(&mut self) -> Option<&'a str> {
        let is_printable = |byte| (b' '..=b'~').contains(&byte);
        self.label()
            .filter(|text| text.len() <= MAX_WORD && text.bytes().all(is_printable))
    }

    pub fn end(&self) -> Option<()> {
        self.0.is_empty().then_some(())
    }
}
