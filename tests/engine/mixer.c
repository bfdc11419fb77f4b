/* The property test of many sequences. tests/cli/test_sequences.py runs it, also under mpirun.
 *
 *     mixer MODEL GRAPH SEED REQUESTS ENGINES GPU_BYTES
 *
 * The program makes up requests, and runs each alone, in a session on the CPU. Then several threads
 * submit them all to each of ENGINES engines, whose settings the seed chooses, and cancel some.
 * Every row of logits must be the one that its sequence got alone: to the bit, unless GPU_BYTES is
 * over 0. The model's token POISON must give a NaN. The counts of what happened are printed as
 * JSON. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "engine/engine.h"
#include "engine/thread.h"
#include "runtime/cluster/cluster.h"

enum {
    POISON = 7,
    LONGEST = 320,
    LONGEST_REPLY = 70,
    STEMS = 3,
    CLIENTS = 3,
    MOST_OPEN = 4,
    LONG_EVERY = 4
};

#define REQUIRE(condition, message)                                                                \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "mixer, line %d: %s: %s\n", __LINE__, #condition, message);            \
            _Exit(EXIT_FAILURE);                                                                   \
        }                                                                                          \
    } while (0)

struct script {
    int32_t tokens[LONGEST];              /* the prompt, and then the reply that it gets alone */
    int prompt, max_tokens, first_logits; /* that is `prompt` if it takes no logits */
    struct moe_sampling sampling;
    bool forced;
    /* Alone: */
    int reply, good_rows;
    bool fails;
    float *logits; /* [position][token] */
    /* In the engine in hand: */
    struct moe_generation *generation;
    struct moe_sampler *sampler;
    int next_logits, cancel_after; /* tokens; or -1 */
};

static struct {
    struct moe_model *model;
    struct moe_engine *engine;
    struct script *scripts;
    int count, vocabulary;
    size_t gpu_bytes;
    uint64_t seed;
    atomic_long rows, tokens, cached, cancelled, failed, preempted, drafted, accepted;
} test;

static int below(int bound)
{
    return (int)(moe_random(&test.seed) % (uint64_t)bound);
}

static void make_up(int32_t *tokens, int count)
{
    for (int i = 0; i < count; i++)
        tokens[i] = POISON + 1 + below(test.vocabulary - POISON - 1);
}

/* ---- Alone ---- */

/* A prompt repeats or continues an earlier sequence, or begins with part of one of a few stems. */
static void write_prompt(struct script *script, int index)
{
    const struct script *earlier =
        &test.scripts[index < STEMS ? index : below(below(2) ? STEMS : index)];
    const int shares[] = {earlier->prompt, earlier->prompt + earlier->reply,
                          below(earlier->prompt + 1), 0};
    int most = LONGEST - LONGEST_REPLY,
        shared = earlier->fails ? 0 : moe_min(shares[below(MOE_COUNT(shares))], most);
    int own = index < STEMS ? 130 + below(100) : below(3) * below(30) + (shared == 0);
    script->prompt = moe_min(shared + own, most);
    memmove(script->tokens, earlier->tokens, shared * sizeof *script->tokens);
    make_up(script->tokens + shared, LONGEST - shared);
}

/* One request meets the poison in its prompt, and one in its reply. */
static void write_script(struct script *script, int index)
{
    write_prompt(script, index);
    script->max_tokens = below(8) ? below(LONGEST_REPLY) : 0;
    /* Two long replies need eight pages, which the first pool does not have. */
    bool is_long = (index + 1) % LONG_EVERY == 0;
    if (is_long) {
        script->prompt = moe_min(script->prompt, 40 + below(20));
        script->max_tokens = 3 * MOE_PAGE_SIZE + 1 + below(60);
    }
    const int firsts[] = {script->prompt - 1, script->prompt - 1, script->prompt,
                          below(script->prompt)};
    script->first_logits = firsts[index ? below(MOE_COUNT(firsts)) : 0];
    script->sampling = (struct moe_sampling){
        .top_k = 0, .top_p = 1, .min_p = 0, .temperature = below(2), .seed = below(1000)};
    script->forced = test.gpu_bytes > 0 || is_long || index == STEMS + 2;
    if (index == STEMS + 1)
        script->tokens[below(script->prompt)] = POISON;
    if (index == STEMS + 2) {
        script->max_tokens = LONGEST_REPLY;
        script->tokens[script->prompt + below(LONGEST_REPLY - 1)] = POISON;
    }
}

