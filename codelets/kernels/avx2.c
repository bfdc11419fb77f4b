/* The AVX2 kernel set: quantizing, the activation, and attention's two kernels. */
#include "codelets/kernels/avx2.h"

#include "base/half.h"

static void quantize(const float *values, struct moe_quant *blocks, int count)
{
    for (int b = 0; b < count / MOE_QUANT_BLOCK; b++, values += MOE_QUANT_BLOCK) {
        /* Magnitudes are compared as integers, where NaN is the largest and so is not lost. */
        __m256 v[4];
        __m256i top = _mm256_setzero_si256();
        for (int i = 0; i < 4; i++) {
            v[i] = _mm256_loadu_ps(values + LANES * i);
            top = _mm256_max_epi32(top, _mm256_castps_si256(v[i]) & _mm256_set1_epi32(INT32_MAX));
        }
        top = _mm256_max_epi32(top, _mm256_permute2x128_si256(top, top, 1));
        top = _mm256_max_epi32(top, _mm256_shuffle_epi32(top, _MM_SHUFFLE(1, 0, 3, 2)));
        top = _mm256_max_epi32(top, _mm256_shuffle_epi32(top, _MM_SHUFFLE(2, 3, 0, 1)));
        float largest = _mm256_cvtss_f32(_mm256_castsi256_ps(top)), factor = 127 / largest;
        blocks[b].scale = largest / 127;
        __m256i q[4] = {0};
        for (int i = 0; i < 4 && isfinite(factor) && isfinite(largest); i++)
            q[i] = _mm256_cvtps_epi32(v[i] * factor);
        __m256i bytes =
            _mm256_packs_epi16(_mm256_packs_epi32(q[0], q[1]), _mm256_packs_epi32(q[2], q[3]));
        bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
        _mm256_storeu_si256((__m256i *)blocks[b].q, bytes);
        __m256i eights = _mm256_sad_epu8(bytes ^ _mm256_set1_epi8(-128), _mm256_setzero_si256());
        const int lifted = MOE_HALF_BLOCK * MOE_LIFT;
        moe_quant_set_sums(&blocks[b], (int)(eights[0] + eights[1]) - lifted,
                           (int)(eights[2] + eights[3]) - lifted);
    }
}

/* e^x = 2^n e^r, with |r| <= ln 2 / 2 and e^r by its series. Zero below -87.7; NaN stays NaN. */
static inline __m256 exp_lanes(__m256 x)
{
    static const float series[] = {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 1.0f / 2, 1, 1};
    const float ln2_high = 0x1.62e4p-1f, ln2_low = 0x1.7f7d1cp-20f, log2_e = 0x1.715476p0f;
    x = _mm256_min_ps(_mm256_set1_ps(88), _mm256_max_ps(_mm256_set1_ps(-88), x));
    __m256 n = _mm256_round_ps(x * log2_e, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
    __m256 r = _mm256_fnmadd_ps(n, _mm256_set1_ps(ln2_high), x);
    r = _mm256_fnmadd_ps(n, _mm256_set1_ps(ln2_low), r);
    __m256 sum = _mm256_set1_ps(series[0]);
    for (int i = 1; i < MOE_COUNT(series); i++)
        sum = _mm256_fmadd_ps(sum, r, _mm256_set1_ps(series[i]));
    return sum * _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtps_epi32(n + 127.0f), 23));
}

/* A minimum or a maximum gives its second operand for a NaN. */
static inline __m256 activate_lanes(const struct moe_activation *activation, __m256 gate, __m256 up)
{
    __m256 limit = _mm256_set1_ps(activation->limit), logit = gate;
    switch (activation->kind) {
    case MOE_IDENTITY:
        return up * gate;
    case MOE_RELU:
        return up * _mm256_max_ps(_mm256_setzero_ps(), gate);
    case MOE_GELU:
        logit = gate * (MOE_GELU_LINEAR + MOE_GELU_CUBIC * gate * gate);
        break;
    case MOE_SWIGLU:
        gate = _mm256_min_ps(limit, gate);
        up = _mm256_max_ps(-limit, _mm256_min_ps(limit, up)) + activation->beta;
        logit = gate * activation->alpha;
        break;
    case MOE_SILU:
        break;
    }
    return up * (gate / (1.0f + exp_lanes(-logit)));
}

