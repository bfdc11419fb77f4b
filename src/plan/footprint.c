#include "plan/footprint.h"

#include <stdlib.h>

#include "codelets/cuda/cuda.h"

/* cudaMalloc rounds all but small sizes up to a page. */
enum { SMALL_BYTES = 1 << 20, SMALL_UNIT = 512, PAGE_BYTES = 2 << 20 };

size_t moe_gpu_allocation(size_t bytes)
{
    return moe_round_up(bytes, bytes > SMALL_BYTES ? PAGE_BYTES : SMALL_UNIT);
}

size_t moe_gpu_largest_allocation(size_t room)
{
    if (room >= PAGE_BYTES)
        return room - room % PAGE_BYTES;
    return room >= SMALL_BYTES ? SMALL_BYTES : room - room % SMALL_UNIT;
}

int moe_kept_tensor(const struct moe_plan *plan, int node, int weight, enum moe_weight_tensor part)
{
    const struct moe_node *own = &plan->network->nodes[node];
    bool in_cache = plan->nodes[node].device.cached && own->stage.weights[weight].per_expert &&
                    part == MOE_MATRIX;
    return in_cache ? -1 : own->tensors[weight][part];
}

size_t moe_gpu_tensor_bytes(const struct moe_tensor *tensor)
{
    return moe_cuda_band_bytes(tensor) * moe_cuda_bands(tensor) * tensor->count;
}

size_t moe_gpu_table_bytes(const struct moe_node *node)
{
    const struct moe_cuda_op *op = node->source->op->cuda;
    return op->table ? op->table(&node->stage, NULL) : 0;
}

size_t moe_gpu_tally_bytes(const struct moe_node *node)
{
    bool counts = node->stage.out.kind == MOE_GROUPS;
    return counts ? (node->stage.out.width + MOE_TALLY_TOTALS) * sizeof(unsigned long long) : 0;
}

/* Sequences that share a prefix may each list nearly every page. */
size_t moe_largest_batch_bytes(const struct moe_limits *limits)
{
    int blocks = moe_ceil_div(limits->context, MOE_PAGE_SIZE);
    size_t table =
        moe_min(limits->pages[MOE_PAGED], blocks) + moe_min(limits->pages[MOE_WINDOWED], blocks);
    if (limits->pages[MOE_RECURRENT])
        table += limits->rows / MOE_PAGE_SIZE + 2;
    return moe_batch_bytes(&(struct moe_batch){.count = limits->rows,
                                               .output_count = limits->outputs,
                                               .segments = limits->sequences}) +
           limits->sequences * table * sizeof(int32_t);
}

size_t moe_gpu_counter_bytes(const struct moe_plan *plan)
{
    size_t stages = moe_entry_count(plan->network->resolved), outputs = plan->limits.outputs;
    return sizeof(unsigned) * (stages * MOE_CUDA_COUNTERS + outputs * MOE_CUDA_TOP_K_COUNTERS);
}

size_t moe_gpu_stamp_bytes(const struct moe_network *network)
{
    return sizeof(struct moe_cuda_stamp) * MOE_SUBSTAGES * network->count;
}

static void add(size_t *total, int device, size_t bytes)
{
    *total = moe_size_add(*total, device == MOE_HOST ? bytes : moe_gpu_allocation(bytes));
}

static size_t set_bytes(const struct moe_plan *plan, int device)
{
    size_t total = 0;
    for (int i = 0; i < plan->buffer_count; i++)
        if (plan->buffers[i].holders >> device & 1)
            add(&total, device, plan->buffers[i].bytes);
    if (device == MOE_HOST)
        return moe_size_add(total, plan->hybrid_bytes);
    add(&total, device, moe_largest_batch_bytes(&plan->limits));
    add(&total, device, moe_gpu_counter_bytes(plan));
    add(&total, device, moe_gpu_stamp_bytes(plan->network));
    return total;
}

static void add_weights(size_t *total, const struct moe_plan *plan, int node, bool *counted)
{
    const struct moe_network *network = plan->network;
    int device = plan->nodes[node].device.id;
    for (int i = 0; i < MOE_MAX_WEIGHTS * MOE_WEIGHT_TENSORS; i++) {
        int tensor = moe_kept_tensor(plan, node, i / MOE_WEIGHT_TENSORS, i % MOE_WEIGHT_TENSORS);
        if (tensor < 0 || counted[tensor])
            continue;
        counted[tensor] = true;
        add(total, device, moe_gpu_tensor_bytes(network->tensors[tensor]));
    }
    add(total, device, moe_gpu_table_bytes(&network->nodes[node]));
    add(total, device, moe_gpu_tally_bytes(&network->nodes[node]));
}

