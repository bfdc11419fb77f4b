/* Gives a type to an argument that a model wrote as bare text. */
#pragma once

#include "text/chat/conversation.h"

struct moe_argument {
    struct moe_span key, text;
    bool is_string, is_literal; /* if the model has said which */
};

/* Writes the value as JSON. A number keeps its spelling. Here and below, `parameters` is the tool's
 * JSON Schema, or NULL. */
void moe_write_argument(struct moe_bytes *json, const struct moe_argument *argument,
                        const json_t *parameters);

/* For a syntax that has quotes: whether the schema takes text that lacks them as a string, and not
 * as the literal that it spells. A null stays one. */
bool moe_is_unquoted_string(const json_t *parameters, struct moe_span key, struct moe_span text);

/* Whether any `properties` that apply to the arguments have the key. */
bool moe_declares_argument(const json_t *parameters, struct moe_span key);
