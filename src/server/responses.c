/* The results of OpenAI's /v1/responses. Each part of the one choice is an item of the output. */
#include "server/responses.h"

#include "server/openai.h"

static bool is_custom(const struct server_job *job, const struct server_part *part)
{
    return json_object_get(job->request->custom, json_string_value(part->name)) != NULL;
}

/* What a call gives its tool: the arguments, or for a custom tool the one string among them. If the
 * model wrote no such string, the tool gets all that it wrote, and can tell it so. */
static json_t *input_of(const struct server_job *job, const struct server_part *call)
{
    json_t *text = server_part_text(call);
    if (!text || !is_custom(job, call))
        return text;
    json_t *arguments = server_load(json_string_value(text), json_string_length(text), 0, NULL),
           *input = json_object_size(arguments) == 1
                        ? json_object_iter_value(json_object_iter(arguments))
                        : json_object_get(arguments, "input");
    input = json_incref(json_is_string(input) ? input : text);
    json_decref(arguments);
    json_decref(text);
    return input;
}

static const char *input_key(const struct server_job *job, const struct server_part *call)
{
    return is_custom(job, call) ? "input" : "arguments";
}

static json_t *item_id(const struct server_job *job, const struct server_part *part)
{
    static const char *const prefixes[] = {
        [MOE_ITEM_ANSWER] = "msg", [MOE_ITEM_REASONING] = "rs", [MOE_ITEM_CALL] = "fc"};
    return json_sprintf("%s_%s_%td", is_custom(job, part) ? "ctc" : prefixes[part->kind], job->id,
                        part - job->choices->parts);
}

static json_t *content_of(const struct server_part *part)
{
    if (part->kind == MOE_ITEM_REASONING)
        return json_pack("{ss so}", "type", "reasoning_text", "text", server_part_text(part));
    return json_pack("{ss so s[] s[]}", "type", "output_text", "text", server_part_text(part),
                     "annotations", "logprobs");
}

static json_t *item_of(const struct server_job *job, const struct server_part *part)
{
    const char *status = part->whole ? "completed" : "in_progress";
    if (part->kind == MOE_ITEM_CALL) {
        json_t *names = json_object_get(job->request->namespaces, json_string_value(part->name));
        return json_pack("{so ss ss sO sO sO* so}", "id", item_id(job, part), "type",
                         is_custom(job, part) ? "custom_tool_call" : "function_call", "status",
                         status, "call_id", part->id, "name",
                         names ? json_array_get(names, 1) : part->name, "namespace",
                         json_array_get(names, 0), input_key(job, part), input_of(job, part));
    }
    json_t *content = part->whole ? json_pack("[o]", content_of(part)) : json_array();
    if (part->kind == MOE_ITEM_REASONING)
        return json_pack("{so ss ss s[] so}", "id", item_id(job, part), "type", "reasoning",
                         "status", status, "summary", "content", content);
    return json_pack("{so ss ss ss so}", "id", item_id(job, part), "type", "message", "status",
                     status, "role", "assistant", "content", content);
}

static json_t *usage_of(const struct server_job *job)
{
    struct server_usage usage = server_job_usage(job);
    return json_pack("{si s{si si} si s{si} si}", "input_tokens", usage.prompt,
                     "input_tokens_details", "cached_tokens", usage.cached, "cache_write_tokens", 0,
                     "output_tokens", usage.generated, "output_tokens_details", "reasoning_tokens",
                     usage.reasoning, "total_tokens", usage.prompt + usage.generated);
}

/* Those that the model was offered, under the names that it knows. */
static json_t *tools_of(const struct server_request *request)
{
    json_t *tools = json_array();
    for (size_t i = 0; i < json_array_size(request->tools); i++) {
        json_t *tool = json_copy(json_object_get(json_array_get(request->tools, i), "function"));
        bool custom =
            json_object_get(request->custom, json_string_value(json_object_get(tool, "name")));
        json_object_set_new(tool, "type", json_string(custom ? "custom" : "function"));
        if (custom)
            json_object_del(tool, "parameters");
        tools = server_with(tools, tool);
    }
    return tools;
}

static json_t *tool_choice_of(const struct server_request *request)
{
    const char *type = json_object_get(request->custom, request->tool) ? "custom" : "function";
    return request->tool ? json_pack("{ss ss}", "type", type, "name", request->tool)
                         : json_string(server_tool_use_name(request->tool_use));
}

static bool was_cut(const struct server_job *job)
{
    return job->choices->finish == SERVER_MAX_TOKENS || job->choices->finish == SERVER_FULL_CONTEXT;
}

