/* An activation, f(gate) * up, for the reference kernels and the GPU.
 *
 *     silu            gate sigmoid(gate) * up
 *     swiglu          g sigmoid(alpha g) * (u + beta), where g = min(gate, limit),
 *                     and u is up, kept within -limit and limit
 *     relu            max(gate, 0) * up
 *     gelu            gate sigmoid(1.5958 (gate + 0.044715 gate^3)) * up
 *     identity        gate * up
 *     relu_squared    max(gate, 0)^2 * up
 *     sigmoid         sigmoid(gate) * up */
#pragma once

#include <math.h>

#include "formats/layout.h"

enum moe_activation_kind {
    MOE_SILU,
    MOE_SWIGLU,
    MOE_RELU,
    MOE_GELU,
    MOE_IDENTITY,
    MOE_RELU_SQUARED,
    MOE_SIGMOID
};

#define MOE_ACTIVATION_NAMES "silu, swiglu, relu, gelu, identity, relu_squared, sigmoid"

struct moe_activation {
    enum moe_activation_kind kind;
    float alpha, beta, limit; /* of MOE_SWIGLU */
};

/* GELU's usual approximation is x * sigmoid(x * (LINEAR + CUBIC * x * x)). */
#define MOE_GELU_LINEAR 1.5957691216F
#define MOE_GELU_CUBIC (MOE_GELU_LINEAR * 0.044715F)

/* No comparison here drops a NaN. */
MOE_ANYWHERE float moe_activate(const struct moe_activation *activation, float gate, float up)
{
    float limit = activation->limit, logit = gate;
    switch (activation->kind) {
    case MOE_IDENTITY:
        return up * gate;
    case MOE_RELU:
        return up * (gate < 0 ? 0 : gate);
    case MOE_RELU_SQUARED:
        return up * (gate < 0 ? 0 : gate * gate);
    case MOE_SIGMOID:
        return up / (1 + expf(-gate));
    case MOE_GELU:
        logit = gate * (MOE_GELU_LINEAR + MOE_GELU_CUBIC * gate * gate);
        break;
    case MOE_SWIGLU:
        gate = gate > limit ? limit : gate;
        up = (fabsf(up) > limit ? copysignf(limit, up) : up) + activation->beta;
        logit = gate * activation->alpha;
        break;
    case MOE_SILU:
        break;
    }
    return up * (gate / (1 + expf(-logit)));
}
