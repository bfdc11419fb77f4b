/* Loops over Jansson's lists and objects that declare their own variables. Any other value, or
 * NULL, has no items. The outer loops run once, to declare variables of several types. */
#pragma once

#include <jansson.h>

#define moe_json_each(item, list)                                                                  \
    for (size_t item##_index = 0, item##_once = 1; item##_once;)                                   \
        for (const json_t *item##_list = (list); item##_once; item##_once = 0)                     \
            for (json_t * (item); ((item) = json_array_get(item##_list, item##_index));            \
                 item##_index++)

#define moe_json_each_member(key, value, object)                                                   \
    for (json_t * (value), *key##_object = (json_t *)(object); key##_object; key##_object = NULL)  \
        for (const char *(key) = json_object_iter_key(json_object_iter(key##_object));             \
             (key) && ((value) = json_object_iter_value(json_object_key_to_iter(key)));            \
             (key) = json_object_iter_key(                                                         \
                 json_object_iter_next(key##_object, json_object_key_to_iter(key))))
