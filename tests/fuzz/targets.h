/* The targets in serving.c. */
#pragma once

#include <stddef.h>
#include <stdint.h>

void try_request(const uint8_t *data, size_t size);
void try_reply(const uint8_t *data, size_t size);
