/* A request at work: a generation for each of its *choices*, which are its replies. A job belongs
 * to one thread, but for the scores of a prompt; choice.c has that rule. */
#pragma once

#include "server/prompts.h"
#include "text/chat/transcript.h"

enum { SERVER_BUFFER_BYTES = 64 << 10 }; /* of an answer, made ahead of the client */

struct server_usage {
    int prompt, cached, generated, reasoning;
};

struct server_choice {
    struct server_job *job;
    int index;
    const struct moe_tokens *prompt;
    struct moe_sampler *sampler;
    struct moe_generation *generation;
    /* Begins with any echoed prompt, whose first token has a NaN, and no top scores. */
    struct moe_transcript reply;
    int told;               /* the scored tokens that a stream has sent */
    size_t told_characters; /* in those tokens */
    double progress;        /* through the prompt, up to 1 */
    int cached_tokens;      /* of the prompt */
};

/* The caller fills in the first two, and the rest starts as zeros. */
struct server_job {
    struct server_request *request;
    const struct server_protocol *protocol;
    struct moe_bytes *stream; /* gets the events, or is NULL; while it is full, the job waits */
    int events;               /* that have been written to the stream */

    char id[25];
    time_t created;
    struct server_prompts prompts;
    struct server_choice *choices;
    int count, unfinished;
    bool submitted;
    struct {
        double prefilled, first_token, last_token; /* of any choice, from the submission; or 0 */
    } times;
};

/* Checks all that can be checked, and submits the choices. */
bool server_job_start(struct server_job *job);

/* Takes what has come, after waiting up to `seconds` for something. Returns whether more is to
 * come. */
bool server_job_advance(struct server_job *job, double seconds);

/* Cancels what has not ended. A job that has not started passes. */
void server_job_close(struct server_job *job);

/* A prompt with several choices counts once. */
struct server_usage server_job_usage(const struct server_job *job);

/* The share of the prompts' tokens that has been done. */
double server_job_progress(const struct server_job *job);

/* ---- choice.c ---- */

/* The choice must have its job, index and prompt. */
bool server_choice_prepare(struct server_choice *choice);
bool server_choice_take(struct server_choice *choice, const struct moe_event *event);
void server_choice_close(struct server_choice *choice);
