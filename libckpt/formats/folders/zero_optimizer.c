/* From ZeRO's flat partitions to a tensor for each parameter, and an ordinary optimizer state. */
#include <inttypes.h>

#include "formats/folders/zero.h"
#include "formats/pickle/meanings.h"
#include "scan/assemble.h"
#include "scan/derive.h"
#include "util/error.h"

bool ckpt_zero_is_partition(const ckpt_tensor *tensor, const ckpt_tensor *like)
{
    return tensor && tensor->form == CKPT_TENSOR_DENSE && tensor->rank == 1 &&
           (!like || tensor->dtype == like->dtype);
}

const ckpt_tensor *ckpt_zero_weights(const ckpt_zero *zero, size_t rank, size_t group)
{
    const char *key =
        zero->splits_each_parameter ? "fp32_flat_groups" : "single_partition_of_fp32_groups";
    return ckpt_value_tensor(ckpt_value_item(ckpt_value_get(zero->ranks[rank], key), group));
}

/* All that the parameters leave over is the alignment to twice the number of ranks. */
static ckpt_status check_used_up(const ckpt_zero *zero, size_t group,
                                 const ckpt_tensor *const *parts, uint64_t used)
{
    uint64_t held = 0, slack = zero->splits_each_parameter ? 0 : 2 * zero->world - 1;
    bool overflow = false;
    for (size_t rank = 0; rank < zero->world; rank++)
        overflow |= __builtin_add_overflow(held, parts[rank]->count, &held);
    if (!overflow && held <= used + slack && used <= held + slack)
        return CKPT_OK;
    return CKPT_FAIL(zero->err, CKPT_INCOMPLETE, zero->doc->info.path,
                     "the ranks hold %" PRIu64
                     " elements of group %zu, whose parameters take %" PRIu64,
                     held, group, used);
}

ckpt_status ckpt_zero_split(ckpt_value **out, const ckpt_zero *zero, size_t group,
                            const ckpt_tensor *const *parts)
{
    ckpt_doc *doc = zero->doc;
    const ckpt_value *shapes = ckpt_value_item(zero->shapes, group);
    ckpt_windows windows = {parts, zero->world, .length = UINT64_MAX};
    *out = ckpt_list_new(doc);
    for (size_t i = 0; i < ckpt_value_count(shapes); i++) {
        const char *name = ckpt_value_string(ckpt_value_key(shapes, i));
        int64_t shape[CKPT_MAX_RANK], padding = 0;
        ckpt_tensor view = {.shape = shape, .dtype = parts[0]->dtype};
        ckpt_value *tensor;
        ckpt_value_int(&padding, ckpt_value_item(ckpt_value_item(zero->paddings, group), i));
        if (!name || padding < 0 || padding > INT32_MAX ||
            !ckpt_read_sizes(shape, &view.rank, ckpt_value_item(shapes, i)))
            return CKPT_FAIL(zero->err, CKPT_DAMAGED, doc->info.path,
                             "its param_shapes are garbled");
        CKPT_TRY(ckpt_tensor_settle(doc, &view, zero->err));
        if (zero->splits_each_parameter)
            windows.length = (view.count + zero->world - 1) / zero->world;
        CKPT_TRY(ckpt_tensor_join(&tensor, doc, &view, &windows, name, zero->err));
        ckpt_value_append(doc, *out, tensor);
        if (zero->splits_each_parameter)
            windows.start += windows.length;
        else
            windows.skipped += view.count + (uint64_t)padding;
    }
    CKPT_TRY(check_used_up(zero, group, parts, windows.start * zero->world + windows.skipped));
    return ckpt_doc_check_whole(doc, zero->err);
}

static const ckpt_value *base_optimizer(const ckpt_zero *zero, size_t rank)
{
    return ckpt_value_get(zero->ranks[rank], zero->splits_each_parameter ? "optimizer_state_dict"
                                                                         : "base_optimizer_state");
}

/* The optimizer sees each group's partition as one parameter, numbered as the group is. */
static const ckpt_value *slots_of(const ckpt_zero *zero, size_t rank, size_t group)
{
    const ckpt_value *state = ckpt_value_get(base_optimizer(zero, rank), "state");
    for (size_t i = 0; ckpt_value_key(state, i); i++)
        if (ckpt_value_is(ckpt_value_key(state, i), CKPT_INT) &&
            ckpt_value_key(state, i)->integer == (int64_t)group)
            return ckpt_value_item(state, i);
    return NULL;
}

/* Sets `out` to NULL unless every rank has the slot, element for element beside its weights.
 * Stages 1 and 2 trim the padding from the weights at the end of a group, but not from the slots.
 */
