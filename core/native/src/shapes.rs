//! Splits the usual observation as `pqcity_core.shapes.split` does, which is the reference.
//!
//! Whatever is in the least unusual gives `None`, and is left to the reference.

use std::sync::Arc;

use memchr::memmem;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyList;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::batch::for_records;
use crate::instant;

pub const MAX_LABEL: usize = 500;
pub const MAX_NESTING: usize = 64;

#[derive(Deserialize)]
struct Usual<'a> {
    #[serde(rename = "@iot.id", borrow)]
    iot_id: Option<&'a RawValue>,
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    #[serde(rename = "phenomenonTime")]
    time: &'a str,
    #[serde(borrow)]
    result: &'a RawValue,
    #[serde(rename = "resultTime")]
    result_time: Option<&'a str>,
}

#[derive(Default)]
pub struct Split<Text> {
    pub key: Text,
    pub time: Option<f64>,
    pub value: Option<f64>,
    pub zoneless: u8,
    pub shape: Arc<str>,
    pub written: Option<Text>,
    pub result: Text,
    pub result_time: Text,
}

/// A split as Python has it.
pub type Columns<Text> = (
    Text,
    Option<f64>,
    Option<f64>,
    u8,
    Text,
    Option<Text>,
    Text,
    Text,
);

impl<Text> Split<Text> {
    pub fn map<Other>(self, mut change: impl FnMut(Text) -> Other) -> Split<Other> {
        Split {
            key: change(self.key),
            time: self.time,
            value: self.value,
            zoneless: self.zoneless,
            shape: self.shape,
            written: self.written.map(&mut change),
            result: change(self.result),
            result_time: change(self.result_time),
        }
    }
}

impl From<Columns<String>> for Split<String> {
    fn from(columns: Columns<String>) -> Self {
        let (key, time, value, zoneless, shape, written, result, result_time) = columns;
        Self {
            key,
            time,
            value,
            zoneless,
            shape: shape.into(),
            written,
            result,
            result_time,
        }
    }
}

impl Split<&str> {
    fn columns(&self) -> Columns<&str> {
        (
            self.key,
            self.time,
            self.value,
            self.zoneless,
            &self.shape,
            self.written,
            self.result,
            self.result_time,
        )
    }
}

#[pyfunction]
pub fn split_usual(py: Python<'_>, bodies: Vec<PyBackedBytes>) -> PyResult<Bound<'_, PyList>> {
    let splits: Vec<_> = for_records(py, bodies.len(), || {
        let mut splitter = Splitter::default();
        bodies.iter().map(|body| splitter.split(body)).collect()
    });
    PyList::new(
        py,
        splits.iter().map(|each| each.as_ref().map(Split::columns)),
    )
}

/// Neighbours mostly share a shape, and then share its text too.
#[derive(Default)]
pub struct Splitter {
    marked: String,
    shape: String,
    last_shape: Arc<str>,
}

impl Splitter {
    pub fn split<'a>(&mut self, body: &'a [u8]) -> Option<Split<&'a str>> {
        let text = std::str::from_utf8(body).ok()?;
        if !text.starts_with('{') || memchr::memchr(b'\\', body).is_some() {
            return None;
        }
        let usual: Usual = serde_json::from_str(text).ok()?;
        let nested = memchr::memchr2_iter(b'{', b'[', &body[1..]).count();
        if nested >= MAX_NESTING || (nested > 0 && may_nest_a_member(text, &usual)) {
            return None;
        }
        let key = match usual.iot_id.or(usual.id) {
            Some(id) => key_of(id.get())?,
            None => label(usual.time)?,
        };
        let result = usual.result.get();
        let (time, value) = (instant::seconds(usual.time)?, value_of(result)?);
        let marks = [
            Some((usual.time, '\x02')),
            Some((result, '\x03')),
            usual.result_time.map(|written| (written, '\x04')),
        ];
        Some(Split {
            key,
            time: Some(time),
            value,
            zoneless: 0,
            shape: self.shape_of(text, marks, key),
            written: Some(shortened(usual.time, key, time)),
            result,
            result_time: usual.result_time.unwrap_or_default(),
        })
    }

    /// Each marked value is a slice of `text`, so its address says where its mark goes.
    fn shape_of(
        &mut self,
        text: &str,
        mut marks: [Option<(&str, char)>; 3],
        key: &str,
    ) -> Arc<str> {
        marks.sort_by_key(|each| each.map(|(value, _)| value.as_ptr()));
        let values = marks.into_iter().flatten().map(|(value, mark)| {
            let at = value.as_ptr() as usize - text.as_ptr() as usize;
            (at, value.len(), mark)
        });
        replace(text, values, &mut self.marked);
        let keys = memmem::find_iter(self.marked.as_bytes(), key);
        let keys = keys.map(|at| (at, key.len(), '\x01'));
        replace(&self.marked, keys, &mut self.shape);
        if *self.last_shape != self.shape {
            self.last_shape = self.shape.as_str().into();
        }
        self.last_shape.clone()
    }
}

/// Each span is a start, a length and the mark that takes its place.
fn replace(text: &str, spans: impl Iterator<Item = (usize, usize, char)>, into: &mut String) {
    into.clear();
    let mut done = 0;
    for (at, length, mark) in spans {
        into.push_str(&text[done..at]);
        into.push(mark);
        done = at + length;
    }
    into.push_str(&text[done..]);
}

/// The reference marks the first member of each name, however deep it lies.
fn may_nest_a_member(text: &str, usual: &Usual) -> bool {
    let count = |name: &str| memmem::find_iter(text.as_bytes(), name).count();
    let own_result_time = usual.result_time.is_some() || count("\"resultTime\":null") > 0;
    count("\"phenomenonTime\"") > 1
        || count("\"result\"") > 1
        || count("\"resultTime\"") > own_result_time.into()
}

pub fn key_of(id: &str) -> Option<&str> {
    match unquoted(id) {
        Some(text) => label(text),
        None => (id.len() <= 18 && is_digits(id)).then_some(id),
    }
}

fn label(text: &str) -> Option<&str> {
    let printable = text.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    (printable && (1..=MAX_LABEL).contains(&text.len())).then_some(text)
}

/// The inner `None` is a result that is no number.
fn value_of(result: &str) -> Option<Option<f64>> {
    let text = unquoted(result).unwrap_or(result);
    let digits = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, "0"));
    match result {
        "null" => Some(None),
        "true" => Some(Some(1.0)),
        "false" => Some(Some(0.0)),
        _ if text != "-0" && whole.len() <= 18 && is_digits(whole) && is_digits(fraction) => {
            text.parse().ok().map(Some)
        }
        _ if result.starts_with('"') && !text.bytes().any(|byte| byte.is_ascii_digit()) => {
            Some(None)
        }
        _ => None,
    }
}

/// As `shorten_time`, for a `time` that was read from `written`.
fn shortened<'a>(written: &'a str, key: &str, time: f64) -> &'a str {
    match written.as_bytes()[19..] {
        _ if written == key => "\x01",
        _ if !(1e9..4e9).contains(&time) => written,
        [b'Z'] => "\x02",
        [b'.', b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', b'Z'] => "\x03",
        _ => written,
    }
}

fn unquoted(json: &str) -> Option<&str> {
    json.strip_prefix('"')?.strip_suffix('"')
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
