/* The matmul of each format in each kernel set, on one core. Each is first checked against the
 * reference. One row reads its weights from memory; more rows find them in cache. */
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/random.h"
#include "base/timing.h"
#include "codelets/kernels/kernels.h"

enum { DEPTH = 2048, OUTPUTS = 32, MOST_ROWS = 128, TRIES = 9, BLOCKS = DEPTH / MOE_QUANT_BLOCK };

static const int row_counts[] = {1, 4, 32, MOST_ROWS};
static const size_t memory_bytes = 512 << 20;

static float values[MOST_ROWS + OUTPUTS][DEPTH]; /* the inputs, then the weights */
static _Alignas(MOE_CACHE_LINE) struct moe_quant quants[MOST_ROWS][BLOCKS];

static bool is_right(const struct moe_kernels *kernels, struct moe_matmul_tile tile)
{
    static float expected[MOST_ROWS * OUTPUTS];
    struct moe_kernels reference;
    moe_kernels_scalar(&reference);
    const float *actual = tile.out;
    moe_multiply_tile(kernels, &tile);
    tile.out = expected;
    moe_multiply_tile(&reference, &tile);
    for (int i = 0; i < tile.rows * OUTPUTS; i++)
        if (!(fabsf(actual[i] - expected[i]) <= 2e-7f * DEPTH))
            return false;
    return true;
}

/* The least seconds for a tile, going through `copies` of its weights. */
static double time_tile(const struct moe_kernels *kernels, struct moe_matmul_tile tile,
                        size_t copies)
{
    const uint8_t *first = tile.weights;
    size_t calls = copies > 1 ? copies / TRIES : 20, done = 0;
    double best = INFINITY;
    for (int try = 0; try < TRIES; try++) {
        int64_t start = moe_nanoseconds();
        for (size_t call = 0; call < calls; call++, tile.weights = tile.next) {
            tile.next = first + ++done % copies * OUTPUTS * tile.weight_stride;
            moe_multiply_tile(kernels, &tile);
        }
        best = fmin(best, (double)(moe_nanoseconds() - start) / 1e9 / (double)calls);
    }
    return best;
}

static bool measure(const struct moe_kernels *kernels, const struct moe_format *format,
                    uint8_t *memory)
{
    static float out[MOST_ROWS * OUTPUTS];
    const void *inputs[MOST_ROWS];
    for (int row = 0; row < MOST_ROWS; row++)
        inputs[row] = format->int8 ? (const void *)quants[row] : values[row];
    size_t stride = moe_format_bytes(format, DEPTH), bytes = OUTPUTS * stride;
    moe_format_encode(format, values[MOST_ROWS], OUTPUTS * DEPTH, memory);
    for (size_t at = bytes; at + bytes <= memory_bytes; at += bytes)
        memcpy(memory + at, memory, bytes);
    printf("%-9s%-8s", kernels->name, format->name);
    for (int i = 0; i < MOE_COUNT(row_counts); i++) {
        int rows = row_counts[i];
        struct moe_matmul_tile tile = {.format = format,
                                       .weights = memory,
                                       .weight_stride = stride,
                                       .outputs = OUTPUTS,
                                       .depth = DEPTH,
                                       .inputs = inputs,
                                       .rows = rows,
                                       .out = out,
                                       .out_stride = OUTPUTS,
                                       .next = memory};
        if (!is_right(kernels, tile)) {
            printf("is wrong for %d rows\n", rows);
            return false;
        }
        double work = rows == 1 ? (double)bytes : (double)rows * OUTPUTS * DEPTH;
        printf("%10.1f",
               work / time_tile(kernels, tile, rows == 1 ? memory_bytes / bytes : 1) / 1e9);
    }
    putchar('\n');
    return true;
}

int main(void)
{
    static const char *const sets[] = {"avx2", "avxvnni", "avx512bw", "avx512", "neon"};
    uint8_t *memory = malloc(memory_bytes);
    uint64_t seed = 0;
    for (int row = 0; row < MOE_COUNT(values); row++)
        for (int i = 0; i < DEPTH; i++)
            values[row][i] = (float)(2 * moe_random_unit(&seed) - 1);
    printf("%-17s%10s%30s\n%-17s%10s%10s%10s%10s\n", "", "GB/s", "G multiply-adds/s", "", "1 row",
           "4 rows", "32", "128");
    bool ok = memory != NULL;
    struct moe_kernels kernels;
    struct moe_error error;
    for (int set = 0; set < MOE_COUNT(sets); set++) {
        if (!moe_kernels_select(&kernels, sets[set], &error))
            continue;
        kernels.quantize(values[0], quants[0], MOST_ROWS * DEPTH);
        for (int id = 0; ok && id < MOE_FORMAT_COUNT; id++)
            ok = measure(&kernels, &moe_formats[id], memory);
    }
    free(memory);
    return !ok;
}
