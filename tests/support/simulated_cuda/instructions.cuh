// Stand-ins for the GPU's own instructions. They give repeatable bits, and not the instructions' results.
#pragma once
#include "common.cuh"

#define HAS_AMPERE 1
#define HAS_FP8 1

static u32 shared_words[1024];
static u32 bad_sm;

static u32 sm_id() { return blockIdx.x; }
static u32 opaque(u32 word) { return word; }
static u32 stand_in(u32 a, u32 b = 0, u32 c = 0) { return mix(mix(mix(a) + b) + c) ^ (sm_id() == bad_sm); }

#define PTX(text, ...) stand_in(__VA_ARGS__)
#define MMA(text, sums, a, b) for (u32& sum : sums) sum = 0x3f800000 | stand_in(sum, a[0], b[0]) % 0x800000
#define MMA_FP64(sums, a, b) for (double& sum : sums) sum = stand_in(sum, __double_as_longlong(a) >> 32)
#define PUBLISH_TILES()
#define WGMMA(text, options, sums, a, tile) MMA(text, sums, a, (tile))
