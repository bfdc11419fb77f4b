#include "plan/claims.h"

#include <math.h>
#include <string.h>

/* Keys that a graph need not read. With a value of NaN, any is harmless. */
static const struct {
    const char *key;
    double value;
} harmless_keys[] = {
    /* The tensors show these. */
    {"block_count", NAN},
    {"embedding_length", NAN},
    {"feed_forward_length", NAN},
    {"expert_feed_forward_length", NAN},
    {"expert_shared_feed_forward_length", NAN},
    {"expert_shared_count", NAN},
    {"expert_count", NAN},
    {"vocab_size", NAN},
    {"attention.key_length", NAN},
    {"attention.value_length", NAN},
    {"attention.key_length_swa", NAN},
    {"attention.value_length_swa", NAN},
    {"attention.q_lora_rank", NAN},
    {"attention.kv_lora_rank", NAN},
    {"rope.dimension_count", NAN},
    {"shortconv.l_cache", NAN},
    {"ssm.conv_kernel", NAN},
    {"ssm.inner_size", NAN},
    /* These share out RoPE's pairs among an image's axes. Text has one position on all of them. */
    {"rope.dimension_sections", NAN},
    /* The engine reads this one. */
    {"context_length", NAN},
    /* These count only beside a factor, which check_scaling sees to. */
    {"rope.scaling.type", NAN},
    {"rope.scaling.finetuned", NAN},
    {"rope.scaling.original_context_length", NAN},
    /* These values turn something off, or say what the ops do anyway. */
    {"attention.causal", 1},
    {"attention.clamp_kqv", 0},
    {"attention.max_alibi_bias", 0},
    {"attention.sliding_window", 0},
    {"attn_logit_softcapping", 0},
    {"final_logit_softcapping", 0},
    {"expert_gating_func", 1},
    {"expert_group_count", 1},
    {"expert_group_used_count", 1},
    {"expert_used_count", 0},
    {"leading_dense_block_count", 0},
    {"nextn_predict_layers", 0},
    {"pooling_type", 0},
};

/* Keys of scaling, which is refused rather than left out. A value of 0 means that none is given. */
static const struct {
    const char *key;
    double usual;
    const char *what; /* is scaled */
} scaling_keys[] = {
    {"attention.temperature_scale", 0, "attention"},
    {"expert_weights_scale", 1, "expert"},
    {"rope.scaling.factor", 1, "RoPE"},
    {"rope.scale_linear", 1, "RoPE"},
    {"rope.scaling.attn_factor", 1, "RoPE"},
    {"rope.scaling.yarn_attn_factor", 1, "RoPE"},
    {"rope.scaling.yarn_log_multiplier", 0, "RoPE"},
    {"rope.scaling.yarn_beta_fast", 32, "RoPE"},
    {"rope.scaling.yarn_beta_slow", 1, "RoPE"},
};

/* The parameter that reads a key, or NULL. */
static const struct moe_param *reader_of(const struct moe_graph *graph, const char *key)
{
    for (int i = 0; i < graph->param_count; i++)
        if (graph->params[i].key && strcmp(graph->params[i].key->text, key) == 0)
            return &graph->params[i];
    return NULL;
}

static bool check_scaling(const struct moe_params *params, struct moe_error *error)
{
    const struct moe_gguf_value *type = moe_params_metadata(params, "rope.scaling.type");
    bool unscaled = type && type->text && strcmp(type->text, "none") == 0;
    for (int i = 0; i < MOE_COUNT(scaling_keys); i++) {
        bool of_rope = strncmp(scaling_keys[i].key, "rope", strlen("rope")) == 0;
        if (of_rope && unscaled)
            continue;
        double value = moe_gguf_number(moe_params_metadata(params, scaling_keys[i].key), 0);
        if (value > 0 && value != scaling_keys[i].usual &&
            !reader_of(params->graph, scaling_keys[i].key))
            return moe_fail(error,
                            "%s asks for %s scaling (%s is %g), but %s does not read that key",
                            params->model->path, scaling_keys[i].what, scaling_keys[i].key, value,
                            params->graph->path);
    }
    return true;
}

/* One stage that agrees is enough, since a graph may add others of its own. */
static bool check_claim(const struct moe_params *params, const struct moe_network *network,
                        const struct moe_op *op, const struct moe_claim *claim,
                        struct moe_error *error)
{
    double stated = moe_gguf_number(moe_params_metadata(params, claim->key), 0);
    const struct moe_param *reader = reader_of(params->graph, claim->key);
    if (reader && moe_params_setting(params, reader->name->text))
        return true;
    const struct moe_node *other = NULL;
    for (int i = network->count - 1; stated > 0 && i >= 0; i--) {
        if (network->nodes[i].source->op != op)
            continue;
        other = &network->nodes[i];
        int size = claim->measure(&other->stage);
        if (size == 0 || size == stated || (other->source->set_options & claim->options))
            return true;
    }
    return !other || moe_fail(error, "%s: %s is %.0f, but stage '%s' of %s has %d",
                              params->model->path, claim->key, stated, other->source->name->text,
                              params->graph->path, claim->measure(&other->stage));
}

static bool is_harmless(const char *key, const struct moe_gguf_value *value)
{
    for (int i = 0; i < MOE_COUNT(harmless_keys); i++)
        if (strcmp(key, harmless_keys[i].key) == 0)
            return isnan(harmless_keys[i].value) ||
                   (!value->is_array && moe_gguf_number(value, 0) == harmless_keys[i].value);
    for (int i = 0; i < MOE_COUNT(scaling_keys); i++)
        if (strcmp(key, scaling_keys[i].key) == 0)
            return moe_gguf_number(value, 0) >= 0;
    return false;
}

static void warn_of_unread_keys(const struct moe_params *params)
{
    const struct moe_file *model = params->model;
    const char *architecture = params->graph->architecture->text;
    size_t length = strlen(architecture);
    for (const struct moe_gguf_value *value = model->values;
         value < model->values + model->value_count; value++) {
        if (strncmp(value->key, architecture, length) != 0 || value->key[length] != '.')
            continue;
        const char *key = value->key + length + 1;
        if (!reader_of(params->graph, key) && !reader_of(params->graph, value->key) &&
            !is_harmless(key, value))
            moe_warn("the graph does not read the model's key '%.200s', which may change results",
                     value->key);
    }
}

static void warn_of_unused_settings(const struct moe_params *params)
{
    for (int i = 0; i < params->graph->param_count; i++) {
        const char *setting = moe_params_setting(params, params->graph->params[i].name->text);
        if (setting && !params->consulted[i])
            moe_warn("--set %.200s changes nothing: no stage uses that parameter for this model",
                     setting);
    }
}

bool moe_check_claims(const struct moe_params *params, const struct moe_network *network,
                      struct moe_error *error)
{
    for (const struct moe_op *const *op = moe_ops; *op; op++)
        for (const struct moe_claim *claim = (*op)->claims; claim->key; claim++)
            if (!check_claim(params, network, *op, claim, error))
                return false;
    if (!check_scaling(params, error))
        return false;
    if (moe_is_language_model(params->graph))
        warn_of_unread_keys(params);
    warn_of_unused_settings(params);
    return true;
}
