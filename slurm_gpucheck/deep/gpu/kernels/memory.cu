// Patterns over memory.
#include "common.cuh"

enum { READ = 1, WRITE = 2, DOWNWARD = 4, INVERTED = 8 };
enum { ADDRESS, RANDOM, CONSTANT, WALKING };

__device__ inline ulonglong2 pattern(u64 kind, u64 seed, u64 cell) {
    ulonglong2 value;
    if (kind == RANDOM) {
        value.x = mix(cell + seed);
        value.y = value.x * 0x94d049bb133111ebull;
    } else if (kind == ADDRESS) {
        value.x = (cell * 16) ^ seed;
        value.y = ~(cell * 16 + 8) ^ seed;
    } else {
        value.x = value.y = kind == WALKING ? 1ull << ((cell + seed) & 63) : seed;
    }
    return value;
}

// One pass of a moving inversion: expects the pattern, writes it, or expects it and writes its inverse.
extern "C" __global__ void march(
    ulonglong2* memory, u64 cells, u64 first, u64 kind, u64 seed, u64 mode, u64* errors
) {
    u64 block = mode & DOWNWARD ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
    u64 start = block * blockDim.x * CELLS_PER_THREAD + threadIdx.x;
    ulonglong2 found[CELLS_PER_THREAD];
    #pragma unroll
    for (int i = 0; i < CELLS_PER_THREAD; i++) {
        u64 cell = start + i * blockDim.x;
        if (mode & READ && cell < cells) found[i] = memory[cell];
    }
    #pragma unroll
    for (int i = 0; i < CELLS_PER_THREAD; i++) {
        u64 cell = start + i * blockDim.x;
        if (cell >= cells) continue;
        ulonglong2 value = pattern(kind, seed, first + cell);
        if (mode & INVERTED) value.x = ~value.x, value.y = ~value.y;
        if (mode & READ) {
            expect(errors, (first + cell) * 16, value.x, found[i].x);
            expect(errors, (first + cell) * 16 + 8, value.y, found[i].y);
            value.x = ~value.x, value.y = ~value.y;
        }
        if (mode & WRITE) memory[cell] = value;
    }
}
