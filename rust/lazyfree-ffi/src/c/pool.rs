//! What a `lazyfree_pool*` points to, and how long the pool behind it lives.

use std::cell::OnceCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use lazyfree::sync::{Published, Reading};
use lazyfree::{Error, Pool, Result, Shortage, Stream, Tag};
use parking_lot::{RwLock, RwLockWriteGuard};

use super::scopes::Scopes;
use super::spill::{Attempt, Callback, Goal, Lender, Recovery, Spiller, Wanted};
use super::status::{Failure, Outcome};
use super::table::Table;

/// Names the blocks that C allocates, in out-of-memory and leak reports.
const TAG: &str = "native code";

pub enum Owner {
    Caller,
    Java(Box<dyn Lender>),
    Process,
}

enum State {
    Serving(Arc<Pool>),
    /// Its Java object was collected while blocks were live or scopes held. They can still be used and freed.
    Draining(Arc<Pool>),
    Gone,
}

/// A pool as C sees it. These few hundred bytes are never freed, because nothing tells when a library
/// has dropped its last handler.
#[repr(C)]
pub struct CPool {
    table: Table,
    /// The pool while it serves, for calls that would otherwise spend most of their time on the lock.
    serving: Published<Pool>,
    state: RwLock<State>,
    owner: Owner,
    /// For log lines, which may come after the pool has gone.
    name: Box<str>,
    tag: Tag,
    /// The highest tag that C was given.
    last_tag: AtomicU32,
    spiller: Spiller,
    scopes: Scopes,
}

