/* What an op is: its keys in a graph, its shape rule, its cost and its code. */
#pragma once

#include "base/arith.h"
#include "base/timing.h"
#include "codelets/activity.h"
#include "codelets/kernels/kernels.h"
#include "codelets/value.h"
#include "formats/tensor.h"

enum { MOE_MAX_INPUTS = 8, MOE_MAX_WEIGHTS = 8, MOE_MAX_OPTIONS = 24, MOE_MAX_METADATA_CHECKS = 4 };

/* ---- The declaration. A dot in a key stands for nesting. Lists end at an empty entry. ---- */

/* Ports that share a key take the items of its list in order. */
struct moe_port {
    const char *key, *summary;
    enum moe_kind kind;
    bool optional;
    bool repeats; /* the last port may take all remaining items */
    /* An op with state reads every row of its inputs. At this port it reads only the rows for which
     * it computes a result. */
    bool per_result;
};

struct moe_stage;

/* A fused tensor's rows are `whole` equal units, of which a weight has `count` from `first` on. */
struct moe_share {
    int first, count, whole;
    int stack;       /* if not 0, the tensor is this number of matrices, each of `whole` units */
    bool transposed; /* the tensor holds transposed matrices, which are then copied */
};

/* How an op gets a weight. Every form but the first is a copy in f32. */
enum moe_weight_form {
    MOE_AS_STORED,
    MOE_FLAT,       /* as one row, whatever its shape */
    MOE_TRANSPOSED, /* with a row for each of its columns */
};

/* A graph's name N finds the tensors N.weight and N.scale, and N.bias if the op adds one. */
struct moe_weight_key {
    const char *key, *summary;
    bool optional, no_bias;
    bool small; /* the op gets the weight as floats, as it does a bias */
    enum moe_weight_form form;
    /* The weight's matrices are stacked by expert, and only the chosen ones are read. An expert's
     * matrices are uploaded, cached and paged together. Any bias or scale stays with the stage. */
    bool per_expert;
    enum moe_substage substage; /* that reads the weight */
    /* What N.$part means, by the stage's options. NULL if files never fuse it with others. */
    struct moe_share (*share)(const struct moe_stage *stage);
};

enum moe_option_type { MOE_INTEGER, MOE_NUMBER, MOE_BOOLEAN, MOE_CHOICE };

struct moe_option {
    const char *key, *summary;
    enum moe_option_type type;
    double least, most;
    const char *choices;  /* separated by ", "; the option's value is the index */
    const char *fallback; /* NULL if the option is required; a number's may be "auto", for NaN */
};

/* Constructors of ports, weights and options. Each begins with the key and its summary. A number
 * then has its least and its most, and every option ends with its default. */
// clang-format off
#define MOE_KEY(name, text, ...) {.key = (name), .summary = (text), __VA_ARGS__}
#define MOE_ROWS_PORT(name, text) MOE_KEY(name, text, .kind = MOE_ACTIVATIONS)
#define MOE_FLAT_WEIGHT(name, text) MOE_KEY(name, text, .no_bias = true, .form = MOE_FLAT)
#define MOE_OPTIONAL_FLAT_WEIGHT(name, text) \
    MOE_KEY(name, text, .optional = true, .no_bias = true, .form = MOE_FLAT)
#define MOE_OPTIONAL_SMALL_WEIGHT(name, text) \
    MOE_KEY(name, text, .optional = true, .no_bias = true, .small = true)
#define MOE_REQUIRED NULL
#define MOE_INTEGER_OPTION(name, text, low, high, usual) \
    MOE_KEY(name, text, .type = MOE_INTEGER, .least = (low), .most = (high), .fallback = (usual))
#define MOE_NUMBER_OPTION(name, text, low, high, usual) \
    MOE_KEY(name, text, .type = MOE_NUMBER, .least = (low), .most = (high), .fallback = (usual))
#define MOE_BOOLEAN_OPTION(name, text, usual) \
    MOE_KEY(name, text, .type = MOE_BOOLEAN, .fallback = (usual))
