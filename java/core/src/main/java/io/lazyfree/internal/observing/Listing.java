package io.lazyfree.internal.observing;

import io.lazyfree.GpuPoolMXBean;
import io.lazyfree.internal.loading.Afterlife;
import java.lang.management.ManagementFactory;
import java.lang.ref.Reference;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import javax.management.JMException;
import javax.management.MBeanServer;
import javax.management.ObjectName;
import javax.management.StandardMBean;

/** Keeps a bean in the platform's MBean server until it is taken out, or its class loader is dropped. */
final class Listing {
    /** How long a dropped class loader's bean is given to leave, after a garbage collection. */
    private static final long PATIENCE_NANOS = TimeUnit.SECONDS.toNanos(1);
    private static final long NAP_NANOS = TimeUnit.MILLISECONDS.toNanos(2);

    private static final MBeanServer SERVER = ManagementFactory.getPlatformMBeanServer();
    /** The beans that the server has stand-ins for. */
    private static final Map<ObjectName, StandardMBean> HELD = new ConcurrentHashMap<>();

    private Listing() {}

    /** Returns the action that takes the bean out again. */
    static Runnable add(GpuPoolMXBean bean, ObjectName name) throws JMException {
        StandardMBean held = new StandardMBean(bean, GpuPoolMXBean.class, true);
        // This loader is never dropped, and only through it can the server find the bean's interface.
        if (Listing.class.getClassLoader() == ClassLoader.getSystemClassLoader()) {
            BeanStandIn standIn = new BeanStandIn(held, SERVER, name);
            show(standIn, held, name);
            return () -> remove(standIn, held, name);
        }
        if (SERVER.isRegistered(name) && !HELD.containsKey(name)) {
            awaitPredecessor(name);
        }
        Runnable standIn = (Runnable) Afterlife.apart(BeanStandIn.class, held, SERVER, name);
        show(standIn, held, name);
        Reference<?> will = Afterlife.run(held, standIn);
        return () -> {
            Afterlife.revoke(will);
            remove(standIn, held, name);
        };
    }

    private static void show(Runnable standIn, StandardMBean held, ObjectName name) throws JMException {
        SERVER.registerMBean(standIn, name);
        HELD.put(name, held);
    }

    private static void remove(Runnable standIn, StandardMBean held, ObjectName name) {
        standIn.run();
        HELD.remove(name, held);
    }

    /** The last deployment may have left its pool open, and only the garbage collector can tell. */
    private static void awaitPredecessor(ObjectName name) {
        System.gc();
        long start = System.nanoTime();
        while (SERVER.isRegistered(name) && System.nanoTime() - start < PATIENCE_NANOS) {
            LockSupport.parkNanos(NAP_NANOS);
        }
    }
}
