/* inspect --json. */
#include <string.h>

#include "inspect.h"
#include "json.h"
#include "selection.h"
#include "terminal.h"

static void json_stats(const ckpt_stats *stats)
{
    json_open("stats", '{');
    if (stats->finite > 0) {
        json_number("min", stats->min);
        json_number("max", stats->max);
        json_number("mean", stats->mean);
        json_number("std", stats->deviation);
    }
    json_integer("zeros", (int64_t)stats->zeros);
    json_integer("nan", (int64_t)stats->nan);
    json_integer("inf", (int64_t)stats->inf);
    json_integers("histogram", (const int64_t *)stats->histogram, CKPT_HISTOGRAM_BINS);
    json_close('}');
}

void json_tensor_members(const inspection *in, const ckpt_scan *scan)
{
    ckpt_tensor_info info;
    ckpt_tensor_describe(&info, scan->tensor);
    json_string("dtype", ckpt_dtype_name(info.dtype));
    json_integers("shape", info.shape, info.rank);
    json_string("device", info.device);
    if (info.form != CKPT_TENSOR_DENSE)
        json_string("form", form_name(info.form));
    if (info.storage >= 0 && info.form != CKPT_TENSOR_NUMPY) {
        json_integers("stride", info.strides, info.rank);
        json_integer("offset", info.offset);
        json_integer("storage", info.storage);
    }
    if (info.parameter)
        json_bool("parameter", true);
    if (in->scan & CKPT_SCAN_HASH)
        json_string("sha256",
                    scan->has_hash ? hexadecimal(scan->sha256, sizeof scan->sha256).text : NULL);
    if (scan->has_stats)
        json_stats(&scan->stats);
    if (scan->damaged)
        json_bool("damaged", true);
}

static void json_steps(const ckpt_path *path)
{
    if (!path)
        return;
    json_steps(path->parent);
    if (path->key)
        json_value(NULL, path->key);
    else
        json_integer(NULL, (int64_t)path->index);
}

typedef struct {
    const inspection *in;
    bool arrays; /* list NumPy values rather than tensors */
    bool saw_others;
} listing;

static void list_tensor(void *context, const ckpt_scan *scan, const ckpt_path *path)
{
    listing *l = context;
    ckpt_tensor_info info;
    ckpt_tensor_describe(&info, scan->tensor);
    if ((info.form == CKPT_TENSOR_NUMPY) != l->arrays) {
        l->saw_others = true;
        return;
    }
    json_open(NULL, '{');
    if (!path || path->plain) {
        json_open("path", '[');
        json_steps(path);
        json_close(']');
    } else {
        char hint[PATH_TEXT_SIZE];
        json_text("hint", hint, ckpt_path_format(hint, sizeof hint, path));
    }
    json_tensor_members(l->in, scan);
    json_close('}');
}

static void json_optimizer_members(const ckpt_optimizer *optimizer)
{
    json_string("algorithm", optimizer->algorithm);
    json_open("lr", '[');
    for (size_t i = 0; i < ckpt_value_count(optimizer->groups); i++)
        json_value(NULL, ckpt_value_get(ckpt_value_item(optimizer->groups, i), "lr"));
    json_close(']');
    json_integer("entries", (int64_t)optimizer->entry_count);
    json_open("steps", '{');
    json_count("min", optimizer->min_step);
    json_count("max", optimizer->max_step);
    json_integer("numbers", (int64_t)optimizer->number_steps);
    json_integer("host_tensors", (int64_t)optimizer->host_steps);
    json_integer("device_tensors", (int64_t)optimizer->device_steps);
    json_close('}');
    json_integer("capturable_or_fused_groups", (int64_t)optimizer->device_step_groups);
}

static void json_role(const ckpt_role *role)
{
    json_open(NULL, '{');
    json_string("role", ckpt_role_name(role->kind));
    json_string("name", role->name);
    json_string("path", role->path);
    json_integer("bytes", (int64_t)role->bytes);
    if (role->tensors) {
        json_integer("tensors", (int64_t)ckpt_value_count(role->tensors));
        json_integer("parameters", (int64_t)role->parameters);
        json_integer("buffers", (int64_t)role->buffers);
    }
    if (role->updates >= 0)
        json_integer("updates", role->updates);
    if (role->kind == CKPT_ROLE_OPTIMIZER)
        json_optimizer_members(role->optimizer);
    if (role->remark)
        json_string("remark", role->remark);
    json_close('}');
}

static void json_overview(const ckpt_doc *doc, const ckpt_roles *roles)
{
    const ckpt_doc_info *info = ckpt_doc_describe(doc);
    uint64_t parameters = 0;
    for (size_t i = 0; i < roles->count; i++)
        parameters += roles->roles[i].kind == CKPT_ROLE_WEIGHTS ? roles->roles[i].parameters : 0;
    json_string("file", info->path);
    json_integer("size", (int64_t)info->file_size);
    json_string("format", ckpt_format_name(info->format));
    json_count("pickle_protocol", info->pickle_protocol);
    json_bool("checksums", ckpt_doc_is_verifiable(doc));
    json_string("layout", roles->layout);
    json_string("version", roles->version);
    json_count("epoch", roles->epoch);
    json_count("step", roles->step);
    json_integer("parameters", (int64_t)parameters);
    if (info->metadata)
        json_value("metadata", info->metadata);
    if (info->losses)
        json_value("losses", info->losses);
    json_open("roles", '[');
    for (size_t i = 0; i < roles->count; i++)
        json_role(&roles->roles[i]);
    json_close(']');
}

ckpt_status print_json(const inspection *in)
{
    const ckpt_roles *roles;
    ckpt_status status = ckpt_roles_find(&roles, in->doc, in->err);
    if (status != CKPT_OK)
        return status;
    json_open(NULL, '{');
    json_overview(in->doc, roles);
    json_graphs(in);
    listing l = {.in = in};
    json_open("tensors", '[');
    status = each_tensor(in, list_tensor, &l);
    json_close(']');
    l.arrays = true;
    json_open("arrays", '[');
    if (status == CKPT_OK && l.saw_others)
        status = each_tensor(in, list_tensor, &l);
    json_close(']');
    json_close('}');
    return status;
}
