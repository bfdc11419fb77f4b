/* Compiles the grammar that holds a model's reply to a schema, or to tool calls. */
#include "text/grammar/reply_grammar.h"
#include "model/model.h"
#include "text/chat/parser.h"
#include "text/grammar/xgrammar.h"
#include "text/schema/schema.h"

static bool spell(const struct moe_model *model, int32_t token, struct moe_span *spelling,
                  struct moe_arena *arena, struct moe_error *error)
{
    struct moe_span text = moe_decode(model->vocab, token);
    if (text.markup && text.length > 0) {
        *spelling = moe_span_of(
            moe_arena_format(arena, error, MOE_CONTROL_MARK "%.*s", (int)text.length, text.text));
        return spelling->length > 0;
    }
    *spelling = memchr(text.text, *MOE_CONTROL_MARK, text.length) ? moe_span_of("") : text;
    return true;
}

static struct moe_grammar_compiler *make_compiler(const struct moe_model *model,
                                                  struct moe_error *error)
{
    int count = model->info.vocabulary;
    struct moe_arena arena = {0};
    struct moe_tokens stops = {0};
    struct moe_span *spellings = moe_new(&arena, struct moe_span, count, error);
    bool ok = spellings != NULL;
    for (int32_t token = 0; ok && token < count; token++)
        ok = spell(model, token, &spellings[token], &arena, error) &&
             (!moe_model_stops_at(model, token) || moe_tokens_add(&stops, token, error));
    if (ok && stops.count == 0)
        ok = moe_fail_usage(error, "%s has no token to end a constrained reply", model->info.path);
    struct moe_grammar_compiler *compiler =
        ok ? moe_grammar_compiler_new(&(struct moe_grammar_vocab){.spellings = spellings,
                                                                  .count = count,
                                                                  .stops = &stops},
                                      error)
           : NULL;
    free(stops.ids);
    moe_arena_free(&arena);
    return compiler;
}

static struct moe_grammar_compiler *compiler_of(struct moe_model *model, struct moe_error *error)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    if (!model->compiler)
        model->compiler = make_compiler(model, error);
    struct moe_grammar_compiler *compiler = model->compiler;
    pthread_mutex_unlock(&lock);
    return compiler;
}

/* `beginning` is the start of the answer, which the prompt holds. */
static struct moe_grammar *compile(struct moe_model *model, const struct moe_reply_shape *shape,
                                   struct moe_span beginning, struct moe_cancellation cancellation,
                                   struct moe_error *error)
{
    enum { MOST_SECONDS = 10 };
    struct moe_budget budget = {
        .work = "to compile", .seconds = MOST_SECONDS, .cancellation = cancellation};
    struct moe_grammar_compiler *compiler = compiler_of(model, error);
    json_t *checks = NULL;
    char *tag = compiler ? moe_reply_grammar(shape, &checks, &budget, error) : NULL;
    struct moe_grammar *grammar =
        tag ? moe_grammar_compile(compiler, tag, checks, &budget, error) : NULL;
    if (grammar && beginning.length > 0 &&
        !(moe_grammar_begin_after(grammar, beginning, &budget, error) &&
          (json_object_set_new(checks, "beginning", moe_json_string(beginning)) == 0 ||
           moe_fail(error, "out of memory")))) {
        moe_grammar_close(grammar);
        grammar = NULL;
    }
    json_decref(checks);
    free(tag);
    return grammar;
}

/* Every model has a syntax for reasoning, but only one whose template shows it may begin any.
 * A template switches reasoning off by closing it in the prompt. */
static void allow_reasoning(const struct moe_model *model,
                            const struct moe_conversation *conversation,
                            const struct moe_tokens *prompt, struct moe_reply_shape *shape)
{
    const struct moe_syntax *syntax = &model->syntax;
    const struct moe_yaml *close = syntax->reasoning_close;
    shape->in_answer = moe_continued_part(conversation, syntax) == MOE_CONTINUED_ANSWER;
    if (shape->in_answer)
        return;
    shape->in_reasoning = moe_begins_in_reasoning(model, conversation, prompt);
    shape->may_reason =
        syntax->thought || (close && moe_template_mentions(model->template, close->text) &&
                            !moe_prompt_ends_with(model, prompt, close));
}

struct moe_grammar *moe_grammar_of(struct moe_model *model,
                                   const struct moe_conversation *conversation,
                                   const struct moe_tokens *prompt, json_t *schema,
                                   const struct moe_constraint *constraint, struct moe_error *error)
{
    if (!moe_model_prepare_text(model, error))
        return NULL;
    bool converses = conversation && prompt;
    struct moe_reply_shape shape = {
        .syntax = converses ? &model->syntax : NULL,
        .vocab = model->vocab,
        .schema = schema,
        .tools = converses ? conversation->exact_tools : NULL,
        .requires_call = constraint->requires_call || constraint->tool,
        .tool = constraint->tool,
    };
    if (converses)
        allow_reasoning(model, conversation, prompt, &shape);
    bool continues_json = shape.in_answer && schema && !shape.requires_call;
    struct moe_span beginning =
        continues_json ? moe_continued_answer(conversation, shape.syntax) : moe_span_of("");
    return compile(model, &shape, beginning, constraint->cancellation, error);
}

struct moe_grammar *moe_grammar_new(struct moe_model *model,
                                    const struct moe_conversation *conversation,
                                    const struct moe_tokens *prompt,
                                    const struct moe_constraint *constraint,
                                    struct moe_error *error)
{
    json_error_t cause;
    struct moe_span text = {.text = constraint->schema, .length = constraint->schema_length};
    json_t *schema =
        text.text ? moe_json_parse(text, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &cause) : NULL;
    if (text.text && !schema) {
        moe_error_set(error, true, "the schema is not valid JSON: line %d, column %d: %s",
                      cause.line, cause.column, cause.text);
        return NULL;
    }
    struct moe_grammar *grammar =
        moe_grammar_of(model, conversation, prompt, schema, constraint, error);
    json_decref(schema);
    return grammar;
}