#define MOE_CHOICE_OPTION(name, text, words, usual) \
    MOE_KEY(name, text, .type = MOE_CHOICE, .choices = (words), .fallback = (usual))
#define MOE_FACTOR_OPTION(name, text) MOE_NUMBER_OPTION(name, text, -1e15, 1e15, "1")
#define MOE_ACTIVATION_OPTION(text, usual) \
    MOE_CHOICE_OPTION("activation", text, MOE_ACTIVATION_NAMES, usual)
// clang-format on

/* ---- One use of an op ---- */

/* Some rows of each matrix of a tensor: `count` of them, `step` apart. */
struct moe_strided_rows {
    int first, step, count;
};

enum moe_weight_tensor { MOE_MATRIX, MOE_BIAS, MOE_FACTOR, MOE_WEIGHT_TENSORS };

/* A weight computes factor * (matrix in) + bias. A tensor that is absent has no format. */
struct moe_weight {
    union {
        struct {
            struct moe_tensor matrix, bias;
            struct moe_tensor factor; /* one row of f32, with a value for each matrix */
        };
        struct moe_tensor tensors[MOE_WEIGHT_TENSORS];
    };
    struct moe_strided_rows selected; /* zeros for all rows */
    bool per_expert;                  /* as its key says */
};

struct moe_kv_types {
    enum moe_kv_type keys, values;
};

/* The arrays follow the op's declaration. */
struct moe_stage {
    struct moe_shape in[MOE_MAX_INPUTS];
    struct moe_weight weights[MOE_MAX_WEIGHTS];
    double options[MOE_MAX_OPTIONS];
    int layer;                    /* -1 outside the layers */
    struct moe_kv_types kv_types; /* if it has a KV cache */
    struct moe_shape out;
};

/* What a stage remembers of each sequence. */
struct moe_state {
    enum moe_state_kind kind;
    int window;        /* for MOE_WINDOWED: the positions that a row sees, with its own */
    size_t page_bytes; /* on the CPU */
};

/* A parallel loop over tiles, which may run in any order and on any worker. Each worker starts on
 * an even share of them, in order. */
struct moe_loop {
    int tiles;
    double nanoseconds; /* a rough cost on one core; it decides how many workers join */
    void (*run)(void *context, int tile);
    void *context;
};

/* The thread team: the workers that a stage can call on. */
struct moe_team {
    /* Returns when all tiles are done. */
    void (*parallel_for)(struct moe_team *team, const struct moe_loop *loop);
    int workers;
    size_t cache_bytes; /* one core's L2 */
    /* May be NULL. */
    void (*begin_substage)(struct moe_team *team, enum moe_substage substage);
    /* If over 1, the workers are this number of equal groups in order, and group n is nearest to
     * the rows of each matrix from moe_numa_row(n) on. */
    int numa_nodes;
};

enum { MOE_TILE_OUTPUTS = MOE_QUANT_BLOCK }; /* so a tile can quantize its own results */

static inline int moe_numa_row(int rows, int numa_node, int numa_nodes)
{
    int64_t tiles = moe_ceil_div(rows, MOE_TILE_OUTPUTS);
    return moe_min((int)(tiles * numa_node / numa_nodes) * MOE_TILE_OUTPUTS, rows);
}

/* Where the host routes, a stage of routed experts runs in parts: a prologue, then the experts in
 * use, in any order or together, and then an epilogue. A device's own experts are those that the
 * job's `locations` give it. */
enum moe_part_kind { MOE_WHOLE, MOE_PROLOGUE, MOE_ONE_EXPERT, MOE_EPILOGUE, MOE_OWN_EXPERTS };

struct moe_part {
    enum moe_part_kind kind;
    int expert, assignments; /* for one expert */
};

/* An expert that is on its way, to a GPU or from the disk, runs by itself once it is there. */
enum { MOE_ON_CPU = -1, MOE_BY_ITSELF = -2 };

/* Where the host has put a stage's experts. With an expert cache, the CPU and a GPU share them:
 * each device has its own prologue, and the GPU has the epilogue. The stage's matrices are then
 * those of the cache's first slot, or of the one expert's. */
