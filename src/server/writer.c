#include "server/writer.h"

/* A lazy list is held as a string of this byte, which no UTF-8 has, and then of its struct. */
static const char lazy_mark = '\xff';

json_t *server_lazy(struct server_lazy_list list)
{
    char bytes[1 + sizeof list] = {lazy_mark};
    memcpy(bytes + 1, &list, sizeof list);
    return json_stringn_nocheck(bytes, sizeof bytes);
}

static bool is_lazy(const json_t *value)
{
    return json_string_length(value) == 1 + sizeof(struct server_lazy_list) &&
           *json_string_value(value) == lazy_mark;
}

static bool holds_lazy(json_t *value, int levels)
{
    const char *key;
    json_t *member;
    if (levels == 0)
        return false;
    moe_json_each (item, value)
        if (holds_lazy(item, levels - 1))
            return true;
    json_object_foreach (value, key, member)
        if (holds_lazy(member, levels - 1))
            return true;
    return is_lazy(value);
}

/* Takes over the value. Integers come by the million, and Jansson allocates to write each. */
static void write_whole(json_t *value, struct moe_bytes *out)
{
    if (json_is_integer(value))
        moe_put(out, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else
        moe_json_write(out, value);
    json_decref(value);
}

static json_t *item_of_array(struct server_lazy_list *list)
{
    return json_incref(json_array_get(list->source, list->next));
}

static void begin_value(struct server_writer *writer, struct moe_bytes *out)
{
    json_t *value = writer->next;
    writer->next = NULL;
    if (!holds_lazy(value, SERVER_WRITER_DEPTH - writer->depth)) {
        write_whole(value, out);
        return;
    }
    struct server_writer_level *level = &writer->levels[writer->depth++];
    *level = (struct server_writer_level){
        .value = value,
        .member = json_object_iter(value),
        .items = {.make = item_of_array, .source = value, .end = json_array_size(value)}};
    if (is_lazy(value))
        memcpy(&level->items, json_string_value(value) + 1, sizeof level->items);
    moe_bytes_add(out, moe_span_of(json_is_object(value) ? "{" : "["));
}

/* Finds the innermost list's or object's next value, or else ends it. */
static void continue_level(struct server_writer *writer, struct moe_bytes *out)
{
    struct server_writer_level *level = &writer->levels[writer->depth - 1];
    if (!level->member && level->items.next >= level->items.end) {
        moe_bytes_add(out, moe_span_of(json_is_object(level->value) ? "}" : "]"));
        json_decref(level->value);
        writer->depth--;
        return;
    }
    if (level->has_any)
        moe_bytes_add(out, moe_span_of(","));
    level->has_any = true;
    if (level->member) {
        write_whole(json_string(json_object_iter_key(level->member)), out);
        moe_bytes_add(out, moe_span_of(":"));
        writer->next = json_incref(json_object_iter_value(level->member));
        level->member = json_object_iter_next(level->value, level->member);
    } else {
        writer->next = level->items.make(&level->items);
        out->failed |= !writer->next;
        level->items.next++;
    }
}

bool server_writer_step(struct server_writer *writer, struct moe_bytes *out)
{
    if (writer->next)
        begin_value(writer, out);
    else if (writer->depth > 0)
        continue_level(writer, out);
    else
        out->failed = true;
    return !out->failed && (writer->next || writer->depth > 0);
}

void server_writer_close(struct server_writer *writer)
{
    json_decref(writer->next);
    writer->next = NULL;
    while (writer->depth > 0)
        json_decref(writer->levels[--writer->depth].value);
}
