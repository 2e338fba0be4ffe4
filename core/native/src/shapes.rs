//! Splits the usual observation as `pqcity_core.shapes.split` does, which is the reference.
//!
//! Whatever is in the least unusual gives `None`, and is left to the reference.

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyList, PyString};
use serde::Deserialize;
use serde_json::value::RawValue;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

const MAX_NESTING: usize = 64;
const MAX_LABEL: usize = 500;
const BODIES_WITHOUT_GIL: usize = 16;

#[derive(Deserialize)]
struct Usual<'a> {
    #[serde(rename = "@iot.id", borrow)]
    id: &'a RawValue,
    #[serde(rename = "phenomenonTime")]
    time: &'a str,
    #[serde(borrow)]
    result: &'a RawValue,
    #[serde(rename = "resultTime")]
    result_time: Option<&'a str>,
}

struct Split<'a> {
    key: &'a str,
    time: f64,
    value: Option<f64>,
    shape: String,
    written: [&'a str; 3], // the time, the result and the result's time
}

#[pyfunction]
pub fn split_usual(py: Python<'_>, bodies: Vec<PyBackedBytes>) -> PyResult<Bound<'_, PyList>> {
    let split_all = || bodies.iter().map(|body| split(body)).collect::<Vec<_>>();
    let splits = match bodies.len() {
        ..BODIES_WITHOUT_GIL => split_all(),
        _ => py.detach(split_all),
    };
    // Neighbours mostly share a shape. As one object, Python hashes it once.
    let mut last: Option<(&str, Bound<'_, PyString>)> = None;
    let rows = splits.iter().map(|each| {
        each.as_ref().map(|each| {
            let shape = match &last {
                Some((text, shape)) if *text == each.shape => shape.clone(),
                _ => last
                    .insert((&each.shape, PyString::new(py, &each.shape)))
                    .1
                    .clone(),
            };
            let [time, result, result_time] = each.written;
            (
                each.key,
                each.time,
                each.value,
                0,
                shape,
                time,
                result,
                result_time,
            )
        })
    });
    PyList::new(py, rows)
}

fn split(body: &[u8]) -> Option<Split<'_>> {
    let plain = body.iter().fold(true, |all, &byte| {
        all & (b'\t'..=b'~').contains(&byte) & (byte != b'\\')
    });
    let brackets = body
        .iter()
        .filter(|&&byte| byte == b'{' || byte == b'[')
        .count();
    if !plain || brackets > MAX_NESTING || !body.starts_with(b"{") {
        return None;
    }
    let text = std::str::from_utf8(body).ok()?;
    let usual: Usual = serde_json::from_str(text).ok()?;
    let key = key_of(usual.id.get())?;
    let (time, value) = (seconds_of(usual.time)?, value_of(usual.result.get())?);
    let result = usual.result.get();
    let marked = [
        Some((usual.time, '\x02')),
        Some((result, '\x03')),
        usual.result_time.map(|written| (written, '\x04')),
    ];
    let shape = shape_of(text, marked).replace(key, "\x01");
    let written = [usual.time, result, usual.result_time.unwrap_or("")];
    Some(Split {
        key,
        time,
        value,
        shape,
        written,
    })
}

fn key_of(id: &str) -> Option<&str> {
    match unquoted(id) {
        Some(text) => (1..=MAX_LABEL).contains(&text.len()).then_some(text),
        None => (id.len() <= 18 && is_digits(id)).then_some(id),
    }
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
        _ => None,
    }
}

/// An instant with a zone, to the microsecond at most, while an `f64` holds that exactly.
fn seconds_of(written: &str) -> Option<f64> {
    let moment = OffsetDateTime::parse(written, &Rfc3339).ok()?;
    let nanoseconds = moment.unix_timestamp_nanos();
    let ordinary = written.as_bytes()[10] == b'T' && &written[17..19] != "60";
    let exact = nanoseconds % 1000 == 0 && (0..1000 << 53).contains(&nanoseconds);
    (ordinary && exact).then(|| (nanoseconds / 1000) as f64 / 1e6)
}

/// Each value is a slice of `text`, so its address says where its mark goes.
fn shape_of(text: &str, mut marked: [Option<(&str, char)>; 3]) -> String {
    marked.sort_by_key(|each| each.map(|(value, _)| value.as_ptr()));
    let (mut shape, mut done) = (String::with_capacity(text.len()), 0);
    for (value, mark) in marked.into_iter().flatten() {
        let at = value.as_ptr() as usize - text.as_ptr() as usize;
        shape.push_str(&text[done..at]);
        shape.push(mark);
        done = at + value.len();
    }
    shape + &text[done..]
}

fn unquoted(json: &str) -> Option<&str> {
    json.strip_prefix('"')?.strip_suffix('"')
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