enum moe_reading moe_host_reading(const struct moe_plan *plan, int node, int weight)
{
    const struct moe_node *own = &plan->network->nodes[node];
    struct moe_node_device where = plan->nodes[node].device;
    if (where.elsewhere || (where.id != MOE_HOST && !where.cached))
        return MOE_UNREAD;
    bool looks_up = own->source->op->looks_up_tokens;
    return looks_up || own->stage.weights[weight].per_expert ? MOE_SPARSE : MOE_DENSE;
}

bool moe_host_has_experts(const struct moe_plan *plan, int node)
{
    return moe_node_groups(&plan->network->nodes[node]) >= 0 &&
           moe_host_reading(plan, node, 0) != MOE_UNREAD;
}

size_t moe_paged_bytes(const struct moe_file *model, const struct moe_weight *weight)
{
    const struct moe_tensor *matrix = &weight->matrix;
    bool is_in_file = weight->per_expert && matrix->format && !matrix->scaled &&
                      moe_file_holds(model, moe_tensor_row(matrix, 0));
    return is_in_file ? matrix->rows * moe_format_bytes(matrix->format, matrix->columns) : 0;
}

struct moe_pageable moe_pageable_experts(const struct moe_plan *plan)
{
    struct moe_pageable all = {0};
    for (int node = 0; node < plan->network->count; node++) {
        if (!moe_host_has_experts(plan, node))
            continue;
        const struct moe_stage *stage = &plan->network->nodes[node].stage;
        struct moe_shape groups = moe_groups_shape(stage);
        size_t slot_bytes = 0;
        for (int i = 0; i < MOE_MAX_WEIGHTS; i++) {
            size_t bytes = moe_paged_bytes(plan->network->model, &stage->weights[i]);
            all.bytes += groups.width * bytes;
            slot_bytes += moe_paged_room(bytes);
        }
        all.experts += groups.width;
        all.most_chosen = moe_max(all.most_chosen, groups.top_k);
        all.slot_bytes = slot_bytes > all.slot_bytes ? slot_bytes : all.slot_bytes;
    }
    return all;
}

/* Dense weights go first, since an embedding table may be the output's matrix too. */
static void add_host_weights(struct moe_footprint *footprint, const struct moe_plan *plan,
                             bool *counted)
{
    const struct moe_network *network = plan->network;
    for (int reading = MOE_DENSE; reading > MOE_UNREAD; reading--) {
        footprint->dense_weights = footprint->weights;
        for (int node = 0; node < network->count; node++)
            for (int i = 0; i < MOE_MAX_WEIGHTS * MOE_WEIGHT_TENSORS; i++) {
                int tensor =
                    network->nodes[node].tensors[i / MOE_WEIGHT_TENSORS][i % MOE_WEIGHT_TENSORS];
                if (tensor < 0 || counted[tensor] ||
                    (int)moe_host_reading(plan, node, i / MOE_WEIGHT_TENSORS) != reading)
                    continue;
                counted[tensor] = true;
                add(&footprint->weights, MOE_HOST, network->tensors[tensor]->bytes);
            }
    }
}

bool moe_footprint_on(int device, const struct moe_plan *plans, int count,
                      struct moe_footprint *footprint, struct moe_error *error)
{
    const struct moe_plan *plan = &plans[0];
    bool *counted = moe_calloc(plan->network->tensor_count + 1, sizeof *counted, error);
    if (!counted)
        return false;
    *footprint = (struct moe_footprint){0};
    bool used = device == MOE_HOST;
    if (device == MOE_HOST)
        add_host_weights(footprint, plan, counted);
    for (int node = 0; node < plan->network->count; node++) {
        if (plan->nodes[node].device.id != device)
            continue;
        used = true;
        add(&footprint->states, device, moe_plan_state_bytes(plan, node));
        if (device != MOE_HOST)
            add_weights(&footprint->weights, plan, node, counted);
    }
    for (int i = 0; used && i < count; i++)
        footprint->buffers =
            moe_size_add(footprint->buffers,
                         moe_size_mul(set_bytes(&plans[i], device), plans[i].schedule.buffer_sets));
    free(counted);
    return true;
}

size_t moe_footprint_total(struct moe_footprint footprint)
{
    return moe_size_add(moe_size_add(footprint.weights, footprint.states), footprint.buffers);
}
