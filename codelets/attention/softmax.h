/* Causal attention over a KV cache. For a query q at position p, and the keys k and values v of its
 * own sequence at the positions j with p - window < j <= p:
 *
 *     s[j] = scale (q . k[j])
 *     out  = sum(e^s[j] v[j]) / (sum(e^s[j]) + e^sink)
 *
 * The context is cut into *partitions* at fixed positions. bundle.h sums each by itself, and their
 * sums are merged from first to last. One worker may do all of that for a query, or many may share
 * its partitions, with the same bits. */
#pragma once

#include "codelets/attention/kv_cache.h"

enum { MOE_MAX_HEADS = 1024, MOE_PARTITION = 16 * MOE_KV_BLOCK };

struct moe_attention {
    struct moe_kv_cache cache;
    int heads;        /* of queries; each KV head serves an equal group of them */
    int query_stride; /* from one head's query to the next */
    int window;       /* positions that a query sees; INT32_MAX for all */
    float scale;
    const float *sinks; /* for each head, or NULL */
};

/* Room for the sums of partitions that several workers share. */
float *moe_alloc_partitions(struct moe_bump *bump, const struct moe_attention *attention,
                            const struct moe_limits *limits);

/* Attends for the job's rows. `queries` and `out` are [row][head][dimension]. */
void moe_attend(const struct moe_job *job, const struct moe_attention *attention,
                const float *queries, float *partitions, float *out);
