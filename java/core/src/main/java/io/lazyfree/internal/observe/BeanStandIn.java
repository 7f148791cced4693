package io.lazyfree.internal.observe;

import java.lang.ref.Reference;
import java.lang.ref.WeakReference;
import javax.management.Attribute;
import javax.management.AttributeList;
import javax.management.AttributeNotFoundException;
import javax.management.DynamicMBean;
import javax.management.InvalidAttributeValueException;
import javax.management.JMException;
import javax.management.MBeanException;
import javax.management.MBeanInfo;
import javax.management.MBeanRegistration;
import javax.management.MBeanServer;
import javax.management.ObjectName;
import javax.management.ReflectionException;

/** What the MBean server holds in place of a bean. It keeps no pool and, if defined apart, no class loader. */
public final class BeanStandIn implements DynamicMBean, MBeanRegistration, Runnable {
    private final Reference<DynamicMBean> bean;
    private final MBeanServer server;
    private final ObjectName name;
    /** From then on, the name may be another bean's. */
    private volatile boolean hasLeft;

    public BeanStandIn(DynamicMBean bean, MBeanServer server, ObjectName name) {
        this.bean = new WeakReference<>(bean);
        this.server = server;
        this.name = name;
    }

    /** Leaves the server, unless it has left. */
    @Override
    public void run() {
        try {
            if (!hasLeft) {
                server.unregisterMBean(name);
            }
        } catch (JMException e) {
            // Someone else has just taken it out.
            return;
        }
    }

    @Override
    public ObjectName preRegister(MBeanServer host, ObjectName wanted) {
        return wanted;
    }

    @Override
    public void postRegister(Boolean done) {}

    @Override
    public void preDeregister() {}

    @Override
    public void postDeregister() {
        hasLeft = true;
    }

    private DynamicMBean bean() {
        DynamicMBean present = bean.get();
        if (present == null) {
            throw new IllegalStateException("the pool has been collected");
        }
        return present;
    }

    @Override
    public Object getAttribute(String attribute)
            throws AttributeNotFoundException, MBeanException, ReflectionException {
        return bean().getAttribute(attribute);
    }

    @Override
    public void setAttribute(Attribute attribute)
            throws AttributeNotFoundException, InvalidAttributeValueException, MBeanException, ReflectionException {
        bean().setAttribute(attribute);
    }

    @Override
    public AttributeList getAttributes(String[] attributes) {
        return bean().getAttributes(attributes);
    }

    @Override
    public AttributeList setAttributes(AttributeList attributes) {
        return bean().setAttributes(attributes);
    }

    @Override
    public Object invoke(String operation, Object[] arguments, String[] signature)
            throws MBeanException, ReflectionException {
        return bean().invoke(operation, arguments, signature);
    }

    @Override
    public MBeanInfo getMBeanInfo() {
        return bean().getMBeanInfo();
    }
}
