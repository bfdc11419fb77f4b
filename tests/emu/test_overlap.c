/* Whether a step's experts can run on both devices at once. The linker sends the runtime's calls of
 * each device's part through this file, which holds one part until the other has run. If a task
 * of one depended on a task of the other, that wait could never end. Likewise for two chunks. */
#include <cuda_runtime_api.h>
#include <pthread.h>

#include "runtime/cpu/stage.h"
#include "runtime/gpu/gpu.h"
#include "tests/support/budget.h"

enum { STEPS = 24, SLOTS = 4, VOCABULARY_ROOM = 1 << 12, SECONDS_FOR_A_DEADLOCK = 200 };
enum side { CPU, GPU, SIDES };

/* The counts are of the parts of stages that the devices share. A session has one at a time. */
static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool holds;
    enum side held;
    int begun[SIDES], ended[SIDES];
    bool stuck;
} parts = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

/* The held side must begin first, and then run last. */
static void begin_part(enum side side)
{
    struct timespec limit = {.tv_sec = time(NULL) + SECONDS_FOR_A_DEADLOCK};
    pthread_mutex_lock(&parts.lock);
    int number = ++parts.begun[side];
    pthread_cond_broadcast(&parts.changed);
    const int *awaited = side == parts.held ? &parts.ended[!side] : &parts.begun[!side];
    while (parts.holds && *awaited < number && !parts.stuck)
        parts.stuck = pthread_cond_timedwait(&parts.changed, &parts.lock, &limit) != 0;
    pthread_mutex_unlock(&parts.lock);
}

static void end_part(enum side side)
{
    pthread_mutex_lock(&parts.lock);
    parts.ended[side]++;
    pthread_cond_broadcast(&parts.changed);
    pthread_mutex_unlock(&parts.lock);
}

/* Under the lock of `parts`. */
static struct {
    bool holds, has_held, second_has_begun;
} chunks;

/* The first chunk's experts on the CPU wait until the GPU has begun the second chunk. */
static void order_chunks(const struct moe_call *call, enum side side)
{
    struct timespec limit = {.tv_sec = time(NULL) + SECONDS_FOR_A_DEADLOCK};
    bool is_first = moe_buffer_set_batch(call->set)->rows[0].position == 0;
    bool waits = is_first && side == CPU && call->part.kind == MOE_OWN_EXPERTS;
    pthread_mutex_lock(&parts.lock);
    chunks.has_held |= waits;
    chunks.second_has_begun |= !is_first && side == GPU;
    pthread_cond_broadcast(&parts.changed);
    while (waits && !chunks.second_has_begun && !parts.stuck)
        parts.stuck = pthread_cond_timedwait(&parts.changed, &parts.lock, &limit) != 0;
    pthread_mutex_unlock(&parts.lock);
}

