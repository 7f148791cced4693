//! What a trace says besides RMM's rows. It is all in comments, which other readers can skip.

use std::fmt::{Display, Write};
use std::ops::Range;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::Failure;
use super::row::thread_number;
use crate::device::Memory;
use crate::runs::length;
use crate::settings::Settings;
use crate::{MemoryKind, Strategy, Tag, Verdict};

pub const TRIM: &str = "#lazyfree trim\n";
pub const TICK: &str = "#lazyfree tick\n";
pub const RESIZE: &str = "#lazyfree resize\n";
pub const SLEEP: &str = "#lazyfree sleep\n";
pub const WAKE: &str = "#lazyfree wake\n";
pub const RECENT: &str = "#lazyfree recent\n";
pub const END: &str = "#lazyfree end\n";

/// With all else encoded, a comment is one line and one cell, whatever a spreadsheet takes for a separator.
const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'_').remove(b'-').remove(b'/').remove(b':');

/// These keep lines short. A tag is written again at each change, so long ones would be most of a dump.
const LONGEST_TEXT: usize = 150;
const GROUPS_IN_A_LINE: usize = 64;

fn encoded(text: &str) -> impl Display {
    utf8_percent_encode(text.char_indices().nth(LONGEST_TEXT).map_or(text, |(end, _)| &text[..end]), ENCODED)
}

fn optional(key: &str, value: Option<impl Display>) -> String {
    value.map(|value| format!(" {key}={value}")).unwrap_or_default()
}

/// The header, and the pool. `began` is in microseconds since 1970.
pub fn heading(settings: &Settings, began: u64, device: &str, memory: Memory) -> String {
    let Settings { initial, headroom, frugal, delay_reuse, .. } = settings;
    let strategy = match settings.strategy {
        Strategy::Pool => "pool",
        Strategy::DriverPool => "driver-pool",
        Strategy::Eager => "eager",
    };
    let kind = match settings.kind {
        MemoryKind::Device => "device",
        MemoryKind::Managed => "managed",
        MemoryKind::PinnedHost => "pinned-host",
    };
    let (name, device) = (encoded(settings.name.as_str()), encoded(device));
    let (limit, max_idle) = (optional("limit", settings.limit), optional("maxIdle", settings.max_idle));
    let plain = settings.reuses_in_stream_order() && !settings.has_pages;
    let peers = optional("peerAccess", settings.peer_access.then_some(true));
    let overflow = optional("overflow", Some(settings.overflow).filter(|&bytes| bytes > 0));
    let Memory { total, free } = memory;
    format!(
        "Thread,Time,Action,Pointer,Size,Stream\n\
         #lazyfree format 2\n\
         #lazyfree pool name={name} began={began}\n\
         #lazyfree options strategy={strategy} memory={kind}{limit} initialSize={initial} headroom={headroom} \
         frugal={frugal}{max_idle} plainSegments={plain} delayReuse={delay_reuse}{peers}{overflow}\n\
         #lazyfree device name={device} totalBytes={total} freeBytes={free}\n"
    )
}

pub fn tag(tag: Tag) -> String {
    match tag {
        Tag::NONE => "#lazyfree tag\n".to_owned(),
        _ => format!("#lazyfree tag {}\n", encoded(tag.name())),
    }
}

pub fn day(micros: u64) -> String {
    format!("#lazyfree day {micros}\n")
}

pub fn before(operations: u64) -> String {
    format!("#lazyfree before operations={operations}\n")
}

/// The pages, in order of address.
pub fn pages(pages: &[Range<u64>]) -> String {
    let mut text = String::new();
    for run in pages.chunk_by(|below, above| below.end == above.start) {
        let groups: Vec<_> = run.chunk_by(|one, other| length(one) == length(other)).collect();
        for line in groups.chunks(GROUPS_IN_A_LINE) {
            let _ = write!(text, "#lazyfree pages {:#x}", line[0][0].start);
            for group in line {
                let _ = write!(text, " {}*{}", length(&group[0]), group.len());
            }
            text.push('\n');
        }
    }
    text
}

pub fn held(address: u64, size: u64) -> String {
    format!("#lazyfree held {address:#x} {size}\n")
}

/// For the thread that calls. The overflow had so many bytes, which are not reserved ones.
pub fn failed(failure: &Failure<'_>, overflow: u64, size: u64, stream: u64, tag: Tag) -> String {
    let verdict = match failure.verdict {
        Verdict::LimitReached => "LIMIT_REACHED",
        Verdict::DeviceTaken => "DEVICE_TAKEN",
        Verdict::PagesPinned => "PAGES_PINNED",
        Verdict::Injected => "INJECTED",
    };
    let tag = optional("tag", (tag != Tag::NONE).then(|| encoded(tag.name())));
    let (thread, budget) = (thread_number(), optional("budget", failure.budget.map(encoded)));
    let (live, free) = (failure.live_bytes, failure.device_free_bytes);
    let reserved = live.saturating_add(failure.idle_bytes).saturating_sub(overflow);
    format!(
        "#lazyfree failed thread={thread} requestedBytes={size} stream={stream:#x}{tag} verdict={verdict} \
         liveBytes={live} reservedBytes={reserved} freeBytes={free}{budget}\n"
    )
}
