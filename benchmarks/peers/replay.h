// A trace as Steps.java saves it, and its replay through one allocator.
//
// An allocator is a type with `Block allocate(size_t, cudaStream_t)` and `void free(const Block&, cudaStream_t)`.
// Its destructor gives all its memory back, so that one process can measure several from the same start.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <vector>

namespace replay {

inline void check(cudaError_t code) {
  if (code != cudaSuccess) {
    std::fprintf(stderr, "CUDA failed: %s\n", cudaGetErrorString(code));
    std::_Exit(1);
  }
}

inline int64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

inline size_t free_bytes() {
  size_t free = 0, total = 0;
  check(cudaMemGetInfo(&free, &total));
  return free;
}

inline cudaStream_t new_stream() {
  cudaStream_t stream;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

// Makes the context, and waits until Processes.java has the machine free for this process.
inline void await_turn() {
  check(cudaFree(nullptr));
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  std::puts("ready");
  if (std::getchar() == EOF) std::_Exit(1);
}

struct Step {
  int32_t slot;
  int32_t stream;
  int64_t size;  // 0 frees the slot's block
};

struct Steps {
  std::vector<Step> steps;
  size_t slots = 0;
  size_t streams = 0;

  explicit Steps(const char* path) {
    std::ifstream in(path, std::ios::binary);
    // The peak, which ends the file, is shorter than a step and is left unread.
    for (Step step; in.read(reinterpret_cast<char*>(&step), sizeof step);) {
      steps.push_back(step);
      // The spare room keeps two threads' blocks off one cache line.
      slots = std::max<size_t>(slots, step.slot + 32);
      streams = std::max<size_t>(streams, step.stream + 1);
    }
  }
};

struct Block {
  void* address = nullptr;
  size_t size = 0;
  void* note = nullptr;  // whatever else the allocator needs to free it
};

// The counterpart of Player.java.
template <class Peer>
class Player {
 public:
  // `streams` has one for each of the trace's.
  Player(Peer& peer, const Steps& steps, std::vector<cudaStream_t> streams)
      : peer_(peer), steps_(steps.steps), streams_(std::move(streams)), blocks_(steps.slots) {}

  size_t count() const { return steps_.size(); }

  void play(size_t from, size_t to) {
    for (size_t i = from; i < to; ++i) {
      const Step& step = steps_[i];
      Block& block = blocks_[step.slot];
      if (step.size != 0) {
        block = peer_.allocate(step.size, streams_[step.stream]);
      } else {
        peer_.free(block, streams_[step.stream]);
        block.address = nullptr;
      }
    }
  }

  void free_the_rest() {
    for (Block& block : blocks_) {
      if (block.address) peer_.free(block, streams_[0]);
      block.address = nullptr;
    }
  }

  // Returns the nanoseconds of one pass, and then frees what the trace leaves live.
  int64_t pass() {
    const int64_t start = now();
    play(0, count());
    const int64_t nanos = now() - start;
    free_the_rest();
    return nanos;
  }

 private:
  Peer& peer_;
  const std::vector<Step>& steps_;
  const std::vector<cudaStream_t> streams_;
  std::vector<Block> blocks_;
};

}  // namespace replay