static json_t *response_of(const struct server_job *job, const struct server_failure *failure)
{
    const struct server_request *request = job->request;
    const struct server_choice *choice = job->choices;
    const char *status = was_cut(job) ? "incomplete" : choice->finish ? "completed" : "in_progress";
    json_t *output = json_array();
    for (int i = 0; i < choice->part_count; i++)
        output = server_with(output, item_of(job, &choice->parts[i]));
    json_t *error =
        failure ? json_pack("{ss ss}", "code",
                            failure->status < SERVER_FAULT ? "invalid_prompt" : "server_error",
                            "message", failure->message)
                : NULL;
    json_t *details = was_cut(job) ? json_pack("{ss}", "reason", "max_output_tokens") : NULL;
    return json_pack("{ss+ ss sI so ss so? so? so so? so so sb sb sf sf}", "id", "resp_", job->id,
                     "object", "response", "created_at", (json_int_t)job->created, "model",
                     json_copy(job->service->name), "status", failure ? "failed" : status, "error",
                     error, "incomplete_details", details, "output", output, "usage",
                     choice->finish ? usage_of(job) : NULL, "tools", tools_of(request),
                     "tool_choice", tool_choice_of(request), "parallel_tool_calls",
                     request->parallel_calls, "store", false, "temperature",
                     request->sampling.temperature, "top_p", request->sampling.top_p);
}

static void store(const struct server_job *job, const struct server_part *part)
{
    json_t *item = job->request->store ? item_of(job, part) : NULL;
    if (item)
        server_items_put(&job->service->items, job->request->owner, item);
    json_decref(item);
}

static json_t *result(const struct server_job *job)
{
    for (int i = 0; i < job->choices->part_count; i++)
        store(job, &job->choices->parts[i]);
    return response_of(job, NULL);
}

/* ---- The stream ---- */

/* Takes over the event's other members. */
static void send_event(struct server_stream *stream, const char *subject, const char *verb,
                       json_t *members)
{
    json_t *event = json_pack("{ss++ si}", "type", "response.", subject, verb, "sequence_number",
                              stream->events);
    stream->failed |= json_object_update_new(event, members) != 0;
    server_send(stream, event);
}

static void send_response(struct server_stream *stream, const char *status, json_t *response)
{
    send_event(stream, "", status, json_pack("{so}", "response", response));
}

static void send_item(struct server_stream *stream, const struct server_choice *choice,
                      const char *verb)
{
    send_event(stream, "output_item", verb,
               json_pack("{si so}", "output_index", choice->part_count - 1, "item",
                         item_of(choice->job, server_last_part(choice))));
}

/* An event within the last item, with one more member. */
static void send_within(struct server_stream *stream, const struct server_choice *choice,
                        const char *subject, const char *verb, const char *key, json_t *value)
{
    const struct server_part *part = server_last_part(choice);
    send_event(stream, subject, verb,
               json_pack("{so si so* so so*}", "item_id", item_id(choice->job, part),
                         "output_index", choice->part_count - 1, "content_index",
                         part->kind == MOE_ITEM_CALL ? NULL : json_integer(0), key, value,
                         "logprobs", part->kind == MOE_ITEM_ANSWER ? json_array() : NULL));
}

static const char *subject_of(const struct server_job *job, const struct server_part *part)
{
    static const char *const subjects[] = {[MOE_ITEM_ANSWER] = "output_text",
                                           [MOE_ITEM_REASONING] = "reasoning_text",
                                           [MOE_ITEM_CALL] = "function_call_arguments"};
    return is_custom(job, part) ? "custom_tool_call_input" : subjects[part->kind];
}

static void tell(struct server_stream *stream, struct server_choice *choice, enum server_news news)
{
    const struct server_job *job = choice->job;
    const struct server_part *part = server_last_part(choice);
    if (!part)
        return;
    const char *subject = subject_of(job, part);
    bool is_call = part->kind == MOE_ITEM_CALL;
    if (news == SERVER_PART_BEGINS) {
        send_item(stream, choice, ".added");
        if (!is_call)
            send_within(stream, choice, "content_part", ".added", "part", content_of(part));
    } else if (news == SERVER_TEXT) {
        send_within(stream, choice, subject, ".delta", "delta",
                    is_call ? input_of(job, part) : json_incref(server_last_text(part)));
    } else if (news == SERVER_PART_ENDS) {
        store(job, part);
        if (is_call) {
            send_within(stream, choice, subject, ".done", input_key(job, part),
                        input_of(job, part));
        } else {
            send_within(stream, choice, subject, ".done", "text", server_part_text(part));
            send_within(stream, choice, "content_part", ".done", "part", content_of(part));
        }
        send_item(stream, choice, ".done");
    }
}

/* A ping is a real event here, since a comment line would not reset every client's timer. */
static void ping(struct server_stream *stream, const struct server_job *job)
{
    send_response(stream, "in_progress", response_of(job, NULL));
}

static void begin(struct server_stream *stream, const struct server_job *job)
{
    send_response(stream, "created", response_of(job, NULL));
    ping(stream, job);
}

static void end(struct server_stream *stream, const struct server_job *job,
                const struct server_failure *failure)
{
    const char *status = was_cut(job) ? "incomplete" : "completed";
    send_response(stream, failure ? "failed" : status, response_of(job, failure));
}

const struct server_protocol server_responses = {.read = responses_read,
                                                 .result = result,
                                                 .error = openai_error,
                                                 .begin = begin,
                                                 .news = tell,
                                                 .ping = ping,
                                                 .end = end};
