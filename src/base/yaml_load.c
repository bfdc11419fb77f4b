/* libyaml's events to a tree, within limits that keep a hostile file quick to refuse. */
#include "base/yaml_tree.h"

#include <errno.h>
#include <string.h>
#include <yaml.h>

#include "base/arith.h"
#include "base/table.h"

enum { MAX_BYTES = 1 << 20, MAX_DEPTH = 32, MAX_NODES = 100000, MAX_ANCHORS = 1024 };
enum { BYTES_A_NODE = 128 }; /* a long scalar counts as several, or its aliases would be free */

struct loader {
    yaml_parser_t parser;
    yaml_event_t event;
    const char *path, *source;
    struct moe_arena *arena;
    struct moe_error *error;
    struct {
        const char *name;
        const struct moe_yaml *node;
    } anchors[MAX_ANCHORS];
    int anchor_count;
    size_t weight;
};

static struct moe_yaml node_at(const struct loader *loader, yaml_mark_t mark)
{
    return (struct moe_yaml){
        .file = loader->path, .line = (int)mark.line + 1, .column = (int)mark.column + 1};
}

static bool report_syntax(const struct loader *loader)
{
    const yaml_parser_t *parser = &loader->parser;
    struct moe_yaml at = node_at(loader, parser->problem_mark);
    if (parser->error == YAML_READER_ERROR) /* it gives only an offset */
        for (size_t i = 0; i < parser->problem_offset; i++) {
            at.line += loader->source[i] == '\n';
            at.column = loader->source[i] == '\n' ? 1 : at.column + 1;
        }
    if (parser->error == YAML_SCANNER_ERROR && *parser->buffer.pointer == '\t')
        return moe_fail_at(loader->error, &at, "a tab cannot indent YAML; use spaces");
    moe_error_set(loader->error, false, "%s", parser->problem ? parser->problem : "out of memory");
    if (parser->context)
        moe_error_append(loader->error, " %s that starts on line %zu", parser->context,
                         parser->context_mark.line + 1);
    return moe_yaml_blame(loader->error, &at);
}

static bool advance(struct loader *loader)
{
    yaml_event_delete(&loader->event);
    return yaml_parser_parse(&loader->parser, &loader->event) || report_syntax(loader);
}

static bool add_weight(struct loader *loader, size_t weight, const struct moe_yaml *at)
{
    loader->weight += weight;
    return loader->weight <= MAX_NODES ||
           moe_fail_at(loader->error, at, "the file has over %d nodes once aliases are expanded",
                       MAX_NODES);
}

static bool append(struct loader *loader, struct moe_yaml *parent, struct moe_yaml_item ***tail,
                   struct moe_yaml_item item)
{
    **tail = moe_new(loader->arena, struct moe_yaml_item, 1, loader->error);
    if (!**tail)
        return false;
    ***tail = (struct moe_yaml_item){.key = item.key, .value = item.value};
    *tail = &(**tail)->next;
    parent->count++;
    return true;
}

static bool is_new_key(struct moe_table *seen, const struct moe_yaml *key)
{
    return moe_table_add(seen, key->text, strlen(key->text), key->line);
}

