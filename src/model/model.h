/* A model: a GGUF file, a graph, and the network that binds the two. */
#pragma once

#include "network/network.h"
#include "text/chat/syntax.h"

enum { MOE_MAX_CONTEXT = 1 << 24 };

struct moe_model {
    struct moe_arena arena;
    struct moe_file *file;
    struct moe_graph graph;
    const char **settings; /* of the graph's parameters */
    size_t setting_count;
    struct moe_resolved_graph resolved;
    struct moe_network network;
    struct moe_kv_types kv_types;          /* for the settings of engines that programs start */
    struct moe_cluster *cluster;           /* the ranks that share its layers, or NULL */
    struct moe_vocab *vocab;               /* NULL until moe_model_begin_text */
    struct moe_template *template;         /* NULL if there is none */
    struct moe_syntax syntax;              /* of its replies */
    bool text_is_ready;                    /* see moe_model_prepare_text */
    struct moe_grammar_compiler *compiler; /* a cache, which the first grammar fills under a lock */
    struct moe_model_info info;
};

static inline struct moe_params moe_model_params(const struct moe_model *model)
{
    return (struct moe_params){.graph = &model->graph,
                               .model = model->file,
                               .settings = model->settings,
                               .setting_count = model->setting_count};
}

/* Opens a file; NULL is the demo model. */
struct moe_file *moe_model_file(const char *path, enum moe_gguf_part part, struct moe_error *error);

/* Takes the file's own chat template, if it has one, and the syntax of its replies. */
bool moe_model_find_template(struct moe_model *model, struct moe_error *error);

/* Completes the vocabulary, the chat template, the reply syntax and the stop tokens, none of which
 * changes afterwards. An engine calls it as it starts; later calls do nothing, on any thread. Fails
 * if the vocabulary cannot be read. A template that cannot be run only makes chats fail. */
bool moe_model_prepare_text(struct moe_model *model, struct moe_error *error);

/* The part of moe_model_prepare_text that does not wait: returns the vocabulary, and leaves the
 * template's child to get ready while the caller loads the weights. */
const struct moe_vocab *moe_model_begin_text(struct moe_model *model, struct moe_error *error);

/* After moe_model_prepare_text: fails if the model can take no conversation. */
bool moe_model_check_chat(const struct moe_model *model, struct moe_error *error);

/* A file may name tokens that must never be chosen. */
bool moe_model_suppresses_tokens(const struct moe_model *model);
bool moe_model_ban_suppressed(const struct moe_model *model, struct moe_sampler *sampler,
                              struct moe_error *error);

/* White space may follow `markup`, which may be NULL. Needs the vocabulary. */
bool moe_prompt_ends_with(const struct moe_model *model, const struct moe_tokens *prompt,
                          const struct moe_yaml *markup);

/* Whether the reply to a prompt that was encoded from `conversation` starts within reasoning. */
bool moe_begins_in_reasoning(const struct moe_model *model,
                             const struct moe_conversation *conversation,
                             const struct moe_tokens *prompt);

/* A model made of a safetensors file and a graph that has no architecture. */
struct moe_model *moe_model_open_tensors(const struct moe_model_options *options,
                                         struct moe_error *error);

/* As moe_parser_new. With `only_follows`, no schema types or checks a value, which would be too
 * slow for the engine's thread. */
struct moe_parser *moe_model_parser(const struct moe_model *model,
                                    const struct moe_conversation *conversation,
                                    const struct moe_tokens *prompt,
                                    const struct moe_sampler *sampler, bool only_follows,
                                    struct moe_error *error);

/* As moe_grammar_new, with `schema`, from moe_json_parse or NULL, in place of the constraint's. */
struct moe_grammar *moe_grammar_of(struct moe_model *model,
                                   const struct moe_conversation *conversation,
                                   const struct moe_tokens *prompt, json_t *schema,
                                   const struct moe_constraint *constraint,
                                   struct moe_error *error);

/* Checks the MTP head, as an engine does when it starts. Passes if there is no head. */
bool moe_model_check_head(const struct moe_model *model, struct moe_error *error);

/* Reads just the vocabulary of a GGUF file; NULL is the demo model. */
struct moe_vocab *moe_vocab_open(const char *path, struct moe_error *error);
