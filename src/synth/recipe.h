/* A shape file, read and checked: all that a synthetic model's file will hold. */
#pragma once

#include "base/yaml_tree.h"
#include "formats/format.h"
#include "loader/gguf.h"

struct moe_synth_options {
    const char *shape;  /* a path, or the name of an installed shape */
    const char *format; /* of the matrices, or one of the shape's mixes; NULL follows the shape */
    int layers;         /* 0 is the shape's own count */
    uint64_t seed;
};

enum { MOE_SYNTH_RANK = 3, MOE_SYNTH_LEAST_TOKENS = 512 };

struct moe_recipe_tensor {
    const char *name;
    const struct moe_format *format;
    size_t extent[MOE_SYNTH_RANK], values;
    int rank;
    double mean, deviation;
};

/* A key of the metadata that holds numbers. */
struct moe_recipe_numbers {
    const char *key;
    enum moe_gguf_type type;
    double *values;
    int count;
    bool is_array;
};

struct moe_recipe {
    const char *architecture, *pretokenizer;
    int layers, vocabulary;
    struct moe_recipe_numbers *numbers;
    int number_count;
    const struct moe_yaml *texts; /* a map, or NULL */
    struct moe_recipe_tensor *tensors;
    size_t tensor_count;
};

bool moe_recipe_load(struct moe_recipe *recipe, const struct moe_synth_options *options,
                     struct moe_arena *arena, struct moe_error *error);

/* synth.c: writes a GGUF file with a real model's shapes and seeded weights. */
bool moe_synth(const struct moe_synth_options *options, FILE *out, struct moe_error *error);
