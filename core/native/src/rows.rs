//! The rows and hourly sums of split batches. `pqcity_server.store.rows` is the reference, with
//! `rollups.add_readings` for the sums. Each table's rows are one flat list, ready to bind.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::types::{PyByteArray, PyList};
use rmp::encode::{self, ByteBuf};

use crate::batch::{SplitBatch, Steps};
use crate::refused;

const IDS_A_BATCH: i64 = 65536;
const TAG_BYTES: usize = 16;
const HOUR: i64 = 3600;
const LARGEST: f64 = 1e100;

macro_rules! push {
    ($py:expr, $values:expr, $($value:expr),+ $(,)?) => {
        $values.extend([$($value.into_bound_py_any($py)?),+])
    };
}

/// Batches that came from one node in one way.
#[derive(FromPyObject)]
pub struct Run {
    node: PyBackedStr,
    node_id: i64,
    identity: PyBackedBytes,
    profile: i64,
    as_message: bool,
    batches: Vec<Py<SplitBatch>>,
}

/// What is the same for every batch. The last three give the id of a row, and make it if need be.
#[derive(FromPyObject)]
pub struct Shared<'py> {
    time: f64,
    elapsed: i64,
    tag_key: PyBackedBytes,
    source_id: Bound<'py, PyAny>,
    series_id: Bound<'py, PyAny>,
    shape_id: Bound<'py, PyAny>,
}

#[pyclass(frozen)]
pub struct Rows {
    #[pyo3(get)]
    batches: Py<PyList>,
    #[pyo3(get)]
    roots: Py<PyList>,
    #[pyo3(get)]
    readings: Py<PyList>,
    /// Of each timed batch: its id, its profile and its steps.
    #[pyo3(get)]
    timed: Vec<(i64, i64, Steps)>,
    /// Of each run: its node and profile, and its frames, readings, payload bytes and wire bytes.
    #[pyo3(get)]
    traffic: Vec<(i64, i64, usize, usize, usize, usize)>,
    #[pyo3(get)]
    sources: BTreeSet<i64>,
    #[pyo3(get)]
    shapes: BTreeSet<i64>,
    /// The series, time and value of each reading that has a time.
    dated: Vec<(i64, f64, Option<f64>)>,
}

/// An hour and a series, its readings, its numbers, their total, low and high, and its last time.
type Sum = (i64, i64, usize, usize, f64, Option<f64>, Option<f64>, f64);

#[pymethods]
impl Rows {
    /// `ids` has one for each batch.
    #[new]
    fn new(py: Python, runs: Vec<Run>, ids: Vec<i64>, shared: Shared) -> PyResult<Self> {
        let (mut batches, mut roots, mut readings) = (Vec::new(), Vec::new(), Vec::new());
        let (mut timed, mut traffic, mut dated) = (Vec::new(), Vec::new(), Vec::new());
        let (mut known, mut ids) = (Known::default(), ids.into_iter());
        let now = shared.time.into_bound_py_any(py)?;
        let elapsed = shared.elapsed.into_bound_py_any(py)?;
        for run in &runs {
            let (mut count, mut payload_bytes, mut wire_bytes) = (0, 0, 0);
            for batch in run.batches.iter().map(Py::get) {
                let id = ids.next().ok_or_else(|| refused("a batch has no id"))?;
                let source = known.source(&shared, run.node_id, &batch.source)?;
                let (framing, records) = (&batch.framing, batch.readings.len());
                // sqlite3 binds a bytearray at once, and bytes only after a search for an adapter.
                let seed = PyByteArray::new(py, &batch.seed);
                let tag = PyByteArray::new(py, tag(&shared, run, id, batch).as_bytes());
                push!(py, batches, id, run.node_id, batch.epoch, batch.sequence);
                push!(py, batches, records, source, seed, &now, &elapsed, tag);
                push!(py, batches, run.profile, records);
                push!(py, batches, batch.payload_bytes, framing.wire_bytes);
                push!(py, roots, id, PyByteArray::new(py, &framing.merkle_root));
                timed.extend(framing.steps.map(|steps| (id, run.profile, steps)));
                count += records;
                payload_bytes += batch.payload_bytes;
                wire_bytes += framing.wire_bytes;
                for (id, reading) in (id * IDS_A_BATCH..).zip(&batch.readings) {
                    let split = &reading.split;
                    let series = known.series(&shared, source, &reading.series)?;
                    let shape = match split.written {
                        Some(_) => known.shape(&shared, source, &split.shape)?,
                        None => 0,
                    };
                    let own_shape = if shape == 0 { &*split.shape } else { "" };
                    push!(py, readings, id, source, series, &split.key);
                    push!(py, readings, split.time, split.value, split.zoneless, shape);
                    push!(py, readings, &split.written, &split.result);
                    push!(py, readings, &split.result_time, own_shape);
                    dated.extend(split.time.map(|time| (series, time, split.value)));
                }
            }
            let (node, profile, frames) = (run.node_id, run.profile, run.batches.len());
            traffic.push((node, profile, frames, count, payload_bytes, wire_bytes));
        }
        Ok(Self {
            batches: PyList::new(py, batches)?.unbind(),
            roots: PyList::new(py, roots)?.unbind(),
            readings: PyList::new(py, readings)?.unbind(),
            timed,
            traffic,
            sources: known.sources.into_values().collect(),
            shapes: known.shapes.into_values().collect(),
            dated,
        })
    }

