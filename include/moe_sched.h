/* moe-sched: mixture-of-experts language models as task graphs. doc/library.md is the guide.
 *
 * Open a model, start an engine on it, submit generations, and read their tokens as events.
 *
 * A function that can fail returns false or NULL, and fills its `error`. Nothing here prints or
 * exits. Start an options struct from its `_defaults` function, or from zeros where it has none. */
#ifndef MOE_SCHED_H
#define MOE_SCHED_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h> /* programs may rely on this one */

#ifdef __cplusplus
extern "C" {
#endif

struct moe_conversation;
struct moe_engine;
struct moe_generation;
struct moe_grammar;
struct moe_model;
struct moe_parser;
struct moe_sampler;
struct moe_session;
struct moe_vocab;

/* ---- Errors and reports ---- */

struct moe_error {
    bool usage;         /* an option is at fault, not a file or the machine */
    char message[1024]; /* one line */
};

/* Where warnings and the progress of long work go. Both are called on the calling thread. */
struct moe_reporter {
    void (*warning)(const char *message, void *user);
    void (*progress)(const char *task, double fraction, void *user); /* ends with fraction 1 */
    void *user;
};

void moe_set_reporter(struct moe_reporter reporter);

/* While `interrupted` is true, long work stops early and fails. A signal handler or any thread may
 * set it; clear it only between calls, and while no generation is running. */
void moe_set_interrupted(bool interrupted);

/* ---- Models: a GGUF file bound to a graph ---- */

struct moe_model_options {
    const char *path;            /* NULL is the demo model */
    const char *graph;           /* a path or an installed name; NULL follows the architecture */
    const char *const *settings; /* NAME=VALUE overrides of graph parameters */
    size_t setting_count;
};

struct moe_model_info {
    const char *path, *graph, *architecture;
    int layers, vocabulary;
    int context; /* the length that the model was trained for */
    bool chat;   /* the model has a chat template */
    size_t tensors, parameters, file_bytes;
    char formats[256];        /* the weight formats in use, as a list in words */
    const char *const *files; /* `path`, and those of any later shards; then NULL */
};

struct moe_model *moe_model_open(const struct moe_model_options *options, struct moe_error *error);
void moe_model_close(struct moe_model *model);
const struct moe_model_info *moe_model_info(const struct moe_model *model);

enum moe_kv_type { MOE_KV_F16, MOE_KV_Q8_0 };

/* Sets the KV cache's formats, which default to f16. A latent cache follows `keys`. Call it while
 * the model has no engine or session. */
void moe_model_set_kv_types(struct moe_model *model, enum moe_kv_type keys,
                            enum moe_kv_type values);

/* ---- Engines: many sequences at once. A process has one engine or session open at a time. ---- */

#define MOE_AUTO (-1)

/* Both auto and CUDA put on the GPUs what fits there, and the rest on the CPU. Auto also accepts a
 * machine whose GPUs can take nothing. */
enum moe_device { MOE_DEVICE_AUTO, MOE_DEVICE_CPU, MOE_DEVICE_CUDA };

/* How rows reach their experts. Auto follows the graph, and is otherwise by the device. */
enum moe_routing {
    MOE_ROUTING_AUTO,
    MOE_ROUTING_DEVICE, /* kernels read the sorted tokens where they were made */
    MOE_ROUTING_HOST,   /* the host reads them, and submits tasks for the experts in use */
    MOE_ROUTING_DENSE,  /* every expert runs on every row, and the unchosen count for nothing */
};

/* The rates, per second, that the choice between the CPU and a GPU assumes. A 0 is measured or
 * guessed. */
struct moe_speeds {
    double cpu_bytes, cpu_multiply_adds; /* of all workers together */
    double gpu_bytes, gpu_multiply_adds;
    double bus_bytes;
};

/* For engines and sessions alike. Start from moe_session_defaults. */
struct moe_session_options {
    int context;        /* positions in the KV cache; auto is the model's */
    int batch_size;     /* rows in a prefill chunk; auto follows the graph */
    int pipeline_depth; /* chunks in flight; 0 waits after every layer; auto follows the graph */
    int workers;        /* on the CPU; auto is STARPU_NCPU, or as many cores as can be of use */
    const char *policy; /* a StarPU scheduler; NULL is STARPU_SCHED, or else lws or offload */
    bool overlap;       /* false runs the stages of a batch one after another */
    bool fuse;          /* several stages may be one task: a CUDA graph, or a chain in decode */
    bool all_logits;    /* makes room for the logits of every position, not just the last */
    enum moe_routing prefill_routing, decode_routing;
    /* Computed pages stay in the pool until their room is needed, for prompts that begin alike. A
     * session always has this. */
    bool prefix_cache;
    /* A folder in which the prefix cache also keeps its pages, for later processes; or NULL. It
     * turns `prefix_cache` on. Closing waits for the pages that are still to be written. */
    const char *cache_dir;
    size_t cache_size; /* the most bytes in that folder */
    /* Running replies take their steps between the stages of a prompt's chunk. If false, decode
     * rows ride in the prefill batches, oldest first, and fill at most half of one. */
    bool layered_prefill;

    enum moe_device device;
    size_t host_memory;    /* the most bytes to count on; 0 for all that is available */
    size_t gpu_memory;     /* the most bytes to take on each GPU; 0 for all that is free */
    int gpu_layers;        /* the most layers on GPUs, the output being the last; or auto */
    int cpu_expert_layers; /* the first layers whose routed experts stay on the CPU */
    bool expert_cache;     /* false keeps each layer's experts whole, on a GPU or on the CPU */
    bool whole_layers;     /* may stand beside an expert cache, if `speeds` predict faster decode */
    struct moe_speeds speeds;
};

struct moe_session_options moe_session_defaults(void);

/* A sequence takes its positions from the pool in pages of this size. */
enum { MOE_PAGE_SIZE = 64 };

/* `options->context` is a pool that all sequences share. One sequence may fill it; but if several
 * may run at once, none grows past the model's own context. Nothing is checked or allocated before
 * moe_engine_start. The model, and what the options point to, must outlast the engine. */
struct moe_engine *moe_engine_new(struct moe_model *model,
                                  const struct moe_session_options *options,
                                  struct moe_error *error);

/* Sets the most sequences that run at once; the default is 1. Further generations wait in order.
 * Like the next setter, it only warns once the engine has started. */
void moe_engine_set_parallel(struct moe_engine *engine, int sequences);

/* Where a reply's drafts come from: guesses at its next tokens, which one step checks together.
 * Drafts change no token and no logit. Auto takes both sources, as far as the model has them; it is
 * off on a GPU and where memory is short. */
enum moe_speculation {
    MOE_SPECULATE_AUTO,
    MOE_SPECULATE_OFF,
    MOE_SPECULATE_NGRAM, /* earlier text of the sequence */
    MOE_SPECULATE_MTP,   /* the model's multi-token-prediction head */
};

enum { MOE_LONGEST_DRAFT = 15 };

/* Both default to auto. A `draft_length` of MOE_AUTO follows the measured acceptance and cost, down
 * to no draft at all. */
void moe_engine_set_speculation(struct moe_engine *engine, enum moe_speculation speculation,
                                int draft_length);

/* Starts the engine's own thread, which sleeps when idle. From now on, any thread may use the
 * engine. After a failure the engine can only be closed. */
bool moe_engine_start(struct moe_engine *engine, struct moe_error *error);

/* Fails once a file of the model has been written to. The weights are read in place, so from then
 * on every generation fails, and the engine can only be closed. */
bool moe_engine_check(const struct moe_engine *engine, struct moe_error *error);

/* Cancels any generations that have not ended. They can still be read, and must still be closed. No
 * other thread may be submitting. */
void moe_engine_close(struct moe_engine *engine);

/* ---- Generations: one prompt and its reply ---- */

/* The engine must have started. Copies the prompt. By default the reply is greedy, and ends at a
 * stop token or the context's end. The setters below only warn once it has been submitted. */
struct moe_generation *moe_generation_new(struct moe_engine *engine, const int32_t *prompt,
                                          size_t count, struct moe_error *error);

/* With 0 `tokens`, just the prompt runs. */
void moe_generation_set_max_tokens(struct moe_generation *generation, size_t tokens);
void moe_generation_set_ignore_eos(struct moe_generation *generation, bool ignores);

/* The sampler must last until the generation ends, and have no other use meanwhile. */
void moe_generation_set_sampler(struct moe_generation *generation, struct moe_sampler *sampler);

/* Says that the prompt was encoded from `conversation`, which must last, unchanged, until the
 * generation ends. Stop strings then apply to the answer, and not to reasoning or tool calls. NULL,
 * the default, makes the reply plain text. */
void moe_generation_set_conversation(struct moe_generation *generation,
                                     const struct moe_conversation *conversation);

/* After `tokens` of reasoning, the model's own markup for its end is written into the reply, and
 * the answer follows. A budget needs a conversation. SIZE_MAX, the default, is no limit. */
void moe_generation_set_reasoning_budget(struct moe_generation *generation, size_t tokens);

/* If `reuses` is false, the whole prompt is computed, whatever the prefix cache holds. What is
 * computed still goes into the cache. */
void moe_generation_set_cache_reuse(struct moe_generation *generation, bool reuses);

/* Generations share the prefix cache only if they were given the same salts, in the same order. A
 * salt is any bytes, and only its SHA-256 is kept. */
bool moe_generation_add_cache_salt(struct moe_generation *generation, const void *salt,
                                   size_t length, struct moe_error *error);

enum { MOE_MAX_LOGPROBS = 20 };

/* Adds to each token's event its log-probability, and those of the `top` likeliest tokens. */
void moe_generation_set_logprobs(struct moe_generation *generation, int top);

/* Receives the logits that follow token `index`. Returning false fails the generation or request,
 * with any message that the function has put in `error`. */
typedef bool moe_logits_fn(const float *logits, size_t index, void *user, struct moe_error *error);

/* Calls `on_logits` for each position from `first` on, in order, with the position as `index`.
 * `first` must be in the prompt. `on_logits` runs on the engine's thread: it should be quick, and
 * of the engine's functions may call only moe_generation_cancel. */
void moe_generation_set_on_logits(struct moe_generation *generation, size_t first,
                                  moe_logits_fn *on_logits, void *user);

/* Submits generations of one engine, so that they arrive together. If any is refused, none is
 * submitted. */
bool moe_submit(struct moe_generation *const *generations, size_t count, struct moe_error *error);

/* Any thread may cancel. This does not wait, so a few more tokens may come before the end. */
void moe_generation_cancel(struct moe_generation *generation);

/* Cancels a generation that has not ended, and waits for its end. */
void moe_generation_close(struct moe_generation *generation);

/* ---- Events ---- */

enum moe_event_kind {
    MOE_EVENT_PROGRESS, /* through the prompt; only the latest is kept */
    MOE_EVENT_TOKEN,
    MOE_EVENT_END,
};

enum moe_finish {
    MOE_UNFINISHED,
    MOE_FINISH_STOP,    /* at a stop token, which gets no event */
    MOE_FINISH_LENGTH,  /* at the limit of moe_generation_set_max_tokens */
    MOE_FINISH_CONTEXT, /* the prompt and the reply are as long as the context */
    MOE_FINISH_CANCELLED,
    MOE_FINISH_FAILED,
    MOE_FINISH_STOP_STRING, /* the last token completed one */
};

/* The natural logarithm of a token's probability, from the model's own logits: no bias, penalty,
 * filter or temperature changes it. */
struct moe_logprob {
    int32_t token;
    double logprob;
};

struct moe_event {
    enum moe_event_kind kind;
    double seconds;  /* from the submission to the event */
    double fraction; /* for progress; the last is 1 */
    int32_t token;
    /* For the end: */
    enum moe_finish finish;
    const struct moe_error *error; /* NULL unless the generation failed */
    size_t cached_tokens;          /* of the prompt, that came from the prefix cache */
    double prompt_seconds;         /* until the prompt was done; 0 if it never was */
    size_t drafted, accepted;      /* the tokens of all drafts, and those that were right */
    /* If asked for: for a token, and for the end at a stop token, which `token` names: */
    double logprob;
    const struct moe_logprob *top; /* best first */
    int top_count;
};

/* Waits for the next event, which lasts until the next call. Events are kept until they are read,
 * so a slow reader holds up no one. The end comes last, and again at every later call. Returns NULL
 * if no event comes within `seconds`, which may be INFINITY. One thread at a time may read a
 * generation. */
const struct moe_event *moe_next_event(struct moe_generation *generation, double seconds);

/* Waits for the end, and returns that event. Earlier events can still be read. */
const struct moe_event *moe_await_end(struct moe_generation *generation);

/* ---- Sampling. Set a sampler up before its first use. ---- */

/* The filters apply in this order, before the temperature. */
struct moe_sampling {
    int top_k;          /* 0 keeps all */
    double top_p;       /* 1 keeps all */
    double min_p;       /* 0 keeps all */
    double temperature; /* 0 is greedy; ties go to the lowest id */
    uint64_t seed;
};

/* Penalties lower the logits of recent tokens, after any bias and before the filters. */
struct moe_penalties {
    double repeat;    /* divides a positive logit, and multiplies a negative one; 1 is none */
    double presence;  /* is taken off once */
    double frequency; /* is taken off for each time */
    int window;       /* how many of the last tokens count, the prompt's too; -1 is all */
};

struct moe_sampling moe_sampling_defaults(void);
struct moe_penalties moe_penalties_defaults(void);

/* Replaces the fields for which the model's file has a default of its own. */
void moe_model_sampling(const struct moe_model *model, struct moe_sampling *sampling,
                        struct moe_penalties *penalties);

struct moe_sampler *moe_sampler_open(const struct moe_sampling *sampling, int vocabulary,
                                     struct moe_error *error);
void moe_sampler_close(struct moe_sampler *sampler);
bool moe_sampler_set_penalties(struct moe_sampler *sampler, const struct moe_penalties *penalties,
                               struct moe_error *error);

/* Sets penalties in OpenAI's sense, which come after the others: a token that the reply holds n > 0
 * times loses presence + n * frequency. The reply is all that the sampler has given since it was
 * opened, or since it was last submitted with a generation. */
bool moe_sampler_set_reply_penalties(struct moe_sampler *sampler, double presence, double frequency,
                                     struct moe_error *error);

/* A `bias` of -INFINITY bans the token. */
bool moe_sampler_add_bias(struct moe_sampler *sampler, int32_t token, double bias,
                          struct moe_error *error);

/* A generation with this sampler ends at the token that completes `text`, which is copied. In the
 * reply to a conversation, only the answer is searched: see moe_generation_set_conversation. */
bool moe_sampler_add_stop(struct moe_sampler *sampler, const char *text, size_t length,
                          struct moe_error *error);

/* If the conversation's `tool_choice` is "none", bans the tokens that would open a call.
 * `conversation` may be NULL. The model must outlast the sampler. */
bool moe_sampler_bar_calls(struct moe_sampler *sampler, const struct moe_model *model,
                           const struct moe_conversation *conversation, struct moe_error *error);

/* Both choose a token from a session's logits. Penalties need the second, whose `history` is the
 * sequence so far; its tokens must be in the vocabulary. */
int32_t moe_sample(struct moe_sampler *sampler, const float *logits);
int32_t moe_sample_after(struct moe_sampler *sampler, const float *logits, const int32_t *history,
                         size_t count);

/* From a row of logits, fills `out` with `token` and then the `top` likeliest, best first. */
void moe_logprobs(const float *logits, int vocabulary, int32_t token, int top,
                  struct moe_logprob *out);

/* ---- Text ---- */

/* A growing list of token ids. The list starts as zeros, and the caller frees `ids`. */
struct moe_tokens {
    int32_t *ids;
    size_t count, capacity;
};

bool moe_tokens_add(struct moe_tokens *tokens, int32_t id, struct moe_error *error);

/* A stretch of text. Only in `markup` does the spelling of a special token stand for the token. */
struct moe_span {
    const char *text;
    size_t length;
    bool markup;
};

/* The first call reads the vocabulary and prepares any chat template, which settles the stop
 * tokens. A starting engine does the same. A program that has token ids needs no vocabulary. */
const struct moe_vocab *moe_model_vocab(struct moe_model *model, struct moe_error *error);

/* The tokens that begin and end a text, or -1. `*required` gets whether every text begins so. */
int32_t moe_vocab_bos(const struct moe_vocab *vocab, bool *required);
int32_t moe_vocab_eos(const struct moe_vocab *vocab);

/* Whether a token ends a reply. False until moe_model_vocab, or an engine's start. */
bool moe_model_stops_at(const struct moe_model *model, int32_t token);

/* Appends the tokens of the joined spans. An empty list first gets BOS, if the model wants BOS and
 * the text does not begin with it. */
bool moe_encode(const struct moe_vocab *vocab, const struct moe_span *spans, size_t count,
                struct moe_tokens *tokens, struct moe_error *error);

/* The bytes of a token, which may be part of a character. `markup` marks a special token. */
struct moe_span moe_decode(const struct moe_vocab *vocab, int32_t token);

/* ---- Conversations and their prompts. doc/chat.md describes them. ---- */

enum moe_role { MOE_ROLE_SYSTEM, MOE_ROLE_USER, MOE_ROLE_ASSISTANT };

struct moe_message {
    enum moe_role role;
    const char *text;
    size_t length;
};

/* `json` is OpenAI's list of messages, or an object with `messages` and any `tools`, `tool_choice`,
 * `chat_template_kwargs` and `continue_final_message`. NULL starts with no messages. */
struct moe_conversation *moe_conversation_new(const char *json, size_t length,
                                              struct moe_error *error);
void moe_conversation_close(struct moe_conversation *conversation);

/* `json` is an object of variables for the template. They override `chat_template_kwargs`. */
bool moe_conversation_set_variables(struct moe_conversation *conversation, const char *json,
                                    struct moe_error *error);

/* Copies the message, and the assistant's `reasoning` before it, which may be NULL. */
bool moe_conversation_add(struct moe_conversation *conversation, struct moe_message message,
                          const char *reasoning, struct moe_error *error);

/* A length counts messages. Rewinding forgets added ones past `length`, but none of the JSON's. */
size_t moe_conversation_length(const struct moe_conversation *conversation);
void moe_conversation_rewind(struct moe_conversation *conversation, size_t length);

/* Replaces the file's chat template by a copy of the Jinja `source`. `name` is for messages. Call
 * it before moe_model_vocab, and before an engine starts. */
bool moe_model_set_template(struct moe_model *model, const char *name, const char *source,
                            size_t length, struct moe_error *error);

/* Appends the conversation as the model's chat template writes it, up to where the assistant's
 * reply goes on. No text of a message or a tool becomes a control token. Fails for a model with no
 * template, other than the demo. Once the vocabulary has been read, any thread may call it. */
bool moe_encode_conversation(struct moe_model *model, const struct moe_conversation *conversation,
                             struct moe_tokens *tokens, struct moe_error *error);

/* ---- Grammars: replies of a given form. doc/chat.md lists what a schema may use. ---- */

/* Long work calls `is_cancelled`, unless that is NULL, about every millisecond, and fails if it
 * returns true. */
struct moe_cancellation {
    bool (*is_cancelled)(void *user);
    void *user;
};

struct moe_constraint {
    const char *schema; /* the JSON Schema of the answer; NULL leaves the answer free */
    size_t schema_length;
    bool requires_call; /* the reply is calls of tools, with arguments that fit their schemas */
    const char *tool;   /* or the reply is one call of this tool */
    struct moe_cancellation cancellation; /* of the compile */
};

/* Compiles the grammar of the reply to `prompt`, which was encoded from `conversation`; with NULL
 * for both, a reply is plain text. Reasoning is free. Any call of a tool that is `strict` is held
 * to its schema. Fails for a malformed schema. Some keywords are enforced only by the parser. Once
 * the vocabulary has been read, any thread may call it. */
struct moe_grammar *moe_grammar_new(struct moe_model *model,
                                    const struct moe_conversation *conversation,
                                    const struct moe_tokens *prompt,
                                    const struct moe_constraint *constraint,
                                    struct moe_error *error);
void moe_grammar_close(struct moe_grammar *grammar);

/* From now on the sampler follows the grammar from its start, and gives -1 where no token fits. The
 * sampler keeps what it needs, so the grammar may serve others, or be closed. */
bool moe_sampler_set_grammar(struct moe_sampler *sampler, const struct moe_grammar *grammar,
                             struct moe_error *error);

/* ---- Parsing a reply: its reasoning, its answer and its tool calls ---- */

/* Makes a parser of the reply to `prompt`, which was encoded from `conversation`; with NULL for
 * both, a reply is plain text. A stop string of `sampler`, which may be NULL, ends the text if it
 * is in the answer. The model, the conversation and the sampler must outlast the parser. */
struct moe_parser *moe_parser_new(const struct moe_model *model,
                                  const struct moe_conversation *conversation,
                                  const struct moe_tokens *prompt,
                                  const struct moe_sampler *sampler, struct moe_error *error);
void moe_parser_close(struct moe_parser *parser);

/* Takes the next token, as moe_decode gives it. Text that may be the start of a tag or of a stop
 * string is held back until that is known, or until the reply is finished. */
bool moe_parser_feed(struct moe_parser *parser, struct moe_span token, struct moe_error *error);

/* `cut` says that a limit or a cancellation ended the reply, so that a call at the end of
 * unfinished reasoning is not taken as meant. If the sampler had a grammar when the parser was
 * made, this and moe_parser_feed fail at a finished value that does not fit its schema. */
bool moe_parser_finish(struct moe_parser *parser, bool cut, struct moe_error *error);

enum moe_item_kind { MOE_ITEM_ANSWER, MOE_ITEM_REASONING, MOE_ITEM_CALL };

/* Some more text, or one whole call. */
struct moe_item {
    enum moe_item_kind kind;
    const char *text; /* whole UTF-8 characters; for a call, its arguments as a JSON object */
    size_t length;
    const char *name, *id; /* of a call */
};

/* The next item of what has been fed, or NULL. The item lasts until the parser's next call. */
const struct moe_item *moe_parser_next(struct moe_parser *parser);

/* Sets `*index` to that of the next token with a byte in the answer's items so far, counting all
 * tokens that have been fed. Each comes once, in order. Returns false if there is none yet. */
bool moe_parser_next_answer_token(struct moe_parser *parser, size_t *index);

/* The stop string that ended the text; `text` is NULL if none did. */
struct moe_span moe_parser_stop_string(const struct moe_parser *parser);

/* ---- Sessions: one sequence, for a sampling loop of your own ---- */

struct moe_session *moe_session_open(const struct moe_model *model,
                                     const struct moe_session_options *options,
                                     struct moe_error *error);
void moe_session_close(struct moe_session *session);

struct moe_request {
    const int32_t *tokens;
    size_t count;
    size_t logit_count;       /* how many of the last tokens get logits; over 1 needs all_logits */
    moe_logits_fn *on_logits; /* called in order, on the calling thread; may be NULL */
    void *user;
    /* If not NULL, gets the likeliest token to follow, the lowest id for a tie; this needs a
     * `logit_count`. With no `on_logits`, the logits then never leave a GPU. */
    int32_t *best;
};

/* Appends tokens to the sequence. After a failure the sequence is as it was before. */
bool moe_evaluate(struct moe_session *session, const struct moe_request *request,
                  struct moe_error *error);

/* Forgets all but the first `length` tokens. With recurrent layers, or with a sliding window and by
 * more than the batch size, the next request first evaluates some earlier tokens again, from a
 * checkpoint; that request may be empty. */
void moe_rewind(struct moe_session *session, size_t length);

/* ---- Downloads from Hugging Face. doc/models.md describes the cache and its variables. ---- */

/* Brings the cache up to date with a model, and returns the path of its file, or of its first
 * shard; the caller frees the path. `name` is OWNER/REPOSITORY, with any :TAG such as :Q4_K_M, and
 * any @REVISION. `file` is a path in the repository to take in place of the tag's model, or NULL.
 */
char *moe_pull(const char *name, const char *file, struct moe_error *error);

/* As moe_pull, but a model that the cache has is not updated. */
char *moe_pull_if_missing(const char *name, const char *file, struct moe_error *error);

#ifdef __cplusplus
}
#endif

#endif
