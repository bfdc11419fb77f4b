/* The results of OpenAI's /v1/responses. Each passage of the one choice is an item of the output.
 */
#include "server/openai.h"

static bool is_custom(const struct server_job *job, const struct moe_passage *passage)
{
    return json_object_get(job->request->custom, json_string_value(passage->name)) != NULL;
}

/* What a call gives its tool: the arguments, or for a custom tool the one string among them. If the
 * model wrote no such string, the tool gets all that it wrote, and can tell it so. */
static json_t *input_of(const struct server_job *job, const struct moe_passage *call)
{
    json_t *text = server_passage_text(call);
    if (!text || !is_custom(job, call))
        return text;
    json_t *arguments = moe_json_parse(moe_json_span(text), 0, NULL),
           *input = json_object_size(arguments) == 1
                        ? json_object_iter_value(json_object_iter(arguments))
                        : json_object_get(arguments, "input");
    input = json_incref(json_is_string(input) ? input : text);
    json_decref(arguments);
    json_decref(text);
    return input;
}

static const char *input_key(const struct server_job *job, const struct moe_passage *call)
{
    return is_custom(job, call) ? "input" : "arguments";
}

static json_t *item_id(const struct server_job *job, const struct moe_passage *passage)
{
    static const char *const prefixes[] = {
        [MOE_ITEM_ANSWER] = "msg", [MOE_ITEM_REASONING] = "rs", [MOE_ITEM_CALL] = "fc"};
    return json_sprintf("%s_%s_%td", is_custom(job, passage) ? "ctc" : prefixes[passage->kind],
                        job->id, passage - job->choices->reply.passages.items);
}

static json_t *content_of(const struct moe_passage *passage)
{
    if (passage->kind == MOE_ITEM_REASONING)
        return json_pack("{ss so}", "type", "reasoning_text", "text", server_passage_text(passage));
    return json_pack("{ss so s[] s[]}", "type", "output_text", "text", server_passage_text(passage),
                     "annotations", "logprobs");
}

