//! What an allocation from C does when it finds no room. It is outside the pool while a handler runs, so the
//! handler may free, allocate or close.
//!
//! A Java pool has one list of handlers, which Java keeps and asks: see [`Lender`]. For the other pools
//! [`Spiller`] does as `Spiller.java` does.

mod handlers;
mod progress;
mod tallies;

use handlers::Handlers;
pub use handlers::{Callback, Function};
use lazyfree::{PoolStats, Request, Result, Shortage, Stream, Tag};
use progress::{Progress, Sign};
use tallies::Tallies;

/// Rounds in which handlers may claim to have helped, with nothing to show for it.
const FRUITLESS_ROUNDS: u32 = 16;

/// An address, or why there is none.
pub type Attempt = std::result::Result<u64, Shortage>;

/// A request whose parts can be passed to Java.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub bytes: u64,
    pub stream: Stream,
    pub tag: Tag,
    pub guarded: bool,
}

impl Wanted {
    pub fn request(self) -> Request {
        let request = Request::new(self.bytes).on(self.stream).tagged(self.tag);
        if self.guarded { request.guarded() } else { request }
    }
}

/// The Java side of a pool that is on loan. Any thread may call it. An error says what Java threw, or why it
/// could not be reached.
pub trait Lender: Send + Sync {
    /// Asks the handlers and retries, for as long as they make progress.
    fn spill(&self, wanted: Wanted, shortage: Shortage) -> std::result::Result<Attempt, String>;
    /// Follows the recording of a failure, so that it is in Java's log before the caller hears of it.
    fn failed(&self, wanted: Wanted, shortage: Shortage) -> std::result::Result<(), String>;
    /// Puts a C handler on Java's list, or takes it off.
    fn list_handler(&self, number: u64, listed: bool) -> std::result::Result<(), String>;
    /// Lets go of the Java object, which has been collected.
    fn forget(&self);
}

#[derive(Default)]
pub struct Spiller {
    pub tallies: Tallies,
    pub handlers: Handlers,
}

impl Spiller {
    /// Asks the handlers and retries, for as long as they make progress.
    pub fn spill(
        &self,
        mut shortage: Shortage,
        retry: impl Fn() -> Result<Attempt>,
        stats: impl Fn() -> Result<PoolStats>,
    ) -> Result<Attempt> {
        if self.handlers.numbers().is_empty() || self.tallies.is_open_here() {
            return Ok(Err(shortage));
        }
        let (mut progress, mut fruitless) = (Progress::new(shortage), 0);
        while fruitless < FRUITLESS_ROUNDS {
            fruitless += 1;
            let mut any_claimed = false;
            for number in self.handlers.numbers() {
                let tally = self.tallies.begin();
                let claimed = self.handlers.ask(number, shortage.needed_bytes);
                let freed = self.tallies.end(tally);
                if !claimed {
                    continue;
                }
                any_claimed = true;
                shortage = match retry()? {
                    Ok(address) => return Ok(Ok(address)),
                    Err(shortage) => shortage,
                };
                let sign = progress.judge(shortage, freed, &stats)?;
                if sign != Sign::None {
                    fruitless = 0;
                }
                // Only a handler that is known to help is asked again ahead of the later ones.
                if sign == Sign::Helped {
                    break;
                }
            }
            if !any_claimed {
                // Another thread may have spilled what there was, so even a refusal earns one more try.
                return if shortage.injected { Ok(Err(shortage)) } else { retry() };
            }
        }
        Ok(Err(shortage))
    }
}
