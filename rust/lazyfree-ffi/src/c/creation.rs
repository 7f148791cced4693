//! The three ways to get a `lazyfree_pool`: made by C, lent by Java, or a GPU's default.

use std::collections::BTreeMap;
use std::sync::Arc;

use lazyfree::{Pool, PoolBuilder, Result, Strategy};
use parking_lot::Mutex;

use super::arguments::ordinal;
use super::pool::{CPool, Owner};
use super::spill::Lender;
use super::table::{MAGIC, Table, VERSION};
use super::{entries, status, warm};

/// `build.rs` keeps the dynamic linker from swapping in another copy's functions.
const TABLE: Table = Table {
    magic: MAGIC,
    version: VERSION,
    last_error: status::last_error,
    require_open: entries::require_open,
    close: entries::close,
    allocate: warm::allocate,
    free: warm::free,
    trim: entries::trim,
    stats: entries::stats,
    heap_create: entries::heap_create,
    heap_stats: entries::heap_stats,
    heap_close: entries::heap_close,
    stream_register: entries::stream_register,
    stream_unregister: entries::stream_unregister,
    free_as_allocated: warm::free_as_allocated,
    use_on: entries::use_on,
    tag_named: entries::tag_named,
    allocate_tagged: warm::allocate_tagged,
    capture_begin: entries::capture_begin,
    capture_end: entries::capture_end,
    capture_release: entries::capture_release,
    handler_add: entries::handler_add,
    handler_remove: entries::handler_remove,
    dump: entries::dump,
    largest_block: entries::largest_block,
    capture_share: entries::capture_share,
    growable_create: entries::growable_create,
    growable_resize: entries::growable_resize,
    growable_close: entries::growable_close,
    sleep: entries::sleep,
    wake: entries::wake,
};

pub fn create(builder: &PoolBuilder) -> Result<&'static CPool> {
    CPool::leak(TABLE, Arc::new(builder.build()?), Owner::Caller)
}

/// Lends a Java pool until [`CPool::retire`].
pub fn lend(pool: Arc<Pool>, lender: Box<dyn Lender>) -> Result<&'static CPool> {
    CPool::leak(TABLE, pool, Owner::Java(lender))
}

/// The one pool in front of a GPU's default stream-ordered pool. A reset of the GPU makes it a new one.
pub fn device_default(device: i32) -> Result<&'static CPool> {
    static BY_ORDINAL: Mutex<BTreeMap<u32, &'static CPool>> = Mutex::new(BTreeMap::new());
    let (device, mut pools) = (ordinal(device)?, BY_ORDINAL.lock());
    let known = pools.get(&device).copied();
    // An empty request fails only if the GPU has been reset, which ends a pool.
    if let Some(known) = known.filter(|known| known.while_open(|pool| pool.allocate(0)).is_ok()) {
        return Ok(known);
    }
    // Without headroom it refuses only what the driver itself would.
    let builder = Pool::builder().name(&format!("default-gpu{device}")).device(device);
    let pool = builder.strategy(Strategy::DriverPool).headroom(0).build()?;
    known.inspect(|known| known.end());
    let pool = CPool::leak(TABLE, Arc::new(pool), Owner::Process)?;
    pools.insert(device, pool);
    Ok(pool)
}
