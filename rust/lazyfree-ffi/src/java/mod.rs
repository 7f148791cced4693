//! The native methods of `io.lazyfree.internal.jni.Native`.
//!
//! A handle is the address of a Rust object. Java frees that object only once the Java object that
//! holds the handle is unreachable, and keeps it reachable during every call. Closing empties
//! the object and leaves it in place, so a call that races with `close()` finds an error and never freed memory.

mod addresses;
mod boundary;
mod cache;
mod cleaner;
mod file;
mod interop;
mod kernel_heap;
mod lender;
mod library;
mod pool;
mod reports;
mod scene;
mod settings;
mod spill_loop;
mod stack;
mod tables;
mod transfer;

use boundary::methods;
use lazyfree_resident::entry_points;

// They are all bound at once. Left to itself, the JVM would look each one up at its first call, in any copy of
// this library that a JNI library of the user's links to, and handles would change copies.
entry_points!(&methods![
    c"start" c"(Ljava/lang/Class;)V" library::start,
    c"takeLog" c"()Ljava/lang/String;" library::take_log,
    c"admitWarning" c"(Ljava/lang/String;Ljava/lang/String;ILjava/lang/String;)Z" library::admit_warning,
    c"isSuppressing" c"()Z" library::is_suppressing,
    c"flushSummaries" c"()V" library::flush_summaries,
    c"columns" c"(Ljava/lang/String;)Ljava/lang/String;" library::columns,
    c"stackFingerprint" c"()J" stack::fingerprint,
    c"tagNamed" c"(Ljava/lang/String;)I" library::tag_named,
    c"tagName" c"(I)Ljava/lang/String;" library::tag_name,
    c"describeGpu" c"(I)Ljava/lang/Object;" library::describe_gpu,
    c"poolCreate" c"(Ljava/lang/String;)J" pool::create,
    c"poolClose" c"(J)V" pool::close,
    c"allocate" c"(JJJI)J" pool::allocate,
    c"explain" c"(JJJZ)Ljava/lang/RuntimeException;" reports::explain,
    c"fail" c"(JJJILjava/lang/String;JJJLjava/lang/String;Ljava/lang/String;)Ljava/lang/String;" reports::fail,
    c"dump" c"(JLjava/lang/String;)Ljava/lang/String;" reports::dump,
    c"poolName" c"(J)Ljava/lang/String;" reports::name,
    c"reenact" c"(Ljava/lang/String;JJ[JJJ)Ljava/lang/RuntimeException;" scene::reenact,
    c"tryReuse" c"(JJ)J" pool::try_reuse,
    c"free" c"(JJ)Z" pool::free,
    c"freeOn" c"(JJJ)Z" pool::free_on,
    c"freeGuarded" c"(JJ)Z" pool::free_guarded,
    c"freeAndWatch" c"(JJ)J" pool::free_and_watch,
    c"openWatches" c"(J)[J" pool::open_watches,
    c"fitsInScratch" c"(JJJ)Z" pool::fits_in_scratch,
    c"layout" c"(JZ)[J" pool::layout,
    c"capacity" c"(J)J" pool::capacity,
    c"spillBegin" c"(IJ)J" spill_loop::begin,
    c"spillFirst" c"(J)I" spill_loop::first,
    c"spillAnswered" c"(JZJ)I" spill_loop::answered,
    c"spillRefused" c"(JJJ)I" spill_loop::refused,
    c"spillEnd" c"(JZ)J" spill_loop::end,
    c"sizeOf" c"(JJ)J" pool::size_of,
    c"useOn" c"(JJJ)V" pool::use_on,
    c"isHeld" c"(JJ)Z" pool::is_held,
    c"register" c"(JJ)J" pool::register,
    c"unregister" c"(JJ)V" pool::unregister,
    c"mount" c"(J)V" pool::mount,
    c"beginCapture" c"(J[J)J" pool::begin_capture,
    c"endCapture" c"(JJ)V" pool::end_capture,
    c"releaseCapture" c"(JJ)V" pool::release_capture,
    c"trim" c"(J)J" pool::trim,
    c"allocateOnHost" c"(JJJI)J" addresses::allocate_on_host,
    c"growableCreate" c"(JJJI)J" addresses::create_growable,
    c"resize" c"(JJJJZ)J" addresses::resize,
    c"requireSleep" c"(J)V" addresses::require_sleep,
    c"setAsleep" c"(JZ)V" addresses::set_asleep,
    c"isAsleep" c"(J)Z" addresses::is_asleep,
    c"tick" c"(J)V" pool::tick,
    c"injectOutOfMemory" c"(JI)V" pool::inject_out_of_memory,
    c"limit" c"(J)J" pool::limit,
    c"deviceFreeBytes" c"(J)J" pool::device_free_bytes,
    c"describeDevice" c"(J)Ljava/lang/Object;" library::describe_device,
    c"stats" c"(J)[J" pool::stats,
    c"liveByTag" c"(J)[J" pool::live_by_tag,
    c"takeEvent" c"(J)[J" pool::take_event,
    c"fill" c"(JJB)V" transfer::fill,
    c"transfersCreate" c"(J)J" transfer::create,
    c"transfersClose" c"(J)V" transfer::close,
    c"copyArray" c"(JJJJLjava/lang/Object;CIIZ)V" transfer::copy_array,
    c"copyBuffer" c"(JJJJLjava/nio/ByteBuffer;IIZ)V" transfer::copy_buffer,
    c"copyAddress" c"(JJJJJJZ)V" transfer::copy_address,
    c"queueFill" c"(JJJJJJBJ)J" transfer::queue_fill,
    c"queueCopy" c"(JJJJJJJJJJJ)J" transfer::queue_copy,
    c"isDone" c"(JJ)Z" transfer::is_done,
    c"await" c"(JJ)V" transfer::wait,
    c"awaitOn" c"(JJJJ)V" transfer::wait_on,
    c"followUses" c"(JJJ)V" transfer::follow_uses,
    c"useAnywhere" c"(JJ)V" transfer::use_anywhere,
    c"viewCreate" c"(JJJI[J)Ljava/nio/ByteBuffer;" transfer::create_view,
    c"viewDispose" c"(J)V" cleaner::dispose_view,
    c"fileCreate" c"(Ljava/lang/String;)J" file::create,
    c"fileWrite" c"(JJ[BI)V" file::write,
    c"fileRead" c"(JJ[BI)V" file::read,
    c"fileDiscard" c"(JJJ)V" file::discard,
    c"fileTruncate" c"(JJ)V" file::truncate,
    c"fileClose" c"(J)V" file::close,
    c"cacheCreate" c"(J)J" cache::create,
    c"cacheAdd" c"(JJJ)Z" cache::add,
    c"cacheTakeExact" c"(JJ)J" cache::take_exact,
    c"cacheTakeAtLeast" c"(JJ[J)J" cache::take_at_least,
    c"cacheRemove" c"(JJJ)Z" cache::remove,
    c"cacheEvict" c"(JZ[J)J" cache::evict,
    c"cacheClose" c"(J)V" cache::close,
    c"cacheBlocks" c"(J)[J" cache::blocks,
    c"cacheStats" c"(J)[J" cache::stats,
    c"lend" c"(JLio/lazyfree/Lender;)J" interop::lend,
    c"askHandler" c"(JJJ)Z" interop::ask_handler,
    c"beginTally" c"(J)J" interop::begin_tally,
    c"endTally" c"(JJ)I" interop::end_tally,
    c"runGuarded" c"(J)V" interop::run_guarded,
    c"handler" c"(J)J" interop::handler,
    c"defaultHandler" c"(I)J" interop::default_handler,
    c"heapHeader" c"()Ljava/lang/String;" kernel_heap::header,
    c"heapTag" c"(J)Ljava/lang/String;" kernel_heap::tag,
    c"heapPrepare" c"(JJ)V" kernel_heap::prepare,
    c"heapCounters" c"(JJ)[J" kernel_heap::counters,
    c"heapFollowKernels" c"(JJ)V" kernel_heap::follow_kernels,
]);
