/* Cutting a plan into *runs*, the consecutive nodes that make one task or one dispatch; and
 * ordering the nodes of a CUDA graph on its two streams. */
#include "plan/plan.h"

enum { MAX_TOUCHES = MOE_MAX_EDGES + 2, UNSEEN = -1, SHARED = -2 };

struct touch {
    int buffer;
    bool writes;
};

/* What is known of a buffer from the nodes so far. */
struct history {
    int run;                  /* the only run that touches the buffer, or UNSEEN or SHARED */
    int writer;               /* node */
    int readers[MOE_STREAMS]; /* the last node on each */
};

static int list_touches(const struct moe_plan *plan, int node, struct touch *touches)
{
    const int *edges = plan->network->nodes[node].edges;
    int count = 0;
    for (int i = 0; i < MOE_MAX_EDGES; i++)
        if (edges[i] >= 0)
            touches[count++] = (struct touch){.buffer = plan->nodes[edges[i]].result};
    touches[count++] = (struct touch){.buffer = plan->nodes[node].result, .writes = true};
    if (plan->nodes[node].workspace >= 0)
        touches[count++] = (struct touch){.buffer = plan->nodes[node].workspace, .writes = true};
    return count;
}

/* Whether a hybrid stage stays within its CUDA graph. A larger step may gain by uploading experts,
 * and only tasks can wait for an upload, or for the disk. */
static bool makes_exchanges(const struct moe_plan *plan)
{
    enum { MOST_ROWS = 8 };
    return plan->schedule.fuse && !plan->schedule.paged && plan->limits.decode &&
           plan->limits.rows <= MOST_ROWS;
}

static enum moe_run_kind kind_of(const struct moe_plan *plan, int node)
{
    if (plan->nodes[node].device.elsewhere)
        return MOE_ELSEWHERE;
    if (plan->network->nodes[node].source->op->host_input)
        return MOE_HOST_INPUT;
    struct moe_node_device where = plan->nodes[node].device;
    if (where.cached && makes_exchanges(plan))
        return MOE_FUSED;
    bool host_routes = plan->limits.routing == MOE_ROUTING_HOST || where.cached ||
                       (plan->schedule.paged && where.id == MOE_HOST);
    if (host_routes && moe_node_groups(&plan->network->nodes[node]) >= 0)
        return MOE_HOST_ROUTED;
    return where.id && plan->schedule.fuse ? MOE_FUSED : MOE_STAGE;
}

static bool waits_for(const struct moe_node *node, int other)
{
    for (int i = 0; i < MOE_MAX_EDGES; i++)
        if (node->edges[i] == other)
            return true;
    return false;
}

static bool may_join(const struct moe_plan *plan, int first, int node)
{
    const struct moe_node *nodes = plan->network->nodes;
    bool one_layer =
        plan->schedule.wait_each_layer || (plan->schedule.layered && !plan->limits.decode);
    return node < plan->network->count && kind_of(plan, node) == kind_of(plan, first) &&
           plan->nodes[node].device.id == plan->nodes[first].device.id &&
           !(one_layer && nodes[node].layer != nodes[first].layer);
}

/* After host-routed experts, the CUDA graph ends before the first node that reads them, so that the
 * shared expert can run meanwhile. */
static int end_of_fused(const struct moe_plan *plan, int first)
{
    const struct moe_node *nodes = plan->network->nodes;
    bool beside = first > 0 && moe_node_groups(&nodes[first - 1]) >= 0 &&
                  kind_of(plan, first - 1) != MOE_FUSED && !waits_for(&nodes[first], first - 1);
    int end = first + 1;
    while (may_join(plan, first, end) && !(beside && waits_for(&nodes[end], first - 1)))
        end++;
    return end;
}

/* Whether a node soon after `node` needs it, but not the next one, and so could run beside that. */
static bool forks_after(const struct moe_network *network, int node)
{
    enum { HORIZON = 64 };
    uint64_t behind = 1; /* bit i: node + 1 + i is the next one, or needs it */
    for (int i = 1; i < HORIZON && node + 1 + i < network->count; i++) {
        const struct moe_node *later = &network->nodes[node + 1 + i];
        for (int e = 0; e < MOE_MAX_EDGES; e++)
            if (later->edges[e] > node)
                behind |= (behind >> (later->edges[e] - node - 1) & 1) << i;
        if (waits_for(later, node) && !(behind >> i & 1))
            return true;
    }
    return false;
}

/* Whether `node` follows the one before, and needs nothing for which the chain has not waited. */
static bool continues(const struct moe_node *nodes, int first, int node)
{
    for (int e = 0; e < MOE_MAX_EDGES; e++) {
        int edge = nodes[node].edges[e];
        if (edge >= 0 && edge < first && !waits_for(&nodes[first], edge))
            return false;
    }
    return waits_for(&nodes[node], node - 1);
}

static int end_of_chain(const struct moe_plan *plan, int first)
{
    const struct moe_network *network = plan->network;
    int end = first + 1;
    while (may_join(plan, first, end) && continues(network->nodes, first, end) &&
           !forks_after(network, end - 1))
        end++;
    return end;
}

/* A node carries on from an input that ends a stream, or else takes the one that is free first. */
static int choose_stream(const struct moe_node *node, const int *tails)
{
    for (int stream = 0; stream < MOE_STREAMS; stream++)
        if (tails[stream] >= 0 && waits_for(node, tails[stream]))
            return stream;
    return tails[1] < tails[0];
}

/* Makes `node` wait for `earlier`, if that is on the run's other stream. A stream runs in order, so
 * only the latest of those matters. */