static float *row_of(const struct script *script, size_t position)
{
    return script->logits + position * test.vocabulary;
}

static bool keep_row(const float *logits, size_t index, void *user, struct moe_error *error)
{
    (void)index, (void)error;
    struct script *script = user;
    memcpy(row_of(script, script->good_rows++), logits, test.vocabulary * sizeof *logits);
    return true;
}

static void run_alone(struct script *script, struct moe_session *session)
{
    struct moe_error error;
    struct moe_sampler *sampler = moe_sampler_open(&script->sampling, test.vocabulary, &error);
    script->logits = calloc(LONGEST, test.vocabulary * sizeof(float));
    REQUIRE(sampler && script->logits, "out of memory");
    moe_rewind(session, 0);
    for (int at = 0; at < script->prompt + moe_max(script->max_tokens - 1, 0); at++) {
        script->fails = !moe_evaluate(session,
                                      &(struct moe_request){.tokens = script->tokens + at,
                                                            .count = 1,
                                                            .logit_count = 1,
                                                            .on_logits = keep_row,
                                                            .user = script},
                                      &error);
        if (script->fails)
            break;
        if (at + 1 < script->prompt || script->max_tokens == 0)
            continue;
        if (!script->forced)
            script->tokens[at + 1] = moe_sample(sampler, row_of(script, at));
        script->reply++;
    }
    moe_sampler_close(sampler);
}

static void write_scripts(void)
{
    struct moe_error error;
    struct moe_session_options options = moe_session_defaults();
    options.context = LONGEST;
    options.device = MOE_DEVICE_CPU;
    options.workers = 1;
    struct moe_session *session = moe_session_open(test.model, &options, &error);
    REQUIRE(session, error.message);
    for (int i = 0; i < test.count; i++) {
        write_script(&test.scripts[i], i);
        run_alone(&test.scripts[i], session);
    }
    moe_session_close(session);
}

/* ---- Together ---- */

static bool compare_row(const float *logits, size_t position, void *user, struct moe_error *error)
{
    (void)error;
    struct script *script = user;
    const float *alone = row_of(script, position);
    REQUIRE((int)position == script->next_logits++, "logits came twice, or not in order");
    REQUIRE((int)position < script->good_rows, "a NaN was missed");
    double difference = 0, size = 0;
    for (int i = 0; i < test.vocabulary; i++) {
        difference += pow(logits[i] - alone[i], 2);
        size += pow(alone[i], 2);
    }
    test.rows++;
    REQUIRE(sqrt(difference / size) <= 4 * 0.003, "a row is off by more than rounding");
    REQUIRE(test.gpu_bytes || memcmp((const void *)logits, (const void *)alone,
                                     test.vocabulary * sizeof *logits) == 0,
            "a bit changed");
    return true;
}

static struct moe_generation *prepare(struct script *script)
{
    struct moe_error error;
    struct moe_generation *generation = script->generation =
        moe_generation_new(test.engine, script->tokens, script->prompt, &error);
    REQUIRE(generation, error.message);
    script->sampler = moe_sampler_open(&script->sampling, test.vocabulary, &error);
    script->next_logits = script->first_logits;
    moe_generation_set_sampler(generation, script->sampler);
    moe_generation_set_max_tokens(generation, script->max_tokens);
    moe_generation_set_ignore_eos(generation, true);
    if (script->forced)
        moe_generation_force_reply(generation, script->tokens + script->prompt, script->max_tokens);
    if (script->first_logits < script->prompt)
        moe_generation_set_on_logits(generation, script->first_logits, compare_row, script);
    return generation;
}

static void check_end(const struct script *script, const struct moe_event *end, int tokens)
{
    test.tokens += tokens;
    test.cached += (long)end->cached_tokens;
    test.failed += end->finish == MOE_FINISH_FAILED;
    test.cancelled += end->finish == MOE_FINISH_CANCELLED;
    if (end->finish == MOE_FINISH_CANCELLED) {
        REQUIRE(script->cancel_after >= 0, "another's cancellation ended it");
        return;
    }
    REQUIRE(end->finish == (script->fails ? MOE_FINISH_FAILED : MOE_FINISH_LENGTH),
            end->error ? end->error->message : "it ended in another way");
    REQUIRE(!script->fails || (end->error && strstr(end->error->message, "NaN")),
            "it failed for another reason");
    REQUIRE(tokens == script->reply, "it was cut short");
    REQUIRE(script->fails || script->first_logits == script->prompt ||
                script->next_logits == script->good_rows,
            "logits are missing");
}