struct moe_expert_locations {
    /* For each expert in use, its slot or one of the above. NULL if a GPU holds them all. */
    const int32_t *slots;
    size_t slot_bytes;
    const float *cpu_results; /* the CPU's workspace, which begins with a row for each assignment */
};

/* One stage of one batch. */
struct moe_job {
    struct moe_stage stage;
    const struct moe_limits *limits;
    const struct moe_batch *batch;
    int rows;          /* results to compute */
    bool outputs_only; /* the results are those of the output rows, and not of the first rows */
    const void *in[MOE_MAX_INPUTS];
    void *out, *workspace;
    void *state;     /* all the stage's pages */
    uint8_t *faults; /* a flag for each segment; see moe_fault */
    struct moe_part part;
    const struct moe_kernels *kernels; /* on the CPU */
    struct moe_team *team;
    struct moe_cuda_context *cuda; /* on a GPU */
    struct moe_expert_locations locations;
};

typedef size_t moe_size_fn(const struct moe_stage *stage, const struct moe_limits *limits);

/* A size that a model's metadata states, and that a stage's tensors show too. */
struct moe_metadata_check {
    const char *key;
    int (*measure)(const struct moe_stage *stage); /* 0 if the graph has chosen for itself */
    unsigned options; /* a bit for each that `measure` uses; a --set of one skips the check */
};

struct moe_op {
    const char *name, *summary;
    enum moe_kind result;
    struct moe_port ports[MOE_MAX_INPUTS + 1];
    struct moe_weight_key weights[MOE_MAX_WEIGHTS + 1];
    struct moe_option options[MOE_MAX_OPTIONS + 1];
    struct moe_metadata_check metadata_checks[MOE_MAX_METADATA_CHECKS + 1];
    const struct moe_activity *activity; /* its rows in a profile; NULL for "the rest" */

    /* Checks that inputs, weights and options fit together, and sets the widths of `out`. */
    bool (*shape)(struct moe_stage *stage, struct moe_error *error);
    /* Bytes that a job uses while it runs. NULL for none. */
    moe_size_fn *workspace;
    /* What outlives a batch, and takes in all of its rows. NULL for none. */
    struct moe_state (*state)(const struct moe_stage *stage);
    /* Multiply-adds for one row, with `position` others before it. */
    double (*cost)(const struct moe_stage *stage, int position);
    void (*cpu)(const struct moe_job *job);
    const struct moe_cuda_op *cuda; /* NULL if the op runs only on the CPU */
    const char *fault;              /* what a fault means, if the op reports any */
    bool all_rows;                  /* the op computes every row of a batch, output row or not */
    /* As in an embedding, each token selects one row of the first weight, and reads no other. */
    bool looks_up_tokens;
    /* The op has no code. The host copies in rows of the op's one tensor, which no device holds. */
    bool host_input;
    /* An MTP head gives the op the model's hidden state as its input. */
    bool takes_hidden;
};

enum { MOE_MAX_OPS = 64 };

/* The table of ops, which ends with NULL. */
extern const struct moe_op *const moe_ops[];

/* Lists the activities of all ops, each once and in the profile's order. Returns their number. */
int moe_list_activities(const struct moe_activity *list[MOE_MAX_OPS]);

/* ---- For writing ops ---- */

/* For any op that mixes positions as attention does. */
extern const struct moe_activity moe_attention_activity;

static inline bool moe_does(const struct moe_job *job, enum moe_part_kind kind)
{
    return job->part.kind == MOE_WHOLE || job->part.kind == kind;
}

/* The row of the job's result number `index`. */
static inline struct moe_row moe_job_row(const struct moe_job *job, int index)
{
    return job->batch->rows[moe_batch_row(job->batch, job->outputs_only, index)];
}

/* Reports a value that is not finite in a result. A fault fails the row's request alone, so the op
 * must still leave later stages something that they can safely read. Any tile may report one. */
