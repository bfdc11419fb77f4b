/* The ops' CUDA code, as C sees it. Everything here only queues kernels on a stream.
 *
 * A launch may be captured once and replayed for every batch, so it never depends on a batch's
 * contents. Grids are sized for `job->rows`, the most there can be, and kernels read the true count
 * and the positions from device memory. */
#pragma once

#include "base/candidates.h"
#include "base/tally_layout.h"
#include "codelets/cuda/layout.h"
#include "codelets/cuda/tuning.h"
#include "codelets/cuda_ops.h"

enum { MOE_CUDA_COUNTERS = 1024, MOE_CUDA_TOP_K_COUNTERS = 258, MOE_CUDA_MOST_JOINED = 3 };

struct moe_cuda_card {
    int capability; /* of the code that it runs: 75 for 7.5 */
    int multiprocessors;
    bool can_start_early; /* by programmatic dependent launch, in graphs too */
    int tuning[MOE_CUDA_CONSTANTS];
};

/* Fills in all but the tuning for the current GPU. Returns a cudaError_t, which is an error if no
 * code suits the card. */
int moe_cuda_describe_card(struct moe_cuda_card *card);

/* When a substage ran, in the device's nanoseconds. Both fields start as zero, and only rise. */
struct moe_cuda_stamp {
    unsigned long long inverted_start, end;
};

/* What a launch needs besides its job. The pointers are for the device. */
struct moe_cuda_context {
    void *stream;
    const int32_t *rows;           /* how many of the job's rows this batch has */
    const void *table;             /* see moe_cuda_op */
    unsigned *counters;            /* MOE_CUDA_COUNTERS zeros, which every kernel leaves as zeros */
    unsigned long long *tally;     /* for the op `group`: see tally_layout.h */
    struct moe_cuda_stamp *stamps; /* for each substage, or NULL */
    enum moe_substage substage;    /* that the next launch belongs to */
    int status;                    /* the cudaError_t of the first launch that failed */
    const struct moe_cuda_card *card; /* in the host's memory */
    const struct moe_cuda_op *op;     /* likewise */
    void *quantized_input; /* the workspace of the op that made in[0], if that `quantizes_output` */
};

struct moe_cuda_op {
    /* As in moe_op. State starts as zeros; a workspace does not. */
    moe_size_fn *workspace;
    size_t (*page_bytes)(const struct moe_stage *stage);
    /* Returns the size of the stage's constants, and writes them to any `out`. NULL for none. */
    size_t (*table)(const struct moe_stage *stage, void *out);
    void (*launch)(const struct moe_job *job);
    bool quantizes_output; /* the op's workspace, if any, then holds the result's int8 form */
};

/* Launches the first of `count` jobs, and with it any that follow and can share its kernel. Returns
 * how many that makes. The jobs must have the same rows, and only the first may wait for
 * anything. */
int moe_cuda_launch_joined(const struct moe_job *jobs, int count);

/* Lists each row's top-k candidates. The context's counters are MOE_CUDA_TOP_K_COUNTERS for each of
 * the `most_rows`. */
void moe_cuda_top_k(struct moe_cuda_context *context, const float *logits, int most_rows, int width,
                    struct moe_candidates *lists);

/* Copies the output rows of a job's result to `offset` bytes after its start. */
void moe_cuda_copy_outputs(const struct moe_job *job, size_t offset);

/* Queues a kernel that only writes the context's stamp. */
void moe_cuda_stamp_now(struct moe_cuda_context *context);
