/* What the benchmarks share. */
#include <stdlib.h>

#include "cli/cli.h"

/* Weak, so that tests/emu/no_clock.c can replace it. */
__attribute__((weak)) bool cli_has_clock(void)
{
    return true;
}

void cli_random_tokens(const struct moe_model *model, unsigned short random_state[3],
                       int32_t *tokens, size_t count)
{
    for (size_t i = 0; i < count; i++)
        tokens[i] = (int32_t)(nrand48(random_state) % moe_model_info(model)->vocabulary);
}

int cli_whole_pages(int positions)
{
    return (positions + MOE_PAGE_SIZE - 1) / MOE_PAGE_SIZE * MOE_PAGE_SIZE;
}

static int rising(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

void cli_sort(double *samples, int count)
{
    qsort(samples, count, sizeof *samples, rising);
}

double cli_median(double *samples, int count)
{
    cli_sort(samples, count);
    return (samples[(count - 1) / 2] + samples[count / 2]) / 2;
}
