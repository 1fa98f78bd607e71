// Kernels as training runs them: BF16 in, FP32 inside, and reductions across a warp.
// The results are compared in FP32, as rounding to BF16 would hide small errors.
#include "unit.cuh"

#define PER_THREAD 8  // a warp holds a row
#define ROW (WARP * PER_THREAD)
#define LOG2_E 1.44269504f

template <int LANES>
__device__ inline float sum_across(float x) {
    for (int distance = LANES / 2; distance; distance /= 2) x += __shfl_xor_sync(WHOLE_WARP, x, distance);
    return x;
}

template <int LANES>
__device__ inline float max_across(float x) {
    for (int distance = LANES / 2; distance; distance /= 2) {
        x = fmaxf(x, __shfl_xor_sync(WHOLE_WARP, x, distance));
    }
    return x;
}

__device__ inline void draw_row(Trial& trial, float (&row)[PER_THREAD], int band) {
    for (int i = 0; i < PER_THREAD; i += 2) {
        u32 pair = trial.numbers(BF16, band);
        row[i] = as_float(pair << 16);
        row[i + 1] = as_float(pair & 0xffff0000);
    }
}

// Half of the rows have the size of activations, and the others any size.
__device__ inline int band_of_a_row(Trial& trial) {
    return trial.agreed() % 2 ? BF16.band_near_one() : trial.agreed_band(BF16);
}

// RMS norm and layer norm.
UNIT(norms) {
    float row[PER_THREAD], weights[PER_THREAD];
    draw_row(trial, row, band_of_a_row(trial));
    draw_row(trial, weights, BF16.band_near_one());
    float sum = 0, squares = 0, deviations = 0;
    for (float x : row) {
        sum = trial.computed(sum + x, x);
        squares = trial.computed(fmaf(x, x, squares), x);
    }
    float mean = sum_across<WARP>(sum) / ROW;
    for (float x : row) deviations = trial.computed(fmaf(x - mean, x - mean, deviations), x);
    float rms_scale = rsqrtf(sum_across<WARP>(squares) / ROW + 1e-6f);
    float layer_scale = rsqrtf(sum_across<WARP>(deviations) / ROW + 1e-6f);
    for (int i = 0; i < PER_THREAD; i++) {
        trial.record(row[i] * rms_scale * weights[i], row[i]);
        trial.record((row[i] - mean) * layer_scale * weights[i], row[i]);
    }
}

// With the logarithm that a cross-entropy loss takes.
UNIT(softmax) {
    float row[PER_THREAD], powers[PER_THREAD];
    draw_row(trial, row, band_of_a_row(trial));
    float highest = row[0], sum = 0;
    for (float x : row) highest = fmaxf(highest, x);
    highest = max_across<WARP>(highest);
    for (int i = 0; i < PER_THREAD; i++) {
        powers[i] = trial.computed(expf(row[i] - highest), row[i]);
        sum += powers[i];
    }
    sum = sum_across<WARP>(sum);
    float share = 1 / sum;
    for (int i = 0; i < PER_THREAD; i++) trial.record(powers[i] * share, row[i]);
    trial.record(logf(sum) + highest, sum);
}

#if HAS_AMPERE
#define MMA_BF16(sums, a, b) MMA("m16n8k16.row.col.f32.bf16.bf16.f32", sums, a, b)
#define KEY_BLOCKS 4

// A warp attends with 16 queries to 64 keys, 16 at a time, and rescales as it goes, as FlashAttention does.
// A thread has two numbers of each of two rows of a tile, and four neighbouring threads share a row.
UNIT(attention) {
    int band = band_of_a_row(trial);
    u32 queries[4], output[4] = {};
    for (u32& word : queries) word = trial.numbers(BF16, band);
    float highest[2] = {-3e38f, -3e38f}, total[2] = {};
    for (int block = 0; block < KEY_BLOCKS; block++) {
        u32 scores[2][4] = {}, weights[4], values[2];
        for (auto& tile : scores) {
            u32 keys[2];
            for (u32& word : keys) word = trial.numbers(BF16, BF16.opposite_band(band));
            MMA_BF16(tile, queries, keys);
        }
        for (int row = 0; row < 2; row++) {
            float own[4], powers[4], most = highest[row];
            for (int i = 0; i < 4; i++) {
                own[i] = 0.25f * trial.computed(as_float(scores[i / 2][2 * row + i % 2]), queries[row]);
                most = fmaxf(most, own[i]);
            }
            most = max_across<4>(most);
            float rescale = exp2f((highest[row] - most) * LOG2_E);
            highest[row] = most;
            total[row] *= rescale;
            for (int i = 0; i < 4; i++) {
                powers[i] = trial.computed(exp2f((own[i] - most) * LOG2_E), queries[row]);
                total[row] += powers[i];
            }
            for (int i = 0; i < 2; i++) {
                u32 low = bits_of(powers[2 * i]), high = bits_of(powers[2 * i + 1]);
                weights[2 * i + row] = PTX("cvt.rn.bf16x2.f32 %0, %1, %2;", high, low);
                output[2 * row + i] = bits_of(as_float(output[2 * row + i]) * rescale);
            }
        }
        for (u32& word : values) word = trial.numbers(BF16, BF16.band_near_one());
        MMA_BF16(output, weights, values);
    }
    for (int row = 0; row < 2; row++) {
        float share = 1 / sum_across<4>(total[row]);
        for (int i = 0; i < 2; i++) trial.record(as_float(output[2 * row + i]) * share, queries[row]);
    }
}
#endif
