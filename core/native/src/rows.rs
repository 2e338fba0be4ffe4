//! The rows and hourly sums of split batches. `pqcity_server.store.rows` is the reference, with
//! `rollups.add_readings` for the sums. The GIL is held only to ask for ids and to make the values.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::types::{PyByteArray, PyList, PyTuple};
use rmp::encode::{self, ByteBuf};

use crate::batch::for_records;
use crate::refused;
use crate::run::SplitBatches;
use crate::split::{SplitBatch, Steps};
use crate::sums::{self, Dated, Sum};

const IDS_A_BATCH: i64 = 65536;
const TAG_BYTES: usize = 16;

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
    batches: Py<SplitBatches>,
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

/// The values of all rows, end to end, and those of the last columns if all rows share them.
type Table = (Py<PyList>, Py<PyTuple>);

#[pyclass(frozen)]
pub struct Rows {
    #[pyo3(get)]
    batches: Table,
    #[pyo3(get)]
    roots: Table,
    #[pyo3(get)]
    readings: Table,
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
    dated: Vec<Dated>,
}

#[pymethods]
impl Rows {
    /// `ids` has one for each batch.
    #[new]
    fn new(py: Python, runs: Vec<Run>, ids: Vec<i64>, shared: Shared) -> PyResult<Self> {
        let each = runs
            .iter()
            .flat_map(|run| run.batches().map(move |b| (run, b)));
        if each.clone().count() != ids.len() {
            return Err(refused("each batch needs an id"));
        }
        let placed: Vec<_> = ids.into_iter().zip(each).collect();
        let (key, moment) = (&*shared.tag_key, (shared.time, shared.elapsed));
        let tags: Vec<_> = for_records(py, placed.len(), || {
            let tags = placed
                .iter()
                .map(|&(id, (run, b))| tag(key, moment, run, id, b));
            tags.collect()
        });

        let sizes = placed
            .iter()
            .map(|(_, (run, b))| (run.profile, b.readings.len()));
        let alike = only(sizes);
        let count = placed
            .iter()
            .map(|(_, (_, b))| b.readings.len())
            .sum::<usize>();
        let mut batches = Vec::with_capacity(12 * placed.len());
        let mut roots = Vec::with_capacity(2 * placed.len());
        let (mut known, mut timed) = (Known::default(), Vec::new());
        let mut named = Vec::with_capacity(count);
        for (&(id, (run, batch)), tag) in placed.iter().zip(tags) {
            let (framing, texts, records) = (&batch.framing, &batch.texts, batch.readings.len());
            let source = known.source(&shared, run.node_id, texts.get(&batch.source))?;
            // sqlite3 binds a bytearray at once, and bytes only after a search for an adapter.
            let seed = PyByteArray::new(py, &batch.seed);
            let tag = PyByteArray::new(py, tag.as_bytes());
            push!(
                py,
                batches,
                id,
                run.node_id,
                batch.epoch,
                batch.sequence,
                source
            );
            push!(
                py,
                batches,
                seed,
                tag,
                batch.payload_bytes,
                framing.wire_bytes
            );
            if alike.is_none() {
                push!(py, batches, run.profile, records, records);
            }
            push!(py, roots, id, PyByteArray::new(py, &framing.merkle_root));
            timed.extend(framing.steps.iter().map(|steps| (id, run.profile, **steps)));
            for (id, reading) in (id * IDS_A_BATCH..).zip(&batch.readings) {
                let split = &reading.split;
                let series = known.series(&shared, source, texts.get(&reading.series))?;
                let shape = match split.written {
                    Some(_) => known.shape(&shared, source, &split.shape)?,
                    None => 0,
                };
                let written = split.written.as_ref().map(|text| texts.get(text));
                let own_shape = if shape == 0 { &*split.shape } else { "" };
                let last = (
                    written,
                    texts.get(&split.result_time),
                    split.zoneless,
                    own_shape,
                );
                named.push((id, source, series, shape, texts, split, last));
            }
        }
        let mut batch_ends = Vec::new();
        if let Some((profile, records)) = alike {
            push!(py, batch_ends, profile, records, records);
        }
        push!(py, batch_ends, shared.time, shared.elapsed);

        let alike = only(named.iter().map(|&(.., last)| last));
        let (mut readings, mut dated) = (Vec::with_capacity(12 * count), Vec::with_capacity(count));
        for (id, source, series, shape, texts, split, last) in named {
            push!(py, readings, id, source, series, texts.get(&split.key));
            push!(
                py,
                readings,
                split.time,
                split.value,
                shape,
                texts.get(&split.result)
            );
            if alike.is_none() {
                push!(py, readings, last.0, last.1, last.2, last.3);
            }
            dated.extend(split.time.map(|time| (series, time, split.value)));
        }
        let reading_ends = alike.map_or(Ok(PyTuple::empty(py)), |last| last.into_pyobject(py))?;
        let table = |values, ends: Bound<PyTuple>| {
            PyResult::Ok((PyList::new(py, values)?.unbind(), ends.unbind()))
        };
        Ok(Self {
            batches: table(batches, PyTuple::new(py, batch_ends)?)?,
            roots: table(roots, PyTuple::empty(py))?,
            readings: table(readings, reading_ends)?,
            timed,
            traffic: runs.iter().map(Run::traffic).collect(),
            sources: known.sources.into_values().collect(),
            shapes: known.shapes.into_values().collect(),
            dated,
        })
    }

    fn sums(&self, py: Python, no_data: HashMap<i64, f64>, expired_until: f64) -> Option<Vec<Sum>> {
        for_records(py, self.dated.len(), || {
            sums::hourly(&self.dated, &no_data, expired_until)
        })
    }
}

impl Run {
    fn batches(&self) -> impl Iterator<Item = &SplitBatch> + Clone {
        self.batches.get().0.iter().map(|each| &**each)
    }

    fn traffic(&self) -> (i64, i64, usize, usize, usize, usize) {
        let total = |of: fn(&SplitBatch) -> usize| self.batches().map(of).sum();
        let (frames, readings) = (total(|_| 1), total(|each| each.readings.len()));
        let (payload, wire) = (total(|b| b.payload_bytes), total(|b| b.framing.wire_bytes));
        (self.node_id, self.profile, frames, readings, payload, wire)
    }
}

/// The value, if all are the same.
fn only<T: PartialEq>(mut values: impl Iterator<Item = T>) -> Option<T> {
    let first = values.next()?;
    values.all(|each| each == first).then_some(first)
}

/// As `Acceptance.tag` makes it.
fn tag(
    key: &[u8],
    (time, elapsed): (f64, i64),
    run: &Run,
    id: i64,
    batch: &SplitBatch,
) -> blake2b_simd::Hash {
    let mut facts = ByteBuf::with_capacity(160);
    // Writing to memory cannot fail.
    let _ = encode::write_array_len(&mut facts, 2);
    let _ = encode::write_array_len(&mut facts, 6);
    let _ = encode::write_sint(&mut facts, id);
    let _ = encode::write_str(&mut facts, &run.node);
    let _ = encode::write_bin(&mut facts, &batch.framing.merkle_root);
    let _ = encode::write_f64(&mut facts, time);
    let _ = encode::write_sint(&mut facts, elapsed);
    let _ = encode::write_bool(&mut facts, batch.framing.seal.is_some());
    let _ = encode::write_bin(&mut facts, &run.identity);
    blake2b_simd::Params::new()
        .hash_length(TAG_BYTES)
        .key(key)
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
