/* Rewrites the keywords of JSON Schema's older drafts as those of 2020-12. */
#include "base/arith.h"
#include "text/schema/schema.h"

static bool move(json_t *subschema, const char *from, const char *to)
{
    json_t *value = json_object_get(subschema, from);
    if (!value)
        json_object_del(subschema, to);
    return !value ||
           (json_object_set(subschema, to, value) == 0 && json_object_del(subschema, from) == 0);
}

/* Both `dependencies` and `dependentRequired` become `dependentSchemas`. */
static bool move_dependencies(json_t *subschema, const char *keyword)
{
    moe_json_each_member (name, needed, json_object_get(subschema, keyword)) {
        if (!json_object_get(subschema, "dependentSchemas"))
            json_object_set_new(subschema, "dependentSchemas", json_object());
        json_t *all = json_object_get(subschema, "dependentSchemas");
        if (!json_is_object(all))
            return all != NULL;
        json_t *earlier = json_object_get(all, name),
               *made = json_is_array(needed) ? json_pack("{sO}", "required", needed)
                                             : json_incref(needed);
        made = earlier ? json_pack("{s[Oo]}", "allOf", earlier, made) : made;
        if (json_object_set_new(all, name, made) != 0)
            return false;
    }
    return true;
}

bool moe_schema_modernize(json_t *subschema)
{
    static const char *const bounds[][2] = {{"minimum", "exclusiveMinimum"},
                                            {"maximum", "exclusiveMaximum"}};
    bool ok = move_dependencies(subschema, "dependencies") &&
              move_dependencies(subschema, "dependentRequired");
    for (int i = 0; i < MOE_COUNT(bounds); i++)
        if (json_is_true(json_object_get(subschema, bounds[i][1])))
            ok = ok && move(subschema, bounds[i][0], bounds[i][1]);
        else if (json_is_false(json_object_get(subschema, bounds[i][1])))
            json_object_del(subschema, bounds[i][1]);
    if (json_is_array(json_object_get(subschema, "items")))
        ok = ok && move(subschema, "items", "prefixItems") &&
             move(subschema, "additionalItems", "items");
    if (!moe_format_pattern(json_string_value(json_object_get(subschema, "format"))))
        json_object_del(subschema, "format");
    return ok;
}
