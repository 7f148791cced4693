package io.lazyfree.internal.tasks;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.List;
import org.junit.jupiter.api.Test;

class ChargeTest {
    @Test
    void aRecentBlockStaysSoWhenItIsKeptButNotOnceItCanBeSpilled() {
        synchronized (Arbiter.LOCK) {
            Account pool = new Account(null, "", 1024);
            Account budget = new Account(pool, "budget", 1024);
            pool.beginRecent(Charge.lastNumber());
            List<Charge> charges = List.of(new Charge(budget, 256, null), new Charge(budget, 512, null));
            charges.get(0).handOver();
            charges.get(1).handToStore();
            assertThat(List.of(pool.recent(), pool.used())).containsExactly(256L, 768L);
            // A store may tell of a block that another thread has just spilled.
            charges.forEach(Charge::refund);
            charges.forEach(Charge::handToStore);
            assertThat(List.of(pool.recent(), pool.used())).containsOnly(0L);
        }
    }
}
