#include "text/grammar/xgrammar.h"

#include <stdexcept>
#include <xgrammar/xgrammar.h>

extern "C" {
#include "base/error.h"
}

namespace
{

constexpr int compiler_threads = 1;
constexpr int64_t cache_bytes = 256 << 20;

thread_local std::string first_warning;

template <typename Make> auto guarded(moe_error *error, Make make) -> decltype(make())
{
    try {
        return make();
    } catch (const std::bad_alloc &) {
        moe_error_set(error, false, "out of memory");
    } catch (const std::exception &failure) {
        moe_error_set(error, true, "the schema cannot be enforced: %s", failure.what());
    }
    return nullptr;
}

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

/* XGrammar is built to call these two in place of printing. */
namespace xgrammar
{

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
    xgrammar::CompiledGrammar compiled;
};

struct moe_matcher {
    xgrammar::GrammarMatcher matcher;
    xgrammar::TokenizerInfo tokens;
    std::vector<uint32_t> allowed;
    char last_byte = 0;
};

moe_grammar_compiler *moe_grammar_compiler_new(const moe_grammar_vocab *vocab, moe_error *error)
{
    return guarded(error, [vocab] {
        std::vector<std::string> spellings(vocab->count);
        for (int token = 0; token < vocab->count; token++) {
            const std::string text(vocab->spellings[token].text, vocab->spellings[token].length);
            spellings[token] = has_false_character(text) ? "" : text;
        }
        const std::vector<int32_t> stops(vocab->stops->ids,
                                         vocab->stops->ids + vocab->stops->count);
        const xgrammar::TokenizerInfo tokens(spellings, xgrammar::VocabType::RAW, vocab->count,
                                             stops);
        return new moe_grammar_compiler{{tokens, compiler_threads, true, cache_bytes}};
    });
}

void moe_grammar_compiler_close(moe_grammar_compiler *compiler)
{
    delete compiler;
}

/* A warning says what XGrammar cannot do, and after a semicolon what it does instead. A grammar
 * that came from the cache would not warn again. */
moe_grammar *moe_grammar_compile(moe_grammar_compiler *compiler, const char *tag, moe_error *error)
{
    return guarded(error, [compiler, tag] {
        first_warning.clear();
        const xgrammar::CompiledGrammar compiled = compiler->compiler.CompileStructuralTag(tag);
        if (!first_warning.empty()) {
            compiler->compiler.ClearCache();
            throw std::runtime_error(first_warning.substr(0, first_warning.find(';')));
        }
        return new moe_grammar{compiled};
    });
}

void moe_grammar_close(moe_grammar *grammar)
{
    delete grammar;
}

moe_matcher *moe_matcher_new(const moe_grammar *grammar, moe_error *error)
{
    return guarded(error, [grammar] {
        const xgrammar::TokenizerInfo tokens = grammar->compiled.GetTokenizerInfo();
        return new moe_matcher{
            xgrammar::GrammarMatcher(grammar->compiled), tokens,
            std::vector<uint32_t>(xgrammar::GetBitmaskSize(tokens.GetVocabSize()))};
    });
}

void moe_matcher_close(moe_matcher *matcher)
{
    delete matcher;
}

int moe_matcher_vocabulary(const moe_matcher *matcher)
{
    return matcher->tokens.GetVocabSize();
}

static void keep_true_characters(moe_matcher *matcher)
{
    const std::vector<std::string> &spellings = matcher->tokens.GetDecodedVocab();
    for (size_t token = 0; token < spellings.size(); token++)
        if (begins_false_character({matcher->last_byte, spellings[token][0]}))
            matcher->allowed[token / 32] &= ~(1U << token % 32);
}

const uint32_t *moe_matcher_allowed(moe_matcher *matcher)
{
    moe_error unused;
    return guarded(&unused, [matcher] {
        auto words = static_cast<int64_t>(matcher->allowed.size());
        DLTensor mask{matcher->allowed.data(),
                      {kDLCPU, 0},
                      1,
                      xgrammar::GetBitmaskDLType(),
                      &words,
                      nullptr,
                      0};
        matcher->matcher.FillNextTokenBitmask(&mask);
        if (moe_utf8_length(&matcher->last_byte, 1) == 0)
            keep_true_characters(matcher);
        return matcher->allowed.data();
    });
}

bool moe_matcher_accept(moe_matcher *matcher, int32_t token)
{
    moe_error unused;
    return guarded(&unused, [matcher, token] {
               const std::string &spelling = matcher->tokens.GetDecodedVocab().at(token);
               matcher->last_byte = spelling.empty() ? '\0' : spelling.back();
               return matcher->matcher.AcceptToken(token) ? matcher : nullptr;
           }) != nullptr;
}
