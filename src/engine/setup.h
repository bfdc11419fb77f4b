#pragma once

#include <jansson.h>

#include "engine/engine.h"

/* As moe_setup_json, before it is made text. */
json_t *moe_describe_setup(const struct moe_model *model, const struct moe_engine *engine);
