/* The warp-wide instructions, after the PTX ISA. The tensor-core ones gather whole matrices by its
 * sections "Matrix Fragments for mma.m16n8k32" and "... mma.m16n8k16", and multiply those. */
#include <cstring>

#include "tests/emu/internal.h"

extern "C" {
#include "base/half.h"
#include "base/timing.h"
}

namespace emu
{
namespace
{

template <class T> T &of(void *const *lanes, int lane)
{
    return *static_cast<T *>(lanes[lane]);
}

struct shuffling {
    unsigned value;
    int distance;
    unsigned result;
};

void shuffle_lanes(void *const *lanes)
{
    for (int lane = 0; lane < WARP; lane++) {
        auto &own = of<shuffling>(lanes, lane);
        own.result = of<shuffling>(lanes, (lane ^ own.distance) % WARP).value;
    }
}

void count_votes(void *const *lanes)
{
    unsigned votes = 0;
    for (int lane = 0; lane < WARP; lane++)
        votes |= of<unsigned>(lanes, lane) << lane;
    for (int lane = 0; lane < WARP; lane++)
        of<unsigned>(lanes, lane) = votes;
}

template <reduction KIND> void reduce_lanes(void *const *lanes)
{
    int64_t result = of<int64_t>(lanes, 0);
    for (int lane = 1; lane < WARP; lane++) {
        int64_t value = of<int64_t>(lanes, lane);
        if (KIND == reduction::sum)
            result += value;
        else
            result = KIND == reduction::least ? min(result, value) : max(result, value);
    }
    for (int lane = 0; lane < WARP; lane++)
        of<int64_t>(lanes, lane) = result;
}

template <class Element, class Sum> struct fragments {
    Element a[16 / sizeof(Element)], b[8 / sizeof(Element)];
    Sum c[4];
};

int widen(int8_t value)
{
    return value;
}

/* The ISA leaves the order and rounding of the sum open, and promises at least single precision. */
double widen(uint16_t half)
{
    return moe_from_f16(half);
}

template <class Element, class Sum> void multiply(void *const *lanes)
{
    constexpr int PACKED = 4 / sizeof(Element), DEPTH = 8 * PACKED;
    decltype(widen(Element{})) a[16][DEPTH], b[8][DEPTH];
    for (int lane = 0; lane < WARP; lane++) {
        const auto &own = of<fragments<Element, Sum>>(lanes, lane);
        int group = lane >> 2, first = lane % 4 * PACKED;
        for (int i = 0; i < 4 * PACKED; i++) {
            int row = i / PACKED % 2 == 0 ? group : group + 8;
            a[row][first + i % PACKED + (i < 2 * PACKED ? 0 : DEPTH / 2)] = widen(own.a[i]);
        }
        for (int i = 0; i < 2 * PACKED; i++)
            b[group][first + i % PACKED + (i < PACKED ? 0 : DEPTH / 2)] = widen(own.b[i]);
    }
    for (int lane = 0; lane < WARP; lane++)
        for (int i = 0; i < 4; i++) {
            int row = (lane >> 2) + (i < 2 ? 0 : 8), column = lane % 4 * 2 + (i & 1);
            Sum &c = of<fragments<Element, Sum>>(lanes, lane).c[i];
            decltype(widen(Element{})) sum = c;
            for (int k = 0; k < DEPTH; k++)
                sum += a[row][k] * b[column][k];
            c = (Sum)sum;
        }
}

template <class Element, class Sum, class Vector> Vector mma(uint4 a, uint2 b, Vector c, int line)
{
    fragments<Element, Sum> own;
    memcpy(own.a, &a, sizeof a);
    memcpy(own.b, &b, sizeof b);
    memcpy(own.c, &c, sizeof c);
    converge(~0U, multiply<Element, Sum>, &own, line);
    return {own.c[0], own.c[1], own.c[2], own.c[3]};
}

} // namespace

unsigned shuffle_xor(unsigned mask, unsigned value, int distance, int line)
{
    shuffling own = {value, distance};
    converge(mask, shuffle_lanes, &own, line);
    return own.result;
}

unsigned ballot(unsigned mask, bool vote, int line)
{
    unsigned own = vote;
    converge(mask, count_votes, &own, line);
    return own;
}

int64_t reduce(unsigned mask, reduction kind, int64_t value, int line)
{
    meeting *const kinds[] = {reduce_lanes<reduction::sum>, reduce_lanes<reduction::least>,
                              reduce_lanes<reduction::most>};
    converge(mask, kinds[(int)kind], &value, line);
    return value;
}

} // namespace emu

/* The host's clock, from another origin. It shows the order of kernels, and nothing of their speed.
 */
unsigned long long ptx::nanoseconds()
{
    return moe_nanoseconds() + (1ULL << 60);
}

int4 ptx::mma_int8(uint4 a, uint2 b, int4 c, int line)
{
    return emu::mma<int8_t, int>(a, b, c, line);
}

float4 ptx::mma_f16(uint4 a, uint2 b, float4 c, int line)
{
    return emu::mma<uint16_t, float>(a, b, c, line);
}
