/* The warp-wide instructions. The tensor-core ones gather whole matrices, and multiply those. Their
 * layouts are those of the PTX ISA's sections "Matrix Fragments for mma.m8n8k16", "... m16n8k8",
 * "... m16n8k16" and "... m16n8k32", and of CUTLASS's MMA_Traits and Copy_Traits. */
#include <cstring>

#include "tests/emu/internal.h"

extern "C" {
#include "base/timing.h"
#include "formats/half.h"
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

template <bool ADDS> void reduce_lanes(void *const *lanes)
{
    unsigned result = 0;
    for (int lane = 0; lane < WARP; lane++)
        result = ADDS ? result + of<unsigned>(lanes, lane) : max(result, of<unsigned>(lanes, lane));
    for (int lane = 0; lane < WARP; lane++)
        of<unsigned>(lanes, lane) = result;
}

/* Lanes 8i to 8i + 7 bring the rows of matrix i. Lane l gets bits 32 l to 32 l + 31 of each. */
void deal_matrices(void *const *lanes)
{
    unsigned matrices[4][WARP];
    for (size_t lane = 0; lane < WARP; lane++)
        memcpy(&matrices[lane / 8][lane % 8 * 4], lanes[lane], sizeof(uint4));
    for (int lane = 0; lane < WARP; lane++)
        of<uint4>(lanes, lane) = {matrices[0][lane], matrices[1][lane], matrices[2][lane],
                                  matrices[3][lane]};
}

/* Lane 4g + t has columns 2t and 2t + 1 of row g, both before and after. */
void transpose_lanes(void *const *lanes)
{
    uint16_t matrix[8][8];
    for (size_t lane = 0; lane < WARP; lane++)
        memcpy(&matrix[lane / 4][lane % 4 * 2], lanes[lane], sizeof(unsigned));
    for (int lane = 0; lane < WARP; lane++) {
        int row = lane / 4, column = lane % 4 * 2;
        of<unsigned>(lanes, lane) = matrix[column][row] | (unsigned)matrix[column + 1][row] << 16;
    }
}

struct f16 {
    uint16_t bits;
};

struct bf16 {
    uint16_t bits;
};

int widen(int8_t value)
{
    return value;
}

/* The ISA leaves the order and rounding of the sum open, and promises at least single precision. */
double widen(f16 value)
{
    return moe_from_f16(value.bits);
}

double widen(bf16 value)
{
    return moe_float_of_bits((uint32_t)value.bits << 16);
}

/* A lane's operands for the shape m ROWS, n 8, k DEPTH. */
template <class Element, class Sum, int ROWS, int DEPTH> struct fragments {
    Element a[ROWS * DEPTH / WARP], b[8 * DEPTH / WARP];
    Sum c[ROWS * 8 / WARP];

    /* A register holds PACKED neighbours along k. Those of `a` go down by 8 rows, and then along.
     */
    static void multiply(void *const *lanes)
    {
        constexpr int PACKED = 4 / sizeof(Element), DOWN = ROWS / 8;
        decltype(widen(Element{})) left[ROWS][DEPTH], right[8][DEPTH];
        for (int lane = 0; lane < WARP; lane++) {
            const auto &own = of<fragments>(lanes, lane);
            int group = lane >> 2, first = lane % 4 * PACKED;
            for (int i = 0; i < ROWS * DEPTH / WARP; i++)
                left[group + i / PACKED % DOWN * 8]
                    [first + i % PACKED + i / PACKED / DOWN * 4 * PACKED] = widen(own.a[i]);
            for (int i = 0; i < 8 * DEPTH / WARP; i++)
                right[group][first + i % PACKED + i / PACKED * 4 * PACKED] = widen(own.b[i]);
        }
        for (int lane = 0; lane < WARP; lane++)
            for (int i = 0; i < 2 * DOWN; i++) {
                int row = (lane >> 2) + (i < 2 ? 0 : 8), column = lane % 4 * 2 + (i & 1);
                Sum &result = of<fragments>(lanes, lane).c[i];
                decltype(widen(Element{})) sum = result;
                for (int k = 0; k < DEPTH; k++)
                    sum += left[row][k] * right[column][k];
                result = (Sum)sum;
            }
    }
};

template <class Fragments, class A, class B, class C> C mma(A a, B b, C c, int line)
{
    Fragments own;
    static_assert(sizeof own.a == sizeof a && sizeof own.b == sizeof b && sizeof own.c == sizeof c);
    memcpy(own.a, &a, sizeof a);
    memcpy(own.b, &b, sizeof b);
    memcpy(own.c, &c, sizeof c);
    converge(~0U, Fragments::multiply, &own, line);
    memcpy(&c, own.c, sizeof c);
    return c;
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

} // namespace emu

/* The host's clock, from another origin. The times show the order of kernels, and nothing of their
 * speed. */
unsigned long long ptx::nanoseconds()
{
    return moe_nanoseconds() + (1ULL << 60);
}

int4 ptx::mma_m16n8k32_s8(uint4 a, uint2 b, int4 c, int line)
{
    emu::need_ampere("mma.m16n8k32");
    return emu::mma<emu::fragments<int8_t, int, 16, 32>>(a, b, c, line);
}

int4 ptx::mma_m16n8k16_s8(uint2 a, unsigned b, int4 c, int line)
{
    emu::need_ampere("mma.m16n8k16");
    return emu::mma<emu::fragments<int8_t, int, 16, 16>>(a, b, c, line);
}

int2 ptx::mma_m8n8k16_s8(unsigned a, unsigned b, int2 c, int line)
{
    return emu::mma<emu::fragments<int8_t, int, 8, 16>>(a, b, c, line);
}

float4 ptx::mma_m16n8k16_f16(uint4 a, uint2 b, float4 c, int line)
{
    emu::need_ampere("mma.m16n8k16");
    return emu::mma<emu::fragments<emu::f16, float, 16, 16>>(a, b, c, line);
}

float4 ptx::mma_m16n8k16_bf16(uint4 a, uint2 b, float4 c, int line)
{
    emu::need_ampere("mma.m16n8k16");
    return emu::mma<emu::fragments<emu::bf16, float, 16, 16>>(a, b, c, line);
}

float4 ptx::mma_m16n8k8_f16(uint2 a, unsigned b, float4 c, int line)
{
    return emu::mma<emu::fragments<emu::f16, float, 16, 8>>(a, b, c, line);
}

uint4 ptx::load_matrices(const void *quad, int line)
{
    uint4 own = emu::read_shared_quad(quad);
    emu::converge(~0U, emu::deal_matrices, &own, line);
    return own;
}

unsigned ptx::transpose(unsigned pair, int line)
{
    emu::converge(~0U, emu::transpose_lanes, &pair, line);
    return pair;
}

unsigned ptx::redux_add(unsigned value, int line)
{
    emu::need_ampere("redux");
    emu::converge(~0U, emu::reduce_lanes<true>, &value, line);
    return value;
}

unsigned ptx::redux_max(unsigned value, int line)
{
    emu::need_ampere("redux");
    emu::converge(~0U, emu::reduce_lanes<false>, &value, line);
    return value;
}
