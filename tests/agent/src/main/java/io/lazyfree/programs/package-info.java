/** Programs to run on a GPU with the agent and without it. Only {@code OnnxScenarios} knows of lazyfree. */
@NullMarked
package io.lazyfree.programs;

import org.jspecify.annotations.NullMarked;
