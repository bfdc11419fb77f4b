/* The kernels on floats, for any vector instruction set: the matmul of F32, F16 and BF16 weights,
 * the activation, and the inner loop of a scan. A file that includes this has
 * first included the set's header. */
#pragma once

/* Three quarters of the registers hold sums. The rest hold a value of each row, and one more. */
enum { STRIP_VECTORS = 4, STRIP_ROWS = REGISTERS * 3 / 4 / STRIP_VECTORS };

/* ---- The matmul. An output is a running sum in each lane, added up at the end. That order is the
 * same whatever the shape of the register tile, and needs no packing. ---- */

SPECIALIZED floats load_weights(enum moe_format_id id, const void *weights)
{
    if (id == MOE_F32)
        return load_first(weights, LANES);
    return id == MOE_F16 ? load_f16(weights) : load_bf16(weights);
}

SPECIALIZED void multiply(enum moe_format_id id, const struct moe_matmul_tile *tile, int output,
                          int row, int rows)
{
    enum { OUTPUTS = STRIP_VECTORS };
    const int size = moe_layouts[id].bytes;
    const uint8_t *weights[OUTPUTS];
    const float *inputs[STRIP_ROWS];
    floats sums[OUTPUTS][STRIP_ROWS] = {0};
    EACH (o, OUTPUTS) /* a short tile repeats its last output */
        weights[o] = tile->weights + moe_min(output + o, tile->outputs - 1) * tile->weight_stride;
    EACH (r, rows)
        inputs[r] = tile->inputs[row + r];

    uintptr_t next_tile = weights_after(tile, output + OUTPUTS);
    size_t at = 0;
    for (; at + LANES <= (size_t)tile->depth; at += LANES) {
        floats loaded[STRIP_ROWS];
        if (row == 0)
            EACH (o, OUTPUTS)
                prefetch(next_tile + o * tile->weight_stride + at * size);
        EACH (r, rows)
            loaded[r] = load_first(inputs[r] + at, LANES);
        EACH (o, OUTPUTS) {
            floats own = load_weights(id, weights[o] + at * size);
            EACH (r, rows)
                sums[o][r] = multiply_add(own, loaded[r], sums[o][r]);
        }
    }
    int rest = tile->depth - (int)at;
    EACH (o, OUTPUTS) {
        float padded[LANES] = {0};
        if (rest)
            memcpy(padded, weights[o] + at * size, rest * size);
        EACH (r, rows) {
            floats sum = sums[o][r];
            if (rest)
                sum = multiply_add(load_weights(id, padded), load_first(inputs[r] + at, rest), sum);
            if (output + o < tile->outputs)
                tile->out[(row + r) * tile->out_stride + output + o] = sum_lanes(sum);
        }
    }
}

SPECIALIZED void matmul_as(enum moe_format_id id, const struct moe_matmul_tile *tile)
{
    for (int output = 0; output < tile->outputs; output += STRIP_VECTORS)
        IN_STRIPS(STRIP_ROWS, tile->rows, multiply, id, tile, output);
}

static void matmul_floats(const struct moe_matmul_tile *tile)
{
    if (tile->format->id == MOE_F32)
        matmul_as(MOE_F32, tile);
    else if (tile->format->id == MOE_F16)
        matmul_as(MOE_F16, tile);
    else
        matmul_as(MOE_BF16, tile);
}

/* ---- The activation ---- */

/* e^x = 2^n e^r, with |r| <= ln 2 / 2 and e^r by its series. Zero below -87.7; NaN stays NaN. */
SPECIALIZED floats exp_lanes(floats x)
{
    static const float series[] = {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 1.0f / 2, 1, 1};
    const float ln2_high = 0x1.62e4p-1f, ln2_low = 0x1.7f7d1cp-20f, log2_e = 0x1.715476p0f;
    const float rounder = 0x1.8p23f + 127; /* a sum with it has n's exponent in its low bits */
    x = minimum(each_lane(88), maximum(each_lane(-88), x));
    floats rounded = multiply_add(x, each_lane(log2_e), each_lane(rounder)), n = rounded - rounder;
    floats r = multiply_add(n, each_lane(-ln2_low), multiply_add(n, each_lane(-ln2_high), x));
    floats sum = each_lane(series[0]);
    EACH (i, MOE_COUNT(series) - 1)
        sum = multiply_add(sum, r, each_lane(series[i + 1]));
    return sum * (floats)((words)rounded << 23);
}

