// The kernels are compiled on the node. Every argument is 64 bits wide, and a cell is 16 bytes.
#pragma once

typedef unsigned long long u64;
typedef unsigned int u32;

#define THREADS 256
#define CELLS_PER_THREAD 4  // enough loads in flight to fill the memory bus
#define KEPT_ERRORS 8

__device__ inline u64 mix(u64 x) {
    x = (x ^ (x >> 31)) * 0x9e3779b97f4a7c15ull;
    x = (x ^ (x >> 29)) * 0xbf58476d1ce4e5b9ull;
    return x ^ (x >> 32);
}

// errors[0] counts. The first few follow it as (offset, expected, found).
__device__ inline void expect(u64* errors, u64 offset, u64 expected, u64 found) {
    if (expected == found) return;
    u64 slot = atomicAdd(errors, 1ull);
    if (slot < KEPT_ERRORS) {
        errors[1 + 3 * slot] = offset;
        errors[2 + 3 * slot] = expected;
        errors[3 + 3 * slot] = found;
    }
}
