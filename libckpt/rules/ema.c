/* The average of the weights: is it there, is it whole, and is it moving? */
#include <string.h>

#include "rules/checker.h"
#include "scan/elements.h"
#include "state/wrappers.h"
#include "util/bytes.h"
#include "util/text.h"

/* Where a saved config switches an EMA on, or a place without a value. */
static ckpt_place promise_of_average(const ckpt_role *config)
{
    static const char *const switches[] = {"use_ema", "model_ema", "ema", "enable_ema",
                                           "store_ema"};
    const char *source = ckpt_value_string(config->value);
    if (source && strstr(source, "EMAHook'"))
        return ckpt_at(config->value, NULL);
    for (size_t i = 0; i < CKPT_COUNT_OF(switches); i++)
        if (ckpt_flag_is_set(config->value, switches[i]))
            return ckpt_at(config->value, switches[i]);
    return CKPT_IN_FILE;
}

static ckpt_status detect_missing(ckpt_checker *c)
{
    /* Published weights keep their config, and are often the average itself. */
    if (ckpt_nth_role(c, CKPT_ROLE_EMA, 0) || !ckpt_nth_role(c, CKPT_ROLE_OPTIMIZER, 0) ||
        !ckpt_nth_role(c, CKPT_ROLE_WEIGHTS, 0) || c->doc->info.losses)
        return CKPT_OK;
    CKPT_EACH_ROLE (config, c, CKPT_ROLE_CONFIG) {
        ckpt_place place = promise_of_average(config);
        if (place.value)
            ckpt_found(c, CKPT_ISSUE(CKPT_WARNING), place,
                       "the config asks for an EMA, but none is saved; it restarts from the "
                       "current weights, and validation drops");
    }
    return CKPT_OK;
}

/* An average beside the weights that it shares most names with. */
typedef struct {
    const ckpt_role *weights;
    ckpt_table averages; /* by name, without a wrapper's prefix */
    size_t shared;
} pairing;

static const char *unwrapped(const ckpt_value *key)
{
    const char *name = ckpt_value_string(key);
    while (name && (ckpt_wrapper_size(name) > 0 || ckpt_name_starts(name, "ema_model.")))
        name = strchr(name, '.') + 1;
    return name;
}

static const ckpt_value *average_of(const pairing *p, const ckpt_value *key)
{
    const char *name = unwrapped(key);
    return name ? ckpt_table_find(&p->averages, name, strlen(name)) : NULL;
}

static pairing pair(ckpt_checker *c, const ckpt_role *ema)
{
    pairing p = {.averages = {.arena = &c->doc->arena}};
    for (size_t i = 0; i < ckpt_value_count(ema->tensors); i++)
        ckpt_table_put(&p.averages, unwrapped(ckpt_value_key(ema->tensors, i)),
                       ckpt_value_item(ema->tensors, i));
    size_t best = 0;
    CKPT_EACH_ROLE (role, c, CKPT_ROLE_WEIGHTS) {
        size_t shared = 0, score = 0;
        for (size_t i = 0; i < ckpt_value_count(role->tensors); i++) {
            const ckpt_tensor *weight = ckpt_value_item(role->tensors, i)->tensor,
                              *average = ckpt_value_tensor(
                                  average_of(&p, ckpt_value_key(role->tensors, i)));
            shared += average != NULL;
            score +=
                average ? 1 + 2 * ckpt_tensor_has_shape(average, weight->rank, weight->shape) : 0;
        }
        if (score > best) {
            best = score;
            p.weights = role;
            p.shared = shared;
        }
    }
    return p;
}

static size_t entries_with_state(const ckpt_optimizer *optimizer)
{
    size_t count = 0;
    CKPT_EACH_ENTRY (entry, optimizer) {
        count += ckpt_value_count(entry->slots) > 0;
    }
    return count;
}

static size_t trained_count(const ckpt_checker *c)
{
    size_t most = 0;
    CKPT_EACH_ROLE (role, c, CKPT_ROLE_OPTIMIZER) {
        size_t count = entries_with_state(role->optimizer);
        most = count > most ? count : most;
    }
    return most;
}

static void check_named(ckpt_checker *c, const ckpt_role *ema, const pairing *p)
{
    const ckpt_value *parameters = ckpt_weights_parameters(c->doc, p->weights),
                     *first_missing = NULL;
    size_t missing = 0, count = ckpt_value_count(parameters);
    for (size_t i = 0; i < count; i++) {
        const ckpt_value *key = ckpt_value_key(parameters, i),
                         *weight = ckpt_value_item(parameters, i), *average = average_of(p, key);
        if (average &&
            !ckpt_tensor_has_shape(average->tensor, weight->tensor->rank, weight->tensor->shape))
            ckpt_found(c, CKPT_ISSUE(CKPT_ERROR), ckpt_at(average, NULL),
                       "the average is %s, but its weight is %s", ckpt_show(c, average),
                       ckpt_show(c, weight));
        bool named_as_parameter =
            ckpt_value_string(key) &&
            (ckpt_name_ends(key->text.data, "weight") || ckpt_name_ends(key->text.data, "bias"));
        if (!average && named_as_parameter && missing++ == 0)
            first_missing = key;
    }
    /* Frozen weights need no average, and one kept among the weights may be of one part only. */
    size_t trained = trained_count(c);
    bool covers_trained = trained > 0 && p->shared >= trained && trained + missing <= count;
    if (missing > 0 && !covers_trained && ema->value != p->weights->value)
        ckpt_found(c, CKPT_ISSUE(CKPT_WARNING), ckpt_at(ema->value, NULL),
                   "it has no average for %zu of the weights, such as %s", missing,
                   ckpt_show(c, first_missing));
}

