/* multiply_quantized, with a copy of the code for each format, in which its layout is a constant.
 * A file that includes this goes on to define multiply_as. */
#pragma once

SPECIALIZED void multiply_as(const struct moe_layout *layout, const struct moe_matmul_tile *tile);

#define COPY(id)                                                                                   \
    static void multiply_##id(const struct moe_matmul_tile *tile)                                  \
    {                                                                                              \
        multiply_as(&moe_layouts[id], tile);                                                       \
    }
MOE_EACH_QUANTIZED(COPY)
#undef COPY

static inline void multiply_quantized(const struct moe_matmul_tile *tile)
{
#define ENTRY(id) [id] = multiply_##id,
    static void (*const copies[])(const struct moe_matmul_tile *) = {MOE_EACH_QUANTIZED(ENTRY)};
#undef ENTRY
    copies[tile->format->id](tile);
}
