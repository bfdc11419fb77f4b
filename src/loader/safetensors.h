/* The safetensors format: a u64 length, a JSON header of that length, and then the tensor data.
 *
 *     {"NAME": {"dtype": "F16", "shape": [rows, columns], "data_offsets": [begin, end]}, ...}
 *
 * The offsets count from the start of the data. A shape has the columns last, unlike GGUF's. */
#pragma once

#include "loader/file.h"

/* For moe_file_open. */
bool moe_safetensors_read(struct moe_file *file, struct moe_error *error);

/* Begins a file of one tensor, whose bytes must follow. A write's failure stays in the stream. */
bool moe_safetensors_write_header(FILE *out, const struct moe_tensor *tensor,
                                  struct moe_error *error);
