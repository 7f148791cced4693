// The C++ side of the comparison. It mirrors Replay.java, and prints lines of a name and a number.
// A program is run as: PROGRAM VARIANT STEPS MEASURE...
#pragma once

#include <atomic>
#include <latch>
#include <mutex>
#include <string>
#include <thread>

#include "replay.h"

namespace replay {

// As in Timing.java, Crowd.java and Pipeline.java, but that nothing here has to be compiled during the warm-up.
constexpr int64_t kWarmUpNanos = 100'000'000, kMeasureNanos = 150'000'000, kWindowNanos = 100'000'000;
constexpr size_t kLeastWarmUpPasses = 2, kLeastPasses = 7, kTailPasses = 5, kWindows = 3, kStride = 256, kDepth = 64;

inline void print(const std::string& name, double value) { std::printf("%s %f\n", name.c_str(), value); }

template <class Value>
Value median(std::vector<Value> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

// Prints the time of the median warm pass, and the largest drop in the device's free memory.
template <class Pass>
void warm(const std::string& name, size_t operations, size_t free_before, Pass pass) {
  size_t least_free = free_bytes();
  const auto passes = [&](int64_t nanos, size_t least) {
    std::vector<int64_t> times;
    for (const int64_t end = now() + nanos; now() < end || times.size() < least;) {
      times.push_back(pass());
      least_free = std::min(least_free, free_bytes());
    }
    return times;
  };
  passes(kWarmUpNanos, kLeastWarmUpPasses);
  print(name + "_ns", double(median(passes(kMeasureNanos, kLeastPasses))) / operations);
  print(name + "_bytes", double(free_before) - double(least_free));
}

template <class Peer>
void tail(Player<Peer>& player) {
  std::vector<int64_t> times(kTailPasses * player.count());
  for (size_t pass = 0; pass < kTailPasses; ++pass) {
    for (size_t i = 0; i < player.count(); ++i) {
      const int64_t start = now();
      player.play(i, i + 1);
      times[pass * player.count() + i] = now() - start;
    }
    player.free_the_rest();
  }
  std::sort(times.begin(), times.end());
  print("tail_p999", times[times.size() * 999 / 1000]);
  print("tail_worst", times.back());
}

// Millions of operations a second, with each thread replaying the trace on its own stream.
template <class Peer>
double crowd(Peer& peer, const Steps& steps, const std::vector<cudaStream_t>& streams) {
  struct alignas(128) Counter {
    std::atomic<int64_t> operations;
  };
  std::vector<Counter> counters(streams.size());
  std::mutex alone;
  std::latch started(streams.size() + 1);
  std::vector<std::jthread> threads;
  for (size_t t = 0; t < streams.size(); ++t) {
    threads.emplace_back([&, t](std::stop_token stop) {
      check(cudaSetDevice(0));
      Player player(peer, steps, std::vector(steps.streams, streams[t]));
      {
        const std::lock_guard lock(alone);
        player.pass();
      }
      started.arrive_and_wait();
      int64_t done = 0;
      for (size_t from = 0; !stop.stop_requested();) {
        const size_t to = std::min(from + kStride, player.count());
        player.play(from, to);
        counters[t].operations.store(done += to - from, std::memory_order_release);
        if ((from = to % player.count()) == 0) player.free_the_rest();
      }
      player.free_the_rest();
    });
  }
  const auto total = [&] {
    int64_t sum = 0;
    for (const Counter& counter : counters) sum += counter.operations;
    return sum;
  };
  started.arrive_and_wait();
  std::this_thread::sleep_for(std::chrono::nanoseconds(kWarmUpNanos));
  std::vector<double> rates;
  while (rates.size() < kWindows) {
    const int64_t start = now(), before = total();
    std::this_thread::sleep_for(std::chrono::nanoseconds(kWindowNanos));
    rates.push_back((total() - before) * 1e3 / (now() - start));
  }
  for (std::jthread& thread : threads) thread.request_stop();
  return median(rates);
}

// This thread allocates the trace's sizes on one stream, and another frees each block on its own.
template <class Peer>
void pipeline(const std::string& name, Peer& peer, const Steps& steps, size_t free_before, cudaStream_t producing,
              cudaStream_t consuming) {
  struct alignas(128) Place {
    std::atomic<bool> full;
    Block block;
  };
  std::vector<Place> ring(kDepth);
  std::vector<size_t> sizes;
  for (const Step& step : steps.steps) {
    if (step.size != 0) sizes.push_back(step.size);
  }
  const std::jthread consumer([&](std::stop_token stop) {
    check(cudaSetDevice(0));
    for (size_t taken = 0;;) {
      const bool stopping = stop.stop_requested();
      Place& place = ring[taken % kDepth];
      if (place.full.load(std::memory_order_acquire)) {
        const Block block = place.block;
        place.full.store(false, std::memory_order_release);
        peer.free(block, consuming);
        ++taken;
      } else if (stopping) {
        return;
      }
    }
  });
  size_t given = 0;
  warm(name, sizes.size(), free_before, [&] {
    const int64_t start = now();
    for (const size_t size : sizes) {
      const Block block = peer.allocate(size, producing);
      Place& place = ring[given++ % kDepth];
      while (place.full.load(std::memory_order_acquire)) continue;
      place.block = block;
      place.full.store(true, std::memory_order_release);
    }
    return now() - start;
  });
}

// Each measure has an allocator and streams of its own, whose making is not timed.
template <class Peer>
void measure(const std::string& name, const Steps& steps, bool with_tail) {
  const bool on_default = name == "default" || name == "pinned";
  std::vector<cudaStream_t> streams(name == "threads" ? 16 : name.ends_with("pipeline") ? 2 : steps.streams);
  if (!on_default) std::generate(streams.begin(), streams.end(), new_stream);
  const size_t free_before = free_bytes();
  Peer peer;
  if constexpr (requires { peer.enrol(streams[0]); }) {
    if (!on_default && !name.starts_with("raw")) {
      for (cudaStream_t stream : streams) peer.enrol(stream);
    }
  }
  if (name == "threads") {
    for (const int count : {1, 4, 8, 16}) {
      print("threads_" + std::to_string(count), crowd(peer, steps, {streams.begin(), streams.begin() + count}));
    }
  } else if (name.ends_with("pipeline")) {
    pipeline(name, peer, steps, free_before, streams[0], streams[1]);
  } else {
    Player player(peer, steps, streams);
    print(name + "_first", player.pass() / 1e6);
    warm(name, player.count(), free_before, [&] { return player.pass(); });
    if (with_tail && name == "default") tail(player);
  }
}

template <class Peer>
[[noreturn]] void run(int argc, char** argv) {
  const Steps steps(argv[2]);
  std::vector<std::string> names(argv + 3, argv + argc);
  const bool with_tail = std::erase(names, "tail") > 0;
  await_turn();
  for (const std::string& name : names) measure<Peer>(name, steps, with_tail);
  std::_Exit(0);
}

}  // namespace replay
