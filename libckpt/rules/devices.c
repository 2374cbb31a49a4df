/* Device tags, and generators' states, which must be on the host. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "core/walk.h"
#include "rules/checker.h"
#include "scan/derive.h"
#include "util/text.h"

static bool is_on_host(const char *device)
{
    return strcmp(device, "cpu") == 0 || strcmp(device, "meta") == 0;
}

/* Lightning and MMEngine pass `map_location`, which overrides the tags of storages. So do
 * transformers and Accelerate, for the weights and the optimizer but not for the other files. */
static bool is_mapped(const ckpt_checker *c, const ckpt_path *path)
{
    if (c->runtime.framework || c->doc->info.format != CKPT_FORMAT_HUGGINGFACE)
        return c->runtime.framework;
    while (path && path->parent)
        path = path->parent;
    return ckpt_name_matches(ckpt_path_name(path), "@(optimizer*.@(pt|bin)|*model*.bin)");
}

static int severity_of_tag(const ckpt_checker *c, const ckpt_tensor *tensor, const char *device,
                           const ckpt_path *path)
{
    const ckpt_runtime *runtime = &c->runtime;
    bool in_recipe = tensor->extras && tensor->extras->device;
    if (!runtime->given)
        return CKPT_WARNING;
    if (is_mapped(c, path) && (!in_recipe || ckpt_runtime_has(runtime, CKPT_DEVICE_COPIES)))
        return CKPT_IRRELEVANT;
    if (runtime->cpu_only || !ckpt_name_starts(device, "cuda"))
        return CKPT_ERROR;
    return strcmp(device, "cuda") == 0 || strcmp(device, "cuda:0") == 0 ? CKPT_IRRELEVANT
                                                                        : CKPT_WARNING;
}

typedef struct {
    ckpt_checker *c;
    ckpt_device_move *moves;
    size_t count;
} survey;

enum { MAX_DEVICES = 1024 };

static void add_move(survey *s, const char *device)
{
    for (size_t i = 0; i < s->count; i++)
        if (strcmp(s->moves[i].from, device) == 0)
            return;
    ckpt_device_move *moves = ckpt_arena_grow(&s->c->doc->arena, s->moves, s->count, sizeof *moves);
    if (moves) {
        s->moves = moves;
        moves[s->count++] = (ckpt_device_move){device, "cpu"};
    }
}

static ckpt_walk_step check_tag(void *context, ckpt_value *value, const ckpt_path *path)
{
    survey *s = context;
    const ckpt_tensor *tensor = ckpt_value_tensor(value);
    const char *device = tensor ? ckpt_tensor_device(tensor) : "cpu";
    if (is_on_host(device))
        return CKPT_WALK_INTO;
    /* The user asked for a machine without GPUs, so a framework's own mapping is not relied on. */
    bool wanted = s->c->mode == CKPT_MIGRATING && s->c->runtime.cpu_only;
    ckpt_issue issue = CKPT_ISSUE(wanted ? CKPT_ERROR : severity_of_tag(s->c, tensor, device, path),
                                  CKPT_FIX_EXACT);
    if (ckpt_found(s->c, issue, ckpt_at(value, NULL),
                   "it is tagged %s, so torch.load without map_location fails on a machine that "
                   "lacks that device",
                   device))
        add_move(s, device);
    return s->count > MAX_DEVICES ? CKPT_WALK_STOP : CKPT_WALK_INTO;
}

static ckpt_status detect_tags(ckpt_checker *c)
{
    survey s = {.c = c};
    CKPT_TRY(ckpt_walk(c->doc, c->doc->root, CKPT_WALK_ONCE, check_tag, &s, c->err));
    if (s.count > MAX_DEVICES)
        return CKPT_FAIL(c->err, CKPT_LIMIT, c->doc->info.path,
                         "it names over %d devices; move them all with `ckpt redevice --to cpu`",
                         MAX_DEVICES);
    return s.count ? ckpt_plan_redevice(c->plan, s.moves, s.count, c->err) : CKPT_OK;
}

/* The device of most of a list's tensors, or NULL if it holds anything else or they all agree. */
static const char *majority_device(const ckpt_value *list)
{
    const char *leader = NULL;
    size_t lead = 0;
    bool mixed = false;
    for (size_t i = 0; i < list->items.used; i++) {
        const ckpt_tensor *tensor = ckpt_value_tensor(list->items.slots[i]);
        if (!tensor || tensor->form != CKPT_TENSOR_DENSE || tensor->parameter || tensor->extras)
            return NULL;
        const char *device = tensor->storage->device;
        mixed |= strcmp(device, list->items.slots[0]->tensor->storage->device) != 0;
        leader = lead == 0 ? device : leader;
        lead = strcmp(device, leader) == 0 ? lead + 1 : lead - 1;
    }
    return mixed ? leader : NULL;
}

