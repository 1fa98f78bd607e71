// What a checked matmul needs beside cuBLAS: its inputs, and a look at its product.
#include "numbers.cuh"

#define BAND_STRIDE 37  // prime to each format's number of bands, so that rows reach them all
#define EDGE_ROW_EVERY 32

// A block fills a row. Each row keeps to one band, so that no term of a sum is lost beside a far larger
// one, and the rows together sweep the format's whole range. Only odd rows get edge values.
// With no exponent bits, the numbers are integers.
extern "C" __global__ void fill(
    ulonglong2* matrix, u64 cells_in_a_row, u64 seed, u64 exponent_bits, u64 fraction_bits
) {
    Format format{(int)exponent_bits, (int)fraction_bits};
    u32 row = blockIdx.x;
    bool is_float = exponent_bits > 0;
    int band = is_float ? (row * BAND_STRIDE + (u32)seed % 65536) % format.bands() : 0;
    bool is_edge_row = row % EDGE_ROW_EVERY == 1;
    for (u32 column = threadIdx.x; column < cells_in_a_row; column += THREADS) {
        u64 cell = row * cells_in_a_row + column;
        ulonglong2 value = {mix(seed + 2 * cell), mix(seed + 2 * cell + 1)};
        if (is_float) {
            value.x = format.in_band(band, value.x);
            value.y = format.in_band(band, value.y);
            if (is_edge_row) value.x = format.with_edge_value(value.x, row / EDGE_ROW_EVERY);
        }
        matrix[cell] = value;
    }
}

// The repeats lie side by side. Some of each is spoilt afterwards, so that a matmul that never ran cannot
// pass on its last result.
extern "C" __global__ void compare(
    const ulonglong2* first, u64 cells, ulonglong2* repeats, u64 count, u64* errors
) {
    u64 start = (u64)blockIdx.x * THREADS * CELLS_PER_THREAD + threadIdx.x;
    ulonglong2 found[CELLS_PER_THREAD], wanted[CELLS_PER_THREAD];
    #pragma unroll
    for (int i = 0; i < CELLS_PER_THREAD; i++) {
        u64 cell = start + i * THREADS;
        if (cell < cells) wanted[i] = first[cell];
    }
    #pragma unroll 1
    for (ulonglong2* repeat = repeats; repeat < repeats + count * cells; repeat += cells) {
        #pragma unroll
        for (int i = 0; i < CELLS_PER_THREAD; i++) {
            u64 cell = start + i * THREADS;
            if (cell < cells) found[i] = repeat[cell];
        }
        #pragma unroll
        for (int i = 0; i < CELLS_PER_THREAD; i++) {
            u64 cell = start + i * THREADS;
            if (cell >= cells) continue;
            expect(errors, cell * 16, wanted[i].x, found[i].x);
            expect(errors, cell * 16 + 8, wanted[i].y, found[i].y);
            if ((u32)cell % 251 == 0) repeat[cell].x = ~wanted[i].x;
        }
    }
}

// Adds to one sum for each thread of a block.
extern "C" __global__ void digest(const ulonglong2* memory, u64 cells, u64* sums) {
    u64 start = (u64)blockIdx.x * THREADS * CELLS_PER_THREAD + threadIdx.x;
    u64 sum = 0;
    for (int i = 0; i < CELLS_PER_THREAD; i++) {
        u64 cell = start + i * THREADS;
        if (cell < cells) sum += mix(memory[cell].x + cell) + mix(memory[cell].y ^ mix(cell));
    }
    atomicAdd(sums + threadIdx.x, sum);
}