static void follow(struct moe_plan *plan, const struct moe_run *run, int node, int earlier)
{
    struct moe_node_plan *own = &plan->nodes[node];
    if (earlier >= run->first && plan->nodes[earlier].stream != own->stream)
        own->awaits = moe_max(own->awaits, earlier);
}

static void number_exchanges(struct moe_plan *plan, struct moe_run *run)
{
    for (int node = run->first; node < run->end; node++)
        if (plan->nodes[node].device.cached) {
            plan->nodes[node].exchange = ++plan->exchanges;
            run->has_exchanges = true;
        }
}

/* Exchanges share one mailbox, so each follows the last. */
static void order_streams(struct moe_plan *plan, const struct moe_run *run, struct history *buffers)
{
    int tails[MOE_STREAMS] = {-1, -1}, last_exchange = -1;
    for (int node = run->first; node < run->end; node++) {
        struct moe_node_plan *own = &plan->nodes[node];
        if (plan->schedule.overlap)
            own->stream = choose_stream(&plan->network->nodes[node], tails);
        own->awaits = -1;
        tails[own->stream] = node;
        if (own->exchange) {
            follow(plan, run, node, last_exchange);
            last_exchange = node;
        }
        struct touch touches[MAX_TOUCHES];
        for (int i = 0, count = list_touches(plan, node, touches); i < count; i++) {
            struct history *buffer = &buffers[touches[i].buffer];
            follow(plan, run, node, buffer->writer);
            if (touches[i].writes) {
                follow(plan, run, node, buffer->readers[1 - own->stream]);
                buffer->writer = node;
            } else {
                buffer->readers[own->stream] = node;
            }
        }
        if (own->awaits >= 0)
            plan->nodes[own->awaits].awaited = true;
    }
}

static void find_shared(const struct moe_plan *plan, struct history *buffers)
{
    for (int i = 0; i < plan->buffer_count; i++)
        buffers[i] = (struct history){.run = UNSEEN, .writer = -1, .readers = {-1, -1}};
    for (int run = 0; run < plan->run_count; run++) {
        const struct moe_run *own = &plan->runs[run];
        for (int i = 0; own->kind == MOE_ELSEWHERE && i < own->use_count; i++)
            buffers[own->uses[i].buffer].run = SHARED;
        for (int node = own->first; own->kind != MOE_ELSEWHERE && node < own->end; node++) {
            struct touch touches[MAX_TOUCHES];
            for (int i = 0, count = list_touches(plan, node, touches); i < count; i++) {
                int *only = &buffers[touches[i].buffer].run;
                *only = *only == UNSEEN || *only == run ? run : SHARED;
            }
        }
    }
    buffers[plan->nodes[plan->network->count - 1].result].run = SHARED; /* with the host */
}

static void add_uses(const struct moe_plan *plan, struct moe_run *run, int node,
                     const struct history *buffers)
{
    struct touch touches[MAX_TOUCHES];
    for (int i = 0, count = list_touches(plan, node, touches); i < count; i++) {
        if (buffers[touches[i].buffer].run != SHARED)
            continue;
        struct moe_use *use = run->uses, *end = run->uses + run->use_count;
        while (use < end && use->buffer != touches[i].buffer)
            use++;
        if (use == end)
            run->uses[run->use_count++] =
                (struct moe_use){.buffer = touches[i].buffer, .reads = !touches[i].writes};
        use->writes |= touches[i].writes;
    }
}

static bool cut_into_runs(struct moe_plan *plan, struct moe_arena *arena, struct moe_error *error)
{
    for (int first = 0, end; first < plan->network->count; first = end) {
        enum moe_run_kind kind = kind_of(plan, first);
        end = kind == MOE_FUSED ? end_of_fused(plan, first) : first + 1;
        if (kind == MOE_STAGE && plan->schedule.chain &&
            (end = end_of_chain(plan, first)) > first + 1)
            kind = MOE_CHAIN;
        while (kind == MOE_ELSEWHERE && end < plan->network->count && kind_of(plan, end) == kind)
            end++;
        struct moe_run *run = &plan->runs[plan->run_count++];
        *run = (struct moe_run){.kind = kind, .first = first, .end = end};
        if (kind == MOE_ELSEWHERE && !moe_plan_crossings(plan, run, arena, error))
            return false;
    }
    return true;
}

/* Lists the buffers that a run's task must name: those that something outside it touches too. */
static bool list_uses(const struct moe_plan *plan, struct moe_run *run,
                      const struct history *buffers, struct moe_arena *arena,
                      struct moe_error *error)
{
    int most = moe_min(plan->buffer_count, (run->end - run->first + 1) * MAX_TOUCHES);
    if (!(run->uses = moe_new(arena, struct moe_use, most, error)))
        return false;
    for (int node = run->first; node < run->end; node++)
        add_uses(plan, run, node, buffers);
    return true;
}

bool moe_plan_runs(struct moe_plan *plan, struct moe_arena *arena, struct moe_error *error)
{
    struct history *buffers = moe_new(arena, struct history, plan->buffer_count, error);
    plan->runs = moe_new(arena, struct moe_run, plan->network->count, error);
    if (!buffers || !plan->runs || !cut_into_runs(plan, arena, error))
        return false;
    find_shared(plan, buffers);
    for (struct moe_run *run = plan->runs; run < plan->runs + plan->run_count; run++) {
        if (run->kind != MOE_FUSED && run->kind != MOE_CHAIN)
            continue;
        if (!list_uses(plan, run, buffers, arena, error))
            return false;
        if (run->kind != MOE_FUSED)
            continue;
        number_exchanges(plan, run);
        order_streams(plan, run, buffers);
    }
    return true;
}
