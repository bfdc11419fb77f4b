/* A model: a GGUF file, a graph, and the network that binds the two. */
#ifndef MOE_ENGINE_MODEL_H
#define MOE_ENGINE_MODEL_H

#include "plan/network.h"

enum { MOE_MAX_CONTEXT = 1 << 24 };

struct moe_model {
    struct moe_arena arena;
    struct moe_file *file;
    struct moe_graph graph;
    struct moe_blueprint blueprint;
    struct moe_network network;
    struct moe_vocab *vocab; /* these two are NULL until they are needed */
    const struct moe_chat *chat;
    struct moe_model_info info;
};

/* Opens a file; NULL is the demo model. */
struct moe_file *moe_model_file(const char *path, enum moe_gguf_part part, struct moe_error *error);

/* A model made of a safetensors file and a graph that has no architecture. */
struct moe_model *moe_model_open_tensors(const struct moe_model_options *options,
                                         struct moe_error *error);

#endif
