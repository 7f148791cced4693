/* Pools that were made by another copy of the library than the one this program links to.
 * The argument is the path of that copy. NativeInteropTest does the same with the JVM's. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "check.h"

/* How every release begins a pool. Releases must agree on it, so it may be added to but not changed. */
struct table {
  char magic[8];
  uint64_t version;
  const char *(*last_error)(void);
  int (*require_open)(void *pool);
  int (*close)(void *pool);
  int (*allocate)(void *pool, void **block, size_t bytes, void *stream);
  int (*free)(void *pool, void *block, void *stream);
  int (*trim)(void *pool, uint64_t *released_bytes);
  int (*stats)(void *pool, void *stats, size_t size);
  int (*heap_create)(void *pool, uint64_t *heap, size_t bytes);
  int (*heap_stats)(void *pool, uint64_t heap, void *stats, size_t size);
  int (*heap_close)(void *pool, uint64_t heap);
  /* From version 2. */
  int (*stream_register)(void *pool, void *stream);
  int (*stream_unregister)(void *pool, void *stream);
  int (*free_as_allocated)(void *pool, void *block);
  int (*use_on)(void *pool, void *block, void *stream);
  int (*tag_named)(void *pool, uint32_t *tag, const char *name);
  int (*allocate_tagged)(void *pool, void **block, size_t bytes, void *stream, uint32_t tag);
  int (*capture_begin)(void *pool, uint64_t *scope, void *const *streams, size_t count);
  int (*capture_end)(void *pool, uint64_t scope);
  int (*capture_release)(void *pool, uint64_t scope);
  int (*handler_add)(void *pool, int (*handler)(void *, uint64_t), void *context);
  int (*handler_remove)(void *pool, int (*handler)(void *, uint64_t), void *context);
  /* From version 3. */
  int (*dump)(void *pool, const char *path, char *written, size_t written_size);
  /* From version 4. */
  int (*largest_block)(void *pool, uint64_t *bytes);
  int (*capture_share)(void *pool, uint64_t *scope, void *stream);
  int (*growable_create)(void *pool, void **buffer, size_t max_bytes, void *stream, uint32_t tag);
  int (*growable_resize)(void *pool, void *buffer, size_t bytes, void *stream);
  int (*growable_close)(void *pool, void *buffer, void *stream);
  int (*sleep)(void *pool);
  int (*wake)(void *pool);
};

static void *other_copy;

#define IN_OTHER_COPY(function) ((__typeof__(&function))dlsym(other_copy, #function))

static lazyfree_pool *foreign_pool(void) {
  lazyfree_pool_options options = {.limit_bytes = 8 * MIB, .simulated_bytes = 1024 * MIB};
  lazyfree_pool *pool;
  CHECK(IN_OTHER_COPY(lazyfree_pool_create) != lazyfree_pool_create);
  OK(IN_OTHER_COPY(lazyfree_pool_create)(&pool, &options, sizeof options));
  return pool;
}

static void either_copy_frees_what_the_other_allocated(void) {
  lazyfree_pool *pool = foreign_pool();
  void *block, *refused;
  uint64_t heap;
  OK(lazyfree_allocate(pool, &block, 4 * MIB, simulated_stream(1)));
  OK(IN_OTHER_COPY(lazyfree_heap_create)(pool, &heap, 2 * MIB));
  /* This copy has made no tags, so the names can only come from the other. */
  FAILS(lazyfree_allocate(pool, &refused, 4 * MIB, NULL), LAZYFREE_OUT_OF_MEMORY, "native code 4");
  CHECK(strstr(lazyfree_last_error(), "kernel heap 2"));
  OK(IN_OTHER_COPY(lazyfree_free)(pool, block, simulated_stream(1)));
  OK(lazyfree_heap_close(pool, heap));
  CHECK(stats_of(pool).frees == 2 && stats_of(pool).live_bytes == 0);
  OK(lazyfree_pool_close(pool));
  CHECK(IN_OTHER_COPY(lazyfree_allocate)(pool, &block, 1, NULL) == LAZYFREE_CLOSED);
}

