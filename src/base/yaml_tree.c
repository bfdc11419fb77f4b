#include "base/yaml_tree.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/names.h"
#include "base/plain_locale.h"
#include "base/span.h"

const struct moe_yaml *moe_yaml_get(const struct moe_yaml *map, const char *key)
{
    moe_yaml_each (item, map)
        if (item->key && strcmp(item->key->text, key) == 0)
            return item->value;
    return NULL;
}

const struct moe_yaml *moe_yaml_nth(const struct moe_yaml *node, int index)
{
    if (node && node->type != MOE_YAML_LIST)
        return index == 0 ? node : NULL;
    moe_yaml_each (item, node)
        if (index-- == 0)
            return item->value;
    return NULL;
}

bool moe_yaml_holds(const struct moe_yaml *node, struct moe_span text)
{
    moe_yaml_each (item, node)
        if (moe_yaml_holds(item->value, text))
            return true;
    return node && node->text && moe_span_equals(moe_span_of(node->text), text);
}

bool moe_yaml_expect(const struct moe_yaml *node, enum moe_yaml_type type, const char *what,
                     struct moe_error *error)
{
    static const char *const names[] = {"a single value", "a list", "a map"};
    return !node || type == MOE_YAML_ANY || node->type == type ||
           moe_fail_at(error, node, "%s must be %s, not %s", what, names[type],
                       node->text && !*node->text ? "empty" : names[node->type]);
}

bool moe_yaml_expect_each(const struct moe_yaml *node, enum moe_yaml_type type, const char *what,
                          struct moe_error *error)
{
    moe_yaml_each (item, node)
        if (!moe_yaml_expect(item->value, type, what, error))
            return false;
    return true;
}

bool moe_yaml_fields(const struct moe_yaml *map, const char *what,
                     const struct moe_yaml_field *fields, int count, struct moe_error *error)
{
    if (!moe_yaml_expect(map, MOE_YAML_MAP, what, error))
        return false;
    moe_yaml_each (item, map) {
        struct moe_hint hint = {.typed = item->key->text};
        for (int i = 0; i < count; i++)
            moe_hint_offer(&hint, fields[i].key);
        if (hint.distance) {
            (void)moe_fail_at(error, item->key, "unknown key '%.100s' in %s", hint.typed, what);
            return moe_hint_append(&hint, error);
        }
    }
    for (int i = 0; i < count; i++) {
        const struct moe_yaml *value = *fields[i].value = moe_yaml_get(map, fields[i].key);
        if (map && !value && fields[i].required)
            return moe_fail_at(error, map, "%s needs the key '%s'", what, fields[i].key);
        if (!moe_yaml_expect(value, fields[i].type, fields[i].key, error))
            return false;
    }
    return true;
}

double moe_parse_number(const char *text)
{
    locale_t own = moe_plain_begin();
    char *end;
    double number = strtod(text, &end);
    moe_plain_end(own);
    return end != text && !*end && isfinite(number) ? number : NAN;
}
