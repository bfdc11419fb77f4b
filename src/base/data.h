/* Finds the files that come with the program: graphs, shapes, text tables and the demo model. */
#pragma once

#include "base/arena.h"

/* `name` itself if there is such a file, else the installed YAML file of that name in `folder`. */
const char *moe_data_find(const char *folder, const char *name, struct moe_arena *arena,
                          struct moe_error *error);

/* The graph of an architecture. Any search for a graph begins in MOE_SCHED_GRAPH_PATH's folders. */
const char *moe_data_graph_for(const char *architecture, struct moe_arena *arena,
                               struct moe_error *error);

/* The path of a file such as "demo/demo.gguf". */
const char *moe_data_path(const char *name, struct moe_arena *arena, struct moe_error *error);
