#include "base/names.h"

#include <string.h>

#include "base/arith.h"

enum { COMPARED = 127 };

/* Levenshtein distance over the first COMPARED bytes, with one row of its table. */
static int edit_distance(const char *a, const char *b)
{
    int a_length = (int)strnlen(a, COMPARED), b_length = (int)strnlen(b, COMPARED);
    int row[COMPARED + 1] = {0};
    for (int j = 0; j <= b_length; j++)
        row[j] = j;
    for (int i = 0; i < a_length; i++) {
        int diagonal = row[0]++;
        for (int j = 0; j < b_length; j++) {
            int replaced = diagonal + (a[i] != b[j]);
            diagonal = row[j + 1];
            row[j + 1] = moe_min(replaced, moe_min(row[j], row[j + 1]) + 1);
        }
    }
    return row[b_length];
}

void moe_list_add(char *list, size_t size, const char *name)
{
    static const char more[] = ", ...";
    size_t used = strlen(list);
    if (strstr(list, more))
        return;
    if (used + 2 + strlen(name) + sizeof more > size)
        snprintf(list + used, size - used, "%s", more);
    else
        snprintf(list + used, size - used, "%s%s", used ? ", " : "", name);
}

void moe_hint_offer(struct moe_hint *hint, const char *name)
{
    int distance = edit_distance(hint->typed, name);
    if (hint->offered++ == 0 || distance < hint->distance) {
        hint->distance = distance;
        snprintf(hint->nearest, sizeof hint->nearest, "%s", name);
    }
    moe_list_add(hint->list, sizeof hint->list, name);
}

bool moe_hint_append(const struct moe_hint *hint, struct moe_error *error)
{
    int length = (int)strnlen(hint->typed, COMPARED);
    if (hint->offered && hint->distance <= moe_max(2, length / 3))
        moe_error_append(error, "; did you mean '%s'?", hint->nearest);
    else if (hint->offered)
        moe_error_append(error, "; the choices are %s", hint->list);
    return false;
}
