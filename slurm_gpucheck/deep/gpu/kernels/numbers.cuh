// Random numbers of any floating-point format, packed side by side in a 64-bit word.
#pragma once
#include "common.cuh"

#define BAND_WIDTH 4  // a band is this many exponents in a row, and is named by the lowest

struct Format {
    int exponent_bits, fraction_bits;

    __device__ int width() const { return 1 + exponent_bits + fraction_bits; }
    __device__ int bias() const { return (1 << (exponent_bits - 1)) - 1; }
    __device__ u64 sign() const { return 1ull << (width() - 1); }

    // The lowest band holds subnormals, and the highest ends just below infinity.
    __device__ int bands() const { return (1 << exponent_bits) - BAND_WIDTH; }

    __device__ int nearest_band(int band) const { return max(0, min(band, bands() - 1)); }
    __device__ int band_near_one() const { return bias() - BAND_WIDTH / 2; }

    // Numbers of the two bands have products near 1.
    __device__ int opposite_band(int band) const { return nearest_band(2 * band_near_one() - band); }

    __device__ u64 in_every_place(u64 number) const {
        for (int filled = width(); filled < 64; filled *= 2) number |= number << filled;
        return number;
    }

    __device__ u64 in_band(int band, u64 random) const {
        u64 varied = sign() | (((u64)BAND_WIDTH << fraction_bits) - 1);
        return (random & in_every_place(varied)) + in_every_place((u64)band << fraction_bits);
    }

    // Each of five landmarks, and the number just below it: so zero, and the largest subnormal and finite ones.
    __device__ u64 edge_value(u32 kind) const {
        u64 least_normal = 1ull << fraction_bits;
        u32 which = kind / 2 % 5;
        u64 landmark = 1;  // the least subnormal
        if (which >= 1) landmark = least_normal;
        if (which >= 2) landmark = least_normal * bias();  // one
        if (which >= 3) landmark = sign() - least_normal;  // infinity; E4M3 has none, and this is its 256
        if (which >= 4) landmark = sign() - 1;  // NaN, with the largest E4M3 below it
        return landmark - kind % 2;
    }

    // The word's lowest number becomes an edge value, and keeps its sign.
    __device__ u64 with_edge_value(u64 word, u32 kind) const {
        return (word & ~(sign() - 1)) | edge_value(kind);
    }
};

#define FP64 (Format{11, 52})
#define FP32 (Format{8, 23})
#define FP16 (Format{5, 10})
#define BF16 (Format{8, 7})
#define E5M2 (Format{5, 2})
#define E4M3 (Format{4, 3})
