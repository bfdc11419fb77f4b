/* The engine's own thread, which runs the generation loop, and how other threads reach it. */
#pragma once

#include "engine/engine.h"

/* Fails unless the engine takes generations; or, if they are to end at stop tokens, unless it knows
 * those. */
bool moe_engine_check_ready(const struct moe_engine *engine, bool needs_stops,
                            struct moe_error *error);

/* A generation keeps its engine's struct, though nothing that it holds, from being freed. */
void moe_engine_ref(struct moe_engine *engine);
void moe_engine_unref(struct moe_engine *engine);

/* Empties `requests` into the loop, which takes them all in the same round. */
void moe_engine_post(struct moe_engine *engine, struct moe_request_list *requests);

/* For the loop's thread: brings what moe_engine_count gives up to date. */
void moe_engine_publish_counts(struct moe_engine *engine);

/* Waits until no request is left, and then keeps the loop from running, so that the caller can use
 * the runtime. In a session these do nothing. */
void moe_engine_hold_idle(struct moe_engine *engine);
void moe_engine_let_go(struct moe_engine *engine);
