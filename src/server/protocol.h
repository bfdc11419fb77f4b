/* A protocol only translates: its requests to the one kind of request.h, and a job's results to one
 * object or to a stream of server-sent events. JSON that it returns is new, may have lazy lists,
 * and is NULL if memory has run out. */
#pragma once

#include "server/fields.h"
#include "server/job.h"
#include "server/writer.h"

struct server_protocol {
    void (*read)(struct server_request *request);
    json_t *(*result)(const struct server_job *job);
    json_t *(*error)(const struct server_failure *failure);
    /* A stream has `begin`; then any news, pings and ends of choices; then `end`, even after a
     * failure. `begin` and `end_choice` may be NULL. */
    void (*begin)(struct server_job *job);
    void (*news)(struct server_choice *choice, enum moe_news news);
    void (*ping)(struct server_job *job);
    void (*end_choice)(struct server_choice *choice);
    void (*end)(struct server_job *job);
};

extern const struct server_protocol server_chat, server_completions, server_responses,
    server_messages;

/* Writes an event to the job's stream, and takes over `data`. Any `type` in it names the event. */
static inline void server_send(struct server_job *job, json_t *data)
{
    const char *name = json_string_value(json_object_get(data, "type"));
    if (name)
        moe_put(job->stream, "event: %s\n", name);
    moe_put(job->stream, "data: ");
    struct server_writer writer = {.next = data};
    while (server_writer_step(&writer, job->stream))
        continue;
    server_writer_close(&writer);
    moe_put(job->stream, "\n\n");
    job->events++;
}

static inline json_t *server_passage_text(const struct moe_passage *passage)
{
    return moe_json_string(moe_bytes_span(&passage->text));
}
