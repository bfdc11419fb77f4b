/* Moves one rank's pages of state between its memory and the folder of the prefix cache. A thread
 * of its own writes them, straight from the pool, so the host only lists them. A page of a kind is
 * that page of every stage of the kind on this rank, end to end.
 *
 * The host calls all of this. */
#pragma once

#include "runtime/core/internal.h"
#include "state/disk.h"

struct moe_saver;

/* Fails if the folder cannot be used. Call it once the states have their memory. */
struct moe_saver *moe_saver_open(const struct moe_runtime *runtime, struct moe_error *error);

/* Writes what is listed first, unless there has been an interrupt. */
void moe_saver_close(struct moe_saver *saver);

/* See moe_config_identify. On several ranks it must be set to one for them all, before any use. */
uint64_t *moe_saver_identity(struct moe_saver *saver);

/* As in struct moe_disk. Saving returns false if the page was listed so already. */
bool moe_saver_has(const struct moe_saver *saver, const struct moe_saved_page *page);
bool moe_saver_load(struct moe_saver *saver, const struct moe_saved_page *page);
bool moe_saver_save(struct moe_saver *saver, const struct moe_saved_page *page);
void moe_saver_await(struct moe_saver *saver, enum moe_state_kind kind, int page);
void moe_saver_await_all(struct moe_saver *saver);
