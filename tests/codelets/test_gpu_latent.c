/* latent_attention's CUDA code against its CPU code, at DeepSeek's widths. */
#include "codelets/attention/latent.h"
#include "tests/support/gpu_trial.h"

enum { RANK = 512, TURNED = 64, PLAIN = 32, VALUES = 16, CHUNK_ROWS = 70 };

static struct trial new_latent(int heads)
{
    struct trial trial = {
        .op = "latent_attention",
        .stage = {.in = {[QUERIES_IN] = {.kind = MOE_ACTIVATIONS,
                                         .width = heads * (PLAIN + TURNED)},
                         [LATENTS_IN] = {.kind = MOE_ACTIVATIONS, .width = RANK + TURNED}}},
        .limits = {.outputs = CHUNK_ROWS, .context = 200, .sequences = 1}};
    struct moe_stage *stage = &trial.stage;
    trial_default_options(&trial);
    stage->options[HEADS] = heads;
    stage->options[KEY_WIDTH] = PLAIN + TURNED;
    stage->options[VALUE_WIDTH] = VALUES;
    stage->options[ROPE + MOE_ROPE_PAIRS] = MOE_ROPE_ADJACENT;
    stage->options[ROPE + MOE_ROPE_BASE] = 1e4;
    stage->options[ROPE + MOE_ROPE_WIDTH] = TURNED;
    stage->weights[NORM] =
        trial_weight(MOE_F32, (struct moe_extent){.columns = RANK, .rows = 1, .count = 1}, false);
    for (float *weight = (float *)stage->weights[NORM].matrix.data, *end = weight + RANK;
         weight < end; weight++)
        *weight += 1;
    stage->weights[K_UP] = trial_weight(
        MOE_F32, (struct moe_extent){.columns = PLAIN, .rows = RANK, .count = heads}, false);
    stage->weights[V_UP] = trial_weight(
        MOE_F32, (struct moe_extent){.columns = RANK, .rows = VALUES, .count = heads}, false);
    return trial;
}

/* Runs the same inputs through each trial. A single row is decoded. */
static void run_rows(struct trial *trials, int count, int rows, int position)
{
    const void *inputs[] = {trial_floats((size_t)rows * trials->stage.in[QUERIES_IN].width),
                            trial_floats((size_t)rows * (RANK + TURNED))};
    for (struct trial *trial = trials; trial < trials + count; trial++) {
        trial->limits.decode = rows == 1;
        trial->limits.rows = rows;
        trial_run(trial, trial_batch(rows, rows, position), inputs);
    }
}

/* Queries, keys and the softmax's weights are rounded to f16. */
static void check_rows(struct trial *trial, int rows, int position)
{
    run_rows(trial, 1, rows, position);
    assert_near(trial_error(trial, rows), 0, ROUNDED);
}

/* Twenty heads are more than one team takes at once. */
TEST(prefill_and_decode_agree_with_the_cpu)
{
    struct trial trials[] = {new_latent(3), new_latent(20)};
    for (int i = 0; i < MOE_COUNT(trials); i++) {
        int prompt = i == 1 ? 31 : CHUNK_ROWS;
        check_rows(&trials[i], 1, 0);
        check_rows(&trials[i], prompt, 1);
        check_rows(&trials[i], 1, prompt + 1);
    }
}

/* The devices round to different steps, so their q8_0 results differ by as much as each errs. Each
 * is therefore compared with a twin in 16 bits. */
TEST(q8_0_costs_both_devices_alike)
{
    struct trial twins[2] = {new_latent(3)};
    twins[1] = twins[0];
    twins[1].stage.kv_types = (struct moe_kv_types){.keys = MOE_KV_Q8_0, .values = MOE_KV_Q8_0};
    const int steps[] = {1, CHUNK_ROWS, 1};
    for (int i = 0, position = 0; i < MOE_COUNT(steps); position += steps[i++]) {
        run_rows(twins, 2, steps[i], position);
        size_t count = (size_t)steps[i] * twins->stage.out.width;
        double cpu = row_error(twins[1].cpu_out, twins[0].cpu_out, count);
        double gpu = row_error(twins[1].gpu_out, twins[0].cpu_out, count);
        printf("# the error of %d rows is %.2g on the CPU, and %.2g on the GPU\n", steps[i], cpu,
               gpu);
        assert_near(gpu, cpu, ROUNDED);
    }
}

TEST(a_latent_is_stored_once)
{
    struct trial trial = new_latent(3);
    assert_int_equal(moe_cuda_latent_attention.page_bytes(&trial.stage),
                     sizeof(uint16_t) * MOE_PAGE_SIZE * (RANK + TURNED));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        GPU_TEST(prefill_and_decode_agree_with_the_cpu),
        GPU_TEST(q8_0_costs_both_devices_alike),
        GPU_TEST(a_latent_is_stored_once),
    };
    return trial_has_gpu() ? run_named_tests(tests, MOE_COUNT(tests), argc > 1 ? argv[1] : NULL)
                           : skip_all("there is no GPU");
}
