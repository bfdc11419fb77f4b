/* The product of 16-bit levels, for any vector instruction set. A file that includes this has first
 * included the set's header, and defined add_pairs(sums, left, right), which adds to each lane the
 * two products of its halves. If its sums are not one `words`, the file defines the type
 * `pair_sums`, and `total_of` them. */
#pragma once

#ifndef total_of
typedef words pair_sums;
#define total_of(sums) (sums)
#endif

/* The sums take three quarters of the registers. */
enum {
    PRODUCT_ROWS = 6,
    PRODUCT_VECTORS = REGISTERS * 3 / 4 / PRODUCT_ROWS * sizeof(words) / sizeof(pair_sums),
    PRODUCT_COLUMNS = PRODUCT_VECTORS * LANES
};

SPECIALIZED void store_products(const struct moe_pair_product *product, int column, int vectors,
                                int first, int rows, pair_sums (*sums)[PRODUCT_VECTORS])
{
    const struct moe_pair_product own = *product;
    EACH (r, rows) {
        floats scale = each_lane(own.row_scales[first + r]);
        EACH (v, vectors) {
            int at = column + v * LANES;
            float *out = own.out + (size_t)(first + r) * own.width + at;
            floats result = floats_of_integers(total_of(sums[r][v])) * scale;
            if (own.column_scales)
                result *= load_bf16(own.column_scales + at);
            if (own.keep)
                result =
                    multiply_add(load_first(out, LANES), each_lane(own.keep[first + r]), result);
            store_first(out, result, LANES);
        }
    }
}

SPECIALIZED void multiply_pair_rows(const struct moe_pair_product *product, int column, int vectors,
                                    int first, int rows)
{
    const size_t pairs = product->pairs, ahead = product->ahead;
    const int16_t *left = product->left + 2 * pairs * first;
    const int16_t *line = product->right + moe_pair_index(product->pairs, 0, column);
    pair_sums sums[PRODUCT_ROWS][PRODUCT_VECTORS] = {0};
    for (const int16_t *end = left + 2 * pairs; left < end; left += 2, line += MOE_LINE) {
        words right[PRODUCT_VECTORS];
        EACH (v, vectors) {
            const int16_t *at = line + moe_pair_index((int)pairs, 0, v * LANES);
            if (first == 0 && v * sizeof(words) % MOE_CACHE_LINE == 0)
                prefetch((uintptr_t)at + ahead);
            right[v] = load_words(at);
        }
        EACH (r, rows) {
            words pair = each_word(left + 2 * pairs * r);
            EACH (v, vectors)
                sums[r][v] = add_pairs(sums[r][v], pair, right[v]);
        }
    }
    store_products(product, column, vectors, first, rows, sums);
}

static void pair_product(const struct moe_pair_product *product)
{
    int column = 0;
    for (; column + PRODUCT_COLUMNS <= product->width; column += PRODUCT_COLUMNS)
        IN_STRIPS(PRODUCT_ROWS, product->rows, multiply_pair_rows, product, column,
                  PRODUCT_VECTORS);
    if ((int)PRODUCT_COLUMNS > MOE_STRIP && column < product->width)
        IN_STRIPS(PRODUCT_ROWS, product->rows, multiply_pair_rows, product, column,
                  moe_min(MOE_STRIP / LANES, PRODUCT_VECTORS));
}
