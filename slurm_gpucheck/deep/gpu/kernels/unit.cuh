// The frame of a unit's test. Each SM gets one block, every block does the same work on the same data,
// and each leaves a digest of all its results.
#pragma once
#include <instructions.cuh>
#include "numbers.cuh"

#define WARP 32
#define WHOLE_WARP 0xffffffffu
#define EDGE_ROUND_EVERY 8

struct Outcome {
    u64 sm, digest;
    u64 inexact;  // results that differ from an exact reference
};

// A fault that was planted to prove the test. It flips a bit of results as they are computed.
struct Fault {
    u32 sm;
    u32 lane;  // of the SM's 128; a higher number means all of them
    u32 bit;
    u32 lowest_level, levels;  // the inputs that it affects; a level is the 8 bits after the sign
    u32 chance;  // for each operation, in 2^32
};

__device__ inline u32 bits_of(u32 x) { return x; }
__device__ inline u64 bits_of(u64 x) { return x; }
__device__ inline u32 bits_of(float x) { return __float_as_uint(x); }
__device__ inline u64 bits_of(double x) { return __double_as_longlong(x); }
__device__ inline float as_float(u32 bits) { return __uint_as_float(bits); }
__device__ inline double as_double(u64 bits) { return __longlong_as_double(bits); }

__device__ inline u32 flipped(u32 x, u32 bit) { return x ^ (1u << (bit % 32)); }
__device__ inline u64 flipped(u64 x, u32 bit) { return x ^ (1ull << bit); }
__device__ inline float flipped(float x, u32 bit) { return as_float(flipped(bits_of(x), bit)); }
__device__ inline double flipped(double x, u32 bit) { return as_double(flipped(bits_of(x), bit)); }

__device__ inline u32 level_of(u32 bits) { return (bits >> 23) & 0xff; }
__device__ inline u32 level_of(u64 bits) { return level_of((u32)(bits >> 32)); }

__device__ inline u32 scramble(u32 x) {
    x = (x ^ (x >> 16)) * 0x7feb352du;
    return x ^ (x >> 15);
}

struct RandomWords {
    u32 state;

    __device__ u32 next() { return scramble(state += 0x9e3779b9u); }
};

// One thread's part in a test.
struct Trial {
    RandomWords own, common, luck;
    u32* scratch;  // the block's share of global memory
    u32 scratch_size, shared_size;  // in words
    bool has_edge_values;
    u32 edge_kind;
    u32 digest, inexact;
    bool is_faulty;
    Fault fault;

    __device__ u32 random() { return own.next(); }

    __device__ u64 random_wide() {
        u64 high = random();
        return high << 32 | random();
    }

    // The same in every thread.
    __device__ u32 agreed() { return common.next(); }
    __device__ int agreed_band(Format format) { return agreed() % format.bands(); }

    __device__ u64 with_edges(Format format, u64 numbers) {
        return has_edge_values ? format.with_edge_value(numbers, edge_kind) : numbers;
    }

    // A word full of random numbers.
    __device__ u32 numbers(Format format, int band) {
        return with_edges(format, format.in_band(band, random()));
    }

    // Each operation's result passes through here, where a planted fault can spoil it.
    template <typename Result, typename Input>
    __device__ Result computed(Result result, Input input) {
#ifdef PLANTED
        if (is_faulty && level_of(bits_of(input)) - fault.lowest_level < fault.levels) {
            if (luck.next() <= fault.chance) return flipped(result, fault.bit);
        }
#endif
        return result;
    }

    // The step can be undone, so no single wrong word leaves the digest as it was.
    __device__ void keep(u32 word) { digest = (digest << 7 | digest >> 25) * 0x2c1b3c6du + word; }
    __device__ void keep(float number) { keep(bits_of(number)); }
    __device__ void keep(double number) { keep(bits_of(number)); }

    __device__ void keep(u64 word) {
        keep((u32)word);
        keep((u32)(word >> 32));
    }

    // A result that only the other SMs can vouch for.
    template <typename Result, typename Input>
    __device__ void record(Result result, Input input) {
        keep(computed(result, input));
    }

    // A result whose right value is known.
    template <typename Result, typename Input>
    __device__ void require(Result result, Input input, Result exact) {
        result = computed(result, input);
        keep(result);
        if (bits_of(result) != bits_of(exact)) inexact++;
    }

    __device__ void start(u64 seed, const Fault* faults, u64 fault_count) {
        common.state = mix(seed);
        own.state = mix(seed + 1 + threadIdx.x);
        luck.state = mix(seed + 1 + threadIdx.x) >> 32;
#ifdef PLANTED
        for (u64 i = 0; i < fault_count; i++) {
            bool is_my_lane = faults[i].lane >= 128 || faults[i].lane == threadIdx.x % 128;
            if (faults[i].sm == sm_id() && is_my_lane) fault = faults[i], is_faulty = true;
        }
#endif
    }

    // In some rounds a quarter of the threads have edge values. All are of one kind, or NaN would hide the rest.
    __device__ void start_round(u32 round) {
        edge_kind = round / EDGE_ROUND_EVERY;
        has_edge_values = round % EDGE_ROUND_EVERY == 1 && random() % 4 == 0;
    }

    __device__ void finish(Outcome* outcome) {
        outcome->sm = sm_id();
        atomicAdd(&outcome->digest, mix((u64)threadIdx.x << 32 | digest));
        if (inexact) atomicAdd(&outcome->inexact, (u64)inexact);
    }
};

// `UNIT(name) { ... }` makes the kernel `name` from one round of work.
#define UNIT(name) \
    __device__ __forceinline__ void name##_round(Trial& trial); \
    extern "C" __global__ __launch_bounds__(THREADS, 1) void name( \
        Outcome* outcomes, u64 seed, u64 rounds, u32* scratch, u64 scratch_size, u64 shared_size, \
        const Fault* faults, u64 fault_count \
    ) { \
        Trial trial = {}; \
        trial.scratch = scratch + blockIdx.x * scratch_size; \
        trial.scratch_size = scratch_size; \
        trial.shared_size = shared_size; \
        trial.start(seed, faults, fault_count); \
        _Pragma("unroll 1") for (u32 round = 0; round < rounds; round++) { \
            trial.start_round(round); \
            name##_round(trial); \
        } \
        trial.finish(outcomes + blockIdx.x); \
    } \
    __device__ __forceinline__ void name##_round(Trial& trial)
