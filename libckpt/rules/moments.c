/* An optimizer's moments against the weights. PyTorch pairs them by position and checks no shapes,
 * and a file need not hold every parameter, so only what admits no other reading is an error. */
#include "rules/moments.h"

#include <string.h>

#include "core/dtype.h"
#include "rules/checker.h"
#include "util/text.h"

bool ckpt_is_moment(const char *name, const ckpt_value *slot)
{
    static const char *const names[] = {"exp_avg",
                                        "exp_avg_sq",
                                        "max_exp_avg_sq",
                                        "momentum_buffer",
                                        "square_avg",
                                        "acc_delta",
                                        "exp_inf",
                                        "sum",
                                        "ax",
                                        "prev",
                                        NULL};
    const ckpt_tensor *tensor = ckpt_value_tensor(slot);
    return name && tensor &&
           ckpt_dtype_classify(ckpt_dtype_component(tensor->dtype)) == CKPT_CLASS_FLOAT &&
           ckpt_name_among(name, names);
}

const ckpt_value *ckpt_moment_of(const ckpt_optimizer_entry *entry)
{
    for (size_t i = 0; i < ckpt_value_count(entry->slots); i++)
        if (ckpt_is_moment(ckpt_value_string(ckpt_value_key(entry->slots, i)),
                           ckpt_value_item(entry->slots, i)))
            return ckpt_value_item(entry->slots, i);
    return NULL;
}

typedef struct weight {
    const ckpt_value *name;
    const ckpt_tensor *tensor;
    struct weight *next_alike; /* that is still unclaimed */
    bool claimed;
} weight;

typedef struct {
    weight *weights;
    size_t count;
    ckpt_table by_name, by_shape;
} pool;

static void **shape_slot(pool *p, const ckpt_tensor *tensor)
{
    return ckpt_table_at(&p->by_shape, tensor->shape, tensor->rank * sizeof *tensor->shape);
}

/* The parameters of every model in the file, in order. */
static ckpt_status gather(pool *p, ckpt_checker *c, bool with_names)
{
    ckpt_arena *arena = &c->doc->arena;
    size_t most = 0;
    CKPT_EACH_ROLE (role, c, CKPT_ROLE_WEIGHTS) {
        most += ckpt_value_count(role->tensors);
    }
    *p = (pool){
        ckpt_arena_alloc(arena, most, sizeof *p->weights), 0, {.arena = arena}, {.arena = arena}};
    if (!p->weights || !ckpt_table_reserve(&p->by_name, with_names ? most : 0))
        return ckpt_doc_exhausted(c->doc, c->err);
    CKPT_EACH_ROLE (role, c, CKPT_ROLE_WEIGHTS) {
        const ckpt_value *parameters = ckpt_weights_parameters(c->doc, role);
        for (size_t i = 0; i < ckpt_value_count(parameters); i++)
            p->weights[p->count++] = (weight){ckpt_value_key(parameters, i),
                                              ckpt_value_item(parameters, i)->tensor, NULL, false};
    }
    for (size_t i = p->count; i-- > 0;) {
        weight *w = &p->weights[i];
        void **alike = shape_slot(p, w->tensor);
        void **named = with_names && ckpt_value_string(w->name)
                           ? ckpt_table_at(&p->by_name, w->name->text.data, w->name->text.size)
                           : NULL;
        if (alike) {
            w->next_alike = *alike;
            *alike = w;
        }
        if (named) /* a name that two models share says nothing */
            *named = *named ? (void *)p : (void *)w;
    }
    return ckpt_doc_check_whole(c->doc, c->err);
}

static bool claim(pool *p, const ckpt_tensor *moment)
{
    void **alike = shape_slot(p, moment);
    weight *w = alike ? *alike : NULL;
    if (w) {
        w->claimed = true;
        *alike = w->next_alike;
    }
    return w != NULL;
}

static int differing_dimensions(const ckpt_tensor *a, const ckpt_tensor *b)
{
    int count = 0;
    for (int i = 0; i < a->rank && a->rank == b->rank; i++)
        count += a->shape[i] != b->shape[i];
    return a->rank == b->rank ? count : INT8_MAX;
}

