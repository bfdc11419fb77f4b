/* Whether a step's experts can run on both devices at once. The linker sends the runtime's calls of
 * each device's part through this file, which holds one part until the other has run. If one
 * depended on the other, that wait could never end. Likewise for two chunks. Also, a step that
 * fails on either side must leave neither waiting. */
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
    int gpu_too_early; /* times that it began before the CPU had ended */
    bool stuck;
} parts = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

/* The held side must begin first, and then run last. */
static void begin_part(enum side side)
{
    struct timespec limit = {.tv_sec = time(NULL) + SECONDS_FOR_A_DEADLOCK};
    pthread_mutex_lock(&parts.lock);
    int number = ++parts.begun[side];
    parts.gpu_too_early += side == GPU && parts.ended[CPU] < number;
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

/* Whether both devices have experts of a step's stage, once its inputs are on the host. */
static bool is_shared(struct moe_call call)
{
    call.on_cpu = true;
    struct moe_job job = moe_task_job(&call);
    struct moe_shape shape = moe_groups_shape(&job.stage);
    struct moe_sorted_tokens groups =
        moe_sorted_tokens_view(job.in[moe_groups_port(&job.stage)], shape, job.limits);
    int misses = 0, assignments = groups.starts[shape.width];
    for (int i = 0; i < assignments; i++)
        misses += job.locations.slots[groups.experts[i]] == MOE_ON_CPU;
    return misses > 0 && misses < assignments;
}

static bool is_part_of_step(const struct moe_call *call)
{
    return call->part.kind == MOE_OWN_EXPERTS && call->run->has_exchanges;
}

/* These two are nodes of the graph, before and after the GPU's experts. */
static void begin_gpu_part(void *call)
{
    if (is_shared(*(struct moe_call *)call))
        begin_part(GPU);
}

static void end_gpu_part(void *call)
{
    if (is_shared(*(struct moe_call *)call))
        end_part(GPU);
}

static struct moe_arena captured_calls;
static _Atomic bool fails_next[SIDES];
static _Atomic int early_uploads; /* that an earlier layer's dispatch has submitted */

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
__typeof__(moe_cpu_run_stage) __real_moe_cpu_run_stage, __wrap_moe_cpu_run_stage;
__typeof__(moe_gpu_run) __real_moe_gpu_run, __wrap_moe_gpu_run;
int __real_moe_gpu_launch(const struct moe_call *, int, cudaStream_t, struct moe_error *);
__typeof__(__real_moe_gpu_launch) __wrap_moe_gpu_launch;
struct moe_slots;
void __real_moe_upload(struct moe_slots *, const struct moe_call *, struct moe_costs);
__typeof__(__real_moe_upload) __wrap_moe_upload;
__typeof__(cudaGraphLaunch) __real_cudaGraphLaunch, __wrap_cudaGraphLaunch;

void __wrap_moe_cpu_run_stage(const struct moe_call *call)
{
    if (chunks.holds)
        order_chunks(call, CPU);
    if (is_part_of_step(call) && atomic_exchange(&fails_next[CPU], false))
        moe_buffer_set_abandon(call->set);
    bool is_part = is_part_of_step(call) && is_shared(*call);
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
    __real_moe_gpu_run(call);
}

int __wrap_moe_gpu_launch(const struct moe_call *call, int most, cudaStream_t stream,
                          struct moe_error *error)
{
    if (!is_part_of_step(call))
        return __real_moe_gpu_launch(call, most, stream, error);
    struct moe_call *copy = moe_new(&captured_calls, struct moe_call, 1, error);
    *copy = *call;
    cudaLaunchHostFunc(stream, begin_gpu_part, copy);
    int count = __real_moe_gpu_launch(call, most, stream, error);
    cudaLaunchHostFunc(stream, end_gpu_part, copy);
    return count;
}

void __wrap_moe_upload(struct moe_slots *slots, const struct moe_call *call, struct moe_costs costs)
{
    const struct moe_call *dispatch = starpu_task_get_current()->cl_arg;
    early_uploads += dispatch->node < call->node;
    __real_moe_upload(slots, call, costs);
}

cudaError_t __wrap_cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream)
{
    if (atomic_exchange(&fails_next[GPU], false))
        return cudaErrorLaunchOutOfResources;
    return __real_cudaGraphLaunch(graph, stream);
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

static int failed_requests;

/* Evaluates `stride` tokens at a time. The first request that fails is made again. */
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
    parts.gpu_too_early = failed_requests = 0;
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
        bool ok = moe_evaluate(session, &request, &error);
        if (!ok && failed_requests++ == 0)
            ok = moe_evaluate(session, &request, &error);
        assert_ok(ok, error);
    }
    moe_session_close(session);
    moe_model_close(model);
    moe_arena_free(&captured_calls);
}

