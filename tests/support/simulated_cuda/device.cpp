// A simulated GPU: the product's own kernels, run thread by thread on the CPU, and a plain cuBLASLt.
#include <cstdint>
#include <string>
#include <vector>

#include "intrinsics.h"

#define PLANTED
#include "arithmetic.cu"
#include "matrices.cu"
#include "memory.cu"
#include "movement.cu"
#include "tensor.cu"
#include "training.cu"

typedef void (*Kernel)(u64, u64, u64, u64, u64, u64, u64, u64);
enum { R_32F = 0, R_64F = 1, R_16F = 2, R_8I = 3, R_32I = 10, R_16BF = 14, R_E4M3 = 28, R_E5M2 = 29 };
struct Layout { int type; u64 length, runs; };
struct Operation { std::string inputs, product; };

static Kernel running;
static u64* arguments;
static unsigned finished;

static void run_thread() {
    u64* a = arguments;
    running(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7]);
    finished++;
}

static u64 size_of(int type) {
    if (type == R_64F) return 8;
    if (type == R_32F || type == R_32I) return 4;
    return type == R_16F || type == R_16BF ? 2 : 1;
}

static double decode(const void* data, u64 at, int type) {
    if (type == R_32F) return ((const float*)data)[at];
    if (type == R_64F) return ((const double*)data)[at];
    if (type == R_8I) return ((const int8_t*)data)[at];
    Format format = E5M2;
    if (type == R_16F) format = FP16;
    if (type == R_16BF) format = BF16;
    if (type == R_E4M3) format = E4M3;
    unsigned bits = size_of(type) == 1 ? ((const uint8_t*)data)[at] : ((const uint16_t*)data)[at];
    int exponent = bits % format.sign() >> format.fraction_bits;
    unsigned fraction = bits % (1 << format.fraction_bits) + (exponent ? 1 << format.fraction_bits : 0);
    double size = ldexp(fraction, max(exponent, 1) - format.bias() - format.fraction_bits);
    return bits & format.sign() ? -size : size;
}

static void encode(void* data, u64 at, int type, double value) {
    if (type == R_32F) ((float*)data)[at] = value;
    if (type == R_64F) ((double*)data)[at] = value;
    if (type == R_32I) ((int*)data)[at] = value;
    if (type == R_16BF) ((uint16_t*)data)[at] = (__float_as_uint(value) + 0x8000) >> 16;
}

static std::vector<double> decoded(const void* data, const Layout* layout) {
    std::vector<double> numbers(layout->runs * layout->length);
    for (u64 at = 0; at < numbers.size(); at++) numbers[at] = decode(data, at, layout->type);
    return numbers;
}

static std::string bytes_of(const void* data, const Layout* layout) {
    return std::string((const char*)data, layout->runs * layout->length * size_of(layout->type));
}

extern "C" {
double clock_seconds;  // moved on by each piece of work, so that speeds do not depend on this machine

void launch(Kernel kernel, unsigned blocks, u64* values) {
    running = kernel, arguments = values, gridDim.x = blocks, blockDim.x = THREADS;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
        for (threadIdx.x = 0; threadIdx.x < THREADS; threadIdx.x++) run_thread();
}

// For a kernel whose threads wait for each other.
void launch_in_step(Kernel kernel, unsigned blocks, u64* values, unsigned sm_that_errs) {
    static char stacks[THREADS][1 << 15];
    running = kernel, arguments = values, bad_sm = sm_that_errs;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
        for (int thread = 0; thread < THREADS; thread++) {
            getcontext(&threads[thread]);
            threads[thread].uc_stack = {stacks[thread], 0, sizeof stacks[thread]};
            threads[thread].uc_link = &scheduler;
            makecontext(&threads[thread], run_thread, 0);
        }
        for (finished = 0; finished < THREADS;)
            for (threadIdx.x = 0; threadIdx.x < THREADS; threadIdx.x++) swapcontext(&scheduler, &threads[threadIdx.x]);
    }
}

int cublasLtCreate(void**) { return 0; }
int cublasLtMatmulDescCreate(Operation** made, int, int) { return !(*made = new Operation); }
int cublasLtMatmulDescSetAttribute() { return 0; }
int cublasLtMatmulPreferenceCreate() { return 0; }
int cublasLtMatmulPreferenceSetAttribute() { return 0; }
int cublasLtMatrixLayoutCreate(Layout** made, int type, u64 length, u64 runs, long) {
    return !(*made = new Layout{type, length, runs});
}
int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*, int, void*, int* found) {
    return !(*found = 1);
}
int cublasLtMatmul(void*, Operation* op, void*, void* a, Layout* left, void* b, Layout* right, void*, void*, void*, void* d, Layout* out) {
    u64 rows = left->runs, columns = right->runs, depth = left->length;
    std::string inputs = bytes_of(a, left) + bytes_of(b, right);
    if (inputs != op->inputs) {
        std::vector<double> x = decoded(a, left), y = decoded(b, right);
        op->inputs = inputs;
        op->product.resize(rows * columns * size_of(out->type));
        for (u64 at = 0; at < rows * columns; at++) {
            double sum = 0;
            for (u64 k = 0; k < depth; k++) sum += x[at % rows * depth + k] * y[at / rows * depth + k];
            encode(op->product.data(), at, out->type, sum);
        }
    }
    memcpy(d, op->product.data(), op->product.size());
    clock_seconds += 2.0 * rows * columns * depth / 700e12;
    return 0;
}
}
