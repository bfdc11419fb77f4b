/* What Hugging Face's variables say, read as its own client reads them. */
#pragma once

#include "base/arena.h"

struct moe_hub_settings {
    const char *endpoint; /* with no slash at its end */
    const char *cache;
    const char *token; /* NULL for none */
    long patience;     /* seconds with no progress, after which a request fails */
    bool offline, quiet;
};

bool moe_hub_settings_read(struct moe_hub_settings *settings, struct moe_arena *arena,
                           struct moe_error *error);