/* Refuses repeated keys, and replaces `<<` with those of its maps' keys that are not there yet. */
static bool resolve_keys(struct loader *loader, struct moe_yaml *map)
{
    const struct moe_yaml *merged = moe_yaml_get(map, "<<");
    struct moe_table seen;
    if (!moe_table_init(&seen, map->count + (merged ? merged->weight : 0), loader->arena,
                        loader->error))
        return false;
    struct moe_yaml_item **tail = &map->items;
    while (*tail) {
        const struct moe_yaml *key = (*tail)->key;
        if (strncmp(key->text, "\xc2\xa0", 2) == 0) /* as text from a web page has */
            return moe_fail_at(loader->error, key,
                               "a no-break space cannot indent YAML; use spaces");
        if (!is_new_key(&seen, key))
            return moe_fail_at(loader->error, key,
                               "duplicate key '%.100s'; the first is on line %d", key->text,
                               moe_table_find(&seen, key->text, strlen(key->text)));
        if (strcmp(key->text, "<<") == 0) {
            *tail = (*tail)->next;
            map->count--;
        } else {
            tail = &(*tail)->next;
        }
    }
    const struct moe_yaml_item only = {.value = merged}, *source = merged ? &only : NULL;
    if (merged && merged->type == MOE_YAML_LIST)
        source = merged->items;
    for (; source; source = source->next) {
        if (!moe_yaml_expect(source->value, MOE_YAML_MAP, "<<", loader->error))
            return false;
        moe_yaml_each (item, source->value)
            if (is_new_key(&seen, item->key) && !append(loader, map, &tail, *item))
                return false;
    }
    return true;
}

static const struct moe_yaml *read_node(struct loader *loader, int depth);

static bool read_items(struct loader *loader, struct moe_yaml *node, int depth)
{
    if (depth >= MAX_DEPTH)
        return moe_fail_at(loader->error, node, "nested more than %d deep", MAX_DEPTH);
    struct moe_yaml_item **tail = &node->items;
    while (advance(loader)) {
        if (loader->event.type == YAML_MAPPING_END_EVENT)
            return resolve_keys(loader, node);
        if (loader->event.type == YAML_SEQUENCE_END_EVENT)
            return true;
        struct moe_yaml_item item = {0};
        if (node->type == MOE_YAML_MAP) {
            item.key = read_node(loader, depth + 1);
            if (!item.key || !moe_yaml_expect(item.key, MOE_YAML_SCALAR, "a key", loader->error) ||
                !advance(loader))
                return false;
        }
        item.value = read_node(loader, depth + 1);
        if (!item.value || !append(loader, node, &tail, item))
            return false;
    }
    return false;
}

static bool read_scalar(struct loader *loader, struct moe_yaml *node)
{
    const char *text = (const char *)loader->event.data.scalar.value;
    size_t length = loader->event.data.scalar.length;
    if (memchr(text, '\0', length))
        return moe_fail_at(loader->error, node, "a value cannot hold a NUL character");
    node->text = moe_arena_text(loader->arena, text, length, loader->error);
    return node->text && add_weight(loader, length / BYTES_A_NODE, node);
}

static const struct moe_yaml *read_alias(struct loader *loader)
{
    struct moe_yaml at = node_at(loader, loader->event.start_mark);
    const char *name = (const char *)loader->event.data.alias.anchor;
    for (int i = loader->anchor_count - 1; i >= 0; i--) {
        const struct moe_yaml *node = loader->anchors[i].node;
        if (node->weight && strcmp(loader->anchors[i].name, name) == 0)
            return add_weight(loader, node->weight, &at) ? node : NULL;
    }
    (void)moe_fail_at(loader->error, &at, "no finished anchor is named '%.100s'", name);
    return NULL;
}

static bool add_anchor(struct loader *loader, const yaml_char_t *anchor,
                       const struct moe_yaml *node)
{
    if (!anchor)
        return true;
    if (loader->anchor_count == MAX_ANCHORS)
        return moe_fail_at(loader->error, node, "the file has over %d anchors", MAX_ANCHORS);
    const char *name = moe_arena_format(loader->arena, loader->error, "%s", (const char *)anchor);
    loader->anchors[loader->anchor_count].name = name;
    loader->anchors[loader->anchor_count++].node = node;
    return name != NULL;
}