static ckpt_walk_step check_list(void *context, ckpt_value *value, const ckpt_path *path)
{
    ckpt_checker *c = context;
    /* A model split over GPUs has lists of shadows and moments split the same way. */
    const char *device = value->kind == CKPT_LIST && !ckpt_name_says_average(ckpt_path_name(path))
                             ? majority_device(value)
                             : NULL;
    for (size_t i = 0; device && i < value->items.used; i++) {
        ckpt_storage *storage = value->items.slots[i]->tensor->storage;
        if (strcmp(storage->device, device) == 0 ||
            (!is_on_host(storage->device) && !is_on_host(device)) ||
            !ckpt_found(
                c, CKPT_ISSUE(CKPT_WARNING, CKPT_FIX_EXACT), ckpt_at(value->items.slots[i], NULL),
                "it is on %s in a list that is otherwise on %s, so concatenating the list fails",
                storage->device, device))
            continue;
        ckpt_plan_tell(c->plan, ckpt_at(value->items.slots[i], NULL), storage->device, device,
                       false);
        CKPT_PLAN_ASSIGN(c->plan, storage->device, device);
    }
    return CKPT_WALK_INTO;
}

static ckpt_status detect_mixed(ckpt_checker *c)
{
    return ckpt_walk(c->doc, c->doc->root, CKPT_WALK_ONCE, check_list, c, c->err);
}

static void replace_state(ckpt_checker *c, ckpt_value *value, ckpt_tensor view, const char *before,
                          const char *after, bool lossy)
{
    ckpt_value *copy = ckpt_tensor_derive(c->doc, &view, view.dtype);
    if (copy)
        copy->tensor->storage->device = "cpu";
    ckpt_plan_become(c->plan, value, copy);
    ckpt_plan_tell(c->plan, ckpt_at(value, NULL), before, after, lossy);
}

/* The long form is 800 bytes of filler, then the seed and offset that are the short form. */
static void check_cuda_state(ckpt_checker *c, ckpt_value *value)
{
    static const int64_t short_length = CKPT_CUDA_RNG_BYTES;
    ckpt_tensor view = *value->tensor;
    if (view.count == CKPT_CUDA_RNG_BYTES && ckpt_runtime_lacks(&c->runtime, CKPT_SHORT_CUDA_RNG))
        ckpt_found(c, CKPT_ISSUE(CKPT_WARNING), ckpt_at(value, NULL),
                   "torch before 2.1 cannot restore a CUDA generator from these 16 bytes; seed it "
                   "instead");
    if (view.count != CKPT_OLD_CUDA_RNG_BYTES ||
        !ckpt_runtime_has(&c->runtime, CKPT_SHORT_CUDA_RNG) ||
        !ckpt_found(c, CKPT_ISSUE(CKPT_WARNING, CKPT_FIX_LOSSY, true), ckpt_at(value, NULL),
                    "torch 2.1 and later cannot restore a CUDA generator from these 816 bytes"))
        return;
    view.offset += (CKPT_OLD_CUDA_RNG_BYTES - short_length) * view.strides[0];
    view.shape = &short_length;
    view.count = CKPT_CUDA_RNG_BYTES;
    replace_state(c, value, view, "816 bytes", "its seed and offset, 16 bytes", true);
}