static void read_reply(struct script *script)
{
    const struct moe_event *event;
    int tokens = 0;
    do {
        if (tokens == script->cancel_after)
            moe_generation_cancel(script->generation);
        event = moe_next_event(script->generation, 280);
        REQUIRE(event, "the engine has stalled");
        if (event->kind == MOE_EVENT_TOKEN)
            REQUIRE(tokens < script->reply &&
                        event->token == script->tokens[script->prompt + tokens++],
                    "a token changed");
    } while (event->kind != MOE_EVENT_END);
    check_end(script, event, tokens);
    moe_generation_close(script->generation);
    moe_sampler_close(script->sampler);
}

/* A client takes every CLIENTS-th request, and keeps a few open. So arrivals follow the ends of
 * others.
 */
static void *run_client(void *first)
{
    struct script *end = test.scripts + test.count, *oldest = first;
    for (struct script *script = first; script < end; script += CLIENTS) {
        struct moe_error error;
        struct moe_generation *generation = prepare(script);
        REQUIRE(moe_submit(&generation, 1, &error), error.message);
        if (script->cancel_after == 0)
            moe_generation_cancel(script->generation);
        if (script - oldest >= (MOST_OPEN - 1) * CLIENTS) {
            read_reply(oldest);
            oldest += CLIENTS;
        }
    }
    for (; oldest < end; oldest += CLIENTS)
        read_reply(oldest);
    return NULL;
}

/* The long replies, all at once. However the clients' threads run, these then crowd a small pool.
 */
static void run_long_replies(void)
{
    struct moe_generation *generations[MOST_OPEN];
    struct moe_error error;
    int count = moe_min(test.count / LONG_EVERY, MOST_OPEN);
    for (int i = 0; i < count; i++) {
        struct script *script = &test.scripts[(i + 1) * LONG_EVERY - 1];
        script->cancel_after = -1;
        generations[i] = prepare(script);
    }
    REQUIRE(moe_submit(generations, count, &error), error.message);
    for (int i = 0; i < count; i++)
        read_reply(&test.scripts[(i + 1) * LONG_EVERY - 1]);
}

/* The first request, twice over with nothing between, so that the cache is sure to serve it. */
static void run_repeated_prompt(void)
{
    struct moe_error error;
    test.scripts[0].cancel_after = -1;
    for (int i = 0; i < 2; i++) {
        struct moe_generation *generation = prepare(&test.scripts[0]);
        REQUIRE(moe_submit(&generation, 1, &error), error.message);
        read_reply(&test.scripts[0]);
    }
}

/* The first pool holds just the longest sequence. On a GPU the sizes are fixed, so that GPU_BYTES
 * decides how many experts fit. */
static void start_engine(struct moe_session_options options, int index)
{
    static const int pools[] = {LONGEST, 16 * LONGEST, 2 * LONGEST},
                     batch_sizes[] = {48, 7, 130, 64},
                     draft_lengths[] = {3, MOE_LONGEST_DRAFT, MOE_AUTO, 1, 7};
    struct moe_error error;
    options.context = pools[index % MOE_COUNT(pools)];
    options.batch_size = test.gpu_bytes ? 48 : batch_sizes[below(MOE_COUNT(batch_sizes))];
    options.pipeline_depth = index ? below(4) : 2;
    options.overlap = below(4) > 0;
    options.layered_prefill = index % 3 != 2;
    options.prefix_cache = index != 3;
    test.engine = moe_engine_new(test.model, &options, &error);
    REQUIRE(test.engine, error.message);
    moe_engine_set_parallel(test.engine, index == 4 ? 1 : test.gpu_bytes ? 8 : 4 + below(9));
    moe_engine_set_speculation(test.engine, MOE_SPECULATE_AUTO,
                               draft_lengths[index % MOE_COUNT(draft_lengths)]);
    REQUIRE(moe_engine_start(test.engine, &error), error.message);
    REQUIRE((test.engine->config->placement.gpu_count > 0) == (test.gpu_bytes > 0),
            "it runs on another device");
}

