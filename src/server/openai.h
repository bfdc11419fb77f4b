/* What OpenAI's protocols share. */
#pragma once

#include "server/protocol.h"

json_t *openai_error(const struct server_failure *failure);

/* ---- For chat and completions alike ---- */

void openai_read_options(struct server_reader *reader, struct server_request *request);

/* A result with these choices, which it takes over. */
json_t *openai_result(const struct server_job *job, json_t *choices);

/* Takes over a chunk's one choice. */
void openai_send(struct server_stream *stream, const struct server_job *job, json_t *choice);
void openai_ping(struct server_stream *stream, const struct server_job *job);
void openai_end(struct server_stream *stream, const struct server_job *job,
                const struct server_failure *failure);

/* NULL while it is unfinished. */
const char *openai_finish_reason(const struct server_choice *choice);

/* One that is not whole characters is spelled as "bytes:\xe2\x80". So is one with a NUL, which
 * Jansson cannot read in a key. */
json_t *openai_token(const struct server_job *job, int32_t token);
