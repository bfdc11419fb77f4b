/* Causal attention over a KV cache. For a query q at position p, and the keys k and values v of its
 * own sequence at the positions j with p - window < j <= p:
 *
 *     s[j] = scale (q . k[j])
 *     out  = sum(e^s[j] v[j]) / (sum(e^s[j]) + e^sink)
 *
 * The softmax is online: it takes the cache a block at a time, and holds no matrix of scores. Each
 * query keeps its largest score m, its sum of weights z, and its weighted values u. For each block:
 *
 *     m' = max(m, the block's s[j])        shrink = e^(m - m')
 *     z  = shrink z + sum(e^(s[j] - m'))
 *     u  = shrink u + sum(e^(s[j] - m') v[j])
 *
 * After the last block, out = u / z. */
#pragma once

#include "codelets/attention/kv_cache.h"

enum { MOE_MAX_HEADS = 1024 };

struct moe_attention {
    struct moe_kv_cache cache;
    int heads;        /* of queries; each KV head serves an equal group of them */
    int query_stride; /* from one head's query to the next */
    int window;       /* positions that a query sees; INT32_MAX for all */
    float scale;
    const float *sinks; /* for each head, or NULL */
};

/* Attends for the job's rows. Both arrays are [row][head][dimension]. */
void moe_attend(const struct moe_job *job, const struct moe_attention *attention,
                const float *queries, float *out);
