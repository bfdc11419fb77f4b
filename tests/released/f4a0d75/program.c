/* Uses the library as a program of this release would. It prints the demo model's greedy reply
 * twice: sampled from the logits, and again, after a rewind, from the best tokens. */
#include <stdlib.h>
#include <string.h>

#include "moe_sched.h"

enum { REPLY = 12 };

#define REQUIRE(condition)                                                                         \
    if (!(condition))                                                                              \
    exit(fprintf(stderr, "%s: %s\n", #condition, failure.message) > 0)

static struct moe_error failure;
static struct moe_sampler *sampler;
static _Thread_local int32_t next; /* so a call on any other thread would show */

static bool sample(const float *logits, size_t index, void *user, struct moe_error *error)
{
    (void)index, (void)user, (void)error;
    next = moe_sample(sampler, logits);
    return true;
}

static void reply(struct moe_session *session, struct moe_request request)
{
    int32_t last;
    for (int i = 0; i < REPLY; i++) {
        REQUIRE(moe_evaluate(session, &request, &failure));
        printf("%d%c", last = next, i + 1 < REPLY ? ' ' : '\n');
        request.tokens = &last;
        request.count = 1;
    }
}

int main(void)
{
    const char *text = "It is a truth";
    struct moe_tokens prompt = {0};
    struct moe_model *model = moe_model_open(&(struct moe_model_options){0}, &failure);
    REQUIRE(model);
    const struct moe_vocab *vocab = moe_model_vocab(model, &failure);
    REQUIRE(vocab);
    REQUIRE(moe_encode(vocab, &(struct moe_span){text, strlen(text)}, 1, &prompt, &failure));
    sampler =
        moe_sampler_open(&(struct moe_sampling){0}, moe_model_info(model)->vocabulary, &failure);
    REQUIRE(sampler);

    struct moe_session_options options = moe_session_defaults();
    options.context = 64;
    options.profile = true;
    struct moe_session_info preview;
    REQUIRE(moe_session_preview(model, &options, &preview, &failure));
    struct moe_session *session = moe_session_open(model, &options, &failure);
    REQUIRE(session);
    REQUIRE(moe_session_info(session)->cache_bytes == preview.cache_bytes);

    reply(session, (struct moe_request){prompt.ids, prompt.count, 1, sample});
    moe_rewind(session, 1);
    reply(session, (struct moe_request){prompt.ids + 1, prompt.count - 1, 1, .best = &next});
    struct moe_profile profile;
    REQUIRE(moe_take_profile(session, MOE_PREFILL, &profile, &failure));
    REQUIRE(profile.tokens == 2 * prompt.count - 1);
    REQUIRE(moe_take_profile(session, MOE_DECODE, &profile, &failure));
    REQUIRE(profile.tokens == 2 * (size_t)(REPLY - 1));
    REQUIRE(moe_take_spread(session).experts == 8);

    moe_session_close(session);
    moe_sampler_close(sampler);
    moe_model_close(model);
    free(prompt.ids);
    return 0;
}
