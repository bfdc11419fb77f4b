#include "codelets/expert.h"

/* The values of the `fusion` option. */
enum { APART, INTERLEAVED, HALVES };

struct moe_expert moe_expert_of(const struct moe_stage *stage)
{
    const double *options = stage->options;
    struct moe_expert expert = {
        .gate = stage->weights[MOE_GATE],
        .up = stage->weights[MOE_UP],
        .activation = {.kind = (enum moe_activation_kind)options[MOE_ACTIVATION],
                       .alpha = (float)options[MOE_ALPHA],
                       .beta = (float)options[MOE_BETA],
                       .limit = (float)options[MOE_LIMIT]},
    };
    if (options[MOE_FUSION] == APART)
        return expert;
    int hidden = expert.gate.matrix.rows / 2, step = options[MOE_FUSION] == INTERLEAVED ? 2 : 1;
    expert.up = expert.gate;
    expert.gate.selected = (struct moe_strided_rows){.first = 0, .step = step, .count = hidden};
    expert.up.selected = (struct moe_strided_rows){
        .first = options[MOE_FUSION] == HALVES ? hidden : 1, .step = step, .count = hidden};
    return expert;
}

struct moe_product moe_expert_product(const struct moe_expert *expert)
{
    return (struct moe_product){.weight = &expert->gate,
                                .activation = &expert->activation,
                                .up = expert->up.matrix.format ? &expert->up : NULL};
}

struct moe_share moe_gate_share(const struct moe_stage *stage)
{
    (void)stage;
    return (struct moe_share){.first = 0, .count = 1, .whole = 2};
}

struct moe_share moe_up_share(const struct moe_stage *stage)
{
    (void)stage;
    return (struct moe_share){.first = 1, .count = 1, .whole = 2};
}

bool moe_expert_shape(struct moe_stage *stage, int experts, struct moe_error *error)
{
    const struct moe_weight *weights = stage->weights;
    const struct moe_tensor *gate = &weights[MOE_GATE].matrix, *up = &weights[MOE_UP].matrix;
    bool fused = stage->options[MOE_FUSION] != APART;
    if (fused && up->format)
        return moe_fail(error,
                        "with a fusion of %g, '%s' holds the up projection, but so does '%s'",
                        stage->options[MOE_FUSION], gate->name, up->name);
    if (fused && gate->rows % 2)
        return moe_fail(error, "the %d rows of '%s' are not two equal projections", gate->rows,
                        gate->name);
    if (!fused && !up->format && stage->options[MOE_ACTIVATION] == MOE_SWIGLU)
        return moe_fail(error,
                        "swiglu needs an up projection, or a fusion of 1 or 2 if '%s' holds it",
                        gate->name);
    stage->out.width = weights[MOE_DOWN].matrix.rows;
    struct moe_extent into = {.columns = stage->in[0].width, .rows = gate->rows, .count = experts};
    struct moe_extent out_of = {
        .columns = gate->rows / (fused ? 2 : 1), .rows = stage->out.width, .count = experts};
    return moe_expect_weight(&weights[MOE_GATE], into, error) &&
           moe_expect_weight(&weights[MOE_UP], into, error) &&
           moe_expect_weight(&weights[MOE_DOWN], out_of, error);
}

double moe_expert_cost(const struct moe_stage *stage)
{
    double sum = 0;
    for (int i = MOE_GATE; i <= MOE_DOWN; i++)
        sum += moe_weight_values(&stage->weights[i]);
    return sum;
}
