//! What a `lazyfree_pool*` points to, and how long the pool behind it lives.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use lazyfree::{Error, Pool, PoolBuilder, Result, Strategy, Tag};
use parking_lot::{Mutex, RwLock};

use super::arguments::ordinal;
use super::handler::Handler;
use super::table::{self, Table};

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
    table: Table,
    state: RwLock<State>,
    owner: Owner,
    tag: Tag,
    handler: OnceLock<Handler>,
}

impl CPool {
    fn leak(pool: Arc<Pool>, owner: Owner) -> Result<&'static Self> {
        let (state, tag) = (RwLock::new(State::Serving(pool)), Tag::named(TAG)?);
        Ok(Box::leak(Box::new(Self {
            table: table::OF_THIS_COPY,
            state,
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
        known.inspect(|known| *known.state.write() = State::Gone);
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

    #[inline]
    pub(super) fn while_open<T>(&self, work: impl FnOnce(&Pool) -> Result<T>) -> Result<T> {
        match &*self.state.read() {
            State::Serving(pool) => work(pool),
            State::Draining(_) | State::Gone => Err(Error::Closed),
        }
    }

    pub(super) fn require_open(&self) -> Result<()> {
        // Java closes its pool without telling this side, and any question then finds that out.
        self.while_open(|pool| pool.size_of(0).map(drop))
    }

    /// Runs a free. It succeeds on a closed pool, whose memory has all been returned.
    #[inline]
    pub(super) fn give_back(&self, free: impl FnOnce(&Pool) -> Result<()>) -> Result<()> {
        match &*self.state.read() {
            State::Serving(pool) | State::Draining(pool) => match free(pool) {
                Err(Error::Closed) => Ok(()),
                outcome => outcome,
            },
            State::Gone => Ok(()),
        }
    }

    pub(super) fn close(&self) -> Result<()> {
        let why = match self.owner {
            Owner::Caller => {
                // Under the lock, so that a second close does not return before the memory has.
                let mut state = self.state.write();
                *state = State::Gone;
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
        let mut state = self.state.write();
        if let State::Serving(pool) = std::mem::replace(&mut *state, State::Gone)
            && !pool.live_by_tag().is_empty()
        {
            *state = State::Draining(pool);
        }
    }
}