static ckpt_status split_slot(ckpt_value **out, const ckpt_zero *zero, size_t group,
                              const char *slot)
{
    const ckpt_tensor **parts =
        ckpt_arena_alloc(&zero->doc->arena, zero->world, sizeof(ckpt_tensor *));
    if (!parts)
        return ckpt_doc_exhausted(zero->doc, zero->err);
    *out = NULL;
    for (size_t rank = 0; rank < zero->world; rank++) {
        parts[rank] = ckpt_value_tensor(ckpt_value_get(slots_of(zero, rank, group), slot));
        if (!ckpt_zero_is_partition(parts[rank], parts[0]))
            return CKPT_OK;
        uint64_t weights = ckpt_zero_weights(zero, rank, group)->count;
        bool last = rank + 1 == zero->world || ckpt_zero_weights(zero, rank + 1, group)->count == 0;
        if (parts[rank]->count - weights >= (last ? 2 * zero->world : 1))
            return CKPT_OK;
    }
    return ckpt_zero_split(out, zero, group, parts);
}

static ckpt_status check_same_step(const ckpt_zero *zero, size_t group)
{
    int64_t first, step;
    if (!ckpt_value_int(&first, ckpt_value_get(slots_of(zero, 0, group), "step")))
        return CKPT_OK;
    for (size_t rank = 1; rank < zero->world; rank++)
        if (ckpt_value_int(&step, ckpt_value_get(slots_of(zero, rank, group), "step")) &&
            step != first)
            return CKPT_FAIL(zero->err, CKPT_INCOMPLETE, zero->doc->info.path,
                             "rank 0 is at step %" PRId64 " and rank %zu at step %" PRId64
                             ", so their files come from different saves",
                             first, rank, step);
    return CKPT_OK;
}

/* Optimizers count in place, so no two parameters may share a tensor. */
static ckpt_value *copy_scalar(ckpt_doc *doc, ckpt_value *value)
{
    const ckpt_tensor *tensor = ckpt_value_tensor(value);
    return tensor && ckpt_tensor_has_data(tensor) ? ckpt_tensor_derive(doc, tensor, tensor->dtype)
                                                  : value;
}

typedef struct {
    const ckpt_zero *zero;
    ckpt_value *state;
    int64_t next_number;
    size_t next_group;
    bool elementwise; /* all slots so far */
} merging;

/* Appends the parameters of the next flat group to one of the optimizer's groups. */
static ckpt_status add_parameters(merging *m, ckpt_value *settings)
{
    ckpt_doc *doc = m->zero->doc;
    size_t group = m->next_group++, first_state = ckpt_value_count(m->state);
    const ckpt_value *shapes = ckpt_value_item(m->zero->shapes, group),
                     *slots = slots_of(m->zero, 0, group);
    CKPT_TRY(check_same_step(m->zero, group));
    for (size_t i = 0; i < ckpt_value_count(shapes); i++) {
        ckpt_value *number = ckpt_int_new(doc, m->next_number++), *own = ckpt_map_new(doc);
        ckpt_value_append(doc, ckpt_value_get(settings, "params"), number);
        ckpt_value_append(doc, ckpt_value_get(settings, "param_names"), ckpt_value_key(shapes, i));
        if (ckpt_value_key(slots, 0))
            ckpt_map_add(doc, m->state, number, own);
        if (!ckpt_value_get(slots, "step") && ckpt_value_get(settings, "step")) /* Apex */
            ckpt_value_set(doc, own, "step", copy_scalar(doc, ckpt_value_get(settings, "step")));
    }
    for (size_t s = 0; ckpt_value_key(slots, s); s++) {
        ckpt_value *key = ckpt_value_key(slots, s), *slot = ckpt_value_item(slots, s),
                   *split = NULL;
        bool flat = slot->kind == CKPT_TENSOR && slot->tensor->rank > 0;
        if (flat && ckpt_value_string(key))
            CKPT_TRY(split_slot(&split, m->zero, group, key->text.data));
        m->elementwise &= flat ? split != NULL : !ckpt_value_has_items(slot);
        for (size_t i = 0; m->elementwise && i < ckpt_value_count(shapes); i++)
            ckpt_map_add(doc, ckpt_value_item(m->state, first_state + i), key,
                         flat ? ckpt_value_item(split, i) : copy_scalar(doc, slot));
    }
    return CKPT_OK;
}

ckpt_status ckpt_zero_optimizer(ckpt_value **out, const ckpt_zero *zero)
{
    ckpt_doc *doc = zero->doc;
    ckpt_value *groups = ckpt_value_get(base_optimizer(zero, 0), "param_groups");
    size_t flat_groups = ckpt_value_count(zero->shapes);
    merging m = {zero, ckpt_map_new(doc), .elementwise = true};
    for (size_t g = 0; g < ckpt_value_count(groups); g++) {
        ckpt_value *settings = ckpt_value_item(groups, g);
        size_t members = ckpt_value_count(ckpt_value_get(settings, "params"));
        m.elementwise &= members <= flat_groups - m.next_group;
        ckpt_value_set(doc, settings, "params", ckpt_list_new(doc));
        ckpt_value_set(doc, settings, "param_names", ckpt_list_new(doc));
        for (size_t i = 0; i < members && m.elementwise; i++)
            CKPT_TRY(add_parameters(&m, settings));
    }
    *out = m.elementwise && m.next_group == flat_groups ? ckpt_map_new(doc) : NULL;
    ckpt_value_set(doc, *out, "state", m.state);
    ckpt_value_set(doc, *out, "param_groups", groups);
    return ckpt_doc_check_whole(doc, zero->err);
}
