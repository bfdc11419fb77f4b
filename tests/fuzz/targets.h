/* The targets in serving.c. */
#ifndef MOE_TESTS_FUZZ_TARGETS_H
#define MOE_TESTS_FUZZ_TARGETS_H

#include <stddef.h>
#include <stdint.h>

void try_request(const uint8_t *data, size_t size);
void try_reply(const uint8_t *data, size_t size);

#endif