    /// The rows to add to `hourly`. None if a reading is no later than `expired_until`, since its
    /// hour may count it already.
    fn sums(&self, no_data: HashMap<i64, f64>, expired_until: f64) -> Option<Vec<Sum>> {
        let mut sums = BTreeMap::<_, Sum>::new();
        for &(series, time, value) in &self.dated {
            if time <= expired_until {
                return None;
            }
            let hour = (time.floor() as i64).div_euclid(HOUR) * HOUR;
            let empty = (hour, series, 0, 0, 0.0, None, None, time);
            let (_, _, readings, numbers, total, low, high, last_time) =
                sums.entry((hour, series)).or_insert(empty);
            *readings += 1;
            *last_time = last_time.max(time);
            let counts = |value: &f64| value.abs() < LARGEST && no_data.get(&series) != Some(value);
            if let Some(value) = value.filter(counts) {
                *numbers += 1;
                *total += value;
                *low = Some(low.map_or(value, |low| low.min(value)));
                *high = Some(high.map_or(value, |high| high.max(value)));
            }
        }
        Some(sums.into_values().collect())
    }
}

/// As `Acceptance.tag` makes it.
fn tag(shared: &Shared, run: &Run, id: i64, batch: &SplitBatch) -> blake2b_simd::Hash {
    let mut facts = ByteBuf::with_capacity(160);
    // Writing to memory cannot fail.
    let _ = encode::write_array_len(&mut facts, 2);
    let _ = encode::write_array_len(&mut facts, 6);
    let _ = encode::write_sint(&mut facts, id);
    let _ = encode::write_str(&mut facts, &run.node);
    let _ = encode::write_bin(&mut facts, &batch.framing.merkle_root);
    let _ = encode::write_f64(&mut facts, shared.time);
    let _ = encode::write_sint(&mut facts, shared.elapsed);
    let _ = encode::write_bool(&mut facts, run.as_message);
    let _ = encode::write_bin(&mut facts, &run.identity);
    blake2b_simd::Params::new()
        .hash_length(TAG_BYTES)
        .key(&shared.tag_key)
        .hash(facts.as_slice())
}

/// The ids that Python has given in this call.
#[derive(Default)]
struct Known<'a> {
    sources: BTreeMap<(i64, &'a str), i64>,
    series: BTreeMap<(i64, &'a str), i64>,
    /// By address, since neighbours that have one shape share its text.
    shapes: BTreeMap<(i64, *const u8), i64>,
}

impl<'a> Known<'a> {
    fn source(&mut self, shared: &Shared, node: i64, name: &'a str) -> PyResult<i64> {
        ask_once(&mut self.sources, (node, name), &shared.source_id)
    }

    fn series(&mut self, shared: &Shared, source: i64, name: &'a str) -> PyResult<i64> {
        ask_once(&mut self.series, (source, name), &shared.series_id)
    }

    /// A shape that has no id is asked for again, since it gets one when it repeats.
    fn shape(&mut self, shared: &Shared, source: i64, text: &Arc<str>) -> PyResult<i64> {
        if let Some(&id) = self.shapes.get(&(source, text.as_ptr())) {
            return Ok(id);
        }
        let id = shared.shape_id.call1((source, &**text))?.extract()?;
        if id != 0 {
            self.shapes.insert((source, text.as_ptr()), id);
        }
        Ok(id)
    }
}

fn ask_once<'a>(
    known: &mut BTreeMap<(i64, &'a str), i64>,
    key: (i64, &'a str),
    ask: &Bound<PyAny>,
) -> PyResult<i64> {
    if let Some(&id) = known.get(&key) {
        return Ok(id);
    }
    let id = ask.call1(key)?.extract()?;
    known.insert(key, id);
    Ok(id)
}
