// Compiled on the node at run time. Every argument is 64 bits wide, and a cell is 16 bytes.
typedef unsigned long long u64;
typedef unsigned int u32;

#define CELLS_PER_THREAD 4  // enough loads in flight to fill the memory bus
#define KEPT_ERRORS 8
enum { READ = 1, WRITE = 2, DOWNWARD = 4, INVERTED = 8 };
enum { ADDRESS, RANDOM, CONSTANT, WALKING };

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

// Random floats of any format: `free` masks the bits that vary, and `fixed` keeps the exponent small.
extern "C" __global__ void fill(ulonglong2* memory, u64 cells, u64 seed, u64 free, u64 fixed) {
    for (int i = 0; i < CELLS_PER_THREAD; i++) {
        u64 cell = ((u64)blockIdx.x * CELLS_PER_THREAD + i) * blockDim.x + threadIdx.x;
        if (cell >= cells) return;
        memory[cell].x = (mix(seed + 2 * cell) & free) | fixed;
        memory[cell].y = (mix(seed + 2 * cell + 1) & free) | fixed;
    }
}

// Spoils some of the product afterwards, so that a matmul that never ran cannot pass on its last result.
extern "C" __global__ void compare(ulonglong2* product, u64 cells, const ulonglong2* first, u64* errors) {
    u64 start = (u64)blockIdx.x * blockDim.x * CELLS_PER_THREAD + threadIdx.x;
    ulonglong2 found[CELLS_PER_THREAD], wanted[CELLS_PER_THREAD];
    #pragma unroll
    for (int i = 0; i < CELLS_PER_THREAD; i++) {
        u64 cell = start + i * blockDim.x;
        if (cell < cells) found[i] = product[cell], wanted[i] = first[cell];
    }
    #pragma unroll
    for (int i = 0; i < CELLS_PER_THREAD; i++) {
        u64 cell = start + i * blockDim.x;
        if (cell >= cells) continue;
        expect(errors, cell * 16, wanted[i].x, found[i].x);
        expect(errors, cell * 16 + 8, wanted[i].y, found[i].y);
        if ((u32)cell % 251 == 0) product[cell].x = ~wanted[i].x;
    }
}

extern "C" __global__ void digest(const ulonglong2* memory, u64 cells, u64* total) {
    u64 sum = 0;
    for (int i = 0; i < CELLS_PER_THREAD; i++) {
        u64 cell = ((u64)blockIdx.x * CELLS_PER_THREAD + i) * blockDim.x + threadIdx.x;
        if (cell < cells) sum += mix(memory[cell].x + cell) + mix(memory[cell].y ^ mix(cell));
    }
    atomicAdd(total, sum);
}

#ifdef __CUDACC__
__device__ inline u32 sm_id() {
    u32 id;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
    return id;
}
#endif

// Every block does the same integer, float and double work, and leaves (its SM, its result).
extern "C" __global__ void same_work(u64* results, u64 rounds, u64 faulty_sm) {
    u64 bits = mix(threadIdx.x + 1);
    float single = 1.0f;
    double wide = 1.0;
    for (u64 round = 0; round < rounds; round++) {
        single = fmaf(single, 0.75f, sqrtf((float)(bits & 0xffff)));
        wide = fma(wide, 0.5, (double)(bits >> 44)) / 1.25;
        if (round == 7 && sm_id() == faulty_sm) single += 1.0f;
        bits = mix(bits + __float_as_uint(single)) ^ (u64)__double_as_longlong(wide);
    }
    results[2 * blockIdx.x] = sm_id();
    atomicAdd(results + 2 * blockIdx.x + 1, bits);
}
