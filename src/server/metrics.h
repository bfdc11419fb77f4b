/* What the server counts, for Prometheus. The counts start as zeros. */
#pragma once

#include <stdatomic.h>

#include "base/bytes.h"

enum { SERVER_STATUSES = 600, SERVER_BUCKETS = 12 };

struct server_metrics {
    _Atomic int64_t choices; /* running or waiting, now */
    _Atomic int64_t prompt_tokens, cached_tokens, generated_tokens;
    _Atomic int64_t responses[SERVER_STATUSES];
    _Atomic int64_t first_tokens[SERVER_BUCKETS], first_token_microseconds;
};

void server_count_first_token(struct server_metrics *metrics, double seconds);
void server_write_metrics(struct server_metrics *metrics, struct moe_engine *engine,
                          struct moe_bytes *out);
