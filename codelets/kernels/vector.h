/* What the kernels of all vector instruction sets share.
 *
 * Each set is one header of small functions on its own `floats` and `words`, and the kernels are
 * written once, over those: float_kernels.h, int8_*.h and int16_*.h. */
#pragma once

#include "base/arith.h"
#include "codelets/kernels/kernels.h"

#if defined MOE_SIMULATED_VECTORS || defined __SANITIZE_ADDRESS__ || defined __SANITIZE_THREAD__
/* These builds are for tests. Unrolled, each would take minutes to compile. */
#define SPECIALIZED static inline
#define EACH(i, count) for (int(i) = 0; (i) < (count); (i)++)
#else
/* For a function whose constant arguments must unroll its loops into registers. */
#define SPECIALIZED static inline __attribute__((always_inline))

/* A loop of constant length, which is unrolled. */
#define EACH(i, count) _Pragma("GCC unroll 32") for (int(i) = 0; (i) < (count); (i)++)
#endif

/* A loop of constant length, whose body is too long to be copied. */
#define EACH_IN_TURN(i, count) _Pragma("GCC unroll 1") for (int(i) = 0; (i) < (count); (i)++)

/* Calls `strip(..., row, count)` on all of `rows`, with each count a constant of at most `most`.
 * Eight rows are common, and go faster as 4 + 4 than as 6 + 2. */
#define IN_STRIPS(most, rows, strip, ...)                                                          \
    do {                                                                                           \
        int row_ = 0;                                                                              \
        for (; (rows)-row_ >= (most) && ((most) <= 4 || (rows)-row_ != 8); row_ += (most))         \
            strip(__VA_ARGS__, row_, most);                                                        \
        for (; (most) > 4 && (rows)-row_ >= 4; row_ += 4)                                          \
            strip(__VA_ARGS__, row_, moe_min(4, most));                                            \
        for (; (rows)-row_ >= 2; row_ += 2)                                                        \
            strip(__VA_ARGS__, row_, 2);                                                           \
        if ((rows) > row_)                                                                         \
            strip(__VA_ARGS__, row_, 1);                                                           \
    } while (0)

/* gcc would reorder integer sums, and then hold every product at once and spill them. For x86. */
#define ADD_IN_ORDER(instruction, sum, more)                                                       \
    __asm__ volatile(instruction " %1, %0, %0" : "+v"(sum) : "v"(more))

/* Sums that lie in memory stay there. Otherwise gcc keeps copies too, and spills those. */
#define LEAVE_IN_MEMORY() __asm__ volatile("" ::: "memory")

/* Hides from gcc where an integer or a pointer came from, so that it is not worked out again. */
#define KEEP_IN_REGISTER(value) __asm__("" : "+r"(value))

/* For unpack.h. A cast between vectors keeps their bits. */
#define floats_of_bits(bits) ((floats)(bits))

/* Fetches into L2, which streams up to twice as fast as fetching into L1. Takes an integer,
 * since it may look past the end of a tensor; a prefetch never faults. */
SPECIALIZED void prefetch(uintptr_t address)
{
    __builtin_prefetch((const void *)address, 0, 2);
}

/* What to prefetch for the outputs from `output` on. */
SPECIALIZED uintptr_t weights_after(const struct moe_matmul_tile *tile, int output)
{
    return (uintptr_t)(output < tile->outputs ? tile->weights + output * tile->weight_stride
                                              : tile->next);
}

/* Levels are unpacked as level + zero, so that none is negative. A dot product with them is then
 * too large by zero * sum(q). The correction for words `first` to `first + length` of a block is
 *
 *     lift_of >> lift_shift = -zero * sum(q) */
SPECIALIZED int32_t lift_of(const struct moe_quant *input, int first, int length)
{
    return input->sums[length == MOE_QUANT_BLOCK / 4 ? 0 : 1 + (first > 0)].lift;
}

SPECIALIZED int lift_shift(const struct moe_layout *layout)
{
    return __builtin_ctz(MOE_LIFT) - __builtin_ctz(layout->levels.zero);
}
