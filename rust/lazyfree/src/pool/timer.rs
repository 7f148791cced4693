//! The thread that calls a pool's tick. Nothing else in the idle timeout knows how long that is.

use std::sync::Arc;
use std::time::Duration;

use super::Pool;
use super::background::Background;
use crate::supply::TICKS_PER_TIMEOUT;
use crate::{Error, Result};

impl Pool {
    pub(crate) fn start_timer(&self, timeout: Duration) {
        if timeout.is_zero() || !self.settings.releases_without_waiting() {
            return;
        }
        let (arenas, supply) = (Arc::clone(&self.arenas), Arc::clone(&self.supply));
        let (record, uses_driver) = (self.observer.tick_recorder(), !arenas.order().device().is_simulated());
        let tick = move || {
            let Err(error) = supply.tick(&arenas, &record) else { return true };
            log::debug!("{}: idle memory stays: {error}", arenas.order().pool());
            !matches!(error, Error::Driver(error) if error.is_fatal())
        };
        match Background::every(timeout / TICKS_PER_TIMEOUT as u32, "lazyfree-idle", uses_driver, tick) {
            Ok(timer) => *self.timer.lock() = Some(timer),
            Err(error) => crate::repeats::warn(
                self.name(),
                "idle timeout",
                format_args!("the idle timeout is off, for want of a thread: {error}"),
            ),
        }
    }

    #[cfg(test)]
    pub(crate) fn has_running_timer(&self) -> bool {
        self.timer.lock().as_ref().is_some_and(Background::is_running)
    }

    /// Does what the timer of the idle timeout does at each tick, for `replay`.
    #[doc(hidden)]
    pub fn tick(&self) -> Result<()> {
        if !self.settings.releases_without_waiting() {
            return Ok(());
        }
        self.supply.tick(&self.arenas, &self.observer.tick_recorder())
    }
}