static void the_table_keeps_its_layout(void) {
  lazyfree_pool *pool = foreign_pool();
  const struct table *table = (const struct table *)pool;
  lazyfree_pool_stats stats;
  lazyfree_heap_stats heap_stats;
  void *block;
  uint64_t heap, released, scope = 0;
  CHECK(memcmp(table->magic, "lazyfree", 8) == 0 && table->version >= 4);
  OK(table->largest_block(pool, &released));
  OK(table->stream_register(pool, simulated_stream(1)));
  OK(table->capture_share(pool, &scope, simulated_stream(1)));
  OK(table->capture_release(pool, scope));
  OK(table->stream_unregister(pool, simulated_stream(1)));
  OK(table->require_open(pool));
  OK(table->allocate(pool, &block, 100, NULL));
  OK(table->heap_create(pool, &heap, MIB));
  OK(table->heap_stats(pool, heap, &heap_stats, sizeof heap_stats));
  OK(table->stats(pool, &stats, sizeof stats));
  CHECK(stats.live_bytes == MIB + 100 && heap_stats.live_bytes == 0);
  OK(table->heap_close(pool, heap));
  OK(table->free(pool, block, NULL));
  OK(table->trim(pool, &released));
  CHECK(released == stats.reserved_bytes);
  OK(table->close(pool));
  CHECK(table->require_open(pool) == LAZYFREE_CLOSED && strstr(table->last_error(), "closed"));
}

static void the_entries_for_addresses_keep_their_places(void) {
  lazyfree_pool *pool = foreign_pool();
  const struct table *table = (const struct table *)pool;
  void *buffer;
  OK(table->growable_create(pool, &buffer, 64 * MIB, NULL, 0));
  OK(table->growable_resize(pool, buffer, 4 * MIB, NULL));
  OK(table->sleep(pool));
  CHECK(stats_of(pool).host_bytes == 4 * MIB);
  OK(table->wake(pool));
  OK(table->growable_close(pool, buffer, NULL));
  CHECK(stats_of(pool).host_bytes == 0 && stats_of(pool).live_bytes == 0);
  OK(table->close(pool));
}

static int count_asking(void *asked, uint64_t bytes_needed) { return *(int *)asked += bytes_needed > 0, 0; }

static void the_entries_for_streams_and_spilling_keep_their_places(void) {
  lazyfree_pool *pool = foreign_pool();
  const struct table *table = (const struct table *)pool;
  void *block, *refused, *stream = simulated_stream(1);
  uint32_t tag;
  uint64_t scope;
  int asked = 0;
  OK(table->tag_named(pool, &tag, "weights"));
  OK(table->allocate_tagged(pool, &block, 6 * MIB, NULL, tag));
  OK(table->handler_add(pool, count_asking, &asked));
  FAILS(lazyfree_allocate(pool, &refused, 4 * MIB, NULL), LAZYFREE_OUT_OF_MEMORY, "weights 6");
  OK(table->handler_remove(pool, count_asking, &asked));
  OK(table->stream_register(pool, stream));
  OK(table->capture_begin(pool, &scope, &stream, 1));
  OK(table->use_on(pool, block, stream));
  OK(table->capture_end(pool, scope));
  OK(table->free_as_allocated(pool, block));
  CHECK(lazyfree_allocate(pool, &refused, 4 * MIB, NULL) == LAZYFREE_OUT_OF_MEMORY && asked == 1);
  OK(table->capture_release(pool, scope));
  CHECK(table->dump(pool, NULL, NULL, 0) == LAZYFREE_INVALID_STATE && strstr(table->last_error(), "no flight"));
  OK(lazyfree_allocate(pool, &block, 4 * MIB, NULL));
  OK(table->close(pool));
}

static const char *later_message(void) { return "a failure of a later release"; }
static int later_require_open(void *pool) { return pool == NULL; }
static int later_allocate(void *pool, void **block, size_t bytes, void *stream) {
  if (stream != NULL) return 42;
  *block = (char *)pool + bytes;
  return LAZYFREE_OK;
}

/* Nothing follows this table, so an export that looked past it would not get far. */
static void a_pool_of_a_later_release_is_reached_only_through_its_table(void) {
  struct table later = {.magic = {'l', 'a', 'z', 'y', 'f', 'r', 'e', 'e'},
                        .version = 7,
                        .last_error = later_message,
                        .require_open = later_require_open,
                        .allocate = later_allocate};
  lazyfree_pool *pool = (lazyfree_pool *)&later;
  lazyfree_handler handler;
  void *block;
  OK(lazyfree_allocate(pool, &block, 8, NULL));
  CHECK(block == &later.version);
  OK(lazyfree_pool_get_handler(pool, &handler));
  FAILS(handler.device_alloc(handler.ctx, &block, 8, simulated_stream(1)), 42, "a later release");
}

