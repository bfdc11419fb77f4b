/* A tool call's arguments, from the ways in which models write them to a JSON object. Numbers keep
 * their spelling. */
#ifndef MOE_TEXT_CHAT_ARGUMENTS_H
#define MOE_TEXT_CHAT_ARGUMENTS_H

#include "text/chat/conversation.h"

/* Whether a text is one JSON value of this type. */
bool moe_is_json(struct moe_span text, json_type type);

/* Of the JSON value that the text begins with, or 0. */
size_t moe_json_length(struct moe_span text);

/* Adds a member to an object that is being written, and opens that for the first. The value is bare
 * text, so its type comes from `parameters`, the tool's JSON Schema, which may be NULL. */
void moe_write_argument(struct moe_bytes *object, struct moe_span key, struct moe_span value,
                        const json_t *parameters);

/* Rewrites text like JSON, but with bare keys and with `quote` around strings that have no escapes.
 */
void moe_write_requoted(struct moe_bytes *json, struct moe_span text, struct moe_span quote);

#endif
