/* Turns an archive's weights and constants into the graph's stored tensors. */
#include "import/importer.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

static ckpt_status describe(ckpt_tensor_info *info, shape *of, const ckpt_value *stored,
                            ckpt_error *err)
{
    if (!ckpt_tensor_describe(info, stored) || info->form != CKPT_TENSOR_DENSE ||
        !ckpt_dtype_is_real(info->dtype) || info->rank > MAX_RANK)
        return ckpt_fail(err, CKPT_UNSUPPORTED,
                         "is not a plain tensor of real numbers with its data, and at most %d "
                         "dimensions; export the model with real weights on the CPU or a GPU",
                         MAX_RANK);
    *of = (shape){info->rank};
    for (int i = 0; i < of->rank; i++)
        of->sizes[i] = info->shape[i];
    if (info->count > 0 && !shape_is_usable(of))
        return ckpt_fail(err, CKPT_LIMIT, "is too large; use a smaller model");
    return CKPT_OK;
}

ckpt_status stored_largest(double *out, const ckpt_value *stored, ckpt_error *err)
{
    double piece[4096];
    ckpt_tensor_info info;
    const uint64_t total = ckpt_tensor_describe(&info, stored) ? info.count : 0;
    *out = 0;
    for (uint64_t first = 0; first < total; first += COUNT_OF(piece)) {
        uint64_t left = total - first, count = left < COUNT_OF(piece) ? left : COUNT_OF(piece);
        TRY(ckpt_tensor_read(piece, CKPT_FLOAT64, stored, first, count, err));
        for (uint64_t i = 0; i < count; i++)
            *out = fmax(*out, fabs(piece[i]));
    }
    return CKPT_OK;
}

/* Everything on the device is a float. */
static ckpt_status check_exact(const ckpt_value *stored, const ckpt_tensor_info *info,
                               ckpt_error *err)
{
    double largest = 0;
    if (!dtype_is_float(info->dtype))
        TRY(stored_largest(&largest, stored, err));
    if (largest <= LARGEST_EXACT)
        return CKPT_OK;
    return ckpt_fail(
        err, CKPT_UNSUPPORTED,
        "holds %.0f, and integers past 2^24 would be rounded; take it out of the model", largest);
}

ckpt_status import_constant(graph *model, const char *name, const ckpt_value *stored,
                            ckpt_error *err)
{
    ckpt_tensor_info info;
    node made = {NODE_CONSTANT, (char *)name};
    TRY(describe(&info, &made.shape, stored, err));
    TRY(check_exact(stored, &info, err));
    float *values = calloc(info.count + 1, sizeof *values);
    if (!values)
        return fail_memory(err);
    made.start = (initialiser){INIT_VALUES, .values = values, .value_count = (int64_t)info.count};
    ckpt_status status = ckpt_tensor_read(values, CKPT_FLOAT32, stored, 0, info.count, err);
    if (status == CKPT_OK)
        status = graph_add_stored(model, &made, err);
    free(values);
    return status;
}

/* Where a weight starts in the archive's memory, and the first node that starts there. */
typedef struct {
    ckpt_tensor_info info;
    int node;
} origin;

static int by_start(const void *left, const void *right)
{
    const ckpt_tensor_info *a = &((const origin *)left)->info, *b = &((const origin *)right)->info;
    return a->storage != b->storage ? (a->storage > b->storage) - (a->storage < b->storage)
                                    : (a->offset > b->offset) - (a->offset < b->offset);
}

static bool is_same_view(const ckpt_tensor_info *a, const ckpt_tensor_info *b)
{
    size_t size = (size_t)a->rank * sizeof *a->shape;
    return a->dtype == b->dtype && a->rank == b->rank && memcmp(a->shape, b->shape, size) == 0 &&
           memcmp(a->strides, b->strides, size) == 0;
}

/* As in Module.parameters(), a tied tensor belongs to the first of its names. */
static ckpt_status add_weight(graph *model, const ckpt_exported_weight *weight, origin *own,
                              void **origins, ckpt_error *err)
{
    node made = {weight->parameter ? NODE_PARAMETER : NODE_BUFFER, (char *)weight->name,
                 .start = {.kind = INIT_STORED, .stored = weight->tensor},
                 .frozen = weight->parameter && !weight->trainable, .always_listed = true};
    TRY(describe(&own->info, &made.shape, weight->tensor, err));
    TRY(check_exact(weight->tensor, &own->info, err));
    int namesake = graph_find(model, weight->name);
    if (namesake != NO_NODE && model->nodes[namesake].kind == NODE_INPUT)
        return ckpt_fail(err, CKPT_INVALID,
                         "is also the name of an array; rename that one with data.file.arrays, and "
                         "feed it with model.inputs");
    own->node = model->count;
    origin **found = own->info.count ? (origin **)tsearch(own, origins, by_start) : &own;
    if (!found)
        return fail_memory(err);
    const origin *first = *found;
    if (first != own && is_same_view(&first->info, &own->info))
        return graph_add_alias(model, weight->name, first->node, err);
    if (first != own && weight->trainable)
        return ckpt_fail(err, CKPT_UNSUPPORTED,
                         "is another view of %s; keep one parameter, and take the view in forward",
                         model->nodes[first->node].name);
    made.saved_as = dtype_is_float(own->info.dtype) ? CKPT_FLOAT32 : own->info.dtype;
    return graph_add_stored(model, &made, err);
}

static void keep(void *item)
{
    (void)item;
}

ckpt_status import_weights(graph *model, const archive *from, ckpt_error *err)
{
    const ckpt_exported *exported = from->model;
    origin *all = calloc(exported->weight_count + 1, sizeof *all);
    void *origins = NULL;
    ckpt_status status = all ? CKPT_OK : fail_memory(err);
    for (size_t i = 0; status == CKPT_OK && i < exported->weight_count; i++)
        if (add_weight(model, &exported->weights[i], &all[i], &origins, err) != CKPT_OK)
            status = fail_within(err, "%s: %s", from->path, exported->weights[i].name);
    tdestroy(origins, keep);
    free(all);
    return status;
}

/* PyTorch leaves their gradient None, so its optimizers neither move nor decay them. */
ckpt_status import_mark_unused(graph *model, ckpt_error *err)
{
    bool *reached = calloc((size_t)model->count, sizeof *reached);
    if (!reached)
        return fail_memory(err);
    for (int i = 0; i < model->loss_count; i++)
        reached[model->losses[i]] = true;
    graph_mark_reached(reached, model);
    for (int i = 0; i < model->count; i++) {
        node *each = &model->nodes[i];
        each->unused = each->kind == NODE_PARAMETER && !each->frozen && !reached[i];
        each->frozen |= each->unused;
    }
    free(reached);
    return CKPT_OK;
}
