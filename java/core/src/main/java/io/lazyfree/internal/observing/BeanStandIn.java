package io.lazyfree.internal.observing;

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
import javax.management.MBeanServer;
import javax.management.ObjectName;
import javax.management.ReflectionException;

/** What the MBean server holds in place of a bean. It is defined apart, and so keeps no class loader of an app. */
public final class BeanStandIn implements DynamicMBean, Runnable {
    private final Reference<DynamicMBean> bean;
    private final MBeanServer server;
    private final ObjectName name;

    public BeanStandIn(DynamicMBean bean, MBeanServer server, ObjectName name) {
        this.bean = new WeakReference<>(bean);
        this.server = server;
        this.name = name;
    }

    /** Leaves the server, once the bean has been collected. */
    @Override
    public void run() {
        try {
            server.unregisterMBean(name);
        } catch (JMException e) {
            // Someone else has taken it out.
            return;
        }
    }

    private DynamicMBean bean() {
        DynamicMBean present = bean.get();
        if (present == null) {
            throw new IllegalStateException("the pool's class loader has been collected");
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
