/* A comparison as JSON. */
#include "diff.h"
#include "json.h"
#include "selection.h"

static void json_gap(const ckpt_gap *gap)
{
    if (gap->count == 0)
        return;
    json_integer("elements", (int64_t)gap->count);
    json_integer("differing", (int64_t)gap->differing);
    json_number("largest", gap->largest);
    json_number("relative", ckpt_gap_relative(gap));
}

static void json_path_text(const ckpt_path *path)
{
    char text[PATH_TEXT_SIZE];
    json_text("path", text, ckpt_path_format(text, sizeof text, path));
}

static void json_side(const char *key, const ckpt_leaf *leaf)
{
    if (!leaf) {
        json_raw(key, "null");
        return;
    }
    ckpt_tensor_info info;
    int64_t integer;
    double real;
    json_open(key, '{');
    json_path_text(leaf->path);
    if (ckpt_tensor_describe(&info, leaf->value)) {
        json_string("dtype", ckpt_dtype_name(info.dtype));
        json_integers("shape", info.shape, info.rank);
        json_string("device", info.device);
        if (ckpt_value_int(&integer, leaf->value))
            json_integer("value", integer);
        else if (ckpt_value_float(&real, leaf->value))
            json_number("value", real);
    } else if (ckpt_value_kind(leaf->value) == CKPT_OBJECT) {
        json_string("class", ckpt_value_class(leaf->value));
    } else {
        json_value("value", leaf->value);
    }
    json_close('}');
}

static void json_entry(const ckpt_diff_entry *entry)
{
    json_open(NULL, '{');
    json_path_text((entry->a ? entry->a : entry->b)->path);
    json_string("role", entry->role ? ckpt_role_name(entry->role->kind) : NULL);
    json_open("changes", '[');
    for (ckpt_diff_kind kind = 0; kind < CKPT_DIFF_KIND_COUNT; kind++)
        if (applies(entry, kind))
            json_string(NULL, ckpt_diff_kind_name(kind));
    json_close(']');
    json_side("a", entry->a);
    json_side("b", entry->b);
    json_gap(&entry->gap);
    json_close('}');
}

static void json_part(const ckpt_diff_part *part)
{
    json_open(NULL, '{');
    json_string("role", part->role ? ckpt_role_name(part->role->kind) : NULL);
    json_string("a", part->role && part->role != part->counterpart ? part->role->path : NULL);
    json_string("b", part->counterpart ? part->counterpart->path : NULL);
    json_integer("entries", (int64_t)part->entries);
    for (ckpt_diff_kind kind = 0; kind < CKPT_DIFF_KIND_COUNT; kind++)
        json_integer(ckpt_diff_kind_name(kind), (int64_t)part->counts[kind]);
    json_gap(&part->gap);
    json_close('}');
}

void json_diff(const diff_view *view)
{
    const ckpt_diff *diff = &view->diff;
    json_open(NULL, '{');
    json_string("a", view->a);
    json_string("b", view->b);
    json_bool("equal", diff->equal);
    json_open("roles", '[');
    for (size_t i = 0; i < diff->part_count; i++)
        json_part(&diff->parts[i]);
    json_close(']');
    json_open("layers", '[');
    for (size_t i = 0; i < diff->layer_count; i++) {
        json_open(NULL, '{');
        json_string("model", diff->layers[i].role->path);
        json_string("name", diff->layers[i].name);
        json_gap(&diff->layers[i].gap);
        json_close('}');
    }
    json_close(']');
    json_open("entries", '[');
    for (size_t i = 0; i < diff->entry_count; i++)
        if (diff->entries[i].kinds || view->all)
            json_entry(&diff->entries[i]);
    json_close(']');
    json_close('}');
}
