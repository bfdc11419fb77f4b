/* latent_attention's CUDA code against its CPU code, at DeepSeek's widths. */
#include "codelets/attention/latent.h"
#include "tests/support/gpu_trial.h"

enum { RANK = 512, TURNED = 64, PLAIN = 32, VALUES = 16, CHUNK_ROWS = 70 };

static struct trial new_latent(int heads, enum moe_kv_type type)
{
    struct trial trial = {
        .op = "latent_attention",
        .stage = {.in = {[QUERIES_IN] = {.kind = MOE_ACTIVATIONS,
                                         .width = heads * (PLAIN + TURNED)},
                         [LATENTS_IN] = {.kind = MOE_ACTIVATIONS, .width = RANK + TURNED}},
                  .kv_types = {.keys = type, .values = type}},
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

/* A single row is decoded. Queries, keys and the softmax's weights are rounded to f16.
 *
 * In q8_0 the two devices also round the latents to different steps. Each then errs by 1 / 254 of
 * uniform values, independently of the other. */
static void check_rows(struct trial *trial, int rows, int position)
{
    const void *inputs[] = {trial_floats((size_t)rows * trial->stage.in[QUERIES_IN].width),
                            trial_floats((size_t)rows * (RANK + TURNED))};
    trial->limits.decode = rows == 1;
    trial->limits.rows = rows;
    trial_run(trial, trial_batch(rows, rows, position), inputs);
    double from_q8_0 = trial->stage.kv_types.keys == MOE_KV_Q8_0 ? M_SQRT2 / 254 : 0;
    assert_near(trial_error(trial, rows), 0, hypot(ROUNDED, from_q8_0));
}

/* Twenty heads are more than one team takes at once. */
TEST(prefill_and_decode_agree_with_the_cpu)
{
    struct trial trials[] = {new_latent(3, MOE_KV_F16), new_latent(20, MOE_KV_F16),
                             new_latent(3, MOE_KV_Q8_0)};
    for (int i = 0; i < MOE_COUNT(trials); i++) {
        int prompt = i == 1 ? 31 : CHUNK_ROWS;
        check_rows(&trials[i], 1, 0);
        check_rows(&trials[i], prompt, 1);
        check_rows(&trials[i], 1, prompt + 1);
    }
}

TEST(a_latent_is_stored_once)
{
    struct trial trial = new_latent(3, MOE_KV_F16);
    assert_int_equal(moe_cuda_latent_attention.page_bytes(&trial.stage),
                     sizeof(uint16_t) * MOE_PAGE_SIZE * (RANK + TURNED));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        GPU_TEST(prefill_and_decode_agree_with_the_cpu),
        GPU_TEST(a_latent_is_stored_once),
    };
    return trial_has_gpu() ? run_named_tests(tests, MOE_COUNT(tests), argc > 1 ? argv[1] : NULL)
                           : skip_all("there is no GPU");
}