/* The unclaimed weight of the same rank that is nearest in shape, or NULL. */
static const weight *nearest_unclaimed(const pool *p, const ckpt_tensor *moment)
{
    const weight *nearest = NULL;
    for (const weight *w = p->weights; w < p->weights + p->count; w++)
        if (!w->claimed && differing_dimensions(w->tensor, moment) <
                               (nearest ? differing_dimensions(nearest->tensor, moment) : INT8_MAX))
            nearest = w;
    return nearest;
}

static void report_mismatch(ckpt_checker *c, int severity, const ckpt_value *moment,
                            const weight *w)
{
    ckpt_value shown = {.kind = CKPT_TENSOR, .tensor = (ckpt_tensor *)w->tensor};
    ckpt_found(c, CKPT_ISSUE(severity), ckpt_at(moment, NULL),
               "this state is %s, but the weight that it seems to belong to, %s, is %s; it loads, "
               "and the first step fails",
               ckpt_show(c, moment), ckpt_show(c, w->name), ckpt_show(c, &shown));
}

static bool is_near_miss(const weight *w, const ckpt_tensor *moment)
{
    return w && w->tensor->rank > 1 && differing_dimensions(w->tensor, moment) == 1;
}

/* `aligned` says that the optimizer has an entry for each weight, in order and of the same rank. */
static void report_unmatched(ckpt_checker *c, const pool *p, const ckpt_value *unmatched,
                             size_t listed, bool aligned)
{
    enum { EXAMINED = 64 };
    size_t count = ckpt_value_count(unmatched), unclaimed = 0;
    for (size_t i = 0; i < p->count; i++)
        unclaimed += !p->weights[i].claimed;
    bool pairable = listed == p->count || unclaimed == count, resized = false;
    for (size_t i = 0; i < count && i < EXAMINED; i++) {
        const ckpt_tensor *moment = ckpt_value_item(unmatched, i)->tensor;
        pairable = pairable && nearest_unclaimed(p, moment);
        resized = resized || is_near_miss(nearest_unclaimed(p, moment), moment);
    }
    bool certain = pairable && (aligned || resized);
    for (size_t i = 0; i < count && i < EXAMINED; i++) {
        const ckpt_value *moment = ckpt_value_item(unmatched, i);
        const weight *w = nearest_unclaimed(p, moment->tensor);
        if (certain || is_near_miss(w, moment->tensor))
            report_mismatch(c, certain ? CKPT_ERROR : CKPT_WARNING, moment, w);
        else
            ckpt_found(c, CKPT_ISSUE(CKPT_NOTE), ckpt_at(moment, NULL),
                       "no weight in the file is left to match this state of %s: its parameter is "
                       "flattened, saved elsewhere, or missing",
                       ckpt_show(c, moment));
    }
    if (count > 0)
        ckpt_approximate(c, "some optimizer state matches no saved weight");
}

static bool names_parameters(const ckpt_checker *c)
{
    bool any = false;
    CKPT_EACH_ROLE (role, c, CKPT_ROLE_OPTIMIZER) {
        CKPT_EACH_ENTRY (entry, role->optimizer) {
            any |= entry->name != NULL;
        }
    }
    return any;
}

static ckpt_status detect_shapes(ckpt_checker *c)
{
    pool p;
    if (!ckpt_nth_role(c, CKPT_ROLE_OPTIMIZER, 0) || c->doc->info.losses)
        return CKPT_OK;
    CKPT_TRY(gather(&p, c, names_parameters(c)));
    ckpt_value *unmatched = ckpt_list_new(c->doc);
    size_t listed = 0, out_of_place = 0;
    CKPT_EACH_ROLE (role, c, CKPT_ROLE_OPTIMIZER) {
        CKPT_EACH_ENTRY (entry, role->optimizer) {
            const weight *in_place = listed < p.count ? &p.weights[listed] : NULL;
            /* GaLore and its kin keep moments of a lower rank. */
            bool projected = ckpt_value_get(ckpt_value_item(role->optimizer->groups, entry->group),
                                            "rank") != NULL;
            const ckpt_value *moment = p.count && !projected ? ckpt_moment_of(entry) : NULL;
            listed++;
            if (!moment)
                continue;
            const weight *named =
                entry->name ? ckpt_table_find(&p.by_name, entry->name, strlen(entry->name)) : NULL;
            int differences =
                in_place ? differing_dimensions(in_place->tensor, moment->tensor) : INT8_MAX;
            if (named && named != (void *)&p &&
                differing_dimensions(named->tensor, moment->tensor) > 0)
                report_mismatch(c, CKPT_ERROR, moment, named);
            else if (claim(&p, moment->tensor))
                out_of_place += differences > 0;
            else if (ckpt_value_append(c->doc, unmatched, (ckpt_value *)moment))
                out_of_place += differences == INT8_MAX;
        }
    }
    report_unmatched(c, &p, unmatched, listed, listed == p.count && out_of_place == 0);
    return CKPT_OK;
}

