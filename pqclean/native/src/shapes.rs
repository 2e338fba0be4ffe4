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
}

struct Split<'a> {
    key: &'a str,
    time: f64,
    value: Option<f64>,
    shape: String,
    written: [String; 3], // the time, the result and the result's time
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
            let [time, result, result_time] = &each.written;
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
        all & (b' '..=b'~').contains(&byte) & (byte != b'\\')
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
    let mut shape = text.to_owned();
    let time_text = take(&mut shape, "\"phenomenonTime\":\"", "\x02");
    let result_time = take(&mut shape, "\"resultTime\":\"", "\x04");
    let result = take_result(&mut shape);
    let (shape, written) = (shape.replace(key, "\x01"), [time_text, result, result_time]);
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

/// Replaces a member whose value is a string by `mark`, and returns that string.
fn take(shape: &mut String, start: &str, mark: &str) -> String {
    let Some(at) = shape.find(start) else {
        return String::new();
    };
    let from = at + start.len();
    let Some(length) = shape[from..].find('"') else {
        return String::new();
    };
    cut(shape, at..from + length + 1, from..from + length, mark)
}

fn take_result(shape: &mut String) -> String {
    let start = "\"result\":";
    let Some(at) = shape.find(start) else {
        return String::new();
    };
    let from = at + start.len();
    let end = shape[from..]
        .find(',')
        .map_or(shape.len(), |length| from + length);
    cut(shape, at..end, from..end, "\x03")
}

type Span = std::ops::Range<usize>;

fn cut(shape: &mut String, member: Span, value: Span, mark: &str) -> String {
    if shape[value.clone()].bytes().any(|byte| byte < b' ') {
        return String::new(); // it holds a mark already
    }
    let text = shape[value].to_owned();
    shape.replace_range(member, mark);
    text
}

fn unquoted(json: &str) -> Option<&str> {
    json.strip_prefix('"')?.strip_suffix('"')
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
