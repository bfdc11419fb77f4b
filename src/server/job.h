/* A request at work: a generation for each of its *choices*, and all that has come of them. It
 * belongs to one thread, but for the scores of a prompt; choice.c has that rule. */
#pragma once

#include <time.h>

#include "server/prompts.h"

enum server_finish {
    SERVER_UNFINISHED,
    SERVER_END_OF_TURN,
    SERVER_STOP_STRING,
    SERVER_CALLS,
    SERVER_MAX_TOKENS,
    SERVER_FULL_CONTEXT,
};

/* A stretch of reasoning or of the answer, or one call. */
struct server_part {
    enum moe_item_kind kind;
    json_t *texts;     /* the last is as it came; a call has one, its arguments */
    json_t *name, *id; /* of a call */
    bool whole;
    size_t joined; /* how many of the first texts are several in one */
};

struct server_usage {
    int prompt, cached, generated, reasoning;
};

struct server_choice {
    struct server_job *job;
    int index;
    const struct moe_tokens *prompt;
    struct moe_sampler *sampler;
    struct moe_parser *parser;
    struct moe_generation *generation;

    struct server_part *parts;
    int part_count, calls;
    /* [scored][1 + top_logprobs]: each token itself, and then the likeliest ones. The first token
     * of an echoed prompt has a NaN, and no likeliest ones. For a conversation, only the answer's
     * tokens are `scored`; any other token's row waits at its index in the reply. */
    struct moe_logprob *scores;
    int scored;
    int told;               /* the scored tokens that a stream has sent */
    size_t told_characters; /* in those tokens */
    double progress;        /* through its prompt, up to 1 */
    bool has_begun;         /* a token or the end has come */
    struct server_usage usage;
    enum server_finish finish;
};

/* What has just happened to a choice. It concerns the last part. */
enum server_news { SERVER_PART_BEGINS, SERVER_TEXT, SERVER_PART_ENDS, SERVER_SCORES, SERVER_ENDS };

/* The caller fills in the first six, and the rest starts as zeros. */
struct server_job {
    struct server_service *service;
    const struct server_request *request;
    struct moe_cancellation cancellation; /* of server_job_start */
    void (*tell)(struct server_choice *choice, enum server_news news, void *listener); /* or NULL */
    bool (*is_full)(void *listener); /* or NULL. No event is taken while it is. */
    void *listener;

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
bool server_job_start(struct server_job *job, struct server_failure *failure);

/* Takes what has come, after waiting for up to so long for something. */
bool server_job_advance(struct server_job *job, double seconds, struct server_failure *failure);

/* Cancels what has not ended. */
void server_job_close(struct server_job *job);

/* A prompt with several choices counts once. */
struct server_usage server_job_usage(const struct server_job *job);

/* The share of the prompts' tokens that has been done. */
double server_job_progress(const struct server_job *job);

/* ---- choice.c ---- */

/* Once it has its job, index and prompt. */
bool server_choice_prepare(struct server_choice *choice, struct server_failure *failure);
bool server_choice_take(struct server_choice *choice, const struct moe_event *event,
                        struct server_failure *failure);
void server_choice_close(struct server_choice *choice);

const struct moe_logprob *server_choice_scores(const struct server_choice *choice, int token);

/* Each returns a new string: a part's text so far, or all of a choice's text of one kind. */
json_t *server_part_text(const struct server_part *part);
json_t *server_choice_text(const struct server_choice *choice, enum moe_item_kind kind);

static inline struct server_part *server_last_part(const struct server_choice *choice)
{
    return choice->part_count ? &choice->parts[choice->part_count - 1] : NULL;
}

static inline json_t *server_last_text(const struct server_part *part)
{
    return json_array_get(part->texts, json_array_size(part->texts) - 1);
}
