#include "text/chat/items.h"

#include "base/random.h"

static void forget(struct moe_items *items)
{
    while (items->queue.count > 0) {
        struct moe_item_texts *last = &items->queue.items[--items->queue.count];
        free(last->text.data);
        moe_tool_call_free(&last->call);
    }
    items->taken = 0;
}

/* To the last item, if that is of the kind and has not been taken. */
static void extend(struct moe_items *items, enum moe_item_kind kind, struct moe_span text)
{
    if (text.length == 0)
        return;
    size_t count = items->queue.count;
    if ((count == items->taken || items->queue.items[count - 1].kind != kind) &&
        !moe_append(&items->queue, (struct moe_item_texts){.kind = kind})) {
        items->failed = true;
        return;
    }
    struct moe_bytes *own = &items->queue.items[items->queue.count - 1].text;
    moe_bytes_add(own, text);
    items->failed |= own->failed;
}

void moe_items_add_answer(struct moe_items *items, struct moe_span text)
{
    text = moe_answer_add(&items->answer, text);
    extend(items, MOE_ITEM_ANSWER, text);
    moe_checks_add_answer(&items->checks, text);
    items->failed |= items->answer.failed;
}

void moe_items_end(struct moe_items *items)
{
    moe_items_add_answer(items, (struct moe_span){.text = "", .markup = true});
}

static void add(struct moe_items *items, enum moe_item_kind kind, struct moe_span text)
{
    if (kind == MOE_ITEM_ANSWER)
        moe_items_add_answer(items, text);
    else if (!items->answer.stop_search.found)
        extend(items, kind, text);
}

void moe_items_add_text(struct moe_items *items, enum moe_item_kind kind, struct moe_span text,
                        size_t source, bool holds_spaces)
{
    for (; items->trims && text.length > 0 && moe_is_space(*text.text); source++)
        text = moe_span_from(text, 1);
    items->trims &= text.length == 0;
    if (kind == MOE_ITEM_ANSWER)
        moe_answer_expect(&items->answer,
                          (struct moe_source_range){.start = source, .end = source + text.length},
                          items->spaces.length);
    size_t end = text.length;
    while (holds_spaces && end > 0 && moe_is_space(text.text[end - 1]))
        end--;
    if (end > 0 || !holds_spaces) {
        add(items, kind, moe_bytes_span(&items->spaces));
        add(items, kind, moe_span_at(text.text, end));
        moe_bytes_drop_first(&items->spaces, items->spaces.length);
    }
    moe_bytes_add(&items->spaces, moe_span_from(text, end));
    items->failed |= items->spaces.failed;
}

void moe_items_add_break(struct moe_items *items)
{
    moe_bytes_drop_first(&items->spaces, items->spaces.length);
    moe_answer_drop_expected(&items->answer);
    moe_items_end(items); /* no stop string spans a tag */
    items->trims = true;
}

/* Nine letters and digits, which is all that the strictest templates take back. */
static void draw_id(struct moe_items *items, struct moe_bytes *id)
{
    static const char symbols[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    for (int i = 0; i < 9; i++)
        moe_put(id, "%c", symbols[moe_random(&items->id_state) % (sizeof symbols - 1)]);
    items->failed |= id->failed;
}

void moe_items_add_calls(struct moe_items *items, struct moe_call_reader *reader)
{
    moe_items_add_break(items);
    for (size_t i = 0; i < reader->calls.count && !items->answer.stop_search.found; i++) {
        struct moe_tool_call *call = &reader->calls.items[i];
        if (!moe_checks_pass_call(&items->checks, call->name.data,
                                  moe_bytes_span(&call->arguments)))
            break;
        if (call->id.length == 0)
            draw_id(items, &call->id);
        if (moe_append(&items->queue,
                       (struct moe_item_texts){.kind = MOE_ITEM_CALL, .call = *call}))
            *call = (struct moe_tool_call){0};
        else
            items->failed = true;
    }
    moe_keep_calls(reader, 0);
}

const struct moe_item *moe_items_next(struct moe_items *items)
{
    if (items->taken == items->queue.count) {
        forget(items);
        return NULL;
    }
    const struct moe_item_texts *next = &items->queue.items[items->taken++];
    struct moe_span text =
        moe_bytes_span(next->kind == MOE_ITEM_CALL ? &next->call.arguments : &next->text);
    items->current = (struct moe_item){.kind = next->kind,
                                       .text = text.text,
                                       .length = text.length,
                                       .name = next->call.name.data,
                                       .id = next->call.id.data};
    return &items->current;
}

void moe_items_free(struct moe_items *items)
{
    forget(items);
    free(items->queue.items);
    free(items->spaces.data);
    moe_answer_free(&items->answer);
    moe_checks_free(&items->checks);
}
