//! Rows as RMM's log has them. It formats for itself, since `write!` could not keep up with a busy pool.

use std::collections::HashMap;
use std::io::{self, Write};
use std::time::{SystemTime, UNIX_EPOCH};

use quanta::Clock;

use super::comments;
use super::row::{Action, Row};
use crate::Tag;

const MICROS_IN_A_DAY: u64 = 86_400_000_000;

/// Since 1970.
pub fn now_micros() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64
}

/// The text of one file, as far as it has not been written.
pub struct Formatter {
    text: Vec<u8>,
    clock: Clock,
    /// The time of the last row, in microseconds since 1970.
    micros: u64,
    /// The tag of the last request.
    tag: Tag,
    tag_comments: HashMap<Tag, String>,
}

impl Formatter {
    pub fn new(heading: &str, began: u64, clock: Clock) -> Self {
        Self { text: heading.into(), clock, micros: began, tag: Tag::NONE, tag_comments: HashMap::new() }
    }

    pub fn comment(&mut self, lines: &str) {
        self.text.extend_from_slice(lines.as_bytes());
    }

    pub fn rows(&mut self, rows: &[Row]) {
        let (now, ticks, mut time) = (now_micros(), self.clock.raw(), time_of_day(self.micros));
        for row in rows {
            let micros = now.saturating_sub(self.clock.delta_as_nanos(row.ticks, ticks) / 1000);
            if micros > self.micros {
                if micros / MICROS_IN_A_DAY > self.micros / MICROS_IN_A_DAY {
                    self.comment(&comments::day(micros - micros % MICROS_IN_A_DAY));
                }
                (self.micros, time) = (micros, time_of_day(micros));
            }
            if row.tag != self.tag
                && matches!(row.action, Action::Allocate | Action::ResizeTo | Action::Failure)
            {
                self.tag = row.tag;
                let comment = self.tag_comments.entry(row.tag).or_insert_with(|| comments::tag(row.tag));
                self.text.extend_from_slice(comment.as_bytes());
            }
            self.row(row, &time);
        }
    }

    fn row(&mut self, row: &Row, time: &[u8; 17]) {
        match row.action {
            Action::Trim => return self.comment(comments::TRIM),
            Action::Tick => return self.comment(comments::TICK),
            Action::Sleep => return self.comment(comments::SLEEP),
            Action::Wake => return self.comment(comments::WAKE),
            Action::ResizeFrom | Action::ResizeTo => self.comment(comments::RESIZE),
            Action::Allocate | Action::Free | Action::Failure => {}
        }
        let text = &mut self.text;
        text.extend_from_slice(itoa::Buffer::new().format(row.thread).as_bytes());
        text.extend_from_slice(time);
        match row.action {
            Action::Allocate | Action::ResizeTo => text.extend_from_slice(b"allocate,0x"),
            Action::Free | Action::ResizeFrom => text.extend_from_slice(b"free,0x"),
            _ => text.extend_from_slice(b"allocate failure,0x"),
        }
        push_hex(text, if row.action == Action::Failure { 0 } else { row.address });
        text.push(b',');
        text.extend_from_slice(itoa::Buffer::new().format(row.size).as_bytes());
        text.extend_from_slice(b",0x");
        push_hex(text, row.stream);
        text.push(b'\n');
    }

    /// After a failure the text is still there.
    pub fn write_to(&mut self, file: &mut dyn Write) -> io::Result<()> {
        file.write_all(&self.text).map(|()| self.text.clear())
    }
}

/// With the commas on either side.
fn time_of_day(micros: u64) -> [u8; 17] {
    let (mut text, seconds) = (*b",00:00:00.000000,", micros / 1_000_000);
    let pairs = [
        seconds / 3600 % 24,
        seconds / 60 % 60,
        seconds % 60,
        micros / 10_000 % 100,
        micros / 100 % 100,
        micros % 100,
    ];
    for (at, pair) in [1, 4, 7, 10, 12, 14].into_iter().zip(pairs) {
        (text[at], text[at + 1]) = (b'0' + (pair / 10) as u8, b'0' + (pair % 10) as u8);
    }
    text
}

/// Eight digits at a time, each in a byte of one word.
fn push_hex(text: &mut Vec<u8>, number: u64) {
    const EACH: u64 = 0x0101_0101_0101_0101;
    let digits = |half: u32| {
        let mut spread = u64::from(half);
        spread = (spread | spread << 16) & 0x0000_FFFF_0000_FFFF;
        spread = (spread | spread << 8) & 0x00FF_00FF_00FF_00FF;
        spread = (spread | spread << 4) & (0xF * EACH);
        let letters = (spread + 6 * EACH) >> 4 & EACH;
        (spread + u64::from(b'0') * EACH + letters * u64::from(b'a' - b'9' - 1)).to_be_bytes()
    };
    let zeros = (number | 1).leading_zeros() / 4;
    let leading = number << (4 * zeros);
    text.extend_from_slice([digits((leading >> 32) as u32), digits(leading as u32)].as_flattened());
    text.truncate(text.len() - zeros as usize);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_of_a_later_day_says_which() {
        let (clock, mut file) = (Clock::new(), Vec::new());
        let (tag, action) = (Tag::NONE, Action::Free);
        let row = Row { ticks: clock.raw(), address: 256, size: 1, stream: 0, thread: 1, tag, action };
        let mut text = Formatter::new("", now_micros() - 2 * MICROS_IN_A_DAY, clock);
        text.rows(&[row, row]);
        let midnight = text.micros - text.micros % MICROS_IN_A_DAY;
        text.write_to(&mut file).unwrap();
        let file = String::from_utf8(file).unwrap();
        assert!(
            file.starts_with(&format!("#lazyfree day {midnight}\n")) && file.lines().count() == 3,
            "{file}"
        );
    }

    #[test]
    fn numbers_and_times_read_as_the_standard_library_writes_them() {
        let mut rng = fastrand::Rng::with_seed(1);
        for number in (0..6400).map(|index| rng.u64(..) >> (index % 64)).chain([0, u64::MAX]) {
            let mut text = time_of_day(number).to_vec();
            push_hex(&mut text, number);
            let (hour, minute, second) =
                (number / 3_600_000_000 % 24, number / 60_000_000 % 60, number / 1_000_000 % 60);
            let expected = format!(",{hour:02}:{minute:02}:{second:02}.{:06},{number:x}", number % 1_000_000);
            assert_eq!(String::from_utf8(text).unwrap(), expected);
        }
    }
}
