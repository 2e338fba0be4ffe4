//! Opens a group of frames in one call. `pqcity_core.protocol.opening.open_frame` is the reference.
//!
//! It refuses nothing: a frame that fails a check here, or that holds anything but readings, goes to
//! the reference. It holds the GIL only to ask Python for keys, once for each sender and context.

use std::collections::BTreeMap;
use std::collections::hash_map::{Entry, HashMap};

use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};

use crate::batch::Decompressor;
use crate::channel::{self, Channel, Context, Decrypted};
use crate::message::{Backends, Message, Sender};
use crate::run::SplitBatches;
use crate::shapes::Splitter;
use crate::split::Draft;

const MAX_FRAME_BYTES: usize = 1_990_000;

#[derive(FromPyObject)]
pub struct Arrival {
    frame: PyBackedBytes,
    transport: PyBackedStr,
    topic_node: Option<PyBackedStr>,
}

/// A frame with the place of its keys in `Admitted`.
enum Frame<'a> {
    Message(usize, Message<'a>),
    Compact(usize, &'a [u8]),
    Decrypted(usize, Decrypted),
}

enum Keys<'a> {
    Sender(Sender),
    /// With its id.
    Channel(Channel, &'a [u8]),
}

/// The start of a frame or of its header, the transport and the topic.
type Way<'a> = (&'a [u8], &'a str, Option<&'a str>);

/// What Python has admitted, and what it has turned away, in this call.
#[derive(Default)]
struct Admitted<'a, 'py> {
    places: HashMap<Way<'a>, Option<usize>>,
    answers: Vec<Bound<'py, PyAny>>,
    keys: Vec<Keys<'a>>,
}

/// What Python admitted, the node's back ends if these are messages, the frames' positions, and
/// their batches.
type Run<'py> = (
    Bound<'py, PyAny>,
    Option<Backends>,
    Vec<usize>,
    SplitBatches,
);
type Contexts = HashMap<(usize, u16), Option<Context>>;

/// `gate` is a `pqcity_server.ingest.runs.Gate`. It stops once the batches take `room` bytes.
/// Returns the runs, the positions of the frames that it leaves to the reference, and how many
/// frames it has come to.
#[pyfunction]
pub fn open_group<'py>(
    py: Python<'py>,
    arrivals: Vec<Arrival>,
    gate: &Bound<'py, PyAny>,
    room: usize,
) -> PyResult<(Vec<Run<'py>>, Vec<usize>, usize)> {
    let mut admitted = Admitted::default();
    let frames = arrivals.iter().map(|each| admitted.frame(each, gate));
    let mut frames = frames.collect::<PyResult<Vec<_>>>()?;
    let keys = &admitted.keys;
    if keys.iter().any(|each| matches!(each, Keys::Channel(..))) {
        frames = py.detach(|| decrypted(frames, keys));
    }
    let contexts = contexts(&frames, keys, gate)?;
    let latest_epoch = gate.getattr("latest_epoch")?.extract()?;
    let drafts = match keys.is_empty() {
        true => frames.iter().map(|_| None).collect(),
        false => py.detach(|| drafts(frames, keys, &contexts, latest_epoch, room)),
    };

    let (reached, reference) = (drafts.len(), gate.getattr("split")?);
    let (mut runs, mut others) = (BTreeMap::<_, (Vec<_>, Vec<_>)>::new(), Vec::new());
    for (position, draft) in drafts.into_iter().enumerate() {
        let finished = draft.map(|(run, draft)| Ok(draft.finish(&reference)?.map(|b| (run, b))));
        match finished.unwrap_or(PyResult::Ok(None))? {
            Some((run, batch)) => {
                let (positions, batches) = runs.entry(run).or_default();
                positions.push(position);
                batches.push(batch);
            }
            None => others.push(position),
        }
    }
    let runs = runs
        .into_iter()
        .map(|((at, backends), (positions, batches))| {
            let answer = admitted.answers[at].clone();
            (answer, backends, positions, SplitBatches(batches))
        });
    Ok((runs.collect(), others, reached))
}

