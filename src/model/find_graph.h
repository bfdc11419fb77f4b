/* Finding and loading the graph for a job. A name is a path, or that of an installed graph. */
#pragma once

#include "yaml/resolved.h"

/* Loads the named graph, or for NULL the installed one of the file's architecture. */
bool moe_model_graph(struct moe_graph *graph, const char *name, const struct moe_file *file,
                     struct moe_arena *arena, struct moe_error *error);

/* Loads a graph that runs from tensors to tensors. */
bool moe_operator_graph(struct moe_graph *graph, const char *name, struct moe_arena *arena,
                        struct moe_error *error);

/* Loads any graph, and reads as much of the graph as needs no model. */
bool moe_resolve_graph_alone(struct moe_resolved_graph *resolved, const char *name,
                             struct moe_arena *arena, struct moe_error *error);

/* Checks all of a graph that does not depend on a model; moe_model_open checks the rest. */
bool moe_graph_check(const char *graph, struct moe_error *error);
