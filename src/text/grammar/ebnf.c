#include "text/grammar/ebnf.h"

#include <math.h>
#include <stdlib.h>

void moe_put_or_rule(struct moe_bytes *body, int rule)
{
    if (rule)
        moe_put_or_text(body, " r%d", rule);
}

void moe_put_rule(struct moe_bytes *body, int rule)
{
    moe_put(body, " r%d", rule);
}

void moe_put_literal(struct moe_bytes *body, struct moe_span text)
{
    moe_put(body, " \"");
    for (size_t i = 0; i < text.length; i++)
        if ((uint8_t)text.text[i] < ' ' || text.text[i] == '"' || text.text[i] == '\\')
            moe_put(body, "\\u%04x", text.text[i]);
        else
            moe_bytes_add(body, moe_span_at(text.text + i, 1));
    moe_put(body, "\"");
}

void moe_put_counts(struct moe_bytes *body, double least, double most)
{
    const double beyond_any_reply = 1e8;
    if (most < beyond_any_reply)
        moe_put(body, "{%.0f,%.0f}", least, most);
    else if (least > 0)
        moe_put(body, "{%.0f,}", fmin(least, beyond_any_reply));
    else
        moe_put(body, "*");
}

void moe_ebnf_define(struct moe_ebnf *ebnf, int rule, struct moe_bytes *body)
{
    static const char nothing[] = " [^\\u0000-\\U0010ffff]";
    moe_put(&ebnf->text, "r%d ::=", rule);
    moe_bytes_add(&ebnf->text, body->length ? moe_bytes_span(body) : moe_span_of(nothing));
    moe_put(&ebnf->text, "\n");
    ebnf->text.failed |= body->failed;
    free(body->data);
    *body = (struct moe_bytes){0};
}

int moe_ebnf_recall(const struct moe_ebnf *ebnf, struct moe_span key)
{
    const json_t *rule = json_object_getn(ebnf->known, key.text, key.length);
    return rule ? (int)json_integer_value(rule) : -1;
}

int moe_ebnf_remember(struct moe_ebnf *ebnf, struct moe_span key, int rule)
{
    ebnf->text.failed |=
        json_object_setn_new_nocheck(ebnf->known, key.text, key.length, json_integer(rule)) != 0;
    return rule;
}

int moe_ebnf_rule(struct moe_ebnf *ebnf, struct moe_bytes *body)
{
    int rule = body->length ? moe_ebnf_recall(ebnf, moe_bytes_span(body)) : 0;
    if (rule < 0) {
        rule = moe_ebnf_remember(ebnf, moe_bytes_span(body), ++ebnf->rules);
        moe_ebnf_define(ebnf, rule, body);
    }
    ebnf->text.failed |= body->failed;
    free(body->data);
    *body = (struct moe_bytes){0};
    return rule;
}
