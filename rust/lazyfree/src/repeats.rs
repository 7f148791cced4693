//! Keeps a warning that repeats from flooding the log, and says how often it came.
//!
//! A pool's first few of a kind are logged. The rest are counted, and summarised in one line for each period,
//! until a period passes without any. Closing the pool, or ending the process, logs what is still due.
//!
//! A job may make a pool for each request, so the same rule holds for all pools together, with a larger burst.

use std::panic::catch_unwind;
use std::sync::Once;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use log::Level;
use parking_lot::Mutex;

use crate::text::OneLine;

const PERIOD: Duration = Duration::from_secs(10);

/// How often the thread that logs the summaries looks for one that is due.
const POLL: Duration = Duration::from_secs(1);

/// How many warnings of a kind are logged before the summaries begin.
const BURST: u32 = 10;

/// The burst of all pools together is this much larger than one pool's, so that each GPU's pool gets its own.
const EXTRA_BURST: u32 = 200;

static REPEATS: Mutex<Repeats> = Mutex::new(Repeats { series: Vec::new(), has_thread: false });

/// Writes a summary to the log that its warnings were meant for.
pub type Sink = fn(&str);

/// The warnings of one kind that have come without a pause.
struct Series {
    /// The pool's name, or `None` for all pools together.
    owner: Option<String>,
    kind: String,
    sink: Sink,
    /// How many more may be logged.
    allowance: u32,
    period_ends: Instant,
    suppressed: u64,
    latest: String,
}

impl Series {
    fn take_summary(&mut self) -> Option<(Sink, String)> {
        let (count, latest) = (std::mem::take(&mut self.suppressed), &self.latest);
        let source = if self.owner.is_none() { ", from any pool" } else { "" };
        (count > 0).then(|| {
            (self.sink, format!("{latest} (the latest of {count} such warnings not logged{source})"))
        })
    }
}

struct Repeats {
    series: Vec<Series>,
    has_thread: bool,
}

impl Repeats {
    fn admit(
        &mut self,
        (owner, kind): (&str, &str),
        burst: u32,
        text: &str,
        sink: Sink,
        now: Instant,
    ) -> bool {
        let all = self.find_or_start((None, kind), burst.saturating_add(EXTRA_BURST), sink, now);
        // Once the shared allowance is spent, no pool starts a series. That bounds the number of series.
        let own = (self.series[all].allowance > 0)
            .then(|| self.find_or_start((Some(owner), kind), burst, sink, now));
        let series = &mut self.series[own.unwrap_or(all)];
        if series.allowance == 0 {
            series.suppressed += 1;
            text.clone_into(&mut series.latest);
            return false;
        }
        series.allowance -= 1;
        self.series[all].allowance -= 1;
        true
    }

    /// Returns the index of a series.
    fn find_or_start(
        &mut self,
        (owner, kind): (Option<&str>, &str),
        burst: u32,
        sink: Sink,
        now: Instant,
    ) -> usize {
        let found = self.series.iter().position(|it| it.owner.as_deref() == owner && it.kind == kind);
        found.unwrap_or_else(|| {
            self.series.push(Series {
                owner: owner.map(str::to_owned),
                kind: kind.to_owned(),
                sink,
                allowance: burst,
                period_ends: now + PERIOD,
                suppressed: 0,
                latest: String::new(),
            });
            self.series.len() - 1
        })
    }

    /// Ends the periods that are over. A series goes on only if it had something to summarise.
    fn take_due(&mut self, now: Instant) -> Vec<(Sink, String)> {
        let mut due = Vec::new();
        self.series.retain_mut(|series| {
            if now < series.period_ends {
                return true;
            }
            series.period_ends = now + PERIOD;
            series.take_summary().map(|summary| due.push(summary)).is_some()
        });
        due
    }

    fn is_suppressing(&self) -> bool {
        self.series.iter().any(|series| series.allowance == 0)
    }
}

/// Follows the release of the lock, since a logger may call the pool.
fn emit(summaries: impl IntoIterator<Item = (Sink, String)>) {
    summaries.into_iter().for_each(|(sink, text)| sink(&text));
}

/// Logs a warning after the name of its pool, unless too many of its kind have come lately.
pub fn warn(owner: &str, kind: &str, text: fmt::Arguments<'_>) {
    if log::log_enabled!(Level::Warn) {
        let (text, sink): (_, Sink) = (format!("{}: {text}", OneLine(owner)), |text| log::warn!("{text}"));
        if admit(owner, kind, None, &text, sink) {
            sink(&text);
        }
    }
}

