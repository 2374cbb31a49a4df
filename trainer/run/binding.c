/* Describes a run's state to libckpt, and lines its parameters up with a file's. */
#include "run/binding.h"

#include <stdlib.h>
#include <string.h>

static float *values_of(const binding *bound, const tensor *state)
{
    return (float *)(bound->image + state->offset);
}

static ckpt_array array_of(const binding *bound, const char *name, const tensor *state)
{
    return (ckpt_array){name, CKPT_FLOAT32, state->shape.rank, state->shape.sizes,
                        values_of(bound, state)};
}

/* Integers and booleans are floats only on the device, so files get copies of them. */
static bool is_integer(const binding *bound, size_t index)
{
    return bound->values[index].dtype != CKPT_FLOAT32;
}

static size_t element_count(const binding *bound, size_t index)
{
    return (size_t)shape_count(&bound->all->entries[index].value.shape);
}

ckpt_status binding_open(binding *out, const weights *all, char *image, ckpt_error *err)
{
    *out = (binding){
        .all = all,
        .image = image,
        .values = calloc((all->count + 1) * (2 + MAX_SLOTS), sizeof *out->values),
        .order = calloc(all->count + 1, sizeof *out->order),
        .places = calloc(all->count + 1, sizeof *out->places),
    };
    if (!out->values || !out->order || !out->places)
        return fail_memory(err);
    out->averages = out->values + all->count;
    out->slots = out->averages + all->count;
    for (size_t i = 0; i < all->count; i++) {
        out->order[i] = i;
        out->values[i] = array_of(out, all->entries[i].name, &all->entries[i].value);
        ckpt_array *value = &out->values[i];
        value->dtype = all->graph->nodes[graph_resolve(all->graph, all->entries[i].node)].saved_as;
        if (is_integer(out, i) &&
            !(value->data = calloc(element_count(out, i) + 1, ckpt_dtype_size(value->dtype))))
            return fail_memory(err);
    }
    out->state = (ckpt_state){.weights = out->values, .weight_count = all->count};
    return CKPT_OK;
}

void binding_close(binding *bound)
{
    for (size_t i = 0; i < MAX_OPTIMIZERS; i++) {
        free((void *)bound->optimizers[i].groups);
        free(bound->optimizers[i].parameters);
    }
    for (size_t i = 0; bound->values && i < bound->all->count; i++)
        if (is_integer(bound, i))
            free(bound->values[i].data);
    free(bound->values);
    free(bound->order);
    free(bound->places);
}

static const weight *entry_at(const binding *bound, size_t place)
{
    return &bound->all->entries[bound->order[place]];
}

/* Moves an entry to the end of the first `*placed` in the order, unless it is among them. */
static void place_next(binding *bound, size_t *placed, const weight *each)
{
    size_t at = *placed, index = (size_t)(each - bound->all->entries);
    while (at < bound->all->count && bound->order[at] != index)
        at++;
    if (at == bound->all->count)
        return;
    bound->order[at] = bound->order[*placed];
    bound->order[(*placed)++] = index;
}

/* As in Module.parameters(), a tied tensor counts where the first of its names is. */
static bool follow_names(binding *bound, const ckpt_value *tensors, const char *prefix,
                         size_t length)
{
    const weights *all = bound->all;
    size_t placed = 0;
    for (size_t i = 0; i < ckpt_value_count(tensors); i++) {
        const char *name = ckpt_value_text(ckpt_value_key(tensors, i), NULL);
        const weight *each =
            name && strncmp(name, prefix, length) == 0 ? weights_find(all, name + length) : NULL;
        if (!each)
            continue;
        const node *original = &all->graph->nodes[graph_resolve(all->graph, each->node)];
        const weight *first = weights_find(all, original->name);
        if (first != each)
            place_next(bound, &placed, first);
        place_next(bound, &placed, each);
    }
    return placed == all->count;
}

static bool follow_state_dict(binding *bound, const ckpt_value *tensors)
{
    const char *first = bound->all->entries[0].name;
    for (size_t i = 0; i < ckpt_value_count(tensors); i++) {
        const char *name = ckpt_value_text(ckpt_value_key(tensors, i), NULL);
        size_t length = name && strlen(name) >= strlen(first) ? strlen(name) - strlen(first) : 0;
        if (name && strcmp(name + length, first) == 0 && follow_names(bound, tensors, name, length))
            return true;
    }
    return false;
}

void binding_unwrap(binding *bound, const ckpt_roles *file)
{
    const weights *all = bound->all;
    for (size_t i = 0; all->count && i < file->count; i++)
        if (file->roles[i].kind == CKPT_ROLE_WEIGHTS &&
            ckpt_value_get(file->roles[i].tensors, all->entries[0].name))
            return;
    for (size_t i = 0; !bound->wrapper && i < file->count; i++)
        if (file->roles[i].kind == CKPT_ROLE_WEIGHTS)
            bound->wrapper = weights_wrapper_length(all, file->roles[i].tensors);
    for (size_t i = 0; i < all->count; i++)
        bound->values[i].name += bound->wrapper;
}

