/* A graph's layer, or a phase's plan, in Graphviz's language. */
#pragma once

#include "plan/plan.h"

void cli_draw_layer(const struct moe_resolved_graph *resolved, FILE *out);
void cli_draw_plan(const struct moe_plan *plan, FILE *out);