impl CPool {
    /// `table` has this copy's entries, which take the pool that they are given for a `CPool`.
    pub(super) fn leak(table: Table, pool: Arc<Pool>, owner: Owner) -> Result<&'static Self> {
        let (serving, tag) = (Published::new(Arc::clone(&pool)), Tag::named(TAG)?);
        Ok(Box::leak(Box::new(Self {
            table,
            serving,
            name: pool.name().into(),
            state: RwLock::new(State::Serving(pool)),
            owner,
            tag,
            last_tag: AtomicU32::new(0),
            spiller: Spiller::default(),
            scopes: Scopes::default(),
        })))
    }

    pub(super) fn pointer(&'static self) -> *const Table {
        std::ptr::from_ref(self).cast()
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub fn spiller(&self) -> &Spiller {
        &self.spiller
    }

    pub(super) fn scopes(&self) -> &Scopes {
        &self.scopes
    }

    fn lender(&self) -> Option<&dyn Lender> {
        if let Owner::Java(lender) = &self.owner { Some(&**lender) } else { None }
    }

    pub(super) fn tag_named(&self, name: &str) -> Result<u32> {
        self.require_open()?;
        let number = Tag::named(name)?.to_bits().into();
        self.last_tag.fetch_max(number, Relaxed);
        Ok(number)
    }

    #[inline(always)]
    pub(super) fn tag(&self, number: u32) -> Option<Tag> {
        match number {
            0 => Some(self.tag),
            _ => (number <= self.last_tag.load(Relaxed)).then_some(Tag::from_bits(number as u16)),
        }
    }

    /// The pool, if it can be had without the lock and no spill handler's blocks are being counted.
    #[inline(always)]
    pub(super) fn warm(&self) -> Option<Reading<'_, Pool>> {
        if self.spiller.tallies.any() { None } else { self.serving.read() }
    }

    pub(super) fn allocate(&self, wanted: Wanted) -> Outcome<u64> {
        let attempt = self.while_open(|pool| wanted.attempt(pool))?;
        let address = attempt.or_else(|shortage| self.make_room(wanted, shortage))?;
        self.spiller.tallies.count(address, -1);
        Ok(address)
    }

    pub(super) fn resize(&self, address: u64, size: u64, stream: Stream) -> Outcome {
        let before = self.while_open(|pool| pool.size_of(address))?;
        if let Err(shortage) = self.while_open(|pool| pool.try_resize(address, size, stream, false))? {
            let (bytes, tag) = self.while_open(|pool| pool.growth_of(address, size, stream))?.size_and_tag();
            self.make_room(Wanted { bytes, stream, tag, goal: Goal::Growth { address, size } }, shortage)?;
        }
        self.spiller.tallies.count(address, before.cmp(&size) as i64);
        Ok(())
    }

    /// Runs a sleep or a wake.
    pub(super) fn while_guarded(&self, swap: fn(&Pool) -> Result<()>) -> Result<()> {
        self.while_open(Pool::require_sleep)?;
        let Some(lender) = self.lender() else { return self.while_open(swap) };
        let mut outcome = None;
        let guarded = lender.guarded(&mut || outcome = Some(self.while_open(swap)));
        outcome.unwrap_or_else(|| {
            let why = guarded.err().unwrap_or_else(|| "it ran nothing".to_owned());
            Err(Error::InvalidState(format!("Java could not hold back other work: {why}")))
        })
    }

    /// Enters the pool anew for each step, and so is outside it while a handler runs.
    fn make_room(&self, wanted: Wanted, first: Shortage) -> Outcome<u64> {
        let retry = || self.while_open(|pool| wanted.attempt(pool));
        let or_overflow = |attempt: Attempt| match attempt {
            Ok(address) => Ok(Recovery::Served(address)),
            Err(shortage) => self.while_open(|pool| wanted.overflow(pool, shortage)).map(Recovery::from),
        };
        let mut remark = String::new();
        let recovery = match self.lender() {
            None => {
                or_overflow(self.spiller.spill(first, retry, || self.while_open(|pool| Ok(pool.stats())))?)?
            }
            // Whatever Java ran into, such as a closed pool, the retry meets as an error of its own.
            Some(lender) => lender.recover(wanted, first).or_else(|trouble| {
                remark = format!("; spilling failed: {trouble}");
                retry().and_then(or_overflow)
            })?,
        };
        let report = match recovery {
            Recovery::Served(address) => return Ok(address),
            Recovery::LeftToTask(shortage) => {
                self.require_open()?;
                self.while_open(|pool| Ok(pool.explain(wanted.bytes, shortage)))?
            }
            Recovery::Failed(shortage) => {
                let report = self.while_open(|pool| Ok(pool.fail(wanted.request(), shortage)))?;
                if let Some(Err(trouble)) = self.lender().map(|lender| lender.failed(wanted, shortage)) {
                    log::debug!("{}: Java will hear of a failure later: {trouble}", self.name);
                }
                report
            }
        };
        let mut failure = Failure::from(report);
        failure.message += &remark;
        Err(failure)
    }

    /// Runs the free of a block.
    pub(super) fn free(&self, address: u64, free: impl FnOnce(&Pool) -> Result<()>) -> Result<()> {
        self.give_back(free).inspect(|()| self.spiller.tallies.count(address, 1))
    }

    pub(super) fn add_spill_handler(&self, callback: Callback) -> Result<()> {
        self.require_open()?;
        let number = self.spiller.handlers.add(callback)?;
        self.lender().map_or(Ok(()), |lender| lender.list_handler(number, true)).or_else(|trouble| {
            self.spiller.handlers.remove(callback);
            self.require_open()?;
            Err(Error::InvalidState(format!("Java did not take the spill handler: {trouble}")))
        })
    }

    pub(super) fn remove_spill_handler(&self, callback: Callback) {
        // Java lists a handler by its number, which leads nowhere by now. A closed pool has no list.
        if let (Some(number), Some(lender)) = (self.spiller.handlers.remove(callback), self.lender())
            && self.require_open().is_ok()
            && let Err(trouble) = lender.list_handler(number, false)
        {
            log::debug!("{}: a removed spill handler stays on Java's list: {trouble}", self.name);
        }
    }

    /// Like `while_open`, for what concerns the blocks that outlast a Java pool.
    pub(super) fn while_in_use<T>(&self, work: impl FnOnce(&Pool) -> Result<T>) -> Result<T> {
        self.enter(true, work)
    }

    /// Runs work on the pool, or fails if that has been closed or collected.
    pub(super) fn while_open<T>(&self, work: impl FnOnce(&Pool) -> Result<T>) -> Result<T> {
        self.enter(false, work)
    }

    fn enter<T>(&self, even_draining: bool, work: impl FnOnce(&Pool) -> Result<T>) -> Result<T> {
        let (reading, state) = (self.serving.read(), OnceCell::new());
        work(match &reading {
            Some(pool) => pool,
            None => match &**state.get_or_init(|| self.state.read()) {
                State::Serving(pool) => pool,
                State::Draining(pool) if even_draining => pool,
                State::Draining(_) | State::Gone => return Err(Error::Closed),
            },
        })
    }

    pub(super) fn require_open(&self) -> Result<()> {
        // Java closes its pool without telling this side, and any question then finds that out.
        self.while_open(|pool| pool.size_of(0).map(drop))
    }

    /// Runs a free. It succeeds on a closed pool, whose memory has all been returned.
    pub(super) fn give_back(&self, free: impl FnOnce(&Pool) -> Result<()>) -> Result<()> {
        match self.enter(true, free) {
            Err(Error::Closed) => Ok(()),
            outcome => outcome,
        }
    }

    /// Returns once no call is in the pool.
    fn stop_serving(&self) -> RwLockWriteGuard<'_, State> {
        let state = self.state.write();
        self.serving.withdraw();
        state
    }

    /// Drops the pool under the lock, so that a second close does not return before the memory has.
    pub(super) fn end(&self) {
        *self.stop_serving() = State::Gone;
        self.scopes.clear();
    }

    pub(super) fn close(&self) -> Result<()> {
        let why = match self.owner {
            Owner::Caller => {
                self.end();
                return Ok(());
            }
            Owner::Java(_) => "the pool is borrowed from Java, and only GpuPool.close() closes it",
            Owner::Process => "a device's default pool is shared by the process, and cannot be closed",
        };
        Err(Error::InvalidState(why.to_owned()))
    }

    /// Ends a loan, once the Java object is unreachable. Live blocks and graphs keep the pool, as their
    /// addresses may still be in use; the lock keeps a new one from slipping in.
    pub fn retire(&self) {
        self.lender().inspect(|lender| lender.forget());
        if self.require_open().is_err() {
            self.scopes.clear();
        }
        let mut state = self.stop_serving();
        if let State::Serving(pool) = std::mem::replace(&mut *state, State::Gone)
            && !(pool.live_by_tag().is_empty() && self.scopes.is_empty())
        {
            *state = State::Draining(pool);
        }
    }
}
