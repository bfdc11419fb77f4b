#include "runtime/cpu/shares.h"

struct run {
    int first, end;
};

static uint64_t pack(const struct moe_seat *seat, struct run run)
{
    return (uint64_t)seat->step << 48 | (uint64_t)run.end << 24 | (uint64_t)run.first;
}

/* Another step's is empty. */
static struct run unpack(const struct moe_seat *seat, uint64_t bits)
{
    struct run run = {(int)(bits & MOE_MOST_SHARED_TILES),
                      (int)(bits >> 24 & MOE_MOST_SHARED_TILES)};
    return bits >> 48 == seat->step ? run : (struct run){0};
}

void moe_shares_deal(const struct moe_seat *seat, int tiles)
{
    for (int64_t i = 0; i < seat->seats; i++) {
        struct run run = {(int)(tiles * i / seat->seats), (int)(tiles * (i + 1) / seat->seats)};
        atomic_store_explicit(&seat->shares[i].run, pack(seat, run), memory_order_release);
    }
}

int moe_shares_take(const struct moe_seat *seat)
{
    _Atomic uint64_t *own = &seat->shares[seat->own].run;
    uint64_t bits = atomic_load(own);
    for (struct run run; run = unpack(seat, bits), run.first < run.end;)
        if (atomic_compare_exchange_weak(own, &bits, bits + 1))
            return run.first;
    return -1;
}

bool moe_shares_steal(const struct moe_seat *seat)
{
    for (int i = 1; i < seat->seats; i++) { /* +1, -1, +2, -2 and so on */
        int other = (seat->own + seat->seats + (i % 2 ? (i + 1) / 2 : -i / 2)) % seat->seats;
        _Atomic uint64_t *victim = &seat->shares[other].run;
        uint64_t bits = atomic_load(victim);
        for (struct run run; run = unpack(seat, bits), run.first < run.end;) {
            int middle = (run.first + run.end) / 2;
            if (atomic_compare_exchange_weak(victim, &bits,
                                             pack(seat, (struct run){run.first, middle}))) {
                atomic_store(&seat->shares[seat->own].run,
                             pack(seat, (struct run){middle, run.end}));
                return true;
            }
        }
    }
    return false;
}
