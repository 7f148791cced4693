package io.lazyfree.agent.internal;

/** The agent writes to stderr, as its native part does, which may run where no logger can be called. */
final class Messages {
    private Messages() {}

    static void say(String text) {
        System.err.println("lazyfree: " + text);
    }

    static void warn(String text) {
        say("WARNING: " + text);
    }
}