/* Reads the node that the current event starts. A node's weight is 0 until it is finished. */
static const struct moe_yaml *read_node(struct loader *loader, int depth)
{
    const yaml_event_t *event = &loader->event;
    if (event->type == YAML_ALIAS_EVENT)
        return read_alias(loader);
    struct moe_yaml *node = moe_new(loader->arena, struct moe_yaml, 1, loader->error);
    if (!node)
        return NULL;
    *node = node_at(loader, event->start_mark);
    size_t before = loader->weight;
    bool ok = add_weight(loader, 1, node);
    if (event->type == YAML_SCALAR_EVENT) {
        ok = ok && add_anchor(loader, event->data.scalar.anchor, node) && read_scalar(loader, node);
    } else {
        node->type = event->type == YAML_MAPPING_START_EVENT ? MOE_YAML_MAP : MOE_YAML_LIST;
        const yaml_char_t *anchor = node->type == MOE_YAML_MAP ? event->data.mapping_start.anchor
                                                               : event->data.sequence_start.anchor;
        ok = ok && add_anchor(loader, anchor, node) && read_items(loader, node, depth);
    }
    node->weight = loader->weight - before;
    return ok ? node : NULL;
}

/* The file's one document. Empty ones, as a closing `---` makes, do not count. */
static const struct moe_yaml *read_stream(struct loader *loader)
{
    const struct moe_yaml *root = NULL;
    while (advance(loader)) {
        if (loader->event.type == YAML_STREAM_END_EVENT) {
            if (!root)
                moe_error_set(loader->error, false, "%s:1:1: the file is empty", loader->path);
            return root;
        }
        if (loader->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        const struct moe_yaml *node = advance(loader) ? read_node(loader, 0) : NULL;
        if (!node)
            return NULL;
        if (node->text && !*node->text)
            continue;
        if (root) {
            (void)moe_fail_at(loader->error, node, "a second document; a file holds only one");
            return NULL;
        }
        root = node;
    }
    return NULL;
}

static bool read_source(const char *path, char *source, size_t *size, struct moe_error *error)
{
    FILE *file = fopen(path, "rb");
    if (!file)
        return moe_fail(error, "%s: %s", path, strerror(errno));
    *size = fread(source, 1, MAX_BYTES + 1, file);
    bool ok = !ferror(file) || moe_fail(error, "%s: %s", path, strerror(errno));
    fclose(file);
    return ok && (*size <= MAX_BYTES ||
                  moe_fail(error, "%s: a YAML file may have at most %d bytes", path, MAX_BYTES));
}

/* libyaml reads UTF-8, and UTF-16 with a byte order mark. For UTF-32, or UTF-16 with no mark, it
 * would only complain of a control character. Both have zeros among their first four bytes. */
static bool check_encoding(const char *path, const char *source, size_t size,
                           struct moe_error *error)
{
    bool marked = (uint8_t)source[0] >= 0xfe;
    bool wide = size >= 4 && (marked ? !source[2] && !source[3] : !source[0] || !source[1]);
    return !wide ||
           moe_fail(error,
                    "%s:1:1: this seems to be UTF-32, or UTF-16 with no mark; save it as UTF-8",
                    path);
}

const struct moe_yaml *moe_yaml_load(const char *path, struct moe_arena *arena,
                                     struct moe_error *error)
{
    struct moe_arena passing = {0};
    struct loader *loader = moe_new(&passing, struct loader, 1, error);
    char *source = moe_new(&passing, char, MAX_BYTES + 1, error);
    const char *kept_path = moe_arena_format(arena, error, "%s", path);
    const struct moe_yaml *root = NULL;
    size_t size;
    if (loader && source && kept_path && read_source(path, source, &size, error) &&
        check_encoding(path, source, size, error)) {
        *loader =
            (struct loader){.path = kept_path, .source = source, .arena = arena, .error = error};
        if (yaml_parser_initialize(&loader->parser) || moe_fail(error, "out of memory")) {
            yaml_parser_set_input_string(&loader->parser, (const unsigned char *)source, size);
            root = read_stream(loader);
            yaml_event_delete(&loader->event);
            yaml_parser_delete(&loader->parser);
        }
    }
    moe_arena_free(&passing);
    return root;
}
