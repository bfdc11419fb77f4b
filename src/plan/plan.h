/* The plan of one phase: which buffer each node writes and works in, how large they are, and which
 * nodes make one task. It is plain data. The runtime makes one set of buffers for each batch in
 * flight. */
#ifndef MOE_PLAN_PLAN_H
#define MOE_PLAN_PLAN_H

#include "plan/network.h"

enum { MOE_STREAMS = 2 };

struct moe_schedule {
    bool gpu, fuse;
    bool overlap, wait_each_layer;
    bool chain; /* on the CPU */
};

struct moe_node_plan {
    int result;
    int workspace; /* or -1 */
    /* Within a fused run: */
    int stream;
    int awaits;   /* the node on the other stream that must end first, or -1 */
    bool awaited; /* by some later node */
};

/* How a fused run or a chain uses a buffer that is seen outside it. */
struct moe_use {
    int buffer;
    bool reads; /* what was there before the run */
    bool writes;
};

enum moe_run_kind {
    MOE_STAGE,       /* one node, as one task */
    MOE_HOST_ROUTED, /* one node, in parts */
    MOE_FED,         /* one node, which the host fills in as it submits a batch */
    MOE_CHAIN,       /* several that could only run one after another, as one CPU task */
    MOE_FUSED,       /* any number, as one CUDA graph */
};

struct moe_run {
    enum moe_run_kind kind;
    int first, end; /* nodes */
    struct moe_use *uses;
    int use_count;
};

struct moe_plan {
    const struct moe_network *network;
    struct moe_limits limits;
    struct moe_schedule schedule;
    struct moe_node_plan *nodes;
    size_t *buffer_bytes; /* 0 for a buffer that no node uses */
    int buffer_count;
    size_t total_bytes; /* of one set of buffers */
    struct moe_run *runs;
    int run_count;
};

bool moe_plan_make(struct moe_plan *plan, const struct moe_network *network,
                   struct moe_limits limits, struct moe_schedule schedule, struct moe_arena *arena,
                   struct moe_error *error);

/* The last step of moe_plan_make: cuts the nodes into runs. */
bool moe_plan_runs(struct moe_plan *plan, struct moe_arena *arena, struct moe_error *error);

/* The most rows that a node computes. */
int moe_plan_rows(const struct moe_plan *plan, int node);

/* The state of a node, which all phases share, and of all nodes together. */
size_t moe_plan_state_bytes(const struct moe_plan *plan, int node);
size_t moe_plan_total_state_bytes(const struct moe_plan *plan);

#endif
