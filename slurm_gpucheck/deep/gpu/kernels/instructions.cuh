// Instructions that C++ has no word for.
#pragma once
#include "common.cuh"

#define COMPILER_VERSION (100 * __CUDACC_VER_MAJOR__ + __CUDACC_VER_MINOR__)
#define HAS_AMPERE (__CUDA_ARCH__ >= 800)
#define HAS_FP8 (__CUDA_ARCH__ >= 890 && COMPILER_VERSION >= 1204)

extern __shared__ __align__(128) u32 shared_words[];

// An instruction on up to three 32-bit words, with one as its result.
#define PTX(text, ...) \
    [](u32 a, u32 b = 0, u32 c = 0) { \
        u32 result; \
        asm volatile(text : "=r"(result) : "r"(a), "r"(b), "r"(c)); \
        return result; \
    }(__VA_ARGS__)

__device__ inline u32 sm_id() {
    u32 id;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
    return id;
}

// The compiler learns nothing about the result, so it cannot skip work on it.
__device__ inline u32 opaque(u32 word) { return PTX("mov.b32 %0, %1;", word); }

// A warp's sums += a times b on a tensor core. Each thread gives 4 words of sums, 4 of a and 2 of b.
#define MMA(shape_and_types, sums, a, b) \
    asm volatile( \
        "mma.sync.aligned." shape_and_types " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3]) \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

#define MMA_FP64(sums, a, b) \
    asm volatile( \
        "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};" \
        : "+d"(sums[0]), "+d"(sums[1]) \
        : "d"(a), "d"(b))

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// Where a tile of 256 bytes is in shared memory, and that its two halves lie 128 bytes apart.
__device__ inline u64 tile_descriptor(const u32* tile) {
    u64 address = __cvta_generic_to_shared(tile);
    return ((address & 0x3ffff) >> 4) | (8ull << 16) | (8ull << 32);
}

// Tensor cores see what a thread wrote to shared memory only after this, and a barrier.
#define PUBLISH_TILES() asm volatile("fence.proxy.async.shared::cta;" ::: "memory")

// As MMA, for Hopper's groups of four warps, with b in shared memory.
#define WGMMA(shape_and_types, options, sums, a, tile) \
    asm volatile( \
        "wgmma.fence.sync.aligned;" \
        "wgmma.mma_async.sync.aligned." shape_and_types " {%0,%1,%2,%3}, {%4,%5,%6,%7}, %8, " options ";" \
        "wgmma.commit_group.sync.aligned;" \
        "wgmma.wait_group.sync.aligned 0;" \
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3]) \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(tile_descriptor(tile)) \
        : "memory")
#else
#define PUBLISH_TILES()
#define WGMMA(shape_and_types, options, sums, a, tile)
#endif
