package io.lazyfree.systemds;

import java.io.IOException;
import java.io.InputStream;
import java.net.URL;
import java.util.Collections;

/** Reads class files, telling the agent's from the engine's where both have one of a name. */
final class ClassFiles {
    private static final String MARKER = "io/lazyfree/systemds/Agent.class";
    private static final String OUR_ROOT = String.valueOf(Agent.class.getResource("/" + MARKER)).replace(MARKER, "");

    private ClassFiles() {}

    static byte[] ours(String name) throws IOException {
        return read(Agent.class.getClassLoader(), name + ".class", true);
    }

    static byte[] theirs(ClassLoader loader, String name) throws IOException {
        return theirResource(loader, name + ".class");
    }

    static byte[] theirResource(ClassLoader loader, String file) throws IOException {
        return read(loader, file, false);
    }

    private static byte[] read(ClassLoader loader, String file, boolean ours) throws IOException {
        for (URL url : Collections.list(loader.getResources(file))) {
            if (url.toString().equals(OUR_ROOT + file) == ours) {
                try (InputStream in = url.openStream()) {
                    return in.readAllBytes();
                }
            }
        }
        throw new IOException("it has no " + file);
    }
}
