/* New device tags. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ckpt/private/typo.h"
#include "core/walk.h"
#include "plan/plan.h"
#include "state/roles.h"
#include "util/error.h"
#include "util/text.h"

enum { STAYS_ON_HOST = 1, DONE = 2 };

typedef struct {
    ckpt_plan *plan;
    const ckpt_device_move *moves;
    size_t move_count;
    uint8_t *marks; /* by storage index */
    bool *used;     /* by move */
    bool moved;
} mover;

/* What torch.device accepts. */
static const char *const types[] = {"cpu",  "cuda", "mps",  "xpu", "hpu", "npu",  "xla",
                                    "mtia", "mlu",  "musa", "ipu", "ve",  "maia", "privateuseone"};

/* A type, and perhaps an index. */
static bool is_device(const char *name)
{
    size_t size = strcspn(name, ":");
    const char *index = name + size + (name[size] == ':');
    size_t digits = strspn(index, "0123456789");
    if (name[size] && (digits == 0 || digits > 3 || strtol(index, NULL, 10) > INT8_MAX ||
                       index[digits] || (index[0] == '0' && digits > 1)))
        return false;
    for (size_t i = 0; i < CKPT_COUNT_OF(types); i++)
        if (strlen(types[i]) == size && memcmp(name, types[i], size) == 0)
            return i > 0 || !name[size]; /* torch.load knows no "cpu:0" */
    return false;
}

static ckpt_status fail_no_device(const ckpt_plan *plan, const char *name, ckpt_error *err)
{
    char type[32];
    snprintf(type, sizeof type, "%.*s", (int)strcspn(name, ":0123456789"), name);
    ckpt_typo typo = {type};
    bool known = false;
    for (size_t i = 0; i < CKPT_COUNT_OF(types); i++) {
        known |= strcmp(type, types[i]) == 0;
        ckpt_typo_offer(&typo, types[i]);
    }
    const char *index = name + strcspn(name, "0123456789");
    char meant[64];
    snprintf(meant, sizeof meant, "%.32s%s%.8s",
             known                                    ? type
             : !*type || strcasecmp(type, "gpu") == 0 ? "cuda"
                                                      : typo.nearest,
             *index ? ":" : "", index);
    snprintf(typo.nearest, sizeof typo.nearest, "%s", is_device(meant) ? meant : "");
    return CKPT_FAIL(
        err, CKPT_INVALID, plan->doc->info.path,
        "'%s' is not a device that PyTorch can load to; %suse cpu, cuda:0, mps or the like", name,
        ckpt_typo_question(&typo));
}

static ckpt_status check_moves(const ckpt_plan *plan, const ckpt_device_move *moves, size_t count,
                               ckpt_error *err)
{
    for (size_t i = 0; i < count; i++) {
        if (!is_device(moves[i].to))
            return fail_no_device(plan, moves[i].to, err);
        for (size_t j = 0; j < i; j++)
            if (strcmp(moves[i].from ? moves[i].from : "", moves[j].from ? moves[j].from : "") == 0)
                return CKPT_FAIL(err, CKPT_INVALID, plan->doc->info.path,
                                 "%s is given two destinations; give one",
                                 moves[i].from ? moves[i].from : "every device");
    }
    return CKPT_OK;
}

static const ckpt_device_move *move_for(const mover *m, const char *device)
{
    const ckpt_device_move *best = NULL;
    for (size_t i = 0, longest = 0; i < m->move_count; i++) {
        const char *from = m->moves[i].from ? m->moves[i].from : "";
        size_t size = strlen(from);
        bool matches = !m->moves[i].from ||
                       (ckpt_name_starts(device, from) && (!device[size] || device[size] == ':'));
        if (matches && size >= longest) {
            best = &m->moves[i];
            longest = size;
        }
    }
    return best;
}

/* Lists the change and returns the new tag, or returns NULL if there is none. */
static const char *decide(mover *m, const char *device, bool stays_on_host, const ckpt_path *path)
{
    const ckpt_device_move *move = strcmp(device, "meta") == 0 ? NULL : move_for(m, device);
    if (!move)
        return NULL;
    m->used[move - m->moves] = true;
    /* Host state that is on a device already follows a move of that device by name. */
    bool to_host = stays_on_host && (!move->from || strcmp(device, "cpu") == 0);
    const char *target = to_host ? "cpu" : move->to;
    if (strcmp(device, target) == 0)
        return NULL;
    ckpt_plan_tell_path(m->plan, ckpt_path_copy(m->plan->doc, path), device, target, false);
    m->moved = true;
    return m->plan->change_count ? m->plan->changes[m->plan->change_count - 1].after : NULL;
}

static void retag_storage(mover *m, ckpt_storage *storage, const ckpt_path *path)
{
    uint8_t *mark = &m->marks[storage->index];
    if (storage->host_only || (*mark & DONE))
        return;
    *mark |= DONE;
    const char *target = decide(m, storage->device, *mark & STAYS_ON_HOST, path);
    if (target)
        CKPT_PLAN_ASSIGN(m->plan, storage->device, target);
}

/* The recipe names the device by a string or by a call of torch.device, and goes on doing so. */
static void retag_recipe(mover *m, const ckpt_tensor *tensor, const ckpt_path *path)
{
    ckpt_doc *doc = m->plan->doc;
    ckpt_tensor_extras *extras = tensor->extras;
    const char *target =
        decide(m, extras->device,
               tensor->storage && (m->marks[tensor->storage->index] & STAYS_ON_HOST), path);
    if (!target)
        return;
    ckpt_value **slot = &extras->device_arguments->items.slots[extras->device_index];
    const ckpt_value *old = *slot;
    ckpt_value *device = ckpt_string_new(doc, target);
    if (old->recipe) {
        ckpt_value *args = ckpt_tuple_new(doc);
        ckpt_value_append(doc, args, device);
        device = ckpt_object_new(doc, CKPT_CALL, old->recipe->callable, args);
    }
    ckpt_plan_set(m->plan, slot, device);
    CKPT_PLAN_ASSIGN(m->plan, extras->device, target);
}

