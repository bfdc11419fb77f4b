/* What a model's file says about sampling: its defaults, and the tokens that it suppresses. */
#include <string.h>

#include "model/model.h"

#define PREFIX "general.sampling."
#define SUPPRESSED_KEY "tokenizer.ggml.suppress_tokens"

/* Whether a key belongs to a sampler that is not supported, but that the file leaves off. */
static bool is_idle(const struct moe_file *file, const char *key)
{
    const char *amount = strstr(key, "xtc_")       ? PREFIX "xtc_probability"
                         : strstr(key, "mirostat") ? PREFIX "mirostat"
                                                   : NULL;
    return amount && !(moe_gguf_number(moe_file_value(file, amount), 0) > 0);
}

struct setting {
    const char *name;
    double least, most;
    double *real;
    int *integer;
};

/* A bad default must not keep a model from running, least of all where an option replaces it. */
static void take(const struct moe_file *file, const struct moe_gguf_value *value,
                 const struct setting *setting)
{
    double number = value->is_array ? NAN : moe_gguf_number(value, 0);
    if (!(number >= setting->least && number <= setting->most))
        moe_warn("%s: %s is not a number from %g to %g, so it is not used", file->path, value->key,
                 setting->least, setting->most);
    else if (setting->real)
        *setting->real = number;
    else
        *setting->integer = (int)number;
}

void moe_model_sampling(const struct moe_model *model, struct moe_sampling *sampling,
                        struct moe_penalties *penalties)
{
    const struct setting settings[] = {
        {.name = "top_k", .least = -1, .most = INT32_MAX, .integer = &sampling->top_k},
        {.name = "top_p", .least = 0, .most = 1, .real = &sampling->top_p},
        {.name = "min_p", .least = 0, .most = 1, .real = &sampling->min_p},
        {.name = "temp", .least = 0, .most = 1000, .real = &sampling->temperature},
        {.name = "penalty_last_n", .least = -1, .most = INT32_MAX, .integer = &penalties->window},
        {.name = "penalty_repeat", .least = 0.001, .most = 1000, .real = &penalties->repeat},
    };
    const struct moe_file *file = model->file;
    for (const struct moe_gguf_value *value = file->values;
         value < file->values + file->value_count; value++) {
        if (strncmp(value->key, PREFIX, strlen(PREFIX)) != 0)
            continue;
        int i = 0;
        while (i < MOE_COUNT(settings) &&
               strcmp(value->key + strlen(PREFIX), settings[i].name) != 0)
            i++;
        if (i < MOE_COUNT(settings))
            take(file, value, &settings[i]);
        else if (!is_idle(file, value->key))
            moe_warn("%s: %.100s is not supported, so it is not used", file->path, value->key);
    }
    sampling->top_k = moe_max(sampling->top_k, 0); /* files write -1 for all */
}

bool moe_model_suppresses_tokens(const struct moe_model *model)
{
    const struct moe_gguf_value *ids = moe_file_value(model->file, SUPPRESSED_KEY);
    return ids && ids->count > 0;
}

bool moe_model_ban_suppressed(const struct moe_model *model, struct moe_sampler *sampler,
                              struct moe_error *error)
{
    const struct moe_gguf_value *ids = moe_file_value(model->file, SUPPRESSED_KEY);
    for (size_t i = 0; ids && i < ids->count; i++) {
        double id = moe_gguf_number(ids, i);
        if (id >= 0 && id < model->info.vocabulary &&
            !moe_sampler_add_bias(sampler, (int32_t)id, -INFINITY, error))
            return false;
    }
    return true;
}