static inline void moe_fault(const struct moe_job *job, int index)
{
    __atomic_store_n(&job->faults[moe_job_row(job, index).segment], 1, __ATOMIC_RELAXED);
}

static inline void moe_parallel_for(const struct moe_job *job, struct moe_loop loop)
{
    job->team->parallel_for(job->team, &loop);
}

/* For the profile: the loops that follow belong to this substage. */
static inline void moe_begin_substage(const struct moe_job *job, enum moe_substage substage)
{
    if (job->team->begin_substage)
        job->team->begin_substage(job->team, substage);
}

/* A parallel loop whose tiles are the job's rows, at `nanoseconds` each. */
static inline void moe_each_row(const struct moe_job *job, double nanoseconds,
                                void (*run)(void *context, int row), void *context)
{
    struct moe_loop loop = {
        .tiles = job->rows, .nanoseconds = nanoseconds * job->rows, .run = run, .context = context};
    moe_parallel_for(job, loop);
}

/* A bump allocator for a workspace. With no `base` it only measures, so one function does both. */
struct moe_bump {
    char *base;
    size_t used;
};

static inline void *moe_bump_alloc(struct moe_bump *bump, size_t count, size_t size)
{
    void *array = bump->base ? bump->base + bump->used : NULL;
    bump->used = moe_round_up(moe_size_add(bump->used, moe_size_mul(count, size)), MOE_CACHE_LINE);
    return array;
}

struct moe_extent {
    int columns, rows, count;
};

/* Checks a weight's extent, and that any bias has a value for each of its rows. */
bool moe_expect_weight(const struct moe_weight *weight, struct moe_extent expected,
                       struct moe_error *error);

static inline bool moe_expect_matrix(const struct moe_weight *weight, int columns, int rows,
                                     struct moe_error *error)
{
    struct moe_extent extent = {.columns = columns, .rows = rows, .count = 1};
    return moe_expect_weight(weight, extent, error);
}

static inline bool moe_expect_vector(const struct moe_weight *weight, int columns,
                                     struct moe_error *error)
{
    return moe_expect_matrix(weight, columns, 1, error);
}

/* The shape rule of an op whose result is as wide as its first input. */
bool moe_shape_of_input(struct moe_stage *stage, struct moe_error *error);

static inline struct moe_strided_rows moe_selected_rows(const struct moe_weight *weight)
{
    struct moe_strided_rows all = {.first = 0, .step = 1, .count = weight->matrix.rows};
    return weight->selected.count ? weight->selected : all;
}

/* Only for a weight in the host's memory. */
static inline float moe_factor_of(const struct moe_weight *weight, int expert)
{
    return weight->factor.format ? ((const float *)weight->factor.data)[expert] : 1;
}

static inline double moe_weight_values(const struct moe_weight *weight)
{
    return (double)weight->matrix.columns * weight->matrix.rows;
}

/* The activation of a MOE_ACTIVATION_OPTION, for an op that has no alpha, beta or limit. */
static inline struct moe_activation moe_plain_activation(double option)
{
    struct moe_activation activation = {
        .kind = (enum moe_activation_kind)option, .alpha = 1, .beta = 0, .limit = INFINITY};
    return activation;
}

/* The costs of an op that does little to each value; of one that only copies each in; and of one
 * that uses each value of its first weight once for each row. */
double moe_elementwise_cost(const struct moe_stage *stage, int position);
double moe_copying_cost(const struct moe_stage *stage, int position);
double moe_first_weight_cost(const struct moe_stage *stage, int position);

/* A `measure` for a metadata check. */
int moe_result_width(const struct moe_stage *stage);

/* ---- For code that runs any op ---- */

/* The port that takes tokens sorted by expert, or -1. A stage that has one runs routed experts. */
int moe_groups_port(const struct moe_stage *stage);

/* The shape at that port: the number of experts, and top_k. */
struct moe_shape moe_groups_shape(const struct moe_stage *stage);

/* Multiply-adds for one row through one routed expert. */
double moe_per_expert_cost(const struct moe_stage *stage);
