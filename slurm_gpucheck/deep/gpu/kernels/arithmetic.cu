// The units that compute one number at a time.
#include "unit.cuh"

UNIT(integer) {
    u32 a = trial.random(), b = trial.random(), c = trial.random();
    trial.record(a * b + c, a);
    trial.record(PTX("mul.hi.u32 %0, %1, %2;", a, b), a);
    trial.record(PTX("mul.hi.s32 %0, %1, %2;", a, c), a);
    trial.record(PTX("dp4a.s32.s32 %0, %1, %2, %3;", a, b, c), a);
    trial.record(PTX("shf.l.wrap.b32 %0, %1, %2, %3;", a, b, c), a);
    trial.record(PTX("prmt.b32 %0, %1, %2, %3;", a, b, c), a);
    trial.record(PTX("min.s32 %0, %1, %2;", a, b), a);
    trial.record(PTX("popc.b32 %0, %1;", a), a);
    trial.record(PTX("brev.b32 %0, %1;", a), a);
    trial.record(PTX("clz.b32 %0, %1;", a >> (c % 32)), a);
    trial.record(((u64)a << 32 | b) * ((u64)c << 32 | a), a);
    trial.require(opaque(a + b) * c, a, opaque(a * c) + b * c);
}

// Multiplying back proves a quotient, as only one leaves a remainder below the divisor.
template <typename Word>
__device__ inline void divide_and_prove(Trial& trial, Word dividend, Word divisor, Word same_divisor) {
    Word quotient = trial.computed(dividend / divisor, dividend);
    Word remainder = trial.computed(dividend % same_divisor, dividend);
    trial.keep(quotient);
    trial.keep(remainder);
    if (quotient * divisor + remainder != dividend || remainder >= divisor) trial.inexact++;
}

UNIT(divide) {
    u32 dividend = trial.random();
    u32 divisor = max(1u, trial.random() >> (trial.agreed() % 32));
    divide_and_prove(trial, dividend, divisor, opaque(divisor));
    u64 wide_divisor = max(1ull, trial.random_wide() >> (trial.agreed() % 64));
    u64 same_divisor = (wide_divisor >> 32 << 32) | opaque((u32)wide_divisor);
    divide_and_prove(trial, trial.random_wide(), wide_divisor, same_divisor);
    trial.record(PTX("div.s32 %0, %1, %2;", dividend, divisor), dividend);
    trial.record(PTX("rem.s32 %0, %1, %2;", dividend, divisor), dividend);
}

// `any` and `other` have any exponent. `alike` has that of `any`, so that a sum uses all its bits.
template <typename Float>
__device__ inline void calculate(Trial& trial, Float any, Float alike, Float near_one, Float other) {
    trial.record(fma(any, near_one, alike), any);
    trial.record(fma(any, other, near_one), any);
    trial.record(any * near_one, any);
    trial.record(any + alike, any);
    trial.record(any / alike, any);
    trial.record(sqrt(fabs(any)), any);
}

UNIT(fp32) {
    u32 any = trial.with_edges(FP32, trial.random());
    u32 alike = any ^ (trial.random() & 0x80ffffff);
    u32 near_one = trial.numbers(FP32, FP32.band_near_one());
    calculate(trial, as_float(any), as_float(alike), as_float(near_one), as_float(trial.random()));
    // Whole numbers this small multiply without rounding.
    u32 a = any & 0xfff, b = near_one & 0x7ff, c = alike & 0x7fffff;
    trial.require(fmaf(a, b, c), (float)a, (float)(a * b + c));
}

UNIT(fp64) {
    u64 any = trial.with_edges(FP64, trial.random_wide());
    u64 alike = any ^ (trial.random_wide() & 0x801fffffffffffffull);
    u64 near_one = trial.with_edges(FP64, FP64.in_band(FP64.band_near_one(), trial.random_wide()));
    calculate(trial, as_double(any), as_double(alike), as_double(near_one), as_double(trial.random_wide()));
    u64 a = any & 0x3ffffff, b = near_one & 0x3ffffff, c = alike & 0xfffffffffffffull;
    trial.require(fma((double)a, (double)b, (double)c), (double)a, (double)(a * b + c));
}

