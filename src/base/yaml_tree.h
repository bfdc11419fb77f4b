/* A YAML file as a tree that remembers positions. Aliases and merge keys are resolved, keys are
 * unique, and every scalar stays text until a reader asks for a number. */
#pragma once

#include "base/arena.h"

enum moe_yaml_type { MOE_YAML_SCALAR, MOE_YAML_LIST, MOE_YAML_MAP, MOE_YAML_ANY /* in a field */ };

struct moe_yaml_item {
    const struct moe_yaml *key; /* a scalar; NULL in a list */
    const struct moe_yaml *value;
    struct moe_yaml_item *next;
};

struct moe_yaml {
    enum moe_yaml_type type;
    const char *file;
    int line, column;
    const char *text; /* NULL unless it is a scalar */
    struct moe_yaml_item *items;
    int count;
    size_t weight; /* nodes, with aliases expanded */
};

#define moe_yaml_each(item, node)                                                                  \
    for (const struct moe_yaml_item *(item) = (node) ? (node)->items : NULL; (item);               \
         (item) = (item)->next)

const struct moe_yaml *moe_yaml_load(const char *path, struct moe_arena *arena,
                                     struct moe_error *error);

/* Both are false. moe_fail_at sets an error at a node; moe_yaml_blame adds a node's position. */
#define moe_fail_at(error, node, ...)                                                              \
    (moe_error_set(error, false, __VA_ARGS__), moe_yaml_blame(error, node))
#define moe_yaml_blame(error, node)                                                                \
    moe_fail_in(error, "%s:%d:%d", (node)->file, (node)->line, (node)->column)

/* A warning that begins with a node's position. */
#define moe_warn_at(node, format, ...)                                                             \
    moe_warn("%s:%d:%d: " format, (node)->file, (node)->line, (node)->column, ##__VA_ARGS__)

/* ---- Reading a tree. `what` names the node in messages. ---- */

/* NULL if `map` is NULL or lacks the key. */
const struct moe_yaml *moe_yaml_get(const struct moe_yaml *map, const char *key);

/* Passes for NULL. */
bool moe_yaml_expect(const struct moe_yaml *node, enum moe_yaml_type type, const char *what,
                     struct moe_error *error);

/* As moe_yaml_expect, for each value of a list or a map. */
bool moe_yaml_expect_each(const struct moe_yaml *node, enum moe_yaml_type type, const char *what,
                          struct moe_error *error);

/* A key of a map, and where its value goes. */
struct moe_yaml_field {
    const char *key;
    const struct moe_yaml **value;
    enum moe_yaml_type type;
    bool required;
};

/* Checks that a map has only these keys, and stores their values. Passes for NULL. */
bool moe_yaml_fields(const struct moe_yaml *map, const char *what,
                     const struct moe_yaml_field *fields, int count, struct moe_error *error);

/* Item `index` of a list, or NULL past its end. Any other node counts as a list of itself. */
const struct moe_yaml *moe_yaml_nth(const struct moe_yaml *node, int index);

/* Whether a node is this text, or is a list that holds it. False for NULL. */
bool moe_yaml_holds(const struct moe_yaml *node, struct moe_span text);

/* The value of a finite number in any locale, or NaN. */
double moe_parse_number(const char *text);
