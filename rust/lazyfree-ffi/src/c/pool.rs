//! What a `lazyfree_pool*` points to, and how long the pool behind it lives.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use lazyfree::sync::Published;
use lazyfree::{Error, Pool, PoolBuilder, Result, Strategy, Tag};
use parking_lot::{Mutex, RwLock, RwLockWriteGuard};

use super::arguments::ordinal;
use super::handler::Handler;
use super::table::{self, SecondTable, Table};

/// Names the blocks that C allocates, in out-of-memory and leak reports.
const TAG: &str = "native code";

enum Owner {
    Caller,
    Java,
    Process,
}

enum State {
    Serving(Arc<Pool>),
    /// Its Java object was collected while blocks were live. They can still be used and freed.
    Draining(Arc<Pool>),
    Gone,
}

/// A pool as C sees it. These few hundred bytes are never freed, because nothing tells when a library
/// has dropped its last handler.
#[repr(C)]
pub struct CPool {
    table: SecondTable,
    /// The pool while it serves, for calls that would otherwise spend most of their time on the lock.
    serving: Published<Pool>,
    state: RwLock<State>,
    owner: Owner,
    tag: Tag,
    handler: OnceLock<Handler>,
}

impl CPool {
    fn leak(pool: Arc<Pool>, owner: Owner) -> Result<&'static Self> {
        let (serving, tag) = (Published::new(Arc::clone(&pool)), Tag::named(TAG)?);
        Ok(Box::leak(Box::new(Self {
            table: table::OF_THIS_COPY,
            serving,
            state: RwLock::new(State::Serving(pool)),
            owner,
            tag,
            handler: OnceLock::new(),
        })))
    }

    pub(super) fn create(builder: &PoolBuilder) -> Result<&'static Self> {
        Self::leak(Arc::new(builder.build()?), Owner::Caller)
    }

    /// Lends a Java pool until [`retire`](Self::retire).
    pub fn lend(pool: Arc<Pool>) -> Result<&'static Self> {
        Self::leak(pool, Owner::Java)
    }

    /// The one pool in front of a GPU's default stream-ordered pool. A reset of the GPU makes it a new one.
    pub fn device_default(device: i32) -> Result<&'static Self> {
        static BY_ORDINAL: Mutex<BTreeMap<u32, &'static CPool>> = Mutex::new(BTreeMap::new());
        let (device, mut pools) = (ordinal(device)?, BY_ORDINAL.lock());
        let known = pools.get(&device).copied();
        // An empty request fails only if the GPU has been reset, which ends a pool.
        if let Some(known) = known.filter(|known| known.while_open(|pool| pool.allocate(0)).is_ok()) {
            return Ok(known);
        }
        // Without headroom it refuses only what the driver itself would.
        let pool = Pool::builder().device(device).strategy(Strategy::DriverPool).headroom(0).build()?;
        known.inspect(|known| *known.stop_serving() = State::Gone);
        let pool = Self::leak(Arc::new(pool), Owner::Process)?;
        pools.insert(device, pool);
        Ok(pool)
    }

    pub(super) fn pointer(&'static self) -> *const Table {
        std::ptr::from_ref(self).cast()
    }

    pub fn handler(&'static self) -> &'static Handler {
        self.handler.get_or_init(|| Handler::of(self.pointer()))
    }

    pub(super) fn tag(&self) -> Tag {
        self.tag
    }

    #[inline(always)]
    pub(super) fn while_open<T>(&self, work: impl FnOnce(&Pool) -> Result<T>) -> Result<T> {
        self.enter(false, work)
    }

    #[inline(always)]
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
    #[inline(always)]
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

    pub(super) fn close(&self) -> Result<()> {
        let why = match self.owner {
            Owner::Caller => {
                // Under the lock, so that a second close does not return before the memory has.
                *self.stop_serving() = State::Gone;
                return Ok(());
            }
            Owner::Java => "the pool is borrowed from Java, and only GpuPool.close() closes it",
            Owner::Process => "a device's default pool is shared by the process, and cannot be closed",
        };
        Err(Error::InvalidState(why.to_owned()))
    }

    /// Ends a loan, once the Java object is unreachable. Live blocks keep the pool, as their
    /// addresses may still be in use; the lock keeps a new one from slipping in.
    pub fn retire(&self) {
        let mut state = self.stop_serving();
        if let State::Serving(pool) = std::mem::replace(&mut *state, State::Gone)
            && !pool.live_by_tag().is_empty()
        {
            *state = State::Draining(pool);
        }
    }
}