UNIT(half) {
    u32 any = trial.with_edges(FP16, trial.random());
    u32 alike = any ^ (trial.random() & 0x87ff87ff);
    u32 near_one = trial.numbers(FP16, FP16.band_near_one());
    trial.record(PTX("fma.rn.f16x2 %0, %1, %2, %3;", any, near_one, alike), any);
    trial.record(PTX("mul.rn.f16x2 %0, %1, %2;", any, trial.random()), any);
    trial.record(PTX("add.rn.f16x2 %0, %1, %2;", any, alike), any);
#if HAS_AMPERE
    any = trial.with_edges(BF16, trial.random());
    alike = any ^ (trial.random() & 0x80ff80ff);
    near_one = trial.numbers(BF16, BF16.band_near_one());
    trial.record(PTX("fma.rn.bf16x2 %0, %1, %2, %3;", any, near_one, alike), any);
    trial.record(PTX("max.bf16x2 %0, %1, %2;", any, alike), any);
#endif
}

__device__ inline void special_functions_of(Trial& trial, u32 x) {
    u32 positive = x & 0x7fffffff;
    trial.record(PTX("ex2.approx.f32 %0, %1;", x), x);
    trial.record(PTX("lg2.approx.f32 %0, %1;", positive), x);
    trial.record(PTX("rcp.approx.f32 %0, %1;", x), x);
    trial.record(PTX("rsqrt.approx.f32 %0, %1;", positive), x);
    trial.record(PTX("sqrt.approx.f32 %0, %1;", positive), x);
    trial.record(PTX("sin.approx.f32 %0, %1;", x), x);
    trial.record(PTX("cos.approx.f32 %0, %1;", x), x);
#if HAS_AMPERE
    trial.record(PTX("tanh.approx.f32 %0, %1;", x), x);
#endif
}

// Far from 1 most of these functions are flat, so half of the inputs are near it.
UNIT(special) {
    special_functions_of(trial, trial.with_edges(FP32, trial.random()));
    special_functions_of(trial, trial.numbers(FP32, FP32.band_near_one()));
}

__device__ inline void narrow(Trial& trial, u32 x, u32 y) {
    trial.record(PTX("cvt.rni.s32.f32 %0, %1;", x), x);
    trial.record(PTX("cvt.rmi.f32.f32 %0, %1;", x), x);
    trial.record(PTX("{ .reg .b16 h; cvt.rn.f16.f32 h, %1; cvt.f32.f16 %0, h; }", x), x);
#if HAS_AMPERE
    trial.record(PTX("cvt.rn.f16x2.f32 %0, %1, %2;", x, y), x);
    trial.record(PTX("cvt.rn.bf16x2.f32 %0, %1, %2;", x, y), x);
#endif
#if HAS_FP8
    trial.record(
        PTX("{ .reg .b16 h; cvt.rn.satfinite.e4m3x2.f32 h, %1, %2; cvt.rn.f16x2.e4m3x2 %0, h; }", x, y), x);
    trial.record(
        PTX("{ .reg .b16 h; cvt.rn.satfinite.e5m2x2.f32 h, %1, %2; cvt.rn.f16x2.e5m2x2 %0, h; }", x, y), x);
#endif
}

UNIT(convert) {
    u32 any = trial.with_edges(FP32, trial.random());
    u32 small = trial.numbers(FP32, FP32.bias() - 16 + trial.agreed() % 32);  // within FP16's range
    narrow(trial, any, small);
    narrow(trial, small, any);
    trial.record((float)(int)any, any);
    trial.record((double)as_float(any), any);
    trial.record((float)as_double((u64)any << 32 | small), any);
    // A double holds every 32-bit integer, so it must come back unchanged.
    u64 wide = bits_of((double)any);
    trial.require((u32)as_double((wide >> 32 << 32) | opaque((u32)wide)), any, any);
}
