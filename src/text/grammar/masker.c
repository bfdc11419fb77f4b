/* The lock guards `state` and the listener, and `changed` is signalled with `state` or `closing`.
 * The matcher and its results are the masker's thread's while a mask is ordered, and otherwise the
 * caller's. */
#include "text/grammar/masker.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "base/timing.h"
#include "text/grammar/xgrammar.h"

enum {
    MOST_SECONDS_A_MASK = 5,
    /* Nanoseconds for which other replies wait, so that a quick mask misses no step. */
    PATIENCE = 1000000,
};

struct moe_masker {
    struct moe_matcher *matcher;
    int32_t token; /* that the next mask follows, or -1 at the start */
    const uint32_t *mask;
    struct moe_error error; /* if `mask` is NULL */
    int64_t patience_end;

    pthread_t thread;
    bool has_thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    enum { NEEDED, ORDERED, MADE } state;
    atomic_bool closing;
    void (*on_mask)(void *user);
    void *user;
};

struct moe_masker *moe_masker_new(const struct moe_grammar *grammar, int vocabulary,
                                  struct moe_error *error)
{
    struct moe_matcher *matcher = moe_matcher_new(grammar, vocabulary, error);
    struct moe_masker *masker = matcher ? moe_calloc(1, sizeof *masker, error) : NULL;
    if (!masker) {
        moe_matcher_close(matcher);
        return NULL;
    }
    *masker = (struct moe_masker){.matcher = matcher,
                                  .token = -1,
                                  .lock = PTHREAD_MUTEX_INITIALIZER,
                                  .changed = PTHREAD_COND_INITIALIZER};
    return masker;
}

void moe_masker_close(struct moe_masker *masker)
{
    if (!masker)
        return;
    pthread_mutex_lock(&masker->lock);
    masker->closing = true;
    pthread_mutex_unlock(&masker->lock);
    pthread_cond_broadcast(&masker->changed);
    if (masker->has_thread)
        pthread_join(masker->thread, NULL);
    pthread_cond_destroy(&masker->changed);
    pthread_mutex_destroy(&masker->lock);
    moe_matcher_close(masker->matcher);
    free(masker);
}

void moe_masker_listen(struct moe_masker *masker, void (*on_mask)(void *user), void *user)
{
    pthread_mutex_lock(&masker->lock);
    masker->on_mask = on_mask;
    masker->user = user;
    pthread_mutex_unlock(&masker->lock);
}

static bool is_closing(void *masker)
{
    return ((struct moe_masker *)masker)->closing;
}

static void make_mask(struct moe_masker *masker)
{
    struct moe_budget budget = {.work = "for one token",
                                .seconds = MOST_SECONDS_A_MASK,
                                .cancellation = {.is_cancelled = is_closing, .user = masker}};
    masker->mask = moe_matcher_advance(masker->matcher, masker->token, &budget, &masker->error);
}

static void *make_ordered_masks(void *argument)
{
    struct moe_masker *masker = argument;
    pthread_mutex_lock(&masker->lock);
    while (!masker->closing) {
        if (masker->state != ORDERED) {
            pthread_cond_wait(&masker->changed, &masker->lock);
            continue;
        }
        pthread_mutex_unlock(&masker->lock);
        make_mask(masker);
        pthread_mutex_lock(&masker->lock);
        masker->state = MADE;
        pthread_cond_broadcast(&masker->changed);
        if (masker->on_mask)
            masker->on_mask(masker->user);
    }
    pthread_mutex_unlock(&masker->lock);
    return NULL;
}

static bool start_thread(struct moe_masker *masker)
{
    int status = pthread_create(&masker->thread, NULL, make_ordered_masks, masker);
    masker->has_thread = status == 0;
    return masker->has_thread ||
           moe_fail(&masker->error, "cannot start a thread for the grammar: %s", strerror(status));
}

void moe_masker_order(struct moe_masker *masker)
{
    pthread_mutex_lock(&masker->lock);
    bool is_needed = masker->state == NEEDED;
    if (is_needed) {
        masker->mask = NULL;
        masker->state = masker->has_thread || start_thread(masker) ? ORDERED : MADE;
        masker->patience_end = moe_nanoseconds() + PATIENCE;
    }
    pthread_mutex_unlock(&masker->lock);
    if (is_needed)
        pthread_cond_broadcast(&masker->changed);
}

bool moe_masker_await(struct moe_masker *masker)
{
    const struct timespec end = moe_timespec_of(masker->patience_end);
    pthread_mutex_lock(&masker->lock);
    while (masker->state == ORDERED && moe_nanoseconds() < masker->patience_end)
        pthread_cond_clockwait(&masker->changed, &masker->lock, CLOCK_MONOTONIC, &end);
    bool is_made = masker->state == MADE;
    pthread_mutex_unlock(&masker->lock);
    return is_made;
}

const uint32_t *moe_masker_mask(struct moe_masker *masker)
{
    pthread_mutex_lock(&masker->lock);
    while (masker->state == ORDERED)
        pthread_cond_wait(&masker->changed, &masker->lock);
    if (masker->state == NEEDED)
        make_mask(masker);
    masker->state = MADE;
    pthread_mutex_unlock(&masker->lock);
    return masker->mask;
}

const struct moe_error *moe_masker_failure(const struct moe_masker *masker)
{
    return masker->mask ? NULL : &masker->error;
}

void moe_masker_accept(struct moe_masker *masker, int32_t token)
{
    pthread_mutex_lock(&masker->lock);
    masker->token = token;
    masker->state = NEEDED;
    pthread_mutex_unlock(&masker->lock);
}
