#include "server/items.h"

#include <stdlib.h>

enum {
    MOST_BYTES = 32 << 20,
    BYTES_BESIDE_A_TEXT = 256, /* for its key, and Jansson's own records */
    KEY_BYTES = 96,
};

static void make_key(char key[KEY_BYTES], int owner, const char *id)
{
    snprintf(key, KEY_BYTES, "%d %s", owner, id);
}

static size_t size_of(const json_t *text)
{
    return text ? json_string_length(text) + BYTES_BESIDE_A_TEXT : 0;
}

static void drop(struct server_items *items, const char *key)
{
    items->bytes -= size_of(json_object_get(items->texts, key));
    json_object_del(items->texts, key);
}

/* Takes over the text. */
static void put_last(struct server_items *items, const char *key, json_t *text)
{
    size_t size = size_of(text);
    drop(items, key);
    if (json_object_set_new(items->texts, key, text) == 0)
        items->bytes += size;
}

void server_items_put(struct server_items *items, int owner, const json_t *item)
{
    char key[KEY_BYTES];
    struct moe_bytes text = {0};
    moe_json_write(&text, item);
    make_key(key, owner, json_string_value(json_object_get(item, "id")));
    pthread_mutex_lock(&items->lock);
    items->texts = items->texts ? items->texts : json_object();
    put_last(items, key, json_string_nocheck(text.failed ? NULL : text.data));
    while (items->bytes > MOST_BYTES)
        drop(items, json_object_iter_key(json_object_iter(items->texts)));
    pthread_mutex_unlock(&items->lock);
    free(text.data);
}

json_t *server_items_get(struct server_items *items, int owner, const char *id, size_t *bytes)
{
    char key[KEY_BYTES];
    make_key(key, owner, id);
    pthread_mutex_lock(&items->lock);
    json_t *text = json_incref(json_object_get(items->texts, key));
    if (text)
        put_last(items, key, json_incref(text));
    pthread_mutex_unlock(&items->lock);
    json_t *item = text ? moe_json_parse(moe_json_span(text), 0, NULL) : NULL;
    *bytes += size_of(text);
    json_decref(text);
    return item;
}

void server_items_free(struct server_items *items)
{
    json_decref(items->texts);
}
