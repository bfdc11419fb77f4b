#include "server/writer.h"

#include <stdlib.h>
#include <string.h>

#include "server/json.h"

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
    for (size_t i = 0; i < json_array_size(value); i++)
        if (holds_lazy(json_array_get(value, i), levels - 1))
            return true;
    json_object_foreach (value, key, member)
        if (holds_lazy(member, levels - 1))
            return true;
    return is_lazy(value);
}

/* Takes over the value. Integers come by the million, and Jansson allocates to write each. */
static void write_whole(struct server_writer *writer, json_t *value, FILE *out)
{
    char *text = json_is_integer(value) ? NULL : server_dump(value);
    if (text)
        fputs(text, out);
    else if (json_is_integer(value))
        fprintf(out, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else
        writer->failed = true;
    free(text);
    json_decref(value);
}

static json_t *item_of_array(struct server_lazy_list *list)
{
    return json_incref(json_array_get(list->source, list->next));
}

static void begin_value(struct server_writer *writer, FILE *out)
{
    json_t *value = writer->next;
    writer->next = NULL;
    if (!holds_lazy(value, SERVER_WRITER_DEPTH - writer->depth)) {
        write_whole(writer, value, out);
        return;
    }
    struct server_writer_level *level = &writer->levels[writer->depth++];
    *level = (struct server_writer_level){
        .value = value,
        .member = json_object_iter(value),
        .items = {.make = item_of_array, .source = value, .end = json_array_size(value)}};
    if (is_lazy(value))
        memcpy(&level->items, json_string_value(value) + 1, sizeof level->items);
    fputc(json_is_object(value) ? '{' : '[', out);
}

/* Finds the innermost list's or object's next value, or else ends it. */
static void continue_level(struct server_writer *writer, FILE *out)
{
    struct server_writer_level *level = &writer->levels[writer->depth - 1];
    if (!level->member && level->items.next >= level->items.end) {
        fputc(json_is_object(level->value) ? '}' : ']', out);
        json_decref(level->value);
        writer->depth--;
        return;
    }
    if (level->has_any)
        fputc(',', out);
    level->has_any = true;
    if (level->member) {
        write_whole(writer, json_string(json_object_iter_key(level->member)), out);
        fputc(':', out);
        writer->next = json_incref(json_object_iter_value(level->member));
        level->member = json_object_iter_next(level->value, level->member);
    } else {
        writer->failed = !(writer->next = level->items.make(&level->items));
        level->items.next++;
    }
}

void server_writer_open(struct server_writer *writer, json_t *value)
{
    *writer = (struct server_writer){.next = value, .failed = !value};
}

static bool has_more(const struct server_writer *writer)
{
    return !writer->failed && (writer->next || writer->depth > 0);
}

bool server_writer_step(struct server_writer *writer, FILE *out)
{
    if (!has_more(writer))
        return false;
    if (writer->next)
        begin_value(writer, out);
    else
        continue_level(writer, out);
    return has_more(writer);
}

void server_writer_close(struct server_writer *writer)
{
    json_decref(writer->next);
    writer->next = NULL;
    while (writer->depth > 0)
        json_decref(writer->levels[--writer->depth].value);
}

bool server_write_json(json_t *value, FILE *out)
{
    struct server_writer writer;
    server_writer_open(&writer, value);
    while (server_writer_step(&writer, out))
        continue;
    server_writer_close(&writer);
    return !writer.failed;
}