static ckpt_walk_step check_state(void *context, ckpt_value *value, const ckpt_path *path)
{
    enum { OLDEST_CPU_RNG_BYTES = 5048 };
    ckpt_checker *c = context;
    const ckpt_tensor *tensor = ckpt_value_tensor(value);
    if (!tensor || tensor->form != CKPT_TENSOR_DENSE || tensor->storage->lost)
        return CKPT_WALK_INTO;
    ckpt_place place = ckpt_at(value, NULL);
    const char *name = path && path->parent
                           ? ckpt_path_name(path)
                           : ckpt_nth_role(c, CKPT_ROLE_RNG, path ? path->index : 0)->name;
    bool host_generator =
        tensor->dtype == CKPT_UINT8 && !ckpt_is_rng_tensor(tensor) &&
        ckpt_name_among(name, CKPT_NAMES("cpu", "torch", "rng", "rng_state", "torch_rng",
                                         "torch_rng_state", "cpu_rng", "cpu_rng_state",
                                         "torch_manual_seed"));
    c->has_torch_rng |= tensor->dtype == CKPT_UINT8;
    if (tensor->count == CKPT_CPU_RNG_BYTES && tensor->dtype != CKPT_UINT8)
        ckpt_found(c, CKPT_ISSUE(CKPT_ERROR), place,
                   "a generator's state was cast to %s, and set_rng_state takes only bytes",
                   ckpt_dtype_name(tensor->dtype));
    else if (host_generator && tensor->count != OLDEST_CPU_RNG_BYTES)
        ckpt_found(c, CKPT_ISSUE(CKPT_ERROR), place,
                   "the CPU generator's state has %ju bytes, not 5056", (uintmax_t)tensor->count);
    else if (!ckpt_is_rng_tensor(tensor))
        return CKPT_WALK_INTO;
    else if (is_on_host(ckpt_tensor_device(tensor)) && tensor->offset == 0)
        check_cuda_state(c, value);
    else if (ckpt_found(
                 c, CKPT_ISSUE(CKPT_WARNING, CKPT_FIX_EXACT, true), place,
                 "set_rng_state needs a generator's state on the CPU, at the start of its storage"))
        replace_state(c, value, *tensor, "on a device, or a view", "a CPU tensor of its own",
                      false);
    return CKPT_WALK_INTO;
}

/* The Trainer and Accelerate save a file for each rank, and go on without one that is missing. A
 * node that saves to its own disk has only its own ranks, so the first need not be 0. */
static void detect_missing_rank(ckpt_checker *c)
{
    unsigned long first = ULONG_MAX, last = 0, count = 0;
    for (size_t i = 0; ckpt_value_key(c->doc->root, i); i++) {
        const char *name = ckpt_value_string(ckpt_value_key(c->doc->root, i));
        if (!name ||
            !ckpt_name_matches(name, "@(rng_state_+([0-9]).pth|random_states_+([0-9]).pkl)"))
            continue;
        unsigned long rank = strtoul(strrchr(name, '_') + 1, NULL, 10);
        first = rank < first ? rank : first;
        last = rank > last ? rank : last;
        count++;
    }
    if (count > 0 && last - first >= count)
        ckpt_found(c, CKPT_ISSUE(CKPT_WARNING), CKPT_IN_FILE,
                   "only %lu of the ranks from %lu to %lu have a file with their random state",
                   count, first, last);
}

static ckpt_status detect_rng(ckpt_checker *c)
{
    if (c->doc->info.format == CKPT_FORMAT_HUGGINGFACE)
        detect_missing_rank(c);
    ckpt_value *states = ckpt_list_new(c->doc);
    CKPT_EACH_ROLE (role, c, CKPT_ROLE_RNG) {
        ckpt_value_append(c->doc, states, role->value);
    }
    return ckpt_walk(c->doc, states, CKPT_WALK_ONCE, check_state, c, c->err);
}

const ckpt_rule ckpt_rule_device_tag = {
    {"device-tag", "Tensors are tagged with a device that not every machine has",
     "The file is sound: load it with map_location='cpu', or retag it with `ckpt redevice --to "
     "cpu`.",
     CKPT_SYMPTOMS("deserialize object on a CUDA device", "deserialize object on CUDA device",
                   "Storage device not recognized", "don't know how to restore data location",
                   "torch.backends.mps.is_available() is False", "invalid device ordinal")},
    detect_tags,
    CKPT_WILL_NOT_LOAD,
    .mends = true,
    .portability = true,
    .command = CKPT_NAMES("redevice", "--to", "cpu"),
};

const ckpt_rule ckpt_rule_mixed_devices = {
    {"mixed-devices", "A list of state has tensors on both the CPU and a GPU",
     "A metric that makes a CPU zero for an empty batch does this; upgrade it, or keep its state "
     "on the host.",
     CKPT_SYMPTOMS("Expected all tensors to be on the same device", "at least two devices")},
    detect_mixed,
    .mends = true,
};

const ckpt_rule ckpt_rule_rng_state = {
    {"rng-state",
     "A generator's state is missing for a rank, or has the wrong type, size or device",
     "Fetch every rank's file, load it with map_location='cpu', and do not cast it with the "
     "weights.",
     CKPT_SYMPTOMS("RNG state must be a torch.ByteTensor", "RNG state is wrong size",
                   "Expected either a CPUGeneratorImplState")},
    detect_rng,
    CKPT_WILL_NOT_RESUME,
    .approximation = "the RNG state cannot be restored as it is",
    .mends = true,
    .portability = true,
};
