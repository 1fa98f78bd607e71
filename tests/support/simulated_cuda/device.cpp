// A simulated GPU: the product's own kernels, run thread by thread on the CPU, and a plain cuBLASLt.
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#define __device__
#define __global__
struct ulonglong2 { unsigned long long x, y; };
static struct { unsigned x; } gridDim, blockDim, blockIdx, threadIdx;
static unsigned sm_id() { return blockIdx.x % 4; }
static unsigned long long atomicAdd(unsigned long long* to, unsigned long long n) { return (*to += n) - n; }
static unsigned __float_as_uint(float f) { unsigned u; memcpy(&u, &f, 4); return u; }
static long long __double_as_longlong(double d) { long long n; memcpy(&n, &d, 8); return n; }
#include "kernels.cu"

struct Layout { int type; u64 rows, columns; };
struct Operation { std::vector<char> product; };

static double decode(const void* data, u64 at, int type) {
    if (type == 0) return ((const float*)data)[at];
    if (type == 1) return ((const double*)data)[at];
    int fraction = type == 2 ? 10 : type == 14 ? 7 : 3, width = type == 28 ? 8 : 16;
    unsigned bits = width == 8 ? ((const uint8_t*)data)[at] : ((const uint16_t*)data)[at];
    int bias = (1 << (width - 2 - fraction)) - 1, exponent = bits >> fraction & (2 * bias + 1);
    double size = ldexp(1 + ldexp(bits & ((1 << fraction) - 1), -fraction), exponent - bias);
    return bits >> (width - 1) ? -size : size;
}

static void encode(void* data, u64 at, int type, double value) {
    unsigned bits = __float_as_uint(value);
    if (type == 0) ((float*)data)[at] = value;
    else if (type == 1) ((double*)data)[at] = value;
    else if (type == 14) ((uint16_t*)data)[at] = (bits + 0x8000) >> 16;
    else ((uint16_t*)data)[at] = fabs(value) < 1e-4 ? 0 : (bits >> 31 << 15) | (((bits & 0x7fffffff) >> 13) - (112 << 10));
}

extern "C" {
double clock_seconds;  // moved on by each piece of work, so that speeds do not depend on this machine

void launch(void (*kernel)(u64, u64, u64, u64, u64, u64, u64), unsigned blocks, unsigned threads, u64* a) {
    gridDim.x = blocks, blockDim.x = threads;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
        for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) kernel(a[0], a[1], a[2], a[3], a[4], a[5], a[6]);
}

int cublasLtCreate(void**) { return 0; }
int cublasLtMatmulDescCreate(Operation** made, int, int) { return !(*made = new Operation); }
int cublasLtMatmulDescSetAttribute() { return 0; }
int cublasLtMatmulPreferenceCreate() { return 0; }
int cublasLtMatmulPreferenceSetAttribute() { return 0; }
int cublasLtMatrixLayoutCreate(Layout** made, int type, u64 rows, u64 columns, long) {
    return !(*made = new Layout{type, rows, columns});
}
int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*, int, void*, int* found) {
    return !(*found = 1);
}
int cublasLtMatmul(void*, Operation* op, void*, void* a, Layout* in, void* b, void*, void*, void*, void*, void* d, Layout* out) {
    u64 side = in->columns, depth = in->rows, size = out->type == 0 ? 4 : out->type == 1 ? 8 : 2;
    if (op->product.empty()) {
        std::vector<double> left(side * depth), right(side * depth);
        for (u64 at = 0; at < side * depth; at++) left[at] = decode(a, at, in->type), right[at] = decode(b, at, in->type);
        op->product.resize(side * side * size);
        for (u64 at = 0; at < side * side; at++) {
            double sum = 0;
            for (u64 k = 0; k < depth; k++) sum += left[at % side * depth + k] * right[at / side * depth + k];
            encode(op->product.data(), at, out->type, sum);
        }
    }
    memcpy(d, op->product.data(), op->product.size());
    clock_seconds += 2.0 * side * side * depth / 700e12;
    return 0;
}
}
