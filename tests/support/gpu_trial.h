/* Runs one op on the CPU and on the GPU, with no runtime in between, for the results to be
 * compared. The same tests are linked with CUDA and with the emulated device. */
#pragma once

#include "codelets/cuda/cuda.h"
#include "tests/support/testing.h"

enum { TRIAL_SEGMENTS = 3, TRIAL_PAGES = 70 * TRIAL_SEGMENTS };

/* Fill in the first three, with weights from `trial_weight`. */
struct trial {
    const char *op;
    struct moe_stage stage;
    struct moe_limits limits;

    void *cpu_out, *gpu_out;         /* both in the host's memory */
    unsigned cpu_faults, gpu_faults; /* bit s is segment s's */
    void *cpu_state, *gpu_state;
    struct moe_stage gpu_stage;
};

/* cmocka's set-up and tear-down for each test. Everything that a test makes lasts until then. */
int trial_setup(void **state);
int trial_teardown(void **state);
#define GPU_TEST(name) cmocka_unit_test_setup_teardown(name, trial_setup, trial_teardown)

/* Limits on a row's error. Orders of summation differ. Where a result is rounded again, to int8 or
 * f16, such a difference can move a value by a whole step. */
#define SUMMED 1e-5
#define ROUNDED 4e-3

bool trial_has_gpu(void);

/* As MOE_CUDA_TUNING does, until the test ends. */
void trial_tune(const char *settings);

void trial_default_options(struct trial *trial);
void trial_set_option(struct trial *trial, const char *key, double value);

float *trial_floats(size_t count);
void *trial_upload(const void *host, size_t bytes);
void *trial_download(const void *device, size_t bytes);
struct moe_cuda_context trial_context(int rows);

struct moe_tensor trial_tensor(enum moe_format_id format, struct moe_extent extent);
struct moe_weight trial_weight(enum moe_format_id format, struct moe_extent extent, bool biased);

/* Rows of segment 0, at positions from `first` on, of which the last `output_count` are computed.
 */
struct moe_batch *trial_batch(int count, int output_count, int first);

/* `inputs` has a value for each of the stage's inputs. State carries over to the next call. */
void trial_run(struct trial *trial, const struct moe_batch *batch, const void *const *inputs);

/* The largest relative error of a row of activations. NaN if any is. */
double trial_error(const struct trial *trial, int rows);
