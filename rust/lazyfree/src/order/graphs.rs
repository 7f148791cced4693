//! The CUDA graphs that a pool has seen being captured, each with a hold that lasts until the graph is gone.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Hold;
use crate::device::{Capture, Device, DriverResult};

/// A graph, from the moment that its capture is noticed.
pub struct Graph {
    pub hold: Hold,
    /// The ids of the streams that it was seen on.
    pub streams: Vec<u64>,
    /// Whether the driver will say when it is gone. If not, the hold lasts as long as the pool.
    watched: bool,
}

impl Graph {
    fn new() -> Self {
        Self { hold: Hold::for_graph(), streams: Vec::new(), watched: false }
    }
}

/// No capture of the driver's has this id.
const UNKNOWN: u64 = u64::MAX;

#[derive(Default)]
pub struct Graphs {
    /// By the id of the capture.
    known: Mutex<HashMap<u64, Graph>>,
    /// A thread of the driver adds the ids of those that are gone. It may not call the driver, so it does no more.
    gone: Arc<Mutex<Vec<u64>>>,
}

impl Graphs {
    /// The hold of the graph that a stream is captured into. A capture that has failed makes no graph.
    pub fn hold(&self, device: &dyn Device, capture: Capture, stream_id: u64) -> (Hold, DriverResult<()>) {
        let Capture::Active { id, graph } = capture else { return (Hold::ended(), Ok(())) };
        let mut known = self.known.lock();
        let entry = known.entry(id).or_insert_with(Graph::new);
        if !entry.streams.contains(&stream_id) {
            entry.streams.push(stream_id);
        }
        let mut outcome = Ok(());
        if !entry.watched {
            let gone = Arc::clone(&self.gone);
            outcome = device.when_graph_is_gone(graph, Box::new(move || gone.lock().push(id)));
            entry.watched = outcome.is_ok();
        }
        (entry.hold.clone(), outcome)
    }

    pub fn unknown(&self) -> Hold {
        self.known.lock().entry(UNKNOWN).or_insert_with(Graph::new).hold.clone()
    }

    /// The graphs that have gone since the last call, with all their executables and launches.
    pub fn take_gone(&self) -> Vec<Graph> {
        let gone = std::mem::take(&mut *self.gone.lock());
        gone.iter().filter_map(|id| self.known.lock().remove(id)).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.known.lock().is_empty()
    }

    pub fn take_all(&self) -> Vec<Graph> {
        std::mem::take(&mut *self.known.lock()).into_values().collect()
    }
}
