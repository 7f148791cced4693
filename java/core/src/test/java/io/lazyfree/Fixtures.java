package io.lazyfree;

import io.lazyfree.internal.jni.Native;
import io.lazyfree.internal.jni.NativeTransfers;
import io.lazyfree.internal.observe.Warnings;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.IntConsumer;
import java.util.logging.Handler;
import java.util.logging.Level;
import java.util.logging.LogRecord;
import java.util.logging.Logger;
import java.util.stream.IntStream;

final class Fixtures {
    static final long MIB = 1 << 20;

    private Fixtures() {}

    static GpuPoolBuilder simulated() {
        return GpuPool.builder().simulated(80L << 30);
    }

    /** Copies the whole of a byte buffer to or from a block that the test has only the address of. */
    static void copy(GpuPool pool, long address, long offset, ByteBuffer host, boolean toDevice) {
        NativeTransfers transfers = new NativeTransfers(pool.buffers.core());
        record Whole(NativeTransfers transfers, long blockAddress, long offset, long size, long otherStream)
                implements NativeTransfers.Range {}
        transfers.copyBuffer(new Whole(transfers, address, 0, 0, Native.NO_STREAM), offset, host, 0, host.limit(),
                toDevice);
    }

    static void inParallel(int threads, IntConsumer work) {
        IntStream.range(0, threads)
                .mapToObj(index -> CompletableFuture.runAsync(() -> work.accept(index), it -> new Thread(it).start()))
                .toList().forEach(CompletableFuture::join);
    }

    /** What the logger {@code io.lazyfree} receives while this is open. */
    static final class Log extends Handler implements AutoCloseable {
        final List<LogRecord> records = new CopyOnWriteArrayList<>();
        private final Logger logger = Logger.getLogger("io.lazyfree");

        Log(Level level) {
            // Earlier tests' pools count towards the warnings that the process may log.
            Native.load();
            Native.flushSummaries();
            Warnings.passOnNativeLog();
            logger.setLevel(level);
            logger.addHandler(this);
        }

        List<String> messages() {
            return records.stream().map(LogRecord::getMessage).toList();
        }

        boolean has(String text) {
            return messages().stream().anyMatch(message -> message.contains(text));
        }

        @Override
        public void publish(LogRecord record) {
            records.add(record);
        }

        @Override
        public void flush() {}

        @Override
        public void close() {
            logger.removeHandler(this);
            logger.setLevel(null);
        }
    }
}