static void check_in_optimizer(ckpt_checker *c, const ckpt_role *ema)
{
    size_t with_state = entries_with_state(ema->optimizer);
    if (with_state > ckpt_value_count(ema->tensors))
        ckpt_found(c, CKPT_ISSUE(CKPT_WARNING), ckpt_at(ckpt_value_item(ema->tensors, 0), NULL),
                   "only %zu of the optimizer's %zu entries have an average like this one",
                   ckpt_value_count(ema->tensors), with_state);
}

static ckpt_status detect_partial(ckpt_checker *c)
{
    CKPT_EACH_ROLE (ema, c, CKPT_ROLE_EMA) {
        if (ema->optimizer) {
            check_in_optimizer(c, ema);
        } else if (!c->doc->info.losses) {
            pairing p = pair(c, ema);
            if (p.weights)
                check_named(c, ema, &p);
        }
    }
    return CKPT_OK;
}

/* Stops at the first difference, which in a healthy file is in the first piece. */
static bool are_equal(ckpt_checker *c, const ckpt_tensor *a, const ckpt_tensor *b)
{
    _Alignas(double) uint8_t pieces[2][16 << 10];
    size_t unit = ckpt_dtype_size(a->dtype);
    ckpt_error ignored;
    if (a->form != CKPT_TENSOR_DENSE || b->form != a->form || a->dtype != b->dtype ||
        a->count != b->count || a->count * unit > a->storage->size)
        return false;
    for (uint64_t done = 0, count; done < a->count; done += count) {
        count = ckpt_min(sizeof pieces[0] / unit, a->count - done);
        if (ckpt_elements_copy(pieces[0], a, done, count, &c->doc->reader, &ignored) != CKPT_OK ||
            ckpt_elements_copy(pieces[1], b, done, count, &c->doc->reader, &ignored) != CKPT_OK ||
            memcmp(pieces[0], pieces[1], count * unit) != 0)
            return false;
    }
    return true;
}

static bool equals_weights(ckpt_checker *c, const pairing *p)
{
    for (size_t i = 0; p->weights && i < ckpt_value_count(p->weights->tensors); i++) {
        const ckpt_value *average = average_of(p, ckpt_value_key(p->weights->tensors, i));
        if (average &&
            !are_equal(c, average->tensor, ckpt_value_item(p->weights->tensors, i)->tensor))
            return false;
    }
    return p->weights != NULL;
}

static ckpt_status detect_stale(ckpt_checker *c)
{
    enum { USUAL_DELAY = 100, LONGEST_INTERVAL = 200 };
    int64_t steps = ckpt_roles_steps(c->roles);
    CKPT_EACH_ROLE (ema, c, CKPT_ROLE_EMA) {
        ckpt_place place =
            ckpt_at(ema->optimizer ? ckpt_value_item(ema->tensors, 0) : ema->value, NULL);
        /* Stochastic weight averaging starts late and updates once an epoch, by design. */
        if (strcasestr(ema->path, "swa") || strcasestr(ema->path, "Stochastic") || steps < 2)
            continue;
        pairing p = pair(c, ema);
        ckpt_dtype dtype = ckpt_value_item(ema->tensors, 0)->tensor->dtype;
        if (ema->updates != 1 && equals_weights(c, &p))
            ckpt_found(
                c,
                CKPT_ISSUE(steps > USUAL_DELAY || c->roles->epoch >= 2 ? CKPT_WARNING : CKPT_NOTE),
                place,
                "it equals the weights after %jd steps: it has not started, or was rebuilt from "
                "them",
                (intmax_t)steps);
        else if (ema->updates >= 0 &&
                 ema->updates < (c->roles->epoch > 0 ? c->roles->epoch / 2 : INT64_MAX) &&
                 ema->updates <= (steps - 1) / LONGEST_INTERVAL)
            ckpt_found(c, CKPT_ISSUE(CKPT_WARNING), place,
                       "it counts %jd updates after %jd steps, so its warm-up starts over",
                       (intmax_t)ema->updates, (intmax_t)steps);
        else if ((dtype == CKPT_BFLOAT16 || dtype == CKPT_FLOAT16) &&
                 ckpt_nth_role(c, CKPT_ROLE_OPTIMIZER, 0))
            ckpt_found(c, CKPT_ISSUE(dtype == CKPT_BFLOAT16 ? CKPT_WARNING : CKPT_NOTE), place,
                       "it is stored in %s; if it is also updated in that type, small updates "
                       "round to nothing",
                       ckpt_dtype_name(dtype));
    }
    return CKPT_OK;
}

static const char lost_average[] =
    "A lost average cannot be rebuilt. Use an earlier save that has it, or let it run for some "
    "1/(1 - decay) steps before trusting it.";

const ckpt_rule ckpt_rule_ema_missing = {
    {"ema-missing", "The config asks for an EMA that is not saved", lost_average,
     CKPT_SYMPTOMS("There is no `ema_state_dict` in checkpoint", "KeyError: 'ema")},
    detect_missing,
    .approximation = "the EMA is missing",
};

const ckpt_rule ckpt_rule_ema_partial = {
    {"ema-partial", "The EMA lacks some weights, or has other shapes", lost_average,
     CKPT_NO_SYMPTOMS},
    detect_partial,
    CKPT_WILL_NOT_RESUME,
    .approximation = "the EMA is incomplete",
};

const ckpt_rule ckpt_rule_ema_stale = {
    {"ema-stale", "The EMA has not been following the weights",
     "Save and restore the EMA with its counter, and keep it in float32.", CKPT_NO_SYMPTOMS},
    detect_stale,
    .approximation = "the EMA is not what it should be",
};
