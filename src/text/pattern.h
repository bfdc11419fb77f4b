/* Regular expressions that a YAML file gives, on PCRE2. */
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/yaml_tree.h"

/* A list stands for its items as alternatives. `options` are PCRE2's. The caller frees the code. */
pcre2_code *moe_pattern_compile(const struct moe_yaml *node, uint32_t options,
                                struct moe_error *error);