/* For the CPU's part: whether the dispatch has given the GPU any expert. */
static bool is_shared(const struct moe_call *call)
{
    struct moe_job job = moe_task_job(call);
    struct moe_shape shape = moe_groups_shape(&job.stage);
    struct moe_sorted_tokens groups =
        moe_sorted_tokens_view(job.in[moe_groups_port(&job.stage)], shape, job.limits);
    for (int place = 0; place < groups.starts[shape.width]; place++)
        if (job.locations.slots[groups.experts[place]] != MOE_ON_CPU)
            return true;
    return false;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
__typeof__(moe_cpu_run_stage) __real_moe_cpu_run_stage, __wrap_moe_cpu_run_stage;
__typeof__(moe_gpu_run) __real_moe_gpu_run, __wrap_moe_gpu_run;

void __wrap_moe_cpu_run_stage(const struct moe_call *call)
{
    if (chunks.holds)
        order_chunks(call, CPU);
    bool is_part = call->part.kind == MOE_OWN_EXPERTS && is_shared(call);
    if (is_part)
        begin_part(CPU);
    __real_moe_cpu_run_stage(call);
    if (is_part)
        end_part(CPU);
}

void __wrap_moe_gpu_run(const struct moe_call *call)
{
    if (chunks.holds)
        order_chunks(call, GPU);
    bool is_part = call->part.kind == MOE_OWN_EXPERTS;
    if (is_part)
        begin_part(GPU);
    __real_moe_gpu_run(call);
    if (!is_part)
        return;
    cudaStreamSynchronize(starpu_cuda_get_local_stream());
    end_part(GPU);
}
/* NOLINTEND(bugprone-reserved-identifier) */

struct logits {
    int width;
    float rows[STEPS][VOCABULARY_ROOM];
    int count;
};

static bool keep_row(const float *row, size_t index, void *user, struct moe_error *error)
{
    (void)index;
    (void)error;
    struct logits *kept = user;
    memcpy(kept->rows[kept->count++], row, kept->width * sizeof *row);
    return true;
}

/* Evaluates `stride` tokens at a time. */
static void evaluate(struct moe_session_options options, int stride, struct logits *kept)
{
    struct moe_error error;
    struct moe_model *model =
        moe_model_open(&(struct moe_model_options){.path = TINY_MODEL}, &error);
    assert_ok(model, error);
    options.whole_layers = false;
    *kept = (struct logits){.width = moe_model_info(model)->vocabulary};
    assert_in_range(kept->width, 1, VOCABULARY_ROOM);
    options.context = STEPS;
    options.batch_size = 8;
    if (options.device != MOE_DEVICE_CPU)
        options.gpu_memory = budget_for_slots(model, options, SLOTS);
    memset(parts.begun, 0, sizeof parts.begun);
    memset(parts.ended, 0, sizeof parts.ended);
    parts.stuck = false;
    struct moe_session *session = moe_session_open(model, &options, &error);
    assert_ok(session, error);
    int32_t tokens[STEPS];
    for (int i = 0; i < STEPS; i++)
        tokens[i] = 40 + 7 * i;
    for (int i = 0; i < STEPS; i += stride) {
        struct moe_request request = {.tokens = tokens + i,
                                      .count = stride,
                                      .logit_count = 1,
                                      .on_logits = keep_row,
                                      .user = kept};
        assert_ok(moe_evaluate(session, &request, &error), error);
    }
    moe_session_close(session);
    moe_model_close(model);
}

/* A sum that did not wait for the held part would show in the logits. */
static void check_against_cpu(struct moe_session_options options)
{
    static struct logits ours, reference;
    struct moe_session_options on_cpu = moe_session_defaults();
    on_cpu.device = MOE_DEVICE_CPU;
    evaluate(on_cpu, 1, &reference);
    evaluate(options, 1, &ours);
    assert_int_equal(ours.count, STEPS);
    for (int step = 0; step < STEPS; step++)
        assert_near(row_error(ours.rows[step], reference.rows[step], ours.width), 0, 0.002);
}

static void check_with_held(enum side side)
{
    parts.holds = true;
    parts.held = side;
    check_against_cpu(moe_session_defaults());
    assert_false(parts.stuck);
    assert_true(parts.ended[CPU] > 0);
    assert_int_equal(parts.ended[GPU], parts.ended[CPU]);
}

TEST(the_gpu_runs_its_experts_while_the_cpus_are_held)
{
    check_with_held(CPU);
}

TEST(the_cpu_runs_its_experts_while_the_gpus_are_held)
{
    check_with_held(GPU);
}

TEST(without_overlap_the_closing_graph_runs_the_cached_experts)
{
    struct moe_session_options options = moe_session_defaults();
    options.overlap = parts.holds = false;
    check_against_cpu(options);
    assert_true(parts.ended[CPU] > 0);
    assert_int_equal(parts.begun[GPU], 0);
}

TEST(the_gpu_begins_a_chunk_while_the_one_before_is_held_on_the_cpu)
{
    static struct logits last;
    struct moe_session_options options = moe_session_defaults();
    options.pipeline_depth = options.workers = 2;
    options.speeds.bus_bytes = 1; /* so that no expert is uploaded */
    parts.holds = false;
    chunks.holds = true;
    evaluate(options, STEPS, &last);
    assert_true(chunks.has_held);
    assert_false(parts.stuck);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_gpu_runs_its_experts_while_the_cpus_are_held),
        cmocka_unit_test(the_cpu_runs_its_experts_while_the_gpus_are_held),
        cmocka_unit_test(without_overlap_the_closing_graph_runs_the_cached_experts),
        cmocka_unit_test(the_gpu_begins_a_chunk_while_the_one_before_is_held_on_the_cpu),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
