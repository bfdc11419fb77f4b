#include "text/stops.h"

bool moe_stops_add(struct moe_stops *stops, struct moe_span string, struct moe_arena *arena,
                   struct moe_error *error)
{
    if (stops->count == MOE_MAX_STOPS)
        return moe_fail_usage(error, "there may be %d stop strings", MOE_MAX_STOPS);
    if (string.length == 0 || string.length > MOE_MAX_STOP_BYTES)
        return moe_fail_usage(error, "a stop string must have 1 to %d bytes, not %zu",
                              MOE_MAX_STOP_BYTES, string.length);
    if (!(string.text = moe_arena_text(arena, string.text, string.length, error)))
        return false;
    stops->strings[stops->count++] = string;
    return true;
}

/* The longest stop string that the text ends with, or NULL. */
static const struct moe_span *longest_ending(const struct moe_stops *stops, struct moe_span text)
{
    const struct moe_span *longest = NULL;
    for (const struct moe_span *it = stops->strings; it < stops->strings + stops->count; it++)
        if ((!longest || it->length > longest->length) && moe_span_ends(text, *it))
            longest = it;
    return longest;
}

static bool may_begin_one(const struct moe_stops *stops, struct moe_span text)
{
    for (int i = 0; i < stops->count; i++)
        if (moe_span_begins(stops->strings[i], text))
            return true;
    return false;
}

static size_t take_text(struct moe_stop_search *search, struct moe_span token)
{
    size_t end = search->text.length, cleared = 0;
    moe_bytes_add(&search->text, token);
    struct moe_span text = moe_bytes_span(&search->text);
    while (end++ < text.length)
        if ((search->found = longest_ending(search->stops,
                                            (struct moe_span){.text = text.text, .length = end})))
            return end - search->found->length;
    while (cleared < text.length && !may_begin_one(search->stops, moe_span_from(text, cleared)))
        cleared++;
    return cleared;
}

struct moe_span moe_stop_search_feed(struct moe_stop_search *search, struct moe_span token)
{
    if (search->found)
        return moe_span_of("");
    moe_bytes_drop_first(&search->text, search->cleared);
    const struct moe_span *ending = token.markup ? longest_ending(search->stops, token) : NULL;
    search->found = ending && ending->length == token.length ? ending : NULL;
    search->cleared = token.markup ? search->text.length : take_text(search, token);
    return (struct moe_span){.text = moe_bytes_span(&search->text).text, .length = search->cleared};
}