void binding_follow(binding *bound, const ckpt_roles *file)
{
    for (size_t i = 0; file && bound->all->count && i < file->count; i++)
        if (file->roles[i].kind == CKPT_ROLE_WEIGHTS &&
            follow_state_dict(bound, file->roles[i].tensors))
            return;
    for (size_t i = 0; i < bound->all->count; i++)
        bound->order[i] = i;
}

void binding_add_averages(binding *bound, bool whole)
{
    const weights *all = bound->all;
    bound->state.ema = bound->averages;
    bound->state.ema_count = 0;
    for (size_t i = 0; all->averaged && i < all->count; i++) {
        const weight *each = entry_at(bound, i);
        if (each->average.type && (whole || each->owner))
            bound->averages[bound->state.ema_count++] =
                array_of(bound, each->name + bound->wrapper, &each->average);
        else if (whole)
            bound->averages[bound->state.ema_count++] = bound->values[bound->order[i]];
    }
}

static void add_parameter(binding *bound, ckpt_optimizer_state *to, const weight *each,
                          size_t group)
{
    ckpt_array *slots = &bound->slots[(each - bound->all->entries) * MAX_SLOTS];
    size_t count = 0;
    for (int slot = 0; slot < MAX_SLOTS; slot++)
        if (each->slot_names[slot])
            slots[count++] = array_of(bound, each->slot_names[slot], &each->slots[slot]);
    to->parameters[to->parameter_count++] =
        (ckpt_parameter_state){each->name, group, each->updates, slots, count};
}

static void list_by_config(binding *bound, ckpt_optimizer_state *to, const optimizer *owner)
{
    const weights *all = bound->all;
    to->parameter_count = 0;
    to->group_count = owner->group_count;
    for (size_t group = 0; group < owner->group_count; group++)
        for (size_t i = 0; i < all->count; i++)
            if (entry_at(bound, i)->lister == owner && entry_at(bound, i)->group == group)
                add_parameter(bound, to, entry_at(bound, i), group);
}

static bool groups_agree(const ckpt_optimizer_state *ours, const ckpt_optimizer *theirs)
{
    bool agree = ours->parameter_count == theirs->entry_count;
    for (size_t i = 0; agree && i < theirs->entry_count; i++)
        agree = ours->parameters[i].group == theirs->entries[i].group;
    return agree;
}

/* The entry that a file's name means, once any wrappers' prefixes are taken off or put on. */
static const weight *find_unwrapped(const binding *bound, const char *name)
{
    const weights *all = bound->all;
    const weight *found = NULL;
    for (; name && !found; name = name_after_dot(name)) {
        char whole[4096];
        snprintf(whole, sizeof whole, "%.*s%s", (int)bound->wrapper,
                 bound->wrapper ? all->entries[0].name : "", name);
        found = weights_find(all, whole);
        found = found ? found : weights_find(all, name);
    }
    return found;
}

/* Gives each of our entries the position at which the file first names it, or else their count. */
static void find_places(binding *bound, const ckpt_optimizer *theirs)
{
    const weights *all = bound->all;
    size_t *places = bound->places;
    for (size_t i = 0; i < all->count; i++)
        places[i] = theirs->entry_count;
    for (size_t at = theirs->entry_count; at-- > 0;) {
        const weight *found = find_unwrapped(bound, theirs->entries[at].name);
        if (found)
            places[found - all->entries] = at;
    }
}

/* Which parameters that nothing trains a file's optimizer lists too. Adam(model.parameters()) has
 * them all, and one made of those that require a gradient has the unused ones. */
typedef enum { IDLE_NONE, IDLE_UNUSED, IDLE_ALL } idlers;

static bool may_be_listed(const weights *all, const weight *each, const optimizer *owner,
                          idlers idle)
{
    const node *declared = weight_node(all, each);
    if (each->owner || declared->kind != NODE_PARAMETER)
        return each->owner == owner;
    return idle == IDLE_ALL || (idle == IDLE_UNUSED && declared->unused && each->lister == owner);
}

/* Takes the file's groups, and its names or else the binding's order. */
static bool list_by_file(binding *bound, ckpt_optimizer_state *to, const optimizer *owner,
                         const ckpt_optimizer *theirs, idlers idle)
{
    const weights *all = bound->all;
    to->parameter_count = 0;
    to->group_count = ckpt_value_count(theirs->groups);
    for (size_t i = 0; i < all->count; i++) {
        const weight *each = entry_at(bound, i);
        if (!may_be_listed(all, each, owner, idle))
            continue;
        size_t at =
            theirs->entries[0].name ? bound->places[each - all->entries] : to->parameter_count;
        if (at >= theirs->entry_count)
            return false;
        add_parameter(bound, to, each, theirs->entries[at].group);
    }
    return to->parameter_count == theirs->entry_count;
}