static void activate(const struct moe_activation *activation, const float *gate, float *up,
                     int count)
{
    for (int i = 0; i < count; i += LANES) {
        __m256i mask = first_lanes(count - i);
        __m256 g = _mm256_maskload_ps(gate + i, mask), u = _mm256_maskload_ps(up + i, mask);
        store_first(up + i, activate_lanes(activation, g, u), count - i);
    }
}

enum { STRIP_VECTORS = MOE_HALF_STRIP / LANES, STRIP_ROWS = 3 };

SPECIALIZED void half_strip(const struct moe_half_product *product, int first, int column, int rows)
{
    size_t width = product->width;
    const float *left = product->left + first * product->left_stride;
    const uint16_t *halves = product->halves + column;
    float *out = product->out + first * width + column;

    __m256 sums[STRIP_ROWS][STRIP_VECTORS] = {0};
    for (int r = 0; r < rows && product->keep; r++)
        for (int v = 0; v < STRIP_VECTORS; v++)
            sums[r][v] = _mm256_loadu_ps(out + r * width + LANES * v) * product->keep[first + r];
    for (int i = 0; i < product->depth; i++, halves += width)
        for (int v = 0; v < STRIP_VECTORS; v++) {
            __m256 right = _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)halves + v));
            for (int r = 0; r < rows; r++)
                sums[r][v] = _mm256_fmadd_ps(_mm256_set1_ps(left[r * product->left_stride + i]),
                                             right, sums[r][v]);
        }
    for (int r = 0; r < rows; r++)
        for (int v = 0; v < STRIP_VECTORS; v++)
            _mm256_storeu_ps(out + r * width + LANES * v, sums[r][v]);
}

static void half_product(const struct moe_half_product *product)
{
    for (int column = 0; column < product->width; column += MOE_HALF_STRIP) {
        int row = 0;
        for (; row + STRIP_ROWS <= product->rows; row += STRIP_ROWS)
            half_strip(product, row, column, STRIP_ROWS);
        if (product->rows - row == 2)
            half_strip(product, row, column, 2);
        else if (product->rows - row == 1)
            half_strip(product, row, column, 1);
    }
}

static float softmax_block(float *scores, int visible, struct moe_softmax *state)
{
    for (int i = visible; i < MOE_KV_BLOCK; i++)
        scores[i] = -INFINITY;
    __m256 top = _mm256_set1_ps(state->largest), sums = _mm256_setzero_ps();
    for (int i = 0; i < MOE_KV_BLOCK; i += LANES)
        top = _mm256_max_ps(top, _mm256_loadu_ps(scores + i));
    top = _mm256_max_ps(top, _mm256_permute2f128_ps(top, top, 1));
    top = _mm256_max_ps(top, _mm256_permute_ps(top, _MM_SHUFFLE(1, 0, 3, 2)));
    top = _mm256_max_ps(top, _mm256_permute_ps(top, _MM_SHUFFLE(2, 3, 0, 1)));
    for (int i = 0; i < MOE_KV_BLOCK; i += LANES) {
        __m256 weights = exp_lanes(_mm256_loadu_ps(scores + i) - top);
        _mm256_storeu_ps(scores + i, weights);
        sums += weights;
    }
    float keep = _mm256_cvtss_f32(exp_lanes(state->largest - top));
    *state = (struct moe_softmax){_mm256_cvtss_f32(top), state->sum * keep + sum_lanes(sums)};
    return keep;
}

void moe_kernels_avx2(struct moe_kernels *kernels)
{
    kernels->quantize = quantize;
    kernels->matmul_floats = moe_avx2_matmul_floats;
    kernels->matmul_int8 = moe_avx2_matmul_int8;
    kernels->activate = activate;
    kernels->half_product = half_product;
    kernels->softmax_block = softmax_block;
}