static void check_pools(void)
{
    moe_engine_hold_idle(test.engine);
    const struct moe_store *store = &moe_generator_queue(test.engine->generator)->store;
    for (const struct moe_pool *pool = store->pools; pool < store->pools + MOE_STATE_KINDS;
         pool++) {
        int free_pages = 0;
        const struct moe_page *page;
        TAILQ_FOREACH (page, &pool->free_pages, link)
            free_pages++;
        REQUIRE(pool->pinned == 0 && free_pages + pool->cached == pool->touched,
                "a page has leaked");
    }
    moe_engine_let_go(test.engine);
    REQUIRE(moe_engine_count(test.engine, MOE_PAGES_IN_USE) == 0, "a page has leaked");
}

static long run_together(struct moe_session_options options, int index)
{
    start_engine(options, index);
    if (index == 0) {
        run_long_replies();
        run_repeated_prompt();
    }
    for (int i = 0; i < test.count; i++)
        test.scripts[i].cancel_after = i % 5 == 1 ? below(2) * below(LONGEST_REPLY / 4) : -1;
    pthread_t clients[CLIENTS];
    for (int i = 0; i < CLIENTS; i++)
        REQUIRE(pthread_create(&clients[i], NULL, run_client, &test.scripts[i]) == 0, "no thread");
    for (int i = 0; i < CLIENTS; i++)
        pthread_join(clients[i], NULL);
    check_pools();
    test.preempted += moe_engine_count(test.engine, MOE_PREEMPTIONS);
    test.drafted += moe_engine_count(test.engine, MOE_TOKENS_DRAFTED);
    test.accepted += moe_engine_count(test.engine, MOE_TOKENS_ACCEPTED);
    struct moe_cache_counts counts = moe_engine_take_cache_counts(test.engine, MOE_DECODE);
    moe_engine_close(test.engine);
    return (long)counts.misses;
}

static void lead(struct moe_cluster *cluster, const struct moe_settings *settings, int engines)
{
    struct moe_error error;
    test.vocabulary = moe_model_info(test.model)->vocabulary;
    test.scripts = calloc(test.count, sizeof *test.scripts);
    REQUIRE(test.scripts, "out of memory");
    write_scripts();
    REQUIRE(moe_cluster_lead(cluster, test.model, settings, &error), error.message);
    long misses = 0;
    for (int i = 0; i < engines; i++)
        misses += run_together(settings->options, i);
    printf("{\"rows\": %ld, \"tokens\": %ld, \"cached\": %ld, \"cancelled\": %ld, "
           "\"failed\": %ld, \"preempted\": %ld, \"expert_misses\": %ld, \"accepted\": %ld, "
           "\"rejected\": %ld}\n",
           test.rows, test.tokens, test.cached, test.cancelled, test.failed, test.preempted, misses,
           test.accepted, test.drafted - test.accepted);
    for (int i = 0; i < test.count; i++)
        free(test.scripts[i].logits);
    free(test.scripts);
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 7, "usage: mixer MODEL GRAPH SEED REQUESTS ENGINES GPU_BYTES");
    test.seed = strtoull(argv[3], NULL, 10);
    test.count = (int)strtol(argv[4], NULL, 10);
    test.gpu_bytes = strtoull(argv[6], NULL, 10);
    struct moe_session_options options = moe_session_defaults();
    options.device = test.gpu_bytes ? MOE_DEVICE_CUDA : MOE_DEVICE_CPU;
    options.gpu_memory = test.gpu_bytes;
    struct moe_error error;
    static struct moe_cluster cluster;
    REQUIRE(moe_cluster_join(&cluster, &error), error.message);
    test.model =
        moe_model_open(&(struct moe_model_options){.path = argv[1], .graph = argv[2]}, &error);
    REQUIRE(test.model, error.message);
    const struct moe_settings settings = moe_settings_of(test.model, &options);
    if (cluster.ranks.own == 0)
        lead(&cluster, &settings, (int)strtol(argv[5], NULL, 10));
    else
        moe_cluster_follow(&cluster, test.model, &settings);
    moe_model_close(test.model);
    return moe_cluster_leave(&cluster, EXIT_SUCCESS, NULL);
}