/* Where nothing fits, the config's order is left for libckpt to say what differs. */
static void list_parameters(binding *bound, ckpt_optimizer_state *to, const optimizer *owner,
                            const ckpt_optimizer *theirs)
{
    list_by_config(bound, to, owner);
    if (!theirs || !theirs->entry_count || (!theirs->entries[0].name && groups_agree(to, theirs)))
        return;
    find_places(bound, theirs);
    for (idlers idle = IDLE_NONE; idle <= IDLE_ALL; idle++)
        if (list_by_file(bound, to, owner, theirs, idle))
            return;
    list_by_config(bound, to, owner);
}

const ckpt_role *role_for_optimizer(const ckpt_roles *file, ckpt_role_kind kind, const weights *all,
                                    size_t index)
{
    const ckpt_role *by_position = NULL;
    size_t count = 0;
    for (const ckpt_role *role = file->roles; role < file->roles + file->count; role++) {
        if (role->kind != kind)
            continue;
        if (strcmp(role->name, all->optimizers[index].name) == 0)
            return role;
        if (count++ == index)
            by_position = role;
    }
    return count == all->optimizer_count ? by_position : NULL;
}

static void name_parameters(const binding *bound, ckpt_optimizer_state *of, size_t skipped)
{
    for (ckpt_parameter_state *each = of->parameters; each < of->parameters + of->parameter_count;
         each++)
        each->name = bound->all->entries[(each->slots - bound->slots) / MAX_SLOTS].name + skipped;
}

void binding_rewrap(binding *bound)
{
    for (size_t i = 0; i < bound->state.optimizer_count; i++)
        name_parameters(bound, &bound->optimizers[i], 0);
}

ckpt_status binding_add_optimizers(binding *bound, const ckpt_roles *file, ckpt_error *err)
{
    const weights *all = bound->all;
    bound->state.optimizers = bound->optimizers;
    bound->state.optimizer_count = all->optimizer_count;
    for (size_t i = 0; i < all->optimizer_count; i++) {
        ckpt_optimizer_state *to = &bound->optimizers[i];
        const ckpt_role *role = file ? role_for_optimizer(file, CKPT_ROLE_OPTIMIZER, all, i) : NULL;
        to->name = all->optimizers[i].name;
        free(to->parameters);
        to->parameters = calloc(all->count + 1, sizeof *to->parameters);
        if (!to->parameters)
            return fail_memory(err);
        list_parameters(bound, to, &all->optimizers[i], role ? role->optimizer : NULL);
        /* An optimizer that once loaded a save of ours keeps the wrapper's names. */
        const char *first =
            role && role->optimizer->entry_count ? role->optimizer->entries[0].name : NULL;
        name_parameters(bound, to, first && weights_find(all, first) ? 0 : bound->wrapper);
        free((void *)to->groups);
        to->groups = (ckpt_value **)calloc(to->group_count + 1, sizeof(ckpt_value *));
        if (!to->groups)
            return fail_memory(err);
    }
    return CKPT_OK;
}

/* The machine is little-endian, so a narrow integer is the first bytes of a wide one. */
void binding_gather_counts(binding *bound)
{
    for (size_t i = 0; i < bound->all->count; i++) {
        const float *values = values_of(bound, &bound->all->entries[i].value);
        size_t size = ckpt_dtype_size(bound->values[i].dtype);
        for (size_t n = 0, count = is_integer(bound, i) ? element_count(bound, i) : 0; n < count;
             n++) {
            int64_t whole = llrintf(values[n]);
            memcpy((char *)bound->values[i].data + n * size, &whole, size);
        }
    }
}

static float integer_at(const ckpt_array *array, size_t index)
{
    size_t size = ckpt_dtype_size(array->dtype);
    uint64_t bits = 0, sign = UINT64_C(1) << (8 * size - 1);
    memcpy(&bits, (const char *)array->data + index * size, size);
    return *ckpt_dtype_name(array->dtype) == 'i' ? (float)(int64_t)((bits ^ sign) - sign)
                                                 : (float)bits;
}

void binding_scatter_counts(const binding *bound)
{
    for (size_t i = 0; i < bound->all->count; i++) {
        float *values = values_of(bound, &bound->all->entries[i].value);
        for (size_t n = 0, count = is_integer(bound, i) ? element_count(bound, i) : 0; n < count;
             n++)
            values[n] = integer_at(&bound->values[i], n);
    }
}
