/* `--init`: starts a new run from another's weights. A layer that the file lacks, or has in another
 * shape, such as a new head, keeps its fresh values and is named. */
#include "run/checkpoint.h"

#include <string.h>

/* One of a file's state dicts, read below a prefix such as "module.". */
typedef struct {
    const ckpt_role *role;
    phrase prefix;
    size_t fitting;
    size_t wrapper; /* the length of what it leaves off the start of the model's names */
} source;

static const ckpt_value *tensor_for(const source *from, const weight *entry)
{
    char name[1024];
    snprintf(name, sizeof name, "%s%s", from->prefix.text, entry->name + from->wrapper);
    const ckpt_value *found = ckpt_value_get(from->role->tensors, name);
    const shape *wanted = &entry->value.shape;
    ckpt_tensor_info info;
    bool fits = ckpt_tensor_describe(&info, found) && info.rank == wanted->rank &&
                info.form != CKPT_TENSOR_QUANTIZED;
    for (int d = 0; fits && d < info.rank; d++)
        fits = info.shape[d] == wanted->sizes[d];
    return fits ? found : NULL;
}

/* Tries each prefix that one of the role's names begins with. The first of equals is kept. */
static void try_prefixes(source *best, const weights *all, const ckpt_role *role, size_t index)
{
    const char *name = ckpt_value_text(ckpt_value_key(role->tensors, index), NULL);
    for (const char *end = name; end; end = name_after_dot(end)) {
        source tried = {role, phrase_of("%.*s", (int)(end - name), name), 0,
                        end == name ? weights_wrapper_length(all, role->tensors) : 0};
        for (size_t i = 0; i < all->count; i++)
            tried.fitting += tensor_for(&tried, &all->entries[i]) != NULL;
        if (tried.fitting > best->fitting)
            *best = tried;
    }
}

/* Weights come before averages among the roles, so an average serves only if it fits better. */
static source choose_source(const weights *all, const ckpt_roles *roles)
{
    source best = {0};
    for (const ckpt_role *role = roles->roles; role < roles->roles + roles->count; role++) {
        size_t count = role->kind <= CKPT_ROLE_EMA ? ckpt_value_count(role->tensors) : 0;
        if (count) {
            try_prefixes(&best, all, role, 0);
            try_prefixes(&best, all, role, count - 1);
        }
    }
    return best;
}

static ckpt_status copy_fitting(trainer *run, const source *from, ckpt_error *err)
{
    const weights *all = &run->weights;
    phrase fresh = {""};
    for (const weight *each = all->entries; each < all->entries + all->count; each++) {
        const ckpt_value *found = tensor_for(from, each);
        if (found)
            TRY(ckpt_tensor_read(machine_mirror(&run->machine, &each->value), CKPT_FLOAT32, found,
                                 0, (uint64_t)shape_count(&each->value.shape), err));
        else if (weight_node(all, each)->kind != NODE_ALIAS)
            phrase_list(&fresh, each->name);
    }
    size_t unused = ckpt_value_count(from->role->tensors) - from->fitting;
    if (*fresh.text)
        trainer_note(run, "warning: these start afresh, as the file has none of their shape: %s",
                     fresh.text);
    if (unused)
        trainer_note(run, "warning: %zu of the file's tensors fit nothing in the model", unused);
    return CKPT_OK;
}

static ckpt_status read_initial(trainer *run, ckpt_doc *doc, const char *path, ckpt_error *err)
{
    const ckpt_roles *roles;
    if (ckpt_doc_describe(doc)->losses)
        return ckpt_fail(err, CKPT_DAMAGED, "%s: was salvaged, and is not whole", path);
    TRY(ckpt_doc_verify(doc, err));
    TRY(ckpt_roles_find(&roles, doc, err));
    source from = choose_source(&run->weights, roles);
    size_t count = run->weights.count;
    if (!from.role ||
        (2 * from.fitting < count && 2 * from.fitting < ckpt_value_count(from.role->tensors)))
        return ckpt_fail(err, CKPT_MISMATCH,
                         "%s: only %zu of the model's %zu tensors are in it by name and shape; "
                         "compare the model with `ckpt inspect`",
                         path, from.fitting, count);
    TRY(weights_initialize(&run->weights, &run->machine, run->seed, err));
    TRY(copy_fitting(run, &from, err));
    weights_restart_average(&run->weights, &run->machine);
    const char *broken = weights_find_non_finite(&run->weights, run->machine.mirror);
    if (broken)
        return ckpt_fail(err, CKPT_DAMAGED, "%s: %s is not finite; use another file", path, broken);
    machine_upload(&run->machine);
    return CKPT_OK;
}

ckpt_status checkpoint_load_initial(trainer *run, const char *file, ckpt_error *err)
{
    ckpt_doc *doc;
    TRY(ckpt_doc_open(&doc, file, err));
    ckpt_status status = read_initial(run, doc, file, err);
    ckpt_doc_close(doc);
    return status;
}
