// What CUDA C++ has built in. A block's threads are coroutines, which take turns at each barrier.
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)

using std::fabs, std::fma, std::max, std::min, std::sqrt;
struct ulonglong2 { unsigned long long x, y; };
static struct { unsigned x; } gridDim, blockDim, blockIdx, threadIdx;
static ucontext_t scheduler, threads[256];

template <typename To, typename From>
static To same_bits(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

static unsigned __float_as_uint(float x) { return same_bits<unsigned>(x); }
static float __uint_as_float(unsigned x) { return same_bits<float>(x); }
static long long __double_as_longlong(double x) { return same_bits<long long>(x); }
static double __longlong_as_double(long long x) { return same_bits<double>(x); }
#define rsqrtf(x) (1 / sqrtf(x))  // a macro, as newer C libraries declare a function of this name
static unsigned __ldcg(unsigned* at) { return *at; }
static void __stcg(unsigned* at, unsigned word) { *at = word; }

template <typename Word>
static Word atomicExch(Word* at, Word word) {
    std::swap(*at, word);
    return word;
}

template <typename Word>
static Word atomicAdd(Word* at, Word word) { return atomicExch(at, *at + word); }
static unsigned atomicXor(unsigned* at, unsigned word) { return atomicExch(at, *at ^ word); }
static unsigned atomicMax(unsigned* at, unsigned word) { return atomicExch(at, max(*at, word)); }
static unsigned atomicCAS(unsigned* at, unsigned old, unsigned word) { return atomicExch(at, *at == old ? word : *at); }

static void __syncthreads() { swapcontext(&threads[threadIdx.x], &scheduler); }

// The words that this thread's warp offers. Two sets take turns, as a thread may run one exchange ahead.
static unsigned* exchange(unsigned word) {
    static unsigned offered[2][256], turns[256];
    unsigned* words = offered[turns[threadIdx.x]++ % 2];
    words[threadIdx.x] = word;
    __syncthreads();
    return words + threadIdx.x / 32 * 32;
}

template <typename Value>
static Value __shfl_sync(unsigned, Value value, unsigned lane) {
    unsigned source = lane < 32 ? lane : threadIdx.x % 32;
    return same_bits<Value>(exchange(same_bits<unsigned>(value))[source]);
}

#define __shfl_xor_sync(mask, value, distance) __shfl_sync(mask, value, threadIdx.x % 32 ^ (distance))
#define __shfl_down_sync(mask, value, distance) __shfl_sync(mask, value, threadIdx.x % 32 + (distance))
#define __shfl_up_sync(mask, value, distance) __shfl_sync(mask, value, threadIdx.x % 32 - (distance))

static unsigned __ballot_sync(unsigned, bool vote) {
    unsigned *votes = exchange(vote), ballot = 0;
    for (int lane = 0; lane < 32; lane++) ballot |= votes[lane] << lane;
    return ballot;
}
