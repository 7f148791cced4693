package io.lazyfree.internal.observe;

import io.lazyfree.internal.jni.NativeCleaner;
import java.lang.management.ManagementFactory;
import java.lang.ref.Reference;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import javax.management.JMException;
import javax.management.MBeanServer;
import javax.management.ObjectName;
import javax.management.RuntimeMBeanException;
import javax.management.StandardMBean;

/** Keeps a bean in the platform's MBean server until it is taken out, or collected with its pool. */
public final class Beans {
    /** How long the cleaner's thread is given to take a collected pool's bean out. */
    private static final long TIMEOUT_NANOS = TimeUnit.SECONDS.toNanos(10);
    private static final long NAP_NANOS = TimeUnit.MILLISECONDS.toNanos(2);

    private static final MBeanServer SERVER = ManagementFactory.getPlatformMBeanServer();

    private Beans() {}

    /** Returns the action that takes the bean out again. Only that action keeps the bean reachable. */
    public static <T> Runnable add(T bean, Class<T> type, ObjectName name) throws JMException {
        StandardMBean held = new StandardMBean(bean, type, true);
        if (SERVER.isRegistered(name)) {
            awaitPredecessor(name);
        }
        // This loader is never dropped, and only through it can the server find the bean's interface.
        Runnable standIn = Beans.class.getClassLoader() == ClassLoader.getSystemClassLoader()
                ? new BeanStandIn(held, SERVER, name)
                : (Runnable) NativeCleaner.apart(BeanStandIn.class, held, SERVER, name);
        SERVER.registerMBean(standIn, name);
        Reference<?> cleanup = NativeCleaner.run(held, standIn);
        return () -> {
            NativeCleaner.revoke(cleanup);
            standIn.run();
            Reference.reachabilityFence(held);
        };
    }

    /** A pool of that name may have been dropped while it was open, and only the garbage collector can tell. */
    private static void awaitPredecessor(ObjectName name) {
        System.gc();
        long start = System.nanoTime();
        while (isCollected(name) && System.nanoTime() - start < TIMEOUT_NANOS) {
            LockSupport.parkNanos(NAP_NANOS);
        }
    }

    /** Whether the server still has a {@link BeanStandIn} of this name, though its pool is gone. */
    private static boolean isCollected(ObjectName name) {
        try {
            SERVER.getMBeanInfo(name);
            return false;
        } catch (JMException hasLeft) {
            return false;
        } catch (RuntimeMBeanException fromStandIn) {
            return true;
        }
    }
}
