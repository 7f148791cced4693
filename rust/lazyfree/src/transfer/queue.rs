//! Fills and copies between blocks that are only queued, on a stream of the caller's choice.

use super::pinned_stream::PinnedStream;
use super::{Claim, Place, Ticket, Tickets, Transfers, Work, overlapping, would_break_capture};
use crate::device::DriverResult;
use crate::order::{Fences, Next, StreamRef};
use crate::units::GRANULE;
use crate::{Error, Result, Stream};

#[derive(Clone, Copy)]
pub enum Source<'a> {
    Byte(u8),
    Block(Place<'a>),
}

impl<'a> Transfers<'a> {
    /// Queues a fill or a copy on a stream of this pool, behind the work queued on the blocks' own streams, and
    /// declares the stream for the blocks. They may be of other pools. `tickets` are those of the target's.
    pub fn queue(
        &self,
        stream: Stream,
        target: Place<'a>,
        source: Source<'a>,
        size: u64,
        tickets: &Tickets,
    ) -> Result<Ticket> {
        let pinned = PinnedStream::new(*self, stream)?;
        let claim = |place: Place<'a>| {
            self.require_reach(&place.pool)?;
            Claim::new(place, size)
        };
        let (to, from) = match source {
            Source::Byte(_) => (claim(target)?, None),
            Source::Block(place) => (claim(target)?, claim(place)?),
        };
        let Some(to) = to else { return Ok(Ticket::Done) };
        if from.as_ref().is_some_and(|from| overlap(&to, from, size)) {
            return Err(overlapping());
        }
        let (stream_ref, claims) = (pinned.stream_ref(), || std::iter::once(&to).chain(&from));
        let is_captured = self.device().is_capturing(stream_ref.handle)?;
        if is_captured && pinned.graph().is_none() {
            return Err(would_break_capture());
        }
        let _pinned =
            claims().map(|claim| prepare(claim, stream_ref, is_captured)).collect::<Result<Vec<_>>>()?;

        let pool = target.pool;
        let outcome = pool.on_stream(Work::Fill, stream_ref, |handle| {
            match (source, &from) {
                (Source::Byte(byte), _) => pool.device().fill(to.start(), size, byte, handle)?,
                (_, Some(from)) => copy(&to, from, size, handle)?,
                (_, None) => unreachable!("both ranges have the same size"),
            }
            (!is_captured).then(|| pool.arenas.order().after(stream_ref, None)).transpose()
        });
        match &outcome {
            Err(Error::Driver(_)) => claims().for_each(Claim::note_unknown_work),
            Ok(Some(fence)) => claims().for_each(|claim| claim.end_with(Next::Fence(fence.clone()))),
            _ => {}
        }
        Ok(outcome?.map_or(Ticket::Captured, |fence| tickets.issue(fence)))
    }

    /// Puts a stream, which it declares, or else the host behind all work that is known to use a block.
    pub fn follow_uses(&self, address: u64, stream: Option<Stream>) -> Result<()> {
        let pinned = stream.map(|stream| PinnedStream::new(*self, stream)).transpose()?;
        let Some(claim) = Claim::of_block(*self, address)? else { return Ok(()) };
        let work_so_far = || {
            claim.work_so_far().map_or_else(|| self.device().synchronize().map(|()| Fences::default()), Ok)
        };
        let Some(pinned) = pinned else { return Ok(self.arenas.order().wait_on_host(&work_so_far()?)?) };
        // A graph cannot wait for work outside it.
        let is_captured =
            pinned.graph().is_some() && self.device().is_capturing(pinned.stream_ref().handle)?;
        let work = (!is_captured).then(work_so_far).transpose()?;
        claim.declare(pinned.stream_ref(), pinned.graph());
        work.map_or(Ok(()), |work| self.put_behind(pinned.stream_ref(), &work))
    }

    /// Every simulated pool has a device of its own, and all of them count as one GPU.
    fn require_reach(&self, other: &Transfers<'_>) -> Result<()> {
        if self.shares_gpu_with(other) || (self.device().is_simulated() && other.device().is_simulated()) {
            return Ok(());
        }
        Err(Error::InvalidArgument("a transfer's buffers and stream must be of pools on one GPU".to_owned()))
    }

    /// Puts a stream behind a fence: on the device if it can, and otherwise by blocking.
    pub(super) fn put_behind(&self, stream_ref: StreamRef, fences: &Fences) -> Result<()> {
        let order = self.arenas.order();
        if order.wait_on_stream(fences, stream_ref)? { Ok(()) } else { Ok(order.wait_on_host(fences)?) }
    }
}

fn overlap(to: &Claim<'_>, from: &Claim<'_>, size: u64) -> bool {
    to.pool().shares_gpu_with(&from.pool()) && to.start().abs_diff(from.start()) < size
}

/// Makes it safe to queue work on a block, and to free the block right after.
fn prepare<'a>(claim: &Claim<'a>, stream_ref: StreamRef, is_captured: bool) -> Result<PinnedStream<'a>> {
    let pool = claim.pool();
    let pinned = PinnedStream::new(pool, Stream(stream_ref.handle))?;
    // A graph cannot wait for work outside it, and is launched by someone who knows what it needs.
    if !is_captured && !claim.belongs_to(stream_ref) {
        let order = pool.arenas.order();
        match claim.stream_ref() {
            _ if claim.is_in_foreign_scope() => return Err(would_break_capture()),
            Some(own) => pool.put_behind(
                stream_ref,
                &order.try_after(own, None)?.ok_or_else(would_break_capture)?.into(),
            )?,
            None => pool.device().synchronize()?,
        }
    }
    claim.declare(stream_ref, pinned.graph());
    Ok(pinned)
}

fn copy(to: &Claim<'_>, from: &Claim<'_>, size: u64, stream: u64) -> DriverResult<()> {
    let (target, source) = (to.pool().device(), from.pool().device());
    if to.pool().shares_gpu_with(&from.pool()) {
        return target.copy(to.start(), from.start(), size, stream);
    }
    // Two simulated devices, which cannot see each other's memory.
    let mut scratch = vec![0; size.min(GRANULE) as usize];
    (0..size).step_by(GRANULE as usize).try_for_each(|done| {
        let piece = &mut scratch[..GRANULE.min(size - done) as usize];
        source.read(from.start() + done, piece, stream)?;
        target.write(to.start() + done, piece, stream)
    })
}
