/* What the kernels of all vector instruction sets share. */
#ifndef MOE_KERNELS_VECTOR_H
#define MOE_KERNELS_VECTOR_H

#include "base/arith.h"
#include "codelets/kernels/kernels.h"

/* For a function whose constant arguments must unroll its loops into registers. */
#define SPECIALIZED static inline __attribute__((always_inline))

/* Fetches into L2, which streams up to twice as fast as fetching into L1. Takes an integer,
 * since it may look past the end of a tensor; a prefetch never faults. */
SPECIALIZED void prefetch(uintptr_t address)
{
    __builtin_prefetch((const void *)address, 0, 2);
}

/* A lift, shifted right by this, takes a layout's `zero` out of a dot product. */
SPECIALIZED int lift_shift(const struct moe_layout *layout)
{
    return __builtin_ctz(MOE_LIFT) - __builtin_ctz(layout->levels.zero);
}

#endif
