/* A resolved graph bound to a model: the layers expanded, the tensors found, and every shape
 * checked. */
#pragma once

#include "yaml/resolved.h"

/* One stage of one layer. */
struct moe_node {
    const struct moe_resolved_stage *source;
    int layer;                /* -1 outside the layers */
    int edges[MOE_MAX_EDGES]; /* earlier nodes, or -1 */
    struct moe_stage stage;
    int tensors[MOE_MAX_WEIGHTS][MOE_WEIGHT_TENSORS]; /* the network's index of each, or -1 */
    bool all_rows; /* some state depends on this node; any other computes only the output rows */
    bool copies_outputs;   /* the node has all rows, and a reader of only the output rows */
    int entry;             /* the source's, which has the node's buffers */
    int state;             /* who has the pages: this node, or in a head, its cache writer */
    bool writes_mtp_cache; /* see mtp_head.h; such a node has no output row, and no faults */
};

struct moe_network {
    const struct moe_resolved_graph *resolved;
    const struct moe_file *model;
    struct moe_node *nodes; /* in an order that can run; the last gives the logits */
    int count, entries;
    /* What a device must hold: the model's tensors, NULL where unused, and then assembled ones. */
    const struct moe_tensor **tensors;
    int tensor_count;
    const bool *reads; /* for each of the model's tensors, whether a stage reads it in any form */
    int tokens;        /* that a row may have: the rows of the input stages' tensors */
    bool state_kinds[MOE_STATE_KINDS]; /* that the stages have */
    int window;                        /* the longest */
    struct moe_shape hidden;           /* for an MTP head: the model's hidden state */
};

bool moe_network_make(struct moe_network *network, const struct moe_resolved_graph *resolved,
                      const struct moe_file *model, struct moe_arena *arena,
                      struct moe_error *error);

/* The same, for a network whose `resolved` and `model` are set. An MTP head's needs its `hidden`
 * too. */
bool moe_network_bind(struct moe_network *network, struct moe_arena *arena,
                      struct moe_error *error);

/* Gives a tensor's index in `tensors`, and adds it there if it is an assembled one. */
int moe_network_list_tensor(struct moe_network *network, const struct moe_tensor *tensor);

/* Sets `all_rows` and `copies_outputs`, again after nodes have been added. */
void moe_network_mark_rows(struct moe_network *network);

/* The rows that a node computes, in a batch of `count` of which `output_count` get logits. */
static inline int moe_node_rows(const struct moe_node *node, int count, int output_count)
{
    if (node->all_rows)
        return count;
    return node->writes_mtp_cache ? 0 : output_count;
}

/* Whether a node reads all of a batch's rows of an input. */
bool moe_node_reads_all_rows(const struct moe_node *node, int input);

/* A node with state takes in a batch even if it computes no row. */
static inline bool moe_node_runs(const struct moe_node *node, int output_count)
{
    return node->all_rows || output_count > 0 || node->source->op->state;
}

/* The node that sorts tokens by expert for this one, or -1 unless this one is routed experts. */
int moe_node_groups(const struct moe_node *node);

/* A hash of all that the nodes compute, but for the values in their tensors. */
uint64_t moe_network_hash(const struct moe_network *network);

/* Says which node an error is about. Returns false. */
bool moe_node_blame(const struct moe_node *node, struct moe_error *error);
