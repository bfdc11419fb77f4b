/* The plan of one phase, for batches up to some size: which buffer each node writes and works in,
 * how large they are, and which nodes make one task. A plan is plain data. The runtime makes one
 * set of buffers for each batch in flight. */
#pragma once

#include "network/network.h"

enum { MOE_MAX_GPUS = 8 };

enum { MOE_STREAMS = 2 };

/* Devices are numbered: the host, and then the GPUs. */
enum { MOE_HOST, MOE_FIRST_GPU, MOE_DEVICES = MOE_FIRST_GPU + MOE_MAX_GPUS };

/* Where a node runs. */
struct moe_node_device {
    int id;
    bool cached;    /* the experts stay on the host, and the device holds some of them at a time */
    bool elsewhere; /* on another rank */
};

struct moe_schedule {
    const struct moe_node_device *devices; /* for each node; NULL puts all on the host */
    bool fuse, overlap, wait_each_layer;
    bool chain;   /* on the CPU */
    bool paged;   /* the CPU's experts are read from the disk as they are chosen */
    bool layered; /* steps pass between a chunk's stages, so no task of prefill spans two layers */
    bool small;   /* the plan's stages are short, so what a task costs matters */
    int buffer_sets;
};

struct moe_buffer {
    size_t bytes;     /* 0 if no node uses the buffer */
    int writer;       /* a device */
    unsigned holders; /* bit d: device d has a copy */
};

struct moe_node_plan {
    struct moe_node_device device;
    int result;
    int workspace; /* or -1 */
    /* Within a CUDA graph: */
    int stream;
    int awaits;   /* the node on the other stream that must end first, or -1 */
    bool awaited; /* by some later node */
    int exchange; /* numbers from 1 the hybrid stages, for which the graph calls on the CPU */
};

/* How a CUDA graph or a chain uses a buffer that is seen outside it. */
struct moe_use {
    int buffer;
    bool reads; /* what was there before the run */
    bool writes;
    int node; /* whose result the buffer holds, if that passes between ranks */
};

enum moe_run_kind {
    MOE_STAGE,       /* one node, as one task */
    MOE_HOST_ROUTED, /* one node, whose experts the host dispatches in parts */
    MOE_HOST_INPUT,  /* one node, which the host fills in as it submits a batch */
    MOE_CHAIN,       /* several that could only run one after another, as one CPU task */
    MOE_ELSEWHERE,   /* any number, which other ranks run */
    MOE_FUSED,       /* any number, as one CUDA graph */
};

/* Consecutive nodes that are submitted together. */
struct moe_run {
    enum moe_run_kind kind;
    int first, end;       /* nodes */
    struct moe_use *uses; /* for a run elsewhere, what is sent and what comes back */
    int use_count;
    bool has_exchanges; /* see moe_node_plan */
};

struct moe_plan {
    const struct moe_network *network;
    struct moe_limits limits;
    struct moe_schedule schedule;
    struct moe_node_plan *nodes;
    struct moe_buffer *buffers;
    int buffer_count;
    size_t hybrid_bytes; /* the CPU's workspace for its experts of any stage with a cache */
    int exchanges;       /* how many nodes have one */
    struct moe_run *runs;
    int run_count;
};

bool moe_plan_make(struct moe_plan *plan, const struct moe_network *network,
                   struct moe_limits limits, struct moe_schedule schedule, struct moe_arena *arena,
                   struct moe_error *error);

/* The last step of moe_plan_make: cuts the nodes into runs. */
bool moe_plan_runs(struct moe_plan *plan, struct moe_arena *arena, struct moe_error *error);

/* Lists the uses of a run elsewhere, and gives them room on the host. */
bool moe_plan_crossings(struct moe_plan *plan, struct moe_run *run, struct moe_arena *arena,
                        struct moe_error *error);

/* The weights of the input and the output, in layers' worth of bytes. */
double moe_outer_layers(const struct moe_network *network);

/* Deals out the layers in proportion to the weights, and at least one to each. Rank 0 has `outer`
 * layers' worth of work besides. */
void moe_deal_layers(int layers, double outer, const double *weights, int ranks, int *counts);

/* The most rows that a node computes. */
int moe_plan_rows(const struct moe_plan *plan, int node);

/* Whether a node's results are those of a batch's output rows, wherever they lie in it. */
bool moe_plan_has_only_outputs(const struct moe_plan *plan, int node);

/* Where in a node's result its output rows lie together. If the node has all rows, that is a copy
 * after them; in decode they come first anyway. */
size_t moe_plan_output_offset(const struct moe_plan *plan, int node);

/* Makes that copy, if there is to be one, in the host's memory. */
void moe_plan_copy_outputs(const struct moe_plan *plan, int node, const struct moe_batch *batch,
                           void *result);

/* The size of a node's result with any such copy, in a batch of `count` rows. */
size_t moe_plan_result_bytes(const struct moe_plan *plan, int node, int count, int output_count);

/* The node on the same GPU whose workspace holds this one's first input in int8, or -1. The int8
 * form lasts as long as the input does, since the same kernel writes both. A result that is carried
 * to the next layer lasts longer, and so has none. */
int moe_plan_quantized_input(const struct moe_plan *plan, int node);

/* All the pages of a node's state, which all plans share. A head's own nodes have none. */
size_t moe_plan_state_bytes(const struct moe_plan *plan, int node);