/* A sum that did not wait for the held part would show in the logits. */
static void check_against_cpu(struct moe_session_options options, int failures)
{
    static struct logits ours, reference;
    struct moe_session_options on_cpu = moe_session_defaults();
    on_cpu.device = MOE_DEVICE_CPU;
    evaluate(on_cpu, 1, &reference);
    evaluate(options, 1, &ours);
    assert_int_equal(ours.count, STEPS);
    assert_int_equal(failed_requests, failures);
    for (int step = 0; step < STEPS; step++)
        assert_near(row_error(ours.rows[step], reference.rows[step], ours.width), 0, 0.002);
}

static void check_with_held(enum side side)
{
    parts.holds = true;
    parts.held = side;
    check_against_cpu(moe_session_defaults(), 0);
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

TEST(a_card_with_a_watchdog_overlaps_too_and_no_kernel_spins)
{
    setenv("MOE_EMU_WATCHDOG", "1", 1);
    check_with_held(CPU);
    unsetenv("MOE_EMU_WATCHDOG");
}

TEST(without_overlap_the_gpus_experts_follow_the_cpus)
{
    struct moe_session_options options = moe_session_defaults();
    options.overlap = parts.holds = false;
    check_against_cpu(options, 0);
    assert_true(parts.ended[CPU] > 0);
    assert_int_equal(parts.ended[GPU], parts.ended[CPU]);
    assert_int_equal(parts.gpu_too_early, 0);
}

TEST(a_step_that_fails_on_either_device_ends_and_the_next_is_right)
{
    parts.holds = false;
    for (int side = 0; side < SIDES; side++) {
        fails_next[side] = true;
        check_against_cpu(moe_session_defaults(), 1);
    }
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
    assert_int_equal(failed_requests, 0);
    assert_true(chunks.has_held);
    assert_false(parts.stuck);
}

/* The slots must come from a layer that is neither running nor next, so this has four. */
TEST(a_large_chunk_uploads_experts_before_their_layer_is_routed)
{
    static const int32_t tokens[48];
    struct moe_error error;
    struct moe_model *model =
        moe_model_open(&(struct moe_model_options){.path = DEMO_MODEL}, &error);
    assert_ok(model, error);
    struct moe_session_options options = moe_session_defaults();
    options.context = options.batch_size = MOE_COUNT(tokens);
    options.whole_layers = parts.holds = chunks.holds = false;
    options.speeds = (struct moe_speeds){.cpu_bytes = 1e12, .cpu_multiply_adds = 1e7};
    options.gpu_memory = budget_for_slots(model, options, 16);
    struct moe_session *session = moe_session_open(model, &options, &error);
    assert_ok(session, error);
    early_uploads = 0;
    struct moe_request request = {.tokens = tokens, .count = MOE_COUNT(tokens)};
    assert_ok(moe_evaluate(session, &request, &error), error);
    moe_session_close(session);
    moe_model_close(model);
    moe_arena_free(&captured_calls);
    assert_true(early_uploads > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_gpu_runs_its_experts_while_the_cpus_are_held),
        cmocka_unit_test(the_cpu_runs_its_experts_while_the_gpus_are_held),
        cmocka_unit_test(a_card_with_a_watchdog_overlaps_too_and_no_kernel_spins),
        cmocka_unit_test(without_overlap_the_gpus_experts_follow_the_cpus),
        cmocka_unit_test(a_step_that_fails_on_either_device_ends_and_the_next_is_right),
        cmocka_unit_test(the_gpu_begins_a_chunk_while_the_one_before_is_held_on_the_cpu),
        cmocka_unit_test(a_large_chunk_uploads_experts_before_their_layer_is_routed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
