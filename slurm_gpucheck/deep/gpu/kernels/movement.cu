// The units that hold or move data. What was put in is known, so nearly every result is exact.
#include "unit.cuh"

#define HELD_REGISTERS 224  // of the 255 that a thread may have
#define SCATTERED 2039  // a prime, so that every stride visits each place once
#define BINS 8

UNIT(shuffle) {
    u32 key = trial.agreed(), distance = trial.agreed() % WARP;
    u32 lane = threadIdx.x % WARP, first_of_warp = threadIdx.x - lane;
    auto value_of = [=](u32 other_lane) { return scramble(key + first_of_warp + other_lane); };
    u32 mine = value_of(lane), source = trial.random() % WARP;
    u32 above = lane + distance < WARP ? lane + distance : lane;
    u32 below = lane >= distance ? lane - distance : lane;
    trial.require(__shfl_sync(WHOLE_WARP, mine, source), mine, value_of(source));
    trial.require(__shfl_xor_sync(WHOLE_WARP, mine, distance), mine, value_of(lane ^ distance));
    trial.require(__shfl_down_sync(WHOLE_WARP, mine, distance), mine, value_of(above));
    trial.require(__shfl_up_sync(WHOLE_WARP, mine, distance), mine, value_of(below));
    trial.require(__ballot_sync(WHOLE_WARP, (key >> lane) & 1), mine, key);
#if HAS_AMPERE
    trial.record(PTX("redux.sync.add.u32 %0, %1, 0xffffffff;", mine), mine);
#endif
}

// All the shared memory that a block may have. A word is read by another thread than wrote it.
UNIT(shared) {
    u32 key = trial.agreed();
    for (u32 at = threadIdx.x; at < trial.shared_size; at += THREADS) shared_words[at] = scramble(key + at);
    __syncthreads();
    for (u32 step = threadIdx.x; step < trial.shared_size; step += THREADS) {
        u32 at = trial.shared_size - 1 - step;
        trial.require(shared_words[at], scramble(key + at), scramble(key + at));
    }
    __syncthreads();
}

// The blocks' shares together fit in L2, and these loads and stores go past L1.
UNIT(l2) {
    u32 key = trial.agreed();
    for (u32 at = threadIdx.x; at < trial.scratch_size; at += THREADS) {
        __stcg(trial.scratch + at, scramble(key + at));
    }
    __syncthreads();
    #pragma unroll 8
    for (u32 step = threadIdx.x; step < trial.scratch_size; step += THREADS) {
        u32 at = trial.scratch_size - 1 - step;
        trial.require(__ldcg(trial.scratch + at), scramble(key + at), scramble(key + at));
    }
    __syncthreads();
}

// Each value feeds its neighbour, so all must stay in registers, and a flipped bit is never lost.
UNIT(registers) {
    u32 held[HELD_REGISTERS];
    #pragma unroll
    for (int i = 0; i < HELD_REGISTERS; i++) held[i] = trial.random();
    #pragma unroll 1
    for (int turn = 0; turn < 16; turn++) {
        #pragma unroll
        for (int i = 0; i < HELD_REGISTERS; i++) {
            u32 value = i % 8 ? held[i] : trial.computed(held[i], held[i]);
            held[i] = value * 0x2c1b3c6du + held[(i + 1) % HELD_REGISTERS];
        }
    }
    #pragma unroll
    for (int i = 0; i < HELD_REGISTERS; i++) trial.keep(held[i]);
}

// Integers only: the order of the threads varies, and would change a sum of floats.
__device__ inline void contend(Trial& trial, volatile u32* words) {
    u32 key = trial.agreed(), bin = threadIdx.x % BINS;
    u32 mine = scramble(key + threadIdx.x);
    u32* own = (u32*)words + threadIdx.x;
    u32* bins = (u32*)words + THREADS;
    words[threadIdx.x] = mine;
    if (threadIdx.x < 3 * BINS) words[THREADS + threadIdx.x] = 0;
    __syncthreads();
    trial.require(atomicCAS(own, mine, ~mine), mine, mine);
    trial.require(atomicExch(own, key), mine, ~mine);
    atomicAdd(bins + bin, trial.computed(mine, mine));
    atomicXor(bins + BINS + bin, trial.computed(mine, mine));
    atomicMax(bins + 2 * BINS + bin, trial.computed(mine, mine));
    u32 sum = 0, parity = 0, highest = 0;
    for (u32 thread = bin; thread < THREADS; thread += BINS) {
        u32 value = scramble(key + thread);
        sum += value, parity ^= value, highest = max(highest, value);
    }
    __syncthreads();
    trial.require((u32)words[THREADS + bin], mine, sum);
    trial.require((u32)words[THREADS + BINS + bin], mine, parity);
    trial.require((u32)words[THREADS + 2 * BINS + bin], mine, highest);
    __syncthreads();
}

UNIT(atomics) {
    contend(trial, shared_words);
    contend(trial, trial.scratch);
}

// As tokens go to their experts and come back: a scatter by computed indices, then a gather.
UNIT(scatter) {
    u32 key = trial.agreed(), stride = 1 + trial.agreed() % (SCATTERED - 1);
    auto place_of = [=](u32 token) { return (token * stride + key % SCATTERED) % SCATTERED; };
    for (u32 token = threadIdx.x; token < SCATTERED; token += THREADS) {
        u32 value = scramble(key + token);
        trial.scratch[trial.computed(place_of(token), value) % SCATTERED] = value;
    }
    __syncthreads();
    for (u32 step = threadIdx.x; step < SCATTERED; step += THREADS) {
        u32 token = SCATTERED - 1 - step, value = scramble(key + token);
        trial.require(trial.scratch[place_of(token)], value, value);
    }
    __syncthreads();
}