/// Returns whether the caller is to log a warning. Otherwise it is counted, for a summary that goes to `sink`.
pub fn admit(owner: &str, kind: &str, burst: Option<u32>, text: &str, sink: Sink) -> bool {
    let (mut repeats, now) = (REPEATS.lock(), Instant::now());
    let due = repeats.take_due(now);
    let admitted = repeats.admit((owner, kind), burst.unwrap_or(BURST), text, sink, now);
    if !admitted && !repeats.has_thread {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| crate::os::at_exit(flush_at_exit));
        // Without the thread, a summary comes with the next warning.
        repeats.has_thread = thread::Builder::new().name("lazyfree-log".to_owned()).spawn(summarise).is_ok();
    }
    drop(repeats);
    emit(due);
    admitted
}

fn summarise() {
    let mut goes_on = true;
    while goes_on {
        thread::sleep(POLL);
        let mut repeats = REPEATS.lock();
        let due = repeats.take_due(Instant::now());
        goes_on = repeats.is_suppressing();
        repeats.has_thread = goes_on;
        drop(repeats);
        emit(due);
    }
}

/// Whether a summary may yet be logged without another warning being admitted first.
pub fn is_suppressing() -> bool {
    let mut repeats = REPEATS.lock();
    let (due, suppressing) = (repeats.take_due(Instant::now()), repeats.is_suppressing());
    drop(repeats);
    emit(due);
    suppressing
}

/// Logs the summaries of a pool that has closed, or else of all pools, without waiting for their periods to end.
pub fn flush(owner: Option<&str>) {
    let is_meant = |series: &mut Series| owner.is_none() || series.owner.as_deref() == owner;
    let ended: Vec<_> = REPEATS.lock().series.extract_if(.., is_meant).collect();
    emit(ended.into_iter().filter_map(|mut series| series.take_summary()));
}

extern "C" fn flush_at_exit() {
    // In a forked child the lock may never be let go, and a logger may have lost its thread's state by now.
    let _ = catch_unwind(|| REPEATS.try_lock_for(POLL).map(drop).map(|()| flush(None)));
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives the lines that warnings at these milliseconds lead to, by a minute after the last.
    fn lines(times: impl IntoIterator<Item = (u64, impl AsRef<str>)>) -> Vec<String> {
        let (mut repeats, mut lines) = (Repeats { series: Vec::new(), has_thread: false }, Vec::new());
        let (start, mut now) = (Instant::now(), Instant::now());
        for (millis, owner) in times {
            let owner = owner.as_ref();
            now = start + Duration::from_millis(millis);
            lines.extend(repeats.take_due(now).into_iter().map(|(_, text)| text));
            let text = format!("{owner} {millis}");
            lines.extend(repeats.admit((owner, "failure"), BURST, &text, |_| {}, now).then_some(text));
            assert!(repeats.series.len() <= 1 + (BURST + EXTRA_BURST) as usize);
        }
        for periods in 1..=6 {
            lines.extend(repeats.take_due(now + periods * PERIOD).into_iter().map(|(_, text)| text));
        }
        assert!(repeats.series.is_empty());
        lines
    }

    #[test]
    fn a_flood_takes_a_line_for_each_period_and_every_warning_is_counted() {
        let lines = lines((0..12_500).map(|number| (2 * number, "a")));
        assert_eq!(
            lines[BURST as usize - 1..],
            [
                "a 18",
                "a 9998 (the latest of 4990 such warnings not logged)",
                "a 19998 (the latest of 5000 such warnings not logged)",
                "a 24998 (the latest of 2500 such warnings not logged)"
            ]
        );
    }

    #[test]
    fn a_flood_from_many_pools_takes_a_line_for_each_period() {
        let flood = (0..12_500).map(|number| (2 * number, format!("p{number}")));
        assert_eq!(
            lines(flood)[209..],
            [
                "p209 418",
                "p4999 9998 (the latest of 4790 such warnings not logged, from any pool)",
                "p9999 19998 (the latest of 5000 such warnings not logged, from any pool)",
                "p12499 24998 (the latest of 2500 such warnings not logged, from any pool)"
            ]
        );
    }

    #[test]
    fn rare_warnings_and_those_of_another_pool_are_all_logged() {
        assert_eq!(lines((0..100).map(|number| (2000 * number, "a"))).len(), 100);
        assert!(
            lines((0..100).map(|millis| (millis, "a")).chain([(100, "b")])).contains(&"b 100".to_owned())
        );
    }
}
