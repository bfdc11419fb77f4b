#include "runtime/cpu/ranges.h"

struct range {
    int first, end;
};

/* A range is one word, so adding 1 to it takes its first tile:
 *
 *     bit 63      48 47           24 23            0
 *        +----------+---------------+---------------+
 *        | loop     | end           | first         |
 *        +----------+---------------+---------------+
 *
 * A range's owner raises `first`, and a thief lowers `end`, each by compare-and-swap. A thief then
 * stores what it took as its own range. The store needs no compare, since no one changes an empty
 * range. */
static uint64_t pack(const struct moe_member *member, struct range range)
{
    return (uint64_t)member->loop << 48 | (uint64_t)range.end << 24 | (uint64_t)range.first;
}

/* A range that carries another loop's number counts as empty. */
static struct range unpack(const struct moe_member *member, uint64_t bits)
{
    struct range range = {.first = (int)(bits & MOE_MOST_SHARED_TILES),
                          .end = (int)(bits >> 24 & MOE_MOST_SHARED_TILES)};
    return bits >> 48 == member->loop ? range : (struct range){0};
}

void moe_ranges_deal(const struct moe_member *member, int tiles)
{
    for (int64_t i = 0; i < member->members; i++) {
        struct range range = {.first = (int)(tiles * i / member->members),
                              .end = (int)(tiles * (i + 1) / member->members)};
        atomic_store_explicit(&member->ranges[i].range, pack(member, range), memory_order_release);
    }
}

int moe_ranges_take(const struct moe_member *member)
{
    _Atomic uint64_t *own = &member->ranges[member->own].range;
    uint64_t bits = atomic_load(own);
    for (struct range range; range = unpack(member, bits), range.first < range.end;)
        if (atomic_compare_exchange_weak(own, &bits, bits + 1))
            return range.first;
    return -1;
}

bool moe_ranges_steal(const struct moe_member *member)
{
    for (int i = 1; i < member->members; i++) { /* +1, -1, +2, -2 and so on */
        int other =
            (member->own + member->members + (i % 2 ? (i + 1) / 2 : -i / 2)) % member->members;
        _Atomic uint64_t *victim = &member->ranges[other].range;
        uint64_t bits = atomic_load(victim);
        for (struct range range; range = unpack(member, bits), range.first < range.end;) {
            int middle = (range.first + range.end) / 2;
            if (atomic_compare_exchange_weak(victim, &bits,
                                             pack(member, (struct range){range.first, middle}))) {
                atomic_store(&member->ranges[member->own].range,
                             pack(member, (struct range){middle, range.end}));
                return true;
            }
        }
    }
    return false;
}
