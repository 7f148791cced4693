package io.lazyfree;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lazyfree.LazyFreeCache.Block;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;
import org.junit.jupiter.api.Test;

class LazyFreeCacheTest {
    private final List<Long> released = new ArrayList<>();
    private final LazyFreeCache cache = LazyFreeCache.create(100, (address, size) -> released.add(address));

    @Test
    void looksUpByExactAndLeastSize() {
        cache.add(0, 5);
        cache.add(0x100, 10);
        cache.add(0x200, 30);
        cache.add(0x300, 20);
        assertThat(cache.takeExact(11)).isZero();
        assertThat(cache.takeAtLeast(11)).isEqualTo(new Block(0x300, 20));
        assertThat(cache.takeAtLeast(31)).isNull();
        assertThat(cache.takeExact(10)).isEqualTo(0x100);
        assertThat(cache.blocks()).containsExactly(new Block(0x200, 30));
        assertThat(cache.stats()).hasToString("CacheStats[exactHits=1, minSizeHits=1, misses=2, evictions=0,"
                + " bytesHeld=30, pointersHeld=1, doubleFrees=0]");
        assertThat(List.of(cache.remove(0x200, 29), cache.remove(0x200), cache.remove(0x200)))
                .containsExactly(false, true, false);
        assertThat(released).isEmpty();
    }

    @Test
    void releasesTheLongestIdleFirst() {
        for (long address = 1; address <= 6; address++) {
            cache.add(address, 20);
        }
        assertThat(released).containsExactly(1L);
        assertThat(cache.evict(21)).isEqualTo(40);
        assertThat(cache.clear()).isEqualTo(60);
        assertThat(released).containsExactly(1L, 2L, 3L, 4L, 5L, 6L);
    }

    @Test
    void refusesMisuse() {
        cache.add(0x100, 10);
        assertThatThrownBy(() -> cache.add(0x100, 11)).isInstanceOf(DoubleFreeException.class);
        assertThatIllegalArgumentException().isThrownBy(() -> cache.add(0x200, -1));
        assertThatIllegalArgumentException().isThrownBy(() -> cache.add(0x200, Long.MAX_VALUE));
        assertThat(cache.stats()).returns(1L, CacheStats::doubleFrees).returns(10L, CacheStats::bytesHeld);
        cache.close();
        cache.close();
        assertThat(released).containsExactly(0x100L);
        assertThatIllegalStateException().isThrownBy(() -> cache.add(0x100, 10));
        assertThatIllegalStateException().isThrownBy(() -> cache.takeAtLeast(1));
        assertThatIllegalStateException().isThrownBy(cache::clear);
    }

    @Test
    void aReleaserThatThrowsLosesNoOtherBlock() {
        LazyFreeCache failing = LazyFreeCache.create(100, (address, size) -> {
            released.add(address);
            throw new UnsupportedOperationException("cudaFree failed");
        });
        List.of(1L, 2L, 3L).forEach(address -> failing.add(address, 1));
        assertThatThrownBy(failing::clear).hasMessage("cudaFree failed");
        assertThat(failing.stats().pointersHeld()).isEqualTo(2);
        assertThatThrownBy(failing::close).hasMessage("cudaFree failed");
        assertThat(released).containsExactly(1L, 2L, 3L);
    }

    @Test
    void whileThreadsRaceWithCloseEachBlockEndsUpWithOneOwner() {
        Set<Long> owned = ConcurrentHashMap.newKeySet();
        AtomicLong next = new AtomicLong();
        LazyFreeCache shared = LazyFreeCache.create(500, (address, size) -> assertThat(owned.add(address)).isTrue());
        Fixtures.inParallel(4, thread -> {
            long address = 0;
            try {
                while (true) {
                    address = next.incrementAndGet();
                    if (address == 50_000) {
                        shared.close();
                    }
                    shared.add(address, address % 50);
                    address = 0;
                    long taken = shared.takeExact(next.get() % 70);
                    assertThat(taken == 0 || owned.add(taken)).isTrue();
                }
            } catch (IllegalStateException closed) {
                assertThat(address == 0 || owned.add(address)).isTrue();
            }
        });
        assertThat(owned).hasSize((int) next.get());
    }
}