impl<'a, 'py> Admitted<'a, 'py> {
    fn frame(
        &mut self,
        arrival: &'a Arrival,
        gate: &Bound<'py, PyAny>,
    ) -> PyResult<Option<Frame<'a>>> {
        let (frame, topic) = (&*arrival.frame, arrival.topic_node.as_deref());
        let head = frame.get(..channel::PREFIX.len() + channel::ID_BYTES);
        if frame.len() > MAX_FRAME_BYTES {
            Ok(None)
        } else if let Some(head) = head.filter(|head| head.starts_with(&channel::PREFIX)) {
            let id = &head[channel::PREFIX.len()..];
            let ask = || gate.call_method1("channel", (id, topic));
            let keys = |answer: &Bound<PyAny>| Some(Keys::Channel(answer.extract().ok()?, id));
            let place = self.place(head, arrival, ask, keys)?;
            Ok(place.map(|at| Frame::Compact(at, frame)))
        } else if let Some(message) = Message::read(frame) {
            let ask = || gate.call_method1("sender", (&arrival.frame, topic));
            let keys = |answer: &Bound<PyAny>| answer.extract().ok().map(Keys::Sender);
            let place = self.place(message.sender, arrival, ask, keys)?;
            Ok(place.map(|at| Frame::Message(at, message)))
        } else {
            Ok(None)
        }
    }

    /// `keys` gives None where Python has said None, and for keys of a back end that is not ours.
    fn place(
        &mut self,
        start: &'a [u8],
        arrival: &'a Arrival,
        ask: impl FnOnce() -> PyResult<Bound<'py, PyAny>>,
        keys: impl FnOnce(&Bound<PyAny>) -> Option<Keys<'a>>,
    ) -> PyResult<Option<usize>> {
        let way = (start, &*arrival.transport, arrival.topic_node.as_deref());
        Ok(match self.places.entry(way) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(free) => {
                let answer = ask()?;
                *free.insert(keys(&answer).map(|keys| {
                    self.keys.push(keys);
                    self.answers.push(answer);
                    self.keys.len() - 1
                }))
            }
        })
    }
}

fn decrypted<'a>(frames: Vec<Option<Frame<'a>>>, keys: &[Keys]) -> Vec<Option<Frame<'a>>> {
    let ciphers = keys.iter().map(|each| match each {
        Keys::Channel(channel, _) => channel.key(),
        Keys::Sender(_) => None,
    });
    let ciphers: Vec<_> = ciphers.collect();
    let decrypt = |frame| match frame? {
        Frame::Compact(at, frame) => Some(Frame::Decrypted(
            at,
            Decrypted::of(ciphers[at].as_ref()?, frame)?,
        )),
        other => Some(other),
    };
    frames
        .into_iter()
        .map(|frame: Option<_>| decrypt(frame))
        .collect()
}

fn contexts(frames: &[Option<Frame>], keys: &[Keys], gate: &Bound<PyAny>) -> PyResult<Contexts> {
    let mut contexts = Contexts::new();
    for frame in frames.iter().flatten() {
        let Frame::Decrypted(at, frame) = frame else {
            continue;
        };
        let (Keys::Channel(_, id), Some(counter)) = (&keys[*at], frame.context()) else {
            continue;
        };
        if let Entry::Vacant(free) = contexts.entry((*at, counter)) {
            free.insert(gate.call_method1("context", (*id, counter))?.extract()?);
        }
    }
    Ok(contexts)
}

/// Each draft comes with what tells its run from the others.
type Placed = ((usize, Option<Backends>), Draft);

fn drafts(
    frames: Vec<Option<Frame>>,
    keys: &[Keys],
    contexts: &Contexts,
    latest_epoch: u64,
    room: usize,
) -> Vec<Option<Placed>> {
    let (mut decompressor, mut splitter) = (Decompressor::default(), Splitter::default());
    let (mut drafts, mut size) = (Vec::with_capacity(frames.len()), 0);
    for frame in frames {
        let placed = frame.and_then(|frame| match frame {
            Frame::Message(at, message) => {
                let Keys::Sender(sender) = &keys[at] else {
                    return None;
                };
                let (draft, backends) = message.open(sender, &mut decompressor, &mut splitter)?;
                Some(((at, Some(backends)), draft))
            }
            Frame::Decrypted(at, frame) => {
                let Keys::Channel(channel, _) = &keys[at] else {
                    return None;
                };
                let context = frame.context().and_then(|n| contexts[&(at, n)].as_ref());
                let draft = channel.unpack(frame, context, &mut decompressor, &mut splitter)?;
                Some(((at, None), draft))
            }
            Frame::Compact(..) => None,
        });
        let placed = placed.filter(|(_, draft)| draft.batch.epoch <= latest_epoch); // check 11
        size += placed.as_ref().map_or(0, |(_, draft)| draft.batch.size());
        drafts.push(placed);
        if size.max(decompressor.unpacked_bytes) > room {
            break;
        }
    }
    drafts
}
