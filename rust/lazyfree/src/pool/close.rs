//! The end of a pool.

use std::mem::{replace, take};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RwLockWriteGuard;

use super::arena::Arena;
use super::pages::Pages;
use super::{Ledger, Pool};
use crate::Holder;
use crate::device::commons::Cleanup;
use crate::stats::list_holders;

impl Pool {
    /// Waits for the device, returns all memory to the driver, and reports and logs the blocks that
    /// were still live. Later calls fail with [`Error::Closed`](crate::Error::Closed); closing again
    /// is harmless.
    ///
    /// If another pool of the device has a capture scope open, the memory goes back when that ends.
    /// If the driver refuses it, the next trim, close or new pool on the device tries again.
    pub fn close(&self) -> Vec<Holder> {
        let _no_transfers = self.transfers.write();
        let gate = self.commons().gate.write();
        let leaks = Some(self.ledger.lock()).filter(|it| !it.closed).map(|mut it| self.shut(&mut it));
        let _gate = RwLockWriteGuard::downgrade(gate);
        self.commons().clean_up();
        leaks.unwrap_or_default()
    }

    fn shut(&self, ledger: &mut Ledger) -> Vec<Holder> {
        ledger.closed = true;
        self.commons().open_captures.fetch_sub(take(&mut ledger.own_captures), Relaxed);
        for mut arena in self.each_arena() {
            arena.closed = true;
            arena.refresh();
        }
        let leaks = self.live_by_tag();
        if !leaks.is_empty() {
            log::warn!("the pool was closed with live blocks: {}", list_holders(&leaks, 20));
        }
        for mut arena in self.each_arena() {
            let (index, counters) = (arena.index, arena.counters);
            *arena = Arena { index, counters, closed: true, ..Arena::default() };
            arena.refresh();
        }
        if let Some(recorder) = &self.recorder {
            recorder.finish();
        }
        self.commons().postpone(self.cleanup(ledger));
        leaks
    }

    /// Takes all memory out of the ledger, so that returning it can outlast the pool.
    fn cleanup(&self, ledger: &mut Ledger) -> Cleanup {
        let mut pages = replace(&mut ledger.pages, Pages::new(&self.device, &self.settings, &self.totals));
        let mut book = take(&mut ledger.direct);
        let (device, totals, kind) = (Arc::clone(&self.device), Arc::clone(&self.totals), self.settings.kind);
        Box::new(move || {
            if totals.driver_calls.load(Relaxed) > 0 {
                device.synchronize()?;
            }
            pages.close()?;
            book.close(&*device, kind)?;
            totals.set_reserved(0);
            Ok(())
        })
    }
}
