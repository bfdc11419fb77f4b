#include "text/grammar/xgrammar.h"

#include <atomic>
#include <chrono>
#include <mutex>
#include <stdexcept>
#include <xgrammar/xgrammar.h>

extern "C" {
#include "base/error.h"
#include "base/utf8.h"
}

namespace
{

constexpr int compiler_threads = 1;
constexpr bool uses_cache = true;
constexpr int64_t cache_bytes = 96 << 20; /* a third holds masks that grammars have in common */

/* Masks are made as replies reach their states. Most states of a large schema are never reached. */
constexpr bool compiles_lazily = true;

/* Bytes of XGrammar's tables. They grow by doubling, so the memory taken can be twice as much. When
 * all grammars together are past their limit, only large ones fail. */
constexpr size_t most_bytes_of_one = 96 << 20, most_bytes_of_all = 512 << 20, large_bytes = 8 << 20;

std::atomic<size_t> bytes_of_all;

/* Thrown once the error is set. XGrammar catches nothing that is no std::exception. */
struct Stopped {
};

/* The size of one table, which counts for its grammar and for all grammars. */
class Footprint
{
  public:
    explicit Footprint(std::atomic<size_t> &bytes_of_grammar) : of_grammar(bytes_of_grammar)
    {
    }
    Footprint(const Footprint &) = delete;
    Footprint &operator=(const Footprint &) = delete;
    ~Footprint()
    {
        of_grammar -= bytes;
        bytes_of_all -= bytes;
    }

    bool grow_to(size_t size, moe_error *error)
    {
        if (size <= bytes)
            return true;
        size_t one = of_grammar += size - bytes, all = bytes_of_all += size - bytes;
        bytes = size;
        if (one > most_bytes_of_one)
            return moe_fail_usage(error,
                                  "the schema needs over %zu MiB for its replies; simplify its "
                                  "patterns, or ask for fewer or shorter replies",
                                  most_bytes_of_one >> 20);
        return all <= most_bytes_of_all || one <= large_bytes || moe_fail(error, "out of memory");
    }

  private:
    std::atomic<size_t> &of_grammar;
    size_t bytes = 0;
};

/* What this thread is doing in XGrammar. */
struct Work {
    moe_budget *budget;
    Footprint *footprint;
    moe_error *error;
};

thread_local Work work;
thread_local std::string first_warning;

/* `budget` and `footprint` are NULL for work that no schema can make long. */
template <typename Make> auto guarded(Work started, Make make) -> decltype(make())
{
    work = started;
    try {
        return make();
    } catch (const Stopped &) {
    } catch (const std::bad_alloc &) {
        moe_error_set(work.error, false, "out of memory");
    } catch (const std::exception &failure) {
        moe_error_set(work.error, true, "the schema cannot be enforced: %s", failure.what());
    }
    return nullptr;
}

void stop_unless(bool ok)
{
    if (!ok)
        throw Stopped{};
}

/* A grammar, for as long as it or any of its matchers is open. */
struct Shared {
    xgrammar::CompiledGrammar compiled{xgrammar::NullObj{}};
    std::string beginning; /* that the prompt has already written */
    std::atomic<size_t> bytes{0};
    Footprint footprint{bytes};
    /* One matcher runs at a time. Side by side, each would compile the same states. */
    std::timed_mutex mutex;
};

/* XGrammar takes overlong forms and surrogates for characters. Each would be shown as several
 * U+FFFD, and a string could then pass its longest length. The first two bytes show them. */
bool begins_false_character(const std::string &text)
{
    return !text.empty() && static_cast<uint8_t>(text[0]) >= 0xc0 &&
           moe_utf8_length(text.data(), text.size()) < 0;
}

bool has_false_character(const std::string &text)
{
    for (size_t at = 0; at < text.size(); at++)
        if (begins_false_character(text.substr(at, 2)))
            return true;
    return false;
}

} // namespace

namespace xgrammar
{

/* A patch in tools/patches has XGrammar call this in its loops, so that the budget can bound,
 * cancel or pause the work. */
void Checkpoint(size_t bytes)
{
    const Work &own = work;
    stop_unless(!own.budget || (own.footprint->grow_to(bytes, own.error) &&
                                moe_budget_check(own.budget, own.error)));
}

/* XGrammar is built to call these two in place of printing. */
[[noreturn]] void LogFatalImpl(const std::string & /*file*/, int /*line*/,
                               const std::string &message)
{
    throw std::runtime_error(message);
}

void LogMessageImpl(const std::string & /*file*/, int /*line*/, int /*level*/,
                    const std::string &message)
{
    if (first_warning.empty())
        first_warning = message;
}

} // namespace xgrammar

struct moe_grammar_compiler {
    xgrammar::GrammarCompiler compiler;
};

struct moe_grammar {
    std::shared_ptr<Shared> shared;
    std::unique_ptr<json_t, void (*)(json_t *)> checks;
};

struct moe_matcher {
    std::shared_ptr<Shared> grammar;
    Footprint footprint{grammar->bytes};
    xgrammar::TokenizerInfo tokens = grammar->compiled.GetTokenizerInfo();
    std::optional<xgrammar::GrammarMatcher> matcher{}; /* from the first mask on */
    std::vector<uint32_t> allowed{};
};

