/* Everything that a user can choose about an engine, in one record. The settings are the question;
 * config.h has the answer.
 *
 * A new setting is a field here, or in moe_session_options if programs are to set it. Rank 0 sends
 * the whole record to the other ranks, so all share it unless moe_settings_keep_local lists it. */
#pragma once

#include "config/machine.h"
#include "network/network.h"

enum { MOE_MAX_PARALLEL = 1024 };

/* One node's result for one batch. */
struct moe_result {
    const struct moe_node *node;
    const void *value; /* see codelets/value.h */
    const struct moe_limits *limits;
    int first_row, rows; /* the first is a position in the sequence */
};

/* Called on the engine's thread. Returning false fails the batch. */
typedef bool moe_result_fn(struct moe_result result, void *user, struct moe_error *error);

struct moe_settings {
    struct moe_session_options options;
    int parallel; /* the most sequences that run at once */
    enum moe_speculation speculation;
    int draft_length; /* in tokens, or MOE_AUTO */
    struct moe_kv_types kv_types;
    int32_t split[MOE_MAX_RANKS]; /* each rank's share of the layers */
    int split_count;              /* 0 follows their memory */

    bool profile;         /* times every task */
    const char *trace;    /* a folder for a trace, or NULL */
    double trace_seconds; /* stops tracing about this long after the first batch; 0 for no limit */
    bool fxt;             /* with a trace, StarPU writes its own there as the engine closes */
    moe_result_fn *on_result; /* if set, stages run one at a time, and each result goes here */
    void *user;
};

/* An engine for one sequence, with automatic speculation. */
struct moe_settings moe_settings_defaults(void);

static inline bool moe_may_use_gpus(const struct moe_settings *settings)
{
    return settings->options.device != MOE_DEVICE_CPU && settings->options.gpu_layers != 0;
}

/* Puts into `shared` those of a rank's `own` settings that may differ from rank to rank. */
void moe_settings_keep_local(struct moe_settings *shared, const struct moe_settings *own);

/* Checks each setting by itself, whatever the model and the machine. */
bool moe_settings_check(const struct moe_settings *settings, struct moe_error *error);

/* "auto", "cuda", "q8_0" and so on; NULL past the last value. */
const char *moe_device_name(int device);
const char *moe_routing_name(int routing);
const char *moe_speculation_name(int speculation);
const char *moe_kv_type_name(int type);
