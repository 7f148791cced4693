package io.lazyfree.internal.observing;

import io.lazyfree.GpuPoolMXBean;
import io.lazyfree.internal.loading.Afterlife;
import java.lang.System.Logger.Level;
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
        // This loader is never dropped, and only without a stand-in does the server know the bean's interface.
        if (Listing.class.getClassLoader() == ClassLoader.getSystemClassLoader()) {
            SERVER.registerMBean(bean, name);
            return () -> remove(name);
        }
        if (SERVER.isRegistered(name) && !HELD.containsKey(name)) {
            awaitPredecessor(name);
        }
        StandardMBean held = new StandardMBean(bean, GpuPoolMXBean.class, true);
        Runnable standIn = (Runnable) Afterlife.apart(BeanStandIn.class, held, SERVER, name);
        SERVER.registerMBean(standIn, name);
        HELD.put(name, held);
        Reference<?> will = Afterlife.run(held, standIn);
        return () -> {
            Afterlife.revoke(will);
            HELD.remove(name, held);
            remove(name);
        };
    }

    /** The last deployment may have left its pool open, and only the garbage collector can tell. */
    private static void awaitPredecessor(ObjectName name) {
        System.gc();
        long start = System.nanoTime();
        while (SERVER.isRegistered(name) && System.nanoTime() - start < PATIENCE_NANOS) {
            LockSupport.parkNanos(NAP_NANOS);
        }
    }

    private static void remove(ObjectName name) {
        try {
            SERVER.unregisterMBean(name);
        } catch (JMException e) {
            Logs.log(Level.DEBUG, "someone else took " + name + " out of JMX", e);
        }
    }
}