moe_grammar_compiler *moe_grammar_compiler_new(const moe_grammar_vocab *vocab, moe_error *error)
{
    return guarded({nullptr, nullptr, error}, [vocab] {
        std::vector<std::string> spellings(vocab->count);
        for (int token = 0; token < vocab->count; token++) {
            const std::string text(vocab->spellings[token].text, vocab->spellings[token].length);
            spellings[token] = has_false_character(text) ? "" : text;
        }
        const std::vector<int32_t> stops(vocab->stops->ids,
                                         vocab->stops->ids + vocab->stops->count);
        const xgrammar::TokenizerInfo tokens(spellings, xgrammar::VocabType::RAW, vocab->count,
                                             stops);
        return new moe_grammar_compiler{
            {tokens, compiler_threads, uses_cache, cache_bytes, compiles_lazily}};
    });
}

void moe_grammar_compiler_close(moe_grammar_compiler *compiler)
{
    delete compiler;
}

/* A warning says what XGrammar cannot do, and after a semicolon what it does instead. */
moe_grammar *moe_grammar_compile(moe_grammar_compiler *compiler, const char *tag, json_t *checks,
                                 moe_budget *budget, moe_error *error)
{
    return guarded({budget, nullptr, error}, [compiler, tag, checks] {
        const auto shared = std::make_shared<Shared>();
        work.footprint = &shared->footprint;
        first_warning.clear();
        shared->compiled = compiler->compiler.CompileStructuralTag(tag);
        if (!first_warning.empty())
            throw std::runtime_error(first_warning.substr(0, first_warning.find(';')));
        return new moe_grammar{shared, {json_incref(checks), json_decref}};
    });
}

static xgrammar::GrammarMatcher begin_matching(const Shared &grammar)
{
    xgrammar::GrammarMatcher matcher(grammar.compiled);
    stop_unless(grammar.beginning.empty() || matcher.AcceptString(grammar.beginning) ||
                moe_fail_usage(work.error, "the message to be continued does not fit the schema"));
    return matcher;
}

bool moe_grammar_begin_after(moe_grammar *grammar, moe_span text, moe_budget *budget,
                             moe_error *error)
{
    Shared &shared = *grammar->shared;
    return guarded({budget, &shared.footprint, error}, [&] {
               shared.beginning.assign(text.text, text.length);
               begin_matching(shared);
               return grammar;
           }) != nullptr;
}

json_t *moe_grammar_checks(const moe_grammar *grammar)
{
    return grammar->checks.get();
}

void moe_grammar_close(moe_grammar *grammar)
{
    delete grammar;
}

moe_matcher *moe_matcher_new(const moe_grammar *grammar, int vocabulary, moe_error *error)
{
    return guarded({nullptr, nullptr, error}, [=] {
        stop_unless(
            grammar->shared->compiled.GetTokenizerInfo().GetVocabSize() == vocabulary ||
            moe_fail_usage(error, "the grammar is for another vocabulary than the sampler"));
        return new moe_matcher{grammar->shared};
    });
}

void moe_matcher_close(moe_matcher *matcher)
{
    delete matcher;
}

static void keep_true_characters(moe_matcher *matcher, char last_byte)
{
    const std::vector<std::string> &spellings = matcher->tokens.GetDecodedVocab();
    for (size_t token = 0; token < spellings.size(); token++)
        if (begins_false_character({last_byte, spellings[token][0]}))
            matcher->allowed[token / 32] &= ~(1U << token % 32);
}

static void fill_mask(moe_matcher *matcher, int32_t last_token)
{
    int64_t words = xgrammar::GetBitmaskSize(matcher->tokens.GetVocabSize());
    matcher->allowed.resize(words);
    DLTensor mask{
        matcher->allowed.data(), {kDLCPU, 0}, 1, xgrammar::GetBitmaskDLType(), &words, nullptr, 0};
    matcher->matcher->FillNextTokenBitmask(&mask);
    const std::string last = last_token < 0 ? "" : matcher->tokens.GetDecodedVocab().at(last_token);
    if (!last.empty() && moe_utf8_length(&last.back(), 1) == 0)
        keep_true_characters(matcher, last.back());
}

static std::unique_lock<std::timed_mutex> lock_grammar(Shared &grammar)
{
    const std::chrono::milliseconds moment(10);
    std::unique_lock lock(grammar.mutex, std::defer_lock);
    while (!lock.try_lock_until(std::chrono::system_clock::now() + moment))
        stop_unless(moe_budget_is_wanted(work.budget, work.error));
    return lock;
}

const uint32_t *moe_matcher_advance(moe_matcher *matcher, int32_t token, moe_budget *budget,
                                    moe_error *error)
{
    return guarded({budget, &matcher->footprint, error}, [=] {
        Shared &grammar = *matcher->grammar;
        const auto lock = lock_grammar(grammar);
        if (token < 0)
            matcher->matcher = begin_matching(grammar);
        else
            stop_unless(
                (matcher->matcher->AcceptToken(token) && !matcher->matcher->IsTerminated()) ||
                moe_fail_usage(error, "the reply has reached the end of its grammar"));
        fill_mask(matcher, token);
        /* Measuring walks the grammar. Only a slow mask can have added much to it. */
        if (budget->quanta > 1)
            stop_unless(grammar.footprint.grow_to(grammar.compiled.MemorySizeBytes(), error));
        return matcher->allowed.data();
    });
}
