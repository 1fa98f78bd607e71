// The tensor cores, one type at a time. The accumulators are compared before any rounding to 16 bits.
#include "unit.cuh"

#if HAS_AMPERE
#define TILE_WORDS 64
#define TILES (THREADS / TILE_WORDS)

// The two bands of a round. The products range widely too, but seldom overflow.
struct Operands {
    Format format;
    int left, right;

    __device__ Operands(Trial& trial, Format format) : format(format), left(trial.agreed_band(format)) {
        int shift = (int)(trial.agreed() % (2 * format.bias())) - format.bias();
        right = format.nearest_band(format.opposite_band(left) + shift);
    }

    __device__ u32 next_left(Trial& trial) const { return trial.numbers(format, left); }
    __device__ u32 next_right(Trial& trial) const { return trial.numbers(format, right); }
};

struct IntegerOperands {
    __device__ u32 next_left(Trial& trial) const { return trial.random(); }
    __device__ u32 next_right(Trial& trial) const { return trial.random(); }
};

__device__ inline void record_sums(Trial& trial, u32 (&sums)[4], u32 input) {
    for (int i = 0; i < 4; i++) {
        sums[i] = trial.computed(sums[i], input);
        trial.keep(sums[i]);
    }
}

// The instruction of one warp, then that of Hopper's groups of warps, which alone runs FP8 natively there.
#define TENSOR_UNIT(name, made_operands, warp_instruction, group_instruction, group_options) \
    UNIT(name) { \
        auto operands = made_operands; \
        u32 sums[4] = {}; \
        shared_words[threadIdx.x] = operands.next_right(trial); \
        PUBLISH_TILES(); \
        __syncthreads(); \
        for (int tile = 0; tile < TILES; tile++) { \
            u32 a[4], b[2]; \
            for (u32& word : a) word = operands.next_left(trial); \
            for (u32& word : b) word = operands.next_right(trial); \
            MMA(warp_instruction, sums, a, b); \
            record_sums(trial, sums, a[0]); \
            WGMMA(group_instruction, group_options, sums, a, shared_words + tile * TILE_WORDS); \
            record_sums(trial, sums, a[1]); \
        } \
        __syncthreads(); \
    }

TENSOR_UNIT(
    tensor_bf16, Operands(trial, BF16), "m16n8k16.row.col.f32.bf16.bf16.f32", "m64n8k16.f32.bf16.bf16", "1, 1, 1, 0")
TENSOR_UNIT(
    tensor_fp16, Operands(trial, FP16), "m16n8k16.row.col.f32.f16.f16.f32", "m64n8k16.f32.f16.f16", "1, 1, 1, 0")
TENSOR_UNIT(
    tensor_tf32, Operands(trial, FP32), "m16n8k8.row.col.f32.tf32.tf32.f32", "m64n8k8.f32.tf32.tf32", "1, 1, 1")
TENSOR_UNIT(tensor_int8, IntegerOperands(), "m16n8k32.row.col.s32.s8.s8.s32", "m64n8k32.s32.s8.s8", "1")

#if HAS_FP8
TENSOR_UNIT(
    tensor_e4m3, Operands(trial, E4M3), "m16n8k32.row.col.f32.e4m3.e4m3.f32", "m64n8k32.f32.e4m3.e4m3", "1, 1, 1")
TENSOR_UNIT(
    tensor_e5m2, Operands(trial, E5M2), "m16n8k32.row.col.f32.e5m2.e5m2.f32", "m64n8k32.f32.e5m2.e5m2", "1, 1, 1")
#endif

UNIT(tensor_fp64) {
    Operands operands(trial, FP64);
    double sums[2] = {};
    for (int step = 0; step < 4; step++) {
        double a = as_double(trial.with_edges(FP64, FP64.in_band(operands.left, trial.random_wide())));
        double b = as_double(trial.with_edges(FP64, FP64.in_band(operands.right, trial.random_wide())));
        MMA_FP64(sums, a, b);
        for (double& sum : sums) {
            sum = trial.computed(sum, a);
            trial.keep(sum);
        }
    }
}
#endif