/* Each group may start over, and so may each further model. Gives the first moment out of order. */
static const ckpt_value *find_disorder(pool *p, const ckpt_optimizer *optimizer, size_t models)
{
    size_t next = 0, restarts = 0, group = 0;
    CKPT_EACH_ENTRY (entry, optimizer) {
        const ckpt_value *moment = ckpt_moment_of(entry);
        if (!moment || entry->name || entry->key->kind != CKPT_INT)
            continue;
        void **alike = shape_slot(p, moment->tensor);
        if (!alike || !*alike)
            return NULL; /* a matter of shape, not of order */
        if (entry->group != group)
            next = restarts = 0;
        group = entry->group;
        while (next < p->count &&
               !ckpt_tensor_has_shape(p->weights[next].tensor, moment->tensor->rank,
                                      moment->tensor->shape))
            next++;
        if (next == p->count && ++restarts >= models)
            return moment;
        next = 1 + (next < p->count ? next : (size_t)((weight *)*alike - p->weights));
    }
    return NULL;
}

/* A state dict keeps each layer's entries together. Names that have been through safetensors are
 * sorted instead, and a dict from before Python 3.6 has no order at all. */
static bool keeps_order(ckpt_checker *c, const ckpt_value *weights)
{
    ckpt_table layers = {.arena = &c->doc->arena};
    const char *previous = "";
    bool sorted = true;
    for (size_t i = 0, previous_size = SIZE_MAX; i < ckpt_value_count(weights); i++) {
        const char *name = ckpt_value_string(ckpt_value_key(weights, i));
        if (!name)
            return false;
        size_t size = strrchr(name, '.') ? (size_t)(strrchr(name, '.') - name) : 0;
        void **seen = ckpt_table_at(&layers, name, size);
        if (!seen || (*seen && (size != previous_size || memcmp(name, previous, size) != 0)))
            return false;
        *seen = c;
        sorted &= strcmp(previous, name) <= 0;
        previous = name;
        previous_size = size;
    }
    return !sorted || weights->recipe;
}

static ckpt_status detect_order(ckpt_checker *c)
{
    const ckpt_role *weights = ckpt_nth_role(c, CKPT_ROLE_WEIGHTS, 0);
    pool p;
    if (!weights || !ckpt_nth_role(c, CKPT_ROLE_OPTIMIZER, 0) || c->doc->info.losses ||
        !keeps_order(c, weights->tensors))
        return CKPT_OK;
    CKPT_TRY(gather(&p, c, false));
    size_t models = ckpt_roles_count(c->roles, CKPT_ROLE_WEIGHTS);
    CKPT_EACH_ROLE (role, c, CKPT_ROLE_OPTIMIZER) {
        const ckpt_value *moment = find_disorder(&p, role->optimizer, models);
        if (moment)
            ckpt_found(c, CKPT_ISSUE(CKPT_WARNING), ckpt_at(moment, NULL),
                       "the moments fit the weights only in another order; they pair up right only "
                       "if the code lists its parameters in that same order");
    }
    return CKPT_OK;
}

const ckpt_rule ckpt_rule_optimizer_shape = {
    {"optimizer-shape", "The optimizer's moments do not have the shapes of the weights",
     "The model changed after this state was made. Start a fresh optimizer from these weights.",
     CKPT_SYMPTOMS("doesn't match the size of optimizer's group",
                   "different number of parameter groups", "must match the size of tensor")},
    detect_shapes,
    .on_error = CKPT_WILL_NOT_RESUME,
};

const ckpt_rule ckpt_rule_optimizer_order = {
    {"optimizer-order", "The optimizer lists its parameters in another order than the weights",
     "Build the optimizer as the saving code did, or pass it named_parameters() so that names are "
     "saved.",
     CKPT_SYMPTOMS("must match the size of tensor")},
    .detect = detect_order,
};
