// lazyfree through its C API, with the default options.
#include <lazyfree.h>

#include "measures.h"

using replay::Block;

struct LazyFree {
  lazyfree_pool* pool;

  static void check(lazyfree_status status) {
    if (status != LAZYFREE_OK) {
      std::fprintf(stderr, "lazyfree failed: %s\n", lazyfree_last_error());
      std::_Exit(1);
    }
  }

  LazyFree() { check(lazyfree_pool_create(&pool, nullptr, 0)); }
  ~LazyFree() { check(lazyfree_pool_close(pool)); }

  void enrol(cudaStream_t stream) { check(lazyfree_stream_register(pool, stream)); }

  Block allocate(size_t size, cudaStream_t stream) {
    Block block;
    check(lazyfree_allocate(pool, &block.address, size, stream));
    return block;
  }

  void free(const Block& block, cudaStream_t stream) { check(lazyfree_free(pool, block.address, stream)); }
};

int main(int argc, char** argv) { replay::run<LazyFree>(argc, argv); }
