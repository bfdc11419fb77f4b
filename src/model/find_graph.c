#include "model/find_graph.h"

#include <string.h>

#include "base/data.h"
#include "network/mtp_head.h"
#include "text/tokenizer/pretokenizer.h"

static bool load_graph(struct moe_graph *graph, const char *path, struct moe_arena *arena,
                       struct moe_error *error)
{
    if (!path || !moe_graph_load(graph, path, arena, error))
        return false;
    struct moe_pretokenizer pretokenizer = {0};
    bool ok = !graph->pretokenizer ||
              moe_pretokenizer_init(&pretokenizer, graph->pretokenizer->text, error) ||
              moe_yaml_blame(error, graph->pretokenizer);
    moe_pretokenizer_free(&pretokenizer);
    return ok;
}

bool moe_model_graph(struct moe_graph *graph, const char *name, const struct moe_file *file,
                     struct moe_arena *arena, struct moe_error *error)
{
    const char *architecture = moe_file_text(file, "general.architecture");
    if (!architecture)
        return moe_fail(error, "%s: general.architecture is missing", file->path);
    const char *path = name ? moe_data_find("graphs", name, arena, error)
                            : moe_data_graph_for(architecture, arena, error);
    if (!path && !name)
        return moe_fail_in(error, "%s", file->path);
    if (!load_graph(graph, path, arena, error))
        return false;
    if (!moe_is_language_model(graph))
        return moe_fail(error,
                        "%s needs the key 'architecture' to run a model; without it, a graph "
                        "is for 'moe-sched apply'",
                        graph->path);
    return strcmp(graph->architecture->text, architecture) == 0 ||
           moe_fail_at(error, graph->architecture,
                       "this graph is for architecture '%.100s', but %s is '%.100s'",
                       graph->architecture->text, file->path, architecture);
}

bool moe_operator_graph(struct moe_graph *graph, const char *name, struct moe_arena *arena,
                        struct moe_error *error)
{
    return load_graph(graph, moe_data_find("graphs", name, arena, error), arena, error) &&
           (!moe_is_language_model(graph) ||
            moe_fail_at(error, graph->architecture,
                        "a graph with an architecture runs a GGUF model, not a file of tensors"));
}

bool moe_resolve_graph_alone(struct moe_resolved_graph *resolved, const char *name,
                             struct moe_arena *arena, struct moe_error *error)
{
    struct moe_graph *graph = moe_new(arena, struct moe_graph, 1, error);
    return graph && load_graph(graph, moe_data_find("graphs", name, arena, error), arena, error) &&
           moe_resolve_graph(resolved, &(struct moe_params){.graph = graph}, arena, error);
}

bool moe_graph_check(const char *graph, struct moe_error *error)
{
    struct moe_arena arena = {0};
    struct moe_resolved_graph resolved;
    bool ok = moe_resolve_graph_alone(&resolved, graph, &arena, error);
    if (ok && resolved.graph->head)
        ok = moe_resolve_mtp_graph(&(struct moe_resolved_graph){0}, &resolved,
                                   (struct moe_params){0}, &arena, error);
    moe_arena_free(&arena);
    return ok;
}
