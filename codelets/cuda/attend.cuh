/* Attention on a GPU, for any op that attends. kv_cache.cuh has the cache, heads.cuh what goes into
 * it, and softmax.cuh the arithmetic. */
#pragma once

#include "codelets/cuda/matrix.cuh"

extern "C" {
#include "codelets/attention/rope.h"
#include "codelets/attention/softmax.h"
}

namespace moe_cuda
{

constexpr int KEYS = 32, CHUNK = 32, WARP_DIMENSIONS = 128, QUERIES = 16;
constexpr int PAGE_BLOCKS = (int)MOE_PAGE_SIZE / KEYS;
constexpr int MOST_ATTEND_THREADS = 8 * WARP;

enum projection { QUERY, KEY, VALUE, PROJECTIONS };

/* RMSNorm of each head, or of a whole projection. */
struct head_norm {
    int width;     /* of what is normalized together; 0 for no norm */
    matrix weight; /* may be absent */
};

struct attending {
    int heads, kv_heads, group;
    int width, padded; /* of a head; the cache's is a multiple of CHUNK */
    int team_warps;    /* the warps in a warp team: see softmax.cuh */
    int query_stride;  /* from one head of `q` to the next; any gates lie between */
    moe_state_kind kind;
    bool is_latent; /* the keys are the values too */
    bool int8_keys, int8_values;
    int key_bytes, block_bytes;
    int window; /* positions that a query sees */
    int pairs;  /* RoPE's */
    bool adjacent;
    float magnitude;
    float scale; /* of the queries, such that scores are exponents of 2 */
    matrix sinks;
    head_norm norms[PROJECTIONS];
    float norm_eps;
    bool gated;
    int prefetch_bytes;
    const moe_batch *batch;
    const int32_t *rows;         /* of results */
    bool outputs_only;           /* see moe_job */
    const uint64_t *frequencies; /* RoPE's, in 2^-64 of a circle for each position */
    float *q, *k, *v;            /* [row][head][width] */
    float *out;                  /* likewise */
    quantized_step *quantized;   /* if not NULL, the results go here in int8, and not to `out` */
    uint8_t *cache;
    __half *queries; /* in prefill: [row][head][padded], rotated and scaled */
    unsigned *counters;
    faults fault;
    /* In decode: see attend_decode.cu. */
    int partitions, warp_teams, heads_at_once, slab_rows, first_row;
    bool is_lone;
    float *partials, *logs;
};

/* Describes the work, with room for `q`, `k`, `v`, `out` and what attending needs. */
attending alloc_attending(moe_bump *bump, const moe_attention &attention, const moe_rope &rope,
                          const moe_limits *limits);

/* Fills in the pointers that come with a job. */
void bind(attending *work, const moe_job *job);

/* For an op's `page_bytes` and `table`. */
size_t kv_page_bytes(const moe_attention &attention);
size_t write_frequencies(moe_rope_keys keys, void *out);

/* Stores the batch's keys and values, and fills `out` for the output rows, by one of the next two.
 */
void attend(const moe_job *job, const attending &work);
void attend_prefill(const moe_job *job, const attending &work);
void attend_decode(const moe_job *job, attending work);

/* Whether `attend` can take a `quantized`. */
bool can_quantize(const attending &work);

/* Sets `warp_teams` and `heads_at_once`, to suit the shared memory. */
void shape_decode(attending *work);

/* Stores the batch's keys and values, and any `queries`. */
void store_rows(const moe_job *job, const attending &work);

} // namespace moe_cuda