static json_t *item_of(const struct server_job *job, const struct moe_passage *passage)
{
    const char *status = passage->whole ? "completed" : "in_progress";
    if (passage->kind == MOE_ITEM_CALL) {
        json_t *names = json_object_get(job->request->namespaces, json_string_value(passage->name));
        return json_pack("{so ss ss sO sO sO* so}", "id", item_id(job, passage), "type",
                         is_custom(job, passage) ? "custom_tool_call" : "function_call", "status",
                         status, "call_id", passage->id, "name",
                         names ? json_array_get(names, 1) : passage->name, "namespace",
                         json_array_get(names, 0), input_key(job, passage), input_of(job, passage));
    }
    json_t *content = passage->whole ? json_pack("[o]", content_of(passage)) : json_array();
    if (passage->kind == MOE_ITEM_REASONING)
        return json_pack("{so ss ss s[] so}", "id", item_id(job, passage), "type", "reasoning",
                         "status", status, "summary", "content", content);
    return json_pack("{so ss ss ss so}", "id", item_id(job, passage), "type", "message", "status",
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

/* The tools that the model was offered, under the names that it knows. */
static json_t *tools_of(const struct server_request *request)
{
    json_t *tools = json_array();
    moe_json_each (offered, request->tools) {
        json_t *tool = json_copy(json_object_get(offered, "function"));
        bool custom =
            json_object_get(request->custom, json_string_value(json_object_get(tool, "name")));
        json_object_set_new(tool, "type", json_string(custom ? "custom" : "function"));
        if (custom)
            json_object_del(tool, "parameters");
        tools = moe_json_with(tools, tool);
    }
    return tools;
}

static json_t *tool_choice_of(const struct server_request *request)
{
    const char *type = json_object_get(request->custom, request->tool) ? "custom" : "function";
    return request->tool ? json_pack("{ss ss}", "type", type, "name", request->tool)
                         : json_string(server_tool_use_name(request->tool_use));
}

static const char *status_of(const struct server_job *job)
{
    if (job->request->failure.status)
        return "failed";
    if (moe_transcript_ending(&job->choices->reply).cut)
        return "incomplete";
    return job->choices->reply.finish ? "completed" : "in_progress";
}

static json_t *response_of(const struct server_job *job)
{
    const struct server_request *request = job->request;
    const struct server_failure *failure = &request->failure;
    const struct server_choice *choice = job->choices;
    json_t *output = json_array();
    for (size_t i = 0; i < choice->reply.passages.count; i++)
        output = moe_json_with(output, item_of(job, &choice->reply.passages.items[i]));
    json_t *error = failure->status ? json_pack("{ss ss}", "code",
                                                failure->status < SERVER_FAULT ? "invalid_prompt"
                                                                               : "server_error",
                                                "message", failure->error.message)
                                    : NULL;
    json_t *details = moe_transcript_ending(&choice->reply).cut
                          ? json_pack("{ss}", "reason", "max_output_tokens")
                          : NULL;
    return json_pack("{ss+ ss sI so ss so? so? so so? so so sb sb sf sf}", "id", "resp_", job->id,
                     "object", "response", "created_at", (json_int_t)job->created, "model",
                     json_copy(job->request->service->name), "status", status_of(job), "error",
                     error, "incomplete_details", details, "output", output, "usage",
                     choice->reply.finish ? usage_of(job) : NULL, "tools", tools_of(request),
                     "tool_choice", tool_choice_of(request), "parallel_tool_calls",
                     request->parallel_calls, "store", false, "temperature",
                     request->sampling.temperature, "top_p", request->sampling.top_p);
}

static void store(const struct server_job *job, const struct moe_passage *passage)
{
    json_t *item = job->request->store ? item_of(job, passage) : NULL;
    if (item)
        server_items_put(&job->request->service->items, job->request->key_index, item);
    json_decref(item);
}

static json_t *result(const struct server_job *job)
{
    for (size_t i = 0; i < job->choices->reply.passages.count; i++)
        store(job, &job->choices->reply.passages.items[i]);
    return response_of(job);
}

/* ---- The stream ---- */

/* Takes over the event's other members. */
static void send_event(struct server_job *job, const char *subject, const char *verb,
                       json_t *members)
{
    json_t *event =
        json_pack("{ss++ si}", "type", "response.", subject, verb, "sequence_number", job->events);
    job->stream->failed |= json_object_update_new(event, members) != 0;
    server_send(job, event);
}

static void send_response(struct server_job *job, const char *verb)
{
    send_event(job, "", verb, json_pack("{so}", "response", response_of(job)));
}

static void send_item(const struct server_choice *choice, const char *verb)
{
    send_event(choice->job, "output_item", verb,
               json_pack("{si so}", "output_index", (int)choice->reply.passages.count - 1, "item",
                         item_of(choice->job, moe_last_passage(&choice->reply))));
}

/* An event within the last item, with one more member. */
static void send_within(const struct server_choice *choice, const char *subject, const char *verb,
                        const char *key, json_t *value)
{
    const struct moe_passage *passage = moe_last_passage(&choice->reply);
    send_event(choice->job, subject, verb,
               json_pack("{so si so* so so*}", "item_id", item_id(choice->job, passage),
                         "output_index", (int)choice->reply.passages.count - 1, "content_index",
                         passage->kind == MOE_ITEM_CALL ? NULL : json_integer(0), key, value,
                         "logprobs", passage->kind == MOE_ITEM_ANSWER ? json_array() : NULL));
}

static const char *subject_of(const struct server_job *job, const struct moe_passage *passage)
{
    static const char *const subjects[] = {[MOE_ITEM_ANSWER] = "output_text",
                                           [MOE_ITEM_REASONING] = "reasoning_text",
                                           [MOE_ITEM_CALL] = "function_call_arguments"};
    return is_custom(job, passage) ? "custom_tool_call_input" : subjects[passage->kind];
}

static void tell(struct server_choice *choice, enum moe_news news)
{
    const struct server_job *job = choice->job;
    const struct moe_passage *passage = moe_last_passage(&choice->reply);
    const char *subject = subject_of(job, passage);
    bool is_call = passage->kind == MOE_ITEM_CALL;
    if (news == MOE_PASSAGE_BEGINS) {
        send_item(choice, ".added");
        if (!is_call)
            send_within(choice, "content_part", ".added", "part", content_of(passage));
    } else if (news == MOE_PASSAGE_GROWS) {
        send_within(choice, subject, ".delta", "delta",
                    is_call ? input_of(job, passage) : moe_json_string(moe_latest_text(passage)));
    } else if (news == MOE_PASSAGE_ENDS) {
        store(job, passage);
        if (is_call) {
            send_within(choice, subject, ".done", input_key(job, passage), input_of(job, passage));
        } else {
            send_within(choice, subject, ".done", "text", server_passage_text(passage));
            send_within(choice, "content_part", ".done", "part", content_of(passage));
        }
        send_item(choice, ".done");
    }
}

/* A ping is a real event here, since a comment line would not reset every client's timer. */
static void ping(struct server_job *job)
{
    send_response(job, "in_progress");
}

static void begin(struct server_job *job)
{
    send_response(job, "created");
    ping(job);
}

static void end(struct server_job *job)
{
    send_response(job, status_of(job));
}

const struct server_protocol server_responses = {.read = openai_read_responses,
                                                 .result = result,
                                                 .error = openai_error,
                                                 .begin = begin,
                                                 .news = tell,
                                                 .ping = ping,
                                                 .end = end};
