/* A protocol translates its requests, and writes a job's results as one object or as a stream of
 * server-sent events. JSON that it returns is new, and NULL if memory has run out. It may
 * have lazy lists. */
#pragma once

#include "server/job.h"
#include "server/json.h"
#include "server/writer.h"

struct server_stream {
    FILE *out;
    int events;  /* so far */
    bool failed; /* memory ran out */
};

struct server_protocol {
    void (*read)(struct server_reader *reader, struct server_request *request);
    json_t *(*result)(const struct server_job *job);
    json_t *(*error)(const struct server_failure *failure);
    /* A stream has `begin`, which may be NULL; then any news and pings; then `end`, with any
     * failure. */
    void (*begin)(struct server_stream *stream, const struct server_job *job);
    void (*news)(struct server_stream *stream, struct server_choice *choice, enum server_news news);
    void (*ping)(struct server_stream *stream, const struct server_job *job);
    void (*end)(struct server_stream *stream, const struct server_job *job,
                const struct server_failure *failure);
};

extern const struct server_protocol server_chat, server_completions, server_responses,
    server_messages;

/* Takes over the value. Its `type`, if it has one, is the event's name. */
static inline void server_send(struct server_stream *stream, json_t *data)
{
    const char *name = json_string_value(json_object_get(data, "type"));
    if (name)
        fprintf(stream->out, "event: %s\n", name);
    fputs("data: ", stream->out);
    stream->failed |= !server_write_json(data, stream->out);
    fputs("\n\n", stream->out);
    stream->events++;
}

/* Takes over both, and returns the list. */
static inline json_t *server_with(json_t *list, json_t *item)
{
    if (json_array_append_new(list, item) == 0)
        return list;
    json_decref(list);
    return NULL;
}