static ckpt_walk_step retag(void *context, ckpt_value *value, const ckpt_path *path)
{
    const ckpt_tensor *tensor = ckpt_value_tensor(value);
    if (tensor && tensor->extras && tensor->extras->device)
        retag_recipe(context, tensor, path);
    else if (tensor && tensor->storage)
        retag_storage(context, tensor->storage, path);
    return CKPT_WALK_INTO;
}

static ckpt_walk_step pin_to_host(void *context, ckpt_value *value, const ckpt_path *path)
{
    (void)path;
    const mover *m = context;
    if (value->kind == CKPT_TENSOR && value->tensor->storage)
        m->marks[value->tensor->storage->index] |= STAYS_ON_HOST;
    return CKPT_WALK_INTO;
}

/* Generators' states also sit inside other roles, such as a hook or a data loader's progress. A
 * state dict's entries are buffers, whatever they look like. */
static ckpt_walk_step pin_by_shape(void *context, ckpt_value *value, const ckpt_path *path)
{
    const mover *m = context;
    for (size_t i = 0;
         value->kind == CKPT_MAP && i < m->plan->roles->count && m->plan->roles->roles[i].tensors;
         i++)
        if (m->plan->roles->roles[i].tensors == value)
            return CKPT_WALK_PAST;
    if (ckpt_is_rng_tensor(ckpt_value_tensor(value)))
        pin_to_host(context, value, path);
    if (value->kind == CKPT_OBJECT && ckpt_name_ends(ckpt_value_class(value), ".PackedSequence") &&
        ckpt_value_count(value->recipe->args) > 1)
        pin_to_host(context, ckpt_value_item(value->recipe->args, 1), path); /* its batch sizes */
    return CKPT_WALK_INTO;
}

static ckpt_status find_host_state(mover *m, const ckpt_roles *roles, ckpt_error *err)
{
    ckpt_doc *doc = m->plan->doc;
    ckpt_value *state = ckpt_list_new(doc);
    for (const ckpt_role *role = roles->roles; role < roles->roles + roles->count; role++) {
        if (role->kind == CKPT_ROLE_RNG ||
            (role->kind == CKPT_ROLE_PROGRESS && role->value->kind == CKPT_TENSOR))
            ckpt_value_append(doc, state, role->value);
        for (size_t i = 0; role->kind == CKPT_ROLE_OPTIMIZER && i < role->optimizer->entry_count;
             i++) {
            const ckpt_optimizer_entry *entry = &role->optimizer->entries[i];
            if (entry->step && !ckpt_group_keeps_steps_on_device(
                                   ckpt_value_item(role->optimizer->groups, entry->group)))
                pin_to_host(m, entry->step, NULL);
        }
    }
    CKPT_TRY(ckpt_walk(doc, state, CKPT_WALK_ONCE, pin_to_host, m, err));
    return ckpt_walk(doc, doc->root, CKPT_WALK_ONCE, pin_by_shape, m, err);
}

static void remark_on_outcome(const mover *m, const ckpt_roles *roles)
{
    bool to_cpu = false;
    for (size_t i = 0; i < m->move_count; i++) {
        to_cpu |= m->used[i] && strcmp(m->moves[i].to, "cpu") == 0;
        if (!m->used[i] && m->moves[i].from)
            ckpt_plan_remark(m->plan, false, "no tensor is on %s", m->moves[i].from);
    }
    for (size_t i = 0; i < roles->count && to_cpu && m->moved; i++)
        if (roles->roles[i].kind == CKPT_ROLE_OPTIMIZER &&
            roles->roles[i].optimizer->device_step_groups > 0)
            ckpt_plan_remark(m->plan, false,
                             "%s has capturable or fused groups; on a CPU, capturable fails at the "
                             "first step, and fused needs torch 2.4",
                             ckpt_optimizer_title(&roles->roles[i]));
}

ckpt_status ckpt_plan_redevice(ckpt_plan *plan, const ckpt_device_move *moves, size_t count,
                               ckpt_error *err)
{
    ckpt_doc *doc = plan->doc;
    const ckpt_roles *roles;
    CKPT_TRY(check_moves(plan, moves, count, err));
    ckpt_format format = doc->info.format;
    if (ckpt_format_of(format)->bare_arrays) {
        ckpt_plan_remark(plan, false, "%s has no device tags: the loader chooses the device",
                         ckpt_format_name(format));
        return ckpt_doc_check_whole(doc, err);
    }
    CKPT_TRY(ckpt_plan_roles(&roles, plan, err));
    mover m = {plan,
               moves,
               count,
               ckpt_arena_alloc(&doc->arena, doc->storage_count, 1),
               ckpt_arena_alloc(&doc->arena, count, sizeof(bool)),
               false};
    if (!m.marks || !m.used)
        return ckpt_doc_exhausted(doc, err);
    CKPT_TRY(find_host_state(&m, roles, err));
    CKPT_TRY(ckpt_walk(doc, doc->root, CKPT_WALK_PARTS | CKPT_WALK_ONCE, retag, &m, err));

    /* What has no key path: a tensor's hooks, the base of a bare view. */
    ckpt_path elsewhere = {.part = "(storage without a key)"};
    for (uint32_t i = 0; i < doc->storage_count; i++)
        if (!doc->storages[i]->base)
            retag_storage(&m, doc->storages[i], &elsewhere);
    remark_on_outcome(&m, roles);
    return ckpt_doc_check_whole(doc, err);
}
