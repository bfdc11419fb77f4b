/* The projections of a batch's rows into queries, keys and values, with any RMSNorm of the heads.
 * Keys and values are made for every row, and queries for the job's rows. */
#pragma once

#include "codelets/matmul.h"

enum { MOE_QUERIES, MOE_KEYS, MOE_VALUES, MOE_PROJECTIONS };

struct moe_projection {
    const struct moe_weight *weights; /* of the queries, keys and values */
    const struct moe_weight *norms;   /* of the queries and keys; either may be absent */
    double eps;
    int head_width;
    bool gated;      /* each head of the queries is followed by as many gates */
    bool value_norm; /* which has no weight */
    /* In the workspace: */
    struct moe_operand in;
    float *out[MOE_PROJECTIONS]; /* [row][head][dimension] */
    float *norm_weights[MOE_VALUES];
};

/* A norm is as wide as a head, or as its whole projection if that has no gates. */
bool moe_projection_check_norms(const struct moe_projection *projection, struct moe_error *error);

void moe_projection_alloc(struct moe_projection *projection, struct moe_bump *bump, size_t rows);

void moe_project(const struct moe_job *job, struct moe_projection *projection, const float *in);