static int earlier_heap_close(void *pool, uint64_t heap) { return !pool || heap; }
static int earlier_handler_remove(void *pool, lazyfree_spill_handler handler, void *context) {
  return !pool || handler || context;
}
static int earlier_dump(void *pool, const char *path, char *written, size_t size) {
  return !pool || path || written || size;
}

/* Each table ends where a page does, so a call that looked past its end would crash. */
static lazyfree_pool *earlier_pool(uint64_t version, size_t table_bytes) {
  const struct table table = {.magic = {'l', 'a', 'z', 'y', 'f', 'r', 'e', 'e'},
                              .version = version,
                              .heap_close = earlier_heap_close,
                              .handler_remove = earlier_handler_remove,
                              .dump = earlier_dump};
  const size_t page = sysconf(_SC_PAGESIZE);
  char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(pages != MAP_FAILED);
  OK(mprotect(pages + page, page, PROT_NONE));
  return memcpy(pages + page - table_bytes, &table, table_bytes);
}

static void a_pool_of_an_earlier_release_refuses_only_what_its_table_lacks(void) {
  lazyfree_pool *pool = earlier_pool(1, offsetof(struct table, stream_register));
  OK(lazyfree_heap_close(pool, 0));
  FAILS(lazyfree_stream_register(pool, NULL), LAZYFREE_UNSUPPORTED, "earlier release");
  pool = earlier_pool(2, offsetof(struct table, dump));
  OK(lazyfree_spill_handler_remove(pool, NULL, NULL));
  FAILS(lazyfree_pool_dump(pool, NULL, NULL, 0), LAZYFREE_UNSUPPORTED, "earlier release");
  pool = earlier_pool(3, offsetof(struct table, largest_block));
  OK(lazyfree_pool_dump(pool, NULL, NULL, 0));
  FAILS(lazyfree_pool_get_largest_block(pool, NULL), LAZYFREE_UNSUPPORTED, "earlier release");
  FAILS(lazyfree_pool_wake(pool), LAZYFREE_UNSUPPORTED, "earlier release");
}

static void pools_and_handlers_outlast_dlclose(void) {
  lazyfree_pool *pool = foreign_pool();
  lazyfree_handler handler;
  void *block;
  OK(IN_OTHER_COPY(lazyfree_pool_get_handler)(pool, &handler));
  OK(dlclose(other_copy));
  OK(handler.device_alloc(handler.ctx, &block, MIB, NULL));
  OK(lazyfree_free(pool, block, NULL));
  OK(lazyfree_pool_close(pool));
  CHECK(handler.device_alloc(handler.ctx, &block, MIB, NULL) == LAZYFREE_CLOSED);
}

static const char *other_path;

static void *make_and_close_a_pool(void *unused) {
  OK(lazyfree_pool_close(foreign_pool()));
  return unused;
}

/* The JVM relies on this, to drop the copy of each further class loader. */
static void an_unused_copy_is_unloaded(void) {
  CHECK((other_copy = dlopen(other_path, RTLD_NOW)) != NULL);
  OK(dlclose(other_copy));
  CHECK(dlopen(other_path, RTLD_NOW | RTLD_NOLOAD) == NULL);
}

/* On a thread that ends, since thread-local destructors hold a copy too, and would hide a missing pin. */
static void a_copy_that_has_made_a_pool_is_never_unloaded(void) {
  pthread_t thread;
  CHECK((other_copy = dlopen(other_path, RTLD_NOW)) != NULL);
  OK(pthread_create(&thread, NULL, make_and_close_a_pool, NULL));
  OK(pthread_join(thread, NULL));
  OK(dlclose(other_copy));
  CHECK((other_copy = dlopen(other_path, RTLD_NOW | RTLD_NOLOAD)) != NULL);
}

int main(int argc, char **argv) {
  CHECK(argc == 2);
  other_path = argv[1];
  RUN(an_unused_copy_is_unloaded);
  RUN(a_copy_that_has_made_a_pool_is_never_unloaded);
  RUN(either_copy_frees_what_the_other_allocated);
  RUN(the_table_keeps_its_layout);
  RUN(the_entries_for_streams_and_spilling_keep_their_places);
  RUN(the_entries_for_addresses_keep_their_places);
  RUN(a_pool_of_a_later_release_is_reached_only_through_its_table);
  RUN(a_pool_of_an_earlier_release_refuses_only_what_its_table_lacks);
  RUN(pools_and_handlers_outlast_dlclose);
  return 0;
}
