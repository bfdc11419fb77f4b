#include "plan/sizes.h"

#include <string.h>

enum {
    SHORT_PROMPT_ROWS = 32,
    GROWTH = 8, /* from each size of a step, or of a GPU's chunk, to the next */
    MOST_SHORT_ROWS = 512,
};

static void add(struct moe_plan_sizes *sizes, struct moe_load load, enum moe_phase phase, int rows,
                int buffer_sets)
{
    const struct moe_session_options *options = load.options;
    bool decode = phase == MOE_DECODE;
    enum moe_routing routing = decode ? options->decode_routing : options->prefill_routing;
    /* With little room for logits, a request that wants them all gets shorter chunks. */
    int outputs = load.parallel > 1 ? moe_max(load.parallel, SHORT_PROMPT_ROWS) : 1;
    struct moe_limits limits = {
        .rows = rows,
        .outputs = options->all_logits || decode ? rows : moe_min(rows, outputs),
        .context = load.longest,
        .sequences = moe_min(rows, load.parallel),
        /* Experts that are all in one memory are routed fastest by their device. */
        .routing = routing == MOE_ROUTING_AUTO ? MOE_ROUTING_DEVICE : routing,
        .decode = decode,
    };
    memcpy(limits.pages, sizes->layout.pages, sizeof limits.pages);
    sizes->items[sizes->count++] =
        (struct moe_plan_size){.limits = limits,
                               .buffer_sets = buffer_sets,
                               .small = decode || rows < options->batch_size};
}

struct moe_plan_sizes moe_plan_sizes_for(const struct moe_network *network, struct moe_load load)
{
    const struct moe_session_options *options = load.options;
    int chunks =
        moe_min(moe_max(load.depth, 1), moe_ceil_div(options->context, options->batch_size));
    int short_rows[MOE_MAX_PLANS], shorts = 0;
    if (load.on_gpu)
        for (int rows = GROWTH; rows < options->batch_size && rows <= MOST_SHORT_ROWS;
             rows *= GROWTH)
            short_rows[shorts++] = rows;
    else if (options->batch_size > SHORT_PROMPT_ROWS)
        short_rows[shorts++] = SHORT_PROMPT_ROWS;
    struct moe_state_demand demand = {.window = network->window,
                                      .context = options->context,
                                      .sequences = load.parallel,
                                      .chunk_rows = options->batch_size,
                                      .chunks = chunks + shorts,
                                      .prefix_cache = load.prefix_cache};
    memcpy(demand.kinds, network->state_kinds, sizeof demand.kinds);
    struct moe_plan_sizes sizes = {.layout = moe_state_layout_for(demand)};

    for (int i = 0; i < shorts; i++)
        add(&sizes, load, MOE_PREFILL, short_rows[i], 1);
    add(&sizes, load, MOE_PREFILL, options->batch_size, chunks);
    int groups = moe_min(load.ranks, load.parallel), most = moe_ceil_div(load.parallel, groups);
    if (load.drafts)
        most += moe_min(most * MOE_LONGEST_DRAFT, MOE_MOST_DRAFT_ROWS);
    for (int rows = 1; rows < most; rows *= GROWTH)
        add(&sizes, load, MOE_DECODE, rows, groups);
    add(&sizes, load, MOE_DECODE, most, groups);
    return sizes;
}

bool moe_plans_make(struct moe_plan *plans, const struct moe_network *network,
                    const struct moe_plan_sizes *sizes, struct moe_schedule schedule,
                    struct moe_arena *arena, struct moe_error *error)
{
    for (int i = 0; i < sizes->count; i++) {
        struct moe_schedule own = schedule;
        own.buffer_sets = sizes->items[i].buffer_sets;
        own.small = sizes->items[i].small;
        own.chain &= own.small;
        if (!moe_plan_make(&plans[i], network, sizes->items[i].limits, own, arena, error))
            return false;
    }
    return true;
}
