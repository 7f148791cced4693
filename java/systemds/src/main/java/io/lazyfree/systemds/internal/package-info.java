/** Not an API: public only so that the classes placed in SystemDS's packages can reach it. */
@NullMarked
package io.lazyfree.systemds.internal;

import org.jspecify.annotations.NullMarked;
