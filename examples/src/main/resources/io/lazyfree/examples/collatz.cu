#include "lazyfree.cuh"

using Number = unsigned long long;

// Stores the Collatz sequence of each number, whose length nobody knows beforehand, in an array
// that doubles when it is full. The arrays outlive the kernel. No room leaves a null.
extern "C" __global__ void build(lazyfree::Heap heap, Number** sequences) {
  const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
  Number* items = nullptr;
  unsigned length = 0, capacity = 0;
  for (Number n = index + 1;; n = n % 2 == 0 ? n / 2 : 3 * n + 1) {
    if (length == capacity) {
      capacity = capacity == 0 ? 4 : 2 * capacity;
      Number* larger = static_cast<Number*>(heap.malloc(capacity * sizeof(Number)));
      for (unsigned i = 0; larger != nullptr && i < length; ++i) larger[i] = items[i];
      heap.free(items);
      items = larger;
      if (items == nullptr) break;
    }
    items[length++] = n;
    if (n == 1) break;
  }
  sequences[index] = items;
}

// Adds up each sequence, and frees it.
extern "C" __global__ void sum(lazyfree::Heap heap, Number** sequences, Number* sums) {
  const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
  const Number* items = sequences[index];
  Number total = 0;
  for (unsigned i = 0; items != nullptr && (i == 0 || items[i - 1] != 1); ++i) total += items[i];
  sums[index] = total;
  heap.free(items);
}
