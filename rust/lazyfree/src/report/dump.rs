//! A trace of the latest operations alone, made whole by the blocks that were live before them.

use std::collections::BTreeMap;
use std::io::{self, Write};

use super::comments;
use super::format::Formatter;
use super::ring::{OPERATIONS, Reading, Recent, Ring};
use super::row::{Action, Row, thread_number};
use crate::Tag;
use crate::arenas::Arenas;
use crate::placement::State;

/// So many rows are formatted at a time.
const CHUNK: usize = 4096;

pub struct Dump {
    /// An allocation for each block that was live before the recent operations.
    before: Vec<Row>,
    recent: Recent,
    /// Frees by other threads that the failed attempt may have missed.
    raced: Vec<Row>,
    /// When it was taken, unless it ends at an attempt.
    open_at: Option<u64>,
}

impl Dump {
    /// With a size, it ends at this thread's failed attempt for that. It stops one arena at a time.
    pub fn take(arenas: &Arenas, ring: Option<&Ring>, now: u64, failed_size: Option<u64>) -> Self {
        let (reading, mut seen) = (ring.map(Ring::read), Vec::new());
        for arena in arenas.each() {
            let stream = arena.binding().stream_ref().handle;
            let blocks =
                arena.blocks().records().filter(|(_, record)| record.state == State::Live && record.size > 0);
            seen.extend(blocks.map(|(address, record)| {
                let action = if record.is_growable() { Action::ResizeTo } else { Action::Allocate };
                let (size, tag) = (record.size, record.tag);
                Row { ticks: now, address, size, stream, thread: 0, tag, action }
            }));
        }
        let mut recent = reading.map(Reading::finish).unwrap_or_default();
        let mut live: BTreeMap<_, _> = seen.into_iter().map(|row| (row.address, row)).collect();

        let attempt = failed_size.and_then(|size| find_attempt(&recent.rows, size));
        let mut end = attempt.map_or(recent.rows.len(), |index| index + 1);
        let surplus = end.saturating_sub(OPERATIONS);
        recent.forget(surplus);
        end -= surplus;

        // Rows are made under the arena's lock, so the first row of an address tells how it was before,
        // whenever the arena was looked at.
        for row in recent.rows.iter().rev() {
            match row.action {
                Action::Allocate | Action::ResizeTo => live.remove(&row.address),
                Action::Free => live.insert(row.address, Row { action: Action::Allocate, thread: 0, ..*row }),
                Action::ResizeFrom => {
                    live.insert(row.address, Row { action: Action::ResizeTo, thread: 0, ..*row })
                }
                Action::Failure | Action::Trim | Action::Tick | Action::Sleep | Action::Wake => None,
            };
        }
        recent.rows.truncate(end);
        recent.rows.shrink_to_fit();
        let raced = attempt.map(|_| raced_frees(&recent.rows)).unwrap_or_default();
        let ticks = recent.rows.first().map_or(now, |row| row.ticks);
        let before = live.into_values().map(|row| Row { ticks, ..row }).collect();
        Self { before, recent, raced, open_at: attempt.is_none().then_some(now) }
    }

    /// Adds this thread's failed request, unless the ring had it. A budget refuses without any attempt.
    pub fn end_with_request(&mut self, size: u64, stream: u64, tag: Tag) {
        let (thread, action) = (thread_number(), Action::Failure);
        let row = |ticks| Row { ticks, address: ticks, size, stream, thread, tag, action };
        self.recent.rows.extend(self.open_at.take().map(row));
    }

    /// `ending` holds the comments on a failure.
    pub fn write(&self, mut text: Formatter, ending: &str, file: &mut dyn Write) -> io::Result<()> {
        let before = comments::before(self.recent.forgotten);
        for (comment, rows) in [(before.as_str(), &self.before), (comments::RECENT, &self.recent.rows)] {
            text.comment(comment);
            for chunk in rows.chunks(CHUNK) {
                text.rows(chunk);
                text.write_to(file)?;
            }
        }
        self.raced.iter().for_each(|row| text.comment(&comments::held(row.address, row.size)));
        text.comment(ending);
        text.comment(comments::END);
        text.write_to(file)
    }
}

/// This thread's last failure, if it was for this size and the thread has had no block since.
fn find_attempt(rows: &[Row], size: u64) -> Option<usize> {
    let thread = thread_number();
    let asks = |row: &Row| {
        row.thread == thread && matches!(row.action, Action::Allocate | Action::ResizeTo | Action::Failure)
    };
    rows.iter().rposition(asks).filter(|&at| rows[at].action == Action::Failure && rows[at].size == size)
}

/// The frees that came while the last row's attempt was under way.
fn raced_frees(rows: &[Row]) -> Vec<Row> {
    let Some((attempt, earlier)) = rows.split_last() else { return Vec::new() };
    let meanwhile = earlier.iter().rev().take_while(|row| row.ticks > attempt.address);
    meanwhile.filter(|row| row.action == Action::Free && row.thread != attempt.thread).copied().collect()
}
