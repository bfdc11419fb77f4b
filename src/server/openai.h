/* What OpenAI's protocols share. */
#pragma once

#include "server/protocol.h"

json_t *openai_error(const struct server_failure *failure);

/* In responses_request.c, for responses.c. */
void openai_read_responses(struct server_request *request);

/* ---- For chat and completions alike ---- */

void openai_read_options(struct server_request *request);

/* `make` makes choice number `list->next` of those at `list->source`. */
json_t *openai_result(const struct server_job *job, json_t *(*make)(struct server_lazy_list *list));

/* Takes over a chunk's one choice. */
void openai_send(struct server_job *job, json_t *choice);
void openai_ping(struct server_job *job);
void openai_end(struct server_job *job);

/* A token that is not whole characters is spelled as "bytes:\xe2\x80". So is one with a NUL, which
 * Jansson cannot read in a key. */
json_t *openai_token(const struct server_job *job, int32_t token);