SPECIALIZED floats activate_lanes(const struct moe_activation *activation, floats gate, floats up)
{
    floats limit = each_lane(activation->limit), logit = gate;
    switch (activation->kind) {
    case MOE_IDENTITY:
        return up * gate;
    case MOE_RELU:
        return up * maximum(each_lane(0), gate);
    case MOE_RELU_SQUARED:
        return up * (maximum(each_lane(0), gate) * gate);
    case MOE_SIGMOID:
        return up / (1.0f + exp_lanes(-gate));
    case MOE_GELU:
        logit = gate * (MOE_GELU_LINEAR + MOE_GELU_CUBIC * gate * gate);
        break;
    case MOE_SWIGLU:
        gate = minimum(limit, gate);
        up = maximum(-limit, minimum(limit, up)) + activation->beta;
        logit = gate * activation->alpha;
        break;
    case MOE_SILU:
        break;
    }
    return up * (gate / (1.0f + exp_lanes(-logit)));
}

static void activate(const struct moe_activation *activation, const float *gate, float *up,
                     int count)
{
    for (int i = 0; i < count; i += LANES) {
        floats g = load_first(gate + i, count - i), u = load_first(up + i, count - i);
        store_first(up + i, activate_lanes(activation, g, u), count - i);
    }
}

/* ---- A scan ---- */

enum { STATE_VECTORS = MOE_STATE_STRIP / LANES };

/* S'k. Even and odd depths have their own sums, to cover the latency of a multiply-add. */
SPECIALIZED void recall(const struct moe_scan_step *step, floats *recalled)
{
    floats sums[2][STATE_VECTORS] = {0};
    for (int first = 0; first < step->depth; first += 2)
        EACH (i, 2)
            EACH (v, STATE_VECTORS)
                if (first + i < step->depth)
                    sums[i][v] = multiply_add(
                        load_first(step->state + (first + i) * MOE_STATE_STRIP + v * LANES, LANES),
                        each_lane(step->key[first + i]), sums[i][v]);
    EACH (v, STATE_VECTORS)
        recalled[v] = sums[0][v] + sums[1][v];
}

static void scan_step(const struct moe_scan_step *step)
{
    const struct moe_scan_factors factors = step->factors;
    const float *key = step->key, *query = step->query;
    floats changes[STATE_VECTORS] = {0}, values[STATE_VECTORS], sums[STATE_VECTORS] = {0};
    for (int i = 0; i < step->depth; i += MOE_CACHE_LINE / sizeof(float)) {
        prefetch((uintptr_t)(key + i) + step->ahead);
        prefetch((uintptr_t)(query + i) + step->ahead);
    }
    if (factors.damping != 0)
        recall(step, changes);
    EACH (v, STATE_VECTORS) {
        prefetch((uintptr_t)(step->value + v * LANES) + step->ahead);
        values[v] = load_first(step->value + v * LANES, step->columns - v * LANES);
        changes[v] = factors.gain * values[v] - factors.damping * changes[v];
    }
    float *state = step->state;
    for (int i = 0, depth = step->depth; i < depth; i++, state += MOE_STATE_STRIP) {
        floats own_key = each_lane(key[i]), own_query = each_lane(query[i]);
        EACH (v, STATE_VECTORS) {
            floats next = multiply_add(own_key, changes[v],
                                       factors.decay * load_first(state + v * LANES, LANES));
            store_first(state + v * LANES, next, LANES);
            sums[v] = multiply_add(next, own_query, sums[v]);
        }
    }
    EACH (v, STATE_VECTORS)
        store_first(step->out + v * LANES, factors.scale * sums[v] + factors.skip * values[v],
                    step->columns - v * LANES);
}

static void fill_float_kernels(struct moe_kernels *kernels)
{
    kernels->matmul_floats = matmul_floats;
    kernels->activate = activate;
    kernels->scan_step = scan_step;
}
