//! What an allocation from C does when it finds no room. It is outside the pool while a handler runs, so the
//! handler may free, allocate or close.
//!
//! A Java pool has one list of handlers, which Java keeps and asks: see [`Lender`]. [`Spiller`] has the list
//! of any other pool.

mod handlers;
mod tallies;

use handlers::Handlers;
pub use handlers::{Callback, Function};
use lazyfree::{Pool, PoolStats, Request, Result, Shortage, Stream, Tag};
use tallies::Tallies;

use crate::spill_loop::{SpillLoop, Step};

/// An address, or why there is none.
pub type Attempt = std::result::Result<u64, Shortage>;

/// A request whose parts can be passed to Java.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub bytes: u64,
    pub stream: Stream,
    pub tag: Tag,
    pub goal: Goal,
}

/// What the bytes of a request are for.
#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    Block,
    GuardedBlock,
    /// They bring a growable buffer to this size.
    Growth {
        address: u64,
        size: u64,
    },
}

impl Wanted {
    pub fn request(self) -> Request {
        let request = Request::new(self.bytes).on(self.stream).tagged(self.tag);
        if self.goal == Goal::GuardedBlock { request.guarded() } else { request }
    }

    pub fn attempt(self, pool: &Pool) -> Result<Attempt> {
        match self.goal {
            Goal::Growth { address, size } => {
                Ok(pool.try_resize(address, size, self.stream, false)?.map(|()| address))
            }
            _ => pool.try_allocate(self.request()),
        }
    }

    /// The last resort, once nothing more can be spilled.
    pub fn overflow(self, pool: &Pool, shortage: Shortage) -> Result<Attempt> {
        let address = match self.goal {
            _ if shortage.injected || !pool.has_overflow() => None,
            Goal::Growth { address, size } => {
                pool.try_resize(address, size, self.stream, true)?.ok().map(|()| address)
            }
            _ => pool.allocate_on_host(self.request())?,
        };
        Ok(address.ok_or(shortage))
    }
}

/// What became of a request that was passed to Java.
pub enum Recovery {
    Served(u64),
    /// The caller records the failure.
    Failed(Shortage),
    /// The thread is in a task, which may yet run its work again. Java records the failure if it does not.
    LeftToTask(Shortage),
}

impl From<Attempt> for Recovery {
    fn from(attempt: Attempt) -> Self {
        attempt.map_or_else(Self::Failed, Self::Served)
    }
}

/// The Java side of a pool that is on loan. Any thread may call it. An error says what Java threw, or why it
/// could not be reached.
pub trait Lender: Send + Sync {
    /// Asks the spill handlers. If the thread is in a task, it then waits for other tasks. Then it overflows.
    fn recover(&self, wanted: Wanted, shortage: Shortage) -> std::result::Result<Recovery, String>;
    /// Follows the recording of a failure, so that it is in Java's log before the caller hears of it.
    fn failed(&self, wanted: Wanted, shortage: Shortage) -> std::result::Result<(), String>;
    /// Puts a C handler on Java's list, or takes it off.
    fn list_handler(&self, number: u64, listed: bool) -> std::result::Result<(), String>;
    /// Runs the sleep or the wake inside the pool's guard, if it has one.
    fn guarded(&self, work: &mut dyn FnMut()) -> std::result::Result<(), String>;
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
        let numbers = self.handlers.numbers();
        if numbers.is_empty() || shortage.needed_bytes == 0 || self.tallies.is_open_here() {
            return Ok(Err(shortage));
        }
        let mut spill_loop = SpillLoop::new(numbers.len(), shortage);
        let mut step = spill_loop.first();
        loop {
            step = match step {
                Step::Ask(place) => {
                    let tally = self.tallies.begin();
                    let claimed = self.handlers.ask(numbers[place], shortage.needed_bytes);
                    spill_loop.answered(claimed, self.tallies.end(tally))
                }
                Step::Retry => {
                    shortage = match retry()? {
                        Ok(address) => return Ok(Ok(address)),
                        Err(shortage) => shortage,
                    };
                    spill_loop.refused(shortage, &stats)?
                }
                Step::GiveUp => return Ok(Err(shortage)),
            };
        }
    }
}
