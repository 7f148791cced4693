//! Buffers that grow and shrink in place. Each is a block, known by its address, that lies in no heap.

use super::{Pool, Request};
use crate::arena::{Noted, Pin};
use crate::order::Hold;
use crate::placement::{Class, Record, flag};
use crate::report::Action;
use crate::supply::{Resizer, SlowRequest};
use crate::units::{ADDRESS_LIMIT, Bytes};
use crate::{Error, Result, Shortage, Stream};

/// A process has no more addresses than this.
const LARGEST_MAXIMUM: u64 = ADDRESS_LIMIT / 8;

type Outcome = std::result::Result<(), Shortage>;

impl Pool {
    /// Creates an empty buffer that can grow in place up to the request's size, and returns its address. The
    /// maximum costs only address space.
    ///
    /// Pass the address to [`resize`](Self::resize) and [`close_growable`](Self::close_growable). Other calls
    /// treat the buffer as a live block, except that [`free`](Self::free) and [`free_on`](Self::free_on)
    /// refuse it.
    pub fn create_growable(&self, request: Request) -> Result<u64> {
        let (arenas, max, _open) = (&self.arenas, request.record().size, self.arenas.keep_open()?);
        self.settings.require_pages("a growable buffer", &**arenas.order().device())?;
        let too_large = || {
            let why = format!("there are not enough addresses for a growable buffer of up to {}", Bytes(max));
            Error::InvalidArgument(why)
        };
        let pin = arenas.for_stream(request.stream()).map(|(arena, stream_ref)| arena.pin(stream_ref))?;
        let address = match (max <= LARGEST_MAXIMUM).then(|| self.supply.add_growable(arenas, max)) {
            Some(Err(Error::Driver(error))) if error.is_out_of_memory() => return Err(too_large()),
            reserved => reserved.ok_or_else(too_large)??,
        };
        let flags = flag::GUARDED | flag::DETACHED | flag::GROWABLE;
        arenas.admit_detached(&mut pin.lock(), address, Record { size: 0, flags, ..request.record() });
        Ok(address)
    }

    /// Sets the size of a growable buffer. Its contents are kept, up to the smaller of the old and the new
    /// size. If the call fails, the buffer is unchanged.
    ///
    /// New bytes are not cleared, and can be used on `stream` at once. Bytes that the buffer gives up are
    /// reused only after the work queued so far on `stream`, on the streams of the buffer's earlier calls,
    /// and on those declared with [`use_on`](Self::use_on).
    pub fn resize(&self, address: u64, size: u64, stream: Stream) -> Result<()> {
        self.try_resize(address, size, stream, true)?
            .or_else(|shortage| Err(self.fail(self.growth_of(address, size, stream)?, shortage)))
    }

    /// What a resize asks for beyond what the buffer has, as a report or a trace tells of it.
    #[doc(hidden)]
    pub fn growth_of(&self, address: u64, size: u64, stream: Stream) -> Result<Request> {
        let record = self.supply.find_live(&self.arenas, address)?.1.record;
        Ok(Request::new(size.saturating_sub(record.size)).on(stream).tagged(record.tag))
    }

    /// Like `resize`, but a lack of room costs no report, and takes host pages only if it `overflows`.
    #[doc(hidden)]
    pub fn try_resize(&self, address: u64, size: u64, stream: Stream, overflows: bool) -> Result<Outcome> {
        let _open = self.arenas.keep_open()?;
        let buffer = self.supply.growable(address)?;
        if size > buffer.max {
            let max = buffer.max;
            let why = format!(
                "the growable buffer was opened with a maximum of {max} bytes, and cannot have {size}"
            );
            return Err(Error::InvalidArgument(why));
        }
        let (arena, stream_ref) = self.arenas.for_stream(stream)?;
        let (pin, hold) = (arena.pin(stream_ref), arena.hold());
        drop(arena);
        let resize = Resize { pool: self, buffer, address, pin, stream };
        let outcome = resize.run(size, hold.as_ref(), overflows);
        // Even a growth that has failed may have left the buffer pages, with work pending on them.
        let users = self
            .supply
            .find_live(&self.arenas, address)
            .map(|(mut home, _)| home.users().of(address).map(|it| it.of_part()));
        resize.buffer.cover_slack(&self.arenas, users?.unwrap_or_default(), stream_ref);
        drop(resize);
        self.supply.resume(&self.arenas);
        outcome
    }

