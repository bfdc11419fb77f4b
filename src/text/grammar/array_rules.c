#include "base/arith.h"
#include "text/grammar/values.h"

/* A set of at most this many possible items has a rule for each subset. */
enum { MOST_SET_ITEMS = 8 };

/* New clauses, for the item at `index`. */
static json_t *item_clauses(struct moe_values *values, const json_t *clauses, size_t index)
{
    json_t *own = json_array();
    moe_json_each (clause, clauses) {
        const json_t *item = json_array_get(json_object_get(clause, "prefixItems"), index);
        moe_clauses_add(values, own, item ? item : json_object_get(clause, "items"));
    }
    return own;
}

/* Adds the alternative that goes on with one more item, after `count` of them. */
static void put_item(struct moe_bytes *body, size_t count, int item, int rest)
{
    if (item && rest)
        moe_put_or_text(body, "%s r%d ws r%d", count ? " \",\" ws" : "", item, rest);
}

static void put_end(struct moe_bytes *body, size_t count, double least)
{
    if ((double)count >= least)
        moe_put_or_text(body, " \"]\"");
}

/* set_rule and list_rule return the rule for what follows the opening bracket. */
static int set_rule(struct moe_values *values, const json_t *listed, double least, double most)
{
    int count = (int)json_array_size(listed), items[MOST_SET_ITEMS], rests[1 << MOST_SET_ITEMS];
    for (int i = 0; i < count; i++)
        items[i] = moe_literal_rule(values, json_array_get(listed, i), MOE_AS_VALUE);
    int rule = 0;
    for (unsigned taken = 1U << count; taken-- > 0;) {
        struct moe_bytes body = {0};
        int written = __builtin_popcount(taken);
        for (int i = 0; i < count && written < most; i++)
            if (!(taken >> i & 1))
                put_item(&body, written, items[i], rests[taken | 1U << i]);
        put_end(&body, written, least);
        rule = rests[taken] = moe_ebnf_rule(&values->ebnf, &body);
    }
    return rule;
}

/* The first `prefix` items have rules of their own. */
static int list_rule(struct moe_values *values, const json_t *clauses, size_t prefix, double least,
                     double most)
{
    struct moe_bytes body = {0};
    double count = (double)prefix;
    int item = count < most
                   ? moe_value_rule(values, item_clauses(values, clauses, prefix), MOE_AS_VALUE)
                   : 0;
    if (item) {
        moe_put(&body, " (\",\" ws r%d ws)", item);
        moe_put_counts(&body, fmax(least - count, 0), most - count);
        moe_put(&body, " \"]\"");
    } else {
        put_end(&body, prefix, least);
    }
    int rest = moe_ebnf_rule(&values->ebnf, &body);
    while (prefix-- > 0) {
        put_item(&body, prefix,
                 moe_value_rule(values, item_clauses(values, clauses, prefix), MOE_AS_VALUE), rest);
        put_end(&body, prefix, least);
        rest = moe_ebnf_rule(&values->ebnf, &body);
    }
    return rest;
}

int moe_array_rule(struct moe_values *values, const json_t *clauses)
{
    double least = moe_clauses_least(clauses, "minItems"),
           most = moe_clauses_most(clauses, "maxItems"), prefix = 0;
    bool unique = false;
    moe_json_each (clause, clauses) {
        prefix = fmax(prefix, (double)json_array_size(json_object_get(clause, "prefixItems")));
        unique |= json_is_true(json_object_get(clause, "uniqueItems"));
        if (json_object_get(clause, "contains"))
            least = fmax(least, moe_schema_number(clause, "minContains", 1));
    }
    if (least > most)
        return 0;
    json_t *items = unique && prefix == 0 ? item_clauses(values, clauses, 0) : NULL,
           *listed = moe_clauses_listed(values, items);
    int rest = listed && json_array_size(listed) <= MOST_SET_ITEMS
                   ? set_rule(values, listed, least, most)
                   : list_rule(values, clauses, (size_t)fmin(fmax(prefix, 1), most), least, most);
    json_decref(listed);
    json_decref(items);
    struct moe_bytes body = {0};
    if (rest)
        moe_put(&body, " \"[\" ws r%d", rest);
    return moe_ebnf_rule(&values->ebnf, &body);
}
