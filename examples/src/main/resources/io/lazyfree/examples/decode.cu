// One step of a request: the next row of its cache, from the last row and the weights. Integers wrap around as
// Java's do, so the result equals the CPU's.
extern "C" __global__ void decode(unsigned* cache, const unsigned* weights, long long count, long long id,
                                  long long step) {
    long long width = gridDim.x * blockDim.x;
    long long at = step * width + blockIdx.x * blockDim.x + threadIdx.x;
    cache[at] = (step == 0 ? 0 : 31 * cache[at - width]) + weights[(id * 1021 + at) % count];
}