    /// Frees a growable buffer. Its memory is reused after the same work as if it had [shrunk](Self::resize)
    /// on this stream.
    pub fn close_growable(&self, address: u64, stream: Stream) -> Result<()> {
        self.free_growable(address, Some(stream))
    }

    pub(super) fn free_growable(&self, address: u64, stream: Option<Stream>) -> Result<()> {
        let _open = self.arenas.keep_open()?;
        let buffer =
            self.supply.growable(address).inspect_err(|error| self.observer.note_refused_free(error))?;
        let (freeing, _) = self.arenas.freeing(address, stream)?;
        // The directory forgets the buffer before its addresses can go, so this is the last look there.
        let home = self.supply.find_live(&self.arenas, address)?.0.arena();
        buffer.close(&self.arenas);
        let mut arena = home.lock();
        let block = arena.find_live(address, Class::Large).expect("only this call can free the buffer");
        self.take_back(arena, &block, freeing, None);
        Ok(())
    }
}

/// One call of `try_resize`.
struct Resize<'a> {
    pool: &'a Pool,
    buffer: Resizer<'a>,
    address: u64,
    pin: Pin<'a>,
    stream: Stream,
}

impl Resize<'_> {
    /// `hold` is that of the graph or the scope that the stream is in.
    fn run(&self, size: u64, hold: Option<&Hold>, overflows: bool) -> Result<Outcome> {
        let (pool, old) = (self.pool, self.buffer.size);
        let (mut home, block) = pool.supply.find_live(&pool.arenas, self.address)?;
        home.users().add_user(&block, Some(self.pin.stream_ref.id), hold);
        let has_one_stream = home.users().of(self.address).is_some_and(|users| users.streams.len() == 1);
        let (arena, tag, stream) = (home.arena().index(), block.record.tag, self.pin.stream_ref.handle);
        drop(home);
        let noted = Noted { arena, address: self.address, size: size.saturating_sub(old), tag, stream };
        if size > old {
            let began = pool.observer.moment();
            if let Err(shortage) =
                self.provide(size, Record { size: size - old, tag, ..Record::default() }, overflows)?
            {
                pool.observer.note_shortage(noted, began);
                return Ok(Err(shortage));
            }
            if !has_one_stream {
                self.buffer.follow_earlier_owners(&pool.arenas, self.pin.stream_ref, hold.is_some())?;
            }
            // Another stream may still be reading what the buffer had there before it shrank.
            let first = if has_one_stream { old } else { old.max(self.buffer.largest) };
            if pool.settings.poison && first < size {
                pool.transfers().poison((self.address, Class::Large), first..size, self.stream, false)?;
            }
        }
        let (mut home, block) = pool.supply.find_live(&pool.arenas, self.address)?;
        pool.arenas.resize(&mut home, &block, size);
        let ending = if size == 0 { Action::Free } else { Action::ResizeFrom };
        for (action, bytes) in [(ending, old), (Action::ResizeTo, size)] {
            if bytes > 0 && size != old {
                pool.observer.record(action, Noted { size: bytes, ..noted });
            }
        }
        drop(home);
        self.buffer.set_size(size);
        Ok(Ok(()))
    }

    /// Finds the pages for a larger size. The record has the bytes that this adds.
    fn provide(&self, size: u64, record: Record, overflows: bool) -> Result<Outcome> {
        let Pool { arenas, settings, supply, observer, .. } = self.pool;
        if size > settings.ceiling + settings.overflow {
            return Ok(Err(Shortage { needed_bytes: 0, injected: false }));
        }
        if self.pool.injects_failure() {
            return Ok(Err(Shortage { needed_bytes: record.size, injected: true }));
        }
        if self.buffer.has_pages_for(size) {
            return Ok(Ok(()));
        }
        let (note, placed) = (&|event| observer.note(event), &|_| ());
        let request = SlowRequest { arenas, pin: &self.pin, record, may_grow: true, note, placed };
        let attempt = supply.serve(&request, || self.buffer.provide(&request, size, overflows))?;
        Ok(attempt.map(drop).map_err(|needed_bytes| Shortage { needed_bytes, injected: false }))
    }
}
