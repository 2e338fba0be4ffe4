//! The node's steps for a page of observations. The references are `Reader.read` in
//! `pqcity_node.inputs.sensorthings.entities`, and `_digest` in `pqcity_node.outbox.seen`.

use blake2b_simd::Params;
use blake2b_simd::many::{HashManyJob, hash_many};
use memchr::memmem;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyList;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::batch::for_records;
use crate::instant;
use crate::shapes::{MAX_NESTING, key_of};

const DIGEST_BYTES: usize = 12;
const JSON_SPACE: [char; 4] = [' ', '\t', '\n', '\r'];

#[derive(Deserialize)]
struct Probe<'a> {
    #[serde(rename = "result", borrow)]
    _result: &'a RawValue,
    #[serde(rename = "@iot.id", borrow)]
    id: &'a RawValue,
    #[serde(rename = "id", borrow)]
    plain_id: Option<&'a RawValue>,
    #[serde(rename = "phenomenonTime")]
    time: &'a str,
    #[serde(rename = "Datastream", borrow)]
    datastream: Option<&'a RawValue>,
    #[serde(rename = "Datastream@iot.navigationLink", default)]
    link: &'a str,
}

/// Its text, whether that has white space, its id and time, its expanded Datastream, and the link
/// to its Datastream if that ends in an id.
type Observation<'a> = (&'a [u8], bool, &'a str, f64, Option<&'a [u8]>, &'a str);

/// The elements of a JSON array, or None unless each of them is a usual observation.
#[pyfunction]
pub fn usual_observations<'py>(
    py: Python<'py>,
    array: &[u8],
) -> PyResult<Option<Bound<'py, PyList>>> {
    let found = py.detach(|| {
        let is_odd = |text: &str| memmem::find(array, text.as_bytes()).is_some();
        if is_odd("\\") || is_odd("\"MultiDatastream\"") {
            return None;
        }
        observations(std::str::from_utf8(array).ok()?)
    });
    found.map(|found| PyList::new(py, found)).transpose()
}

/// Parses each element once, which also finds its end.
fn observations(array: &str) -> Option<Vec<Observation<'_>>> {
    let (mut rest, mut found) = (array.strip_prefix('[')?, Vec::new());
    loop {
        rest = rest.trim_start_matches(JSON_SPACE);
        let mut values = serde_json::Deserializer::from_str(rest).into_iter();
        let probe = values.next()?.ok()?;
        let (text, after) = rest.split_at(values.byte_offset());
        found.push(observation(text, probe)?);
        match after.trim_start_matches(JSON_SPACE) {
            "]" => return Some(found),
            more => rest = more.strip_prefix(',')?,
        }
    }
}

fn observation<'a>(text: &'a str, probe: Probe<'a>) -> Option<Observation<'a>> {
    let body = text.as_bytes();
    if !text.starts_with('{') || memchr::memchr2_iter(b'{', b'[', body).count() > MAX_NESTING {
        return None;
    }
    let id = key_of(probe.id.get()).filter(|&id| id != "0" && probe.plain_id.is_none())?;
    let has_space = body.iter().fold(false, |any, &byte| any | (byte <= b' '));
    let datastream = probe.datastream.map(|each| each.get().as_bytes());
    let link = Some(probe.link).filter(|link| link.ends_with(')'));
    let time = instant::seconds(probe.time)?;
    Some((body, has_space, id, time, datastream, link.unwrap_or("")))
}

#[pyfunction]
pub fn body_digests(py: Python, bodies: Vec<PyBackedBytes>) -> Vec<[u8; DIGEST_BYTES]> {
    for_records(py, bodies.len(), || {
        let params = Params::new();
        let job = |body| HashManyJob::new(&params, body);
        let mut jobs: Vec<_> = bodies.iter().map(|body| job(&body[..])).collect();
        hash_many(jobs.iter_mut()); // several at once, in the processor's vector lanes
        let hashes = jobs.iter().map(HashManyJob::to_hash);
        let digests = hashes.map(|hash| std::array::from_fn(|at| hash.as_array()[at]));
        digests.collect()
    })
}
