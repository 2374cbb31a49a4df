/* What the parts of a checkpoint are: asking about its roles, and telling one from a value. */
#ifndef CKPT_ROLES_H
#define CKPT_ROLES_H

#include "core/doc.h"

typedef struct ckpt_finder ckpt_finder;

typedef struct {
    const char *id, *framework;
    int (*bid)(const ckpt_doc *doc);   /* 0 if the document is not its; the highest bid wins */
    void (*read)(ckpt_finder *finder); /* may be NULL */
} ckpt_layout;

#define CKPT_LAYOUT(name) extern const ckpt_layout ckpt_layout_##name;
#include "state/layouts/table.h"
#undef CKPT_LAYOUT

static inline bool ckpt_roles_follow(const ckpt_roles *roles, const ckpt_layout *layout)
{
    return roles->layout == layout->id;
}

/* The role of a kind at `index` among them, or NULL. */
const ckpt_role *ckpt_roles_nth(const ckpt_roles *roles, ckpt_role_kind kind, size_t index);
size_t ckpt_roles_count(const ckpt_roles *roles, ckpt_role_kind kind);
/* The global step, or else the furthest optimizer's; -1 if neither is known. */
int64_t ckpt_roles_steps(const ckpt_roles *roles);

/* For messages: its path, which at the top level would be empty. */
static inline const char *ckpt_optimizer_title(const ckpt_role *role)
{
    return *role->path ? role->path : "the optimizer";
}

/* Follows string keys joined by '/'. */
ckpt_value *ckpt_value_at(const ckpt_value *root, const char *path);
/* The first of the keys, which end with NULL, that holds a count; else -1. */
int64_t ckpt_counter_among(const ckpt_value *map, const char *const *keys);
#define CKPT_COUNTER(map, ...) ckpt_counter_among(map, (const char *const[]){__VA_ARGS__, NULL})

enum {
    CKPT_CPU_RNG_BYTES = 5056,
    CKPT_CUDA_RNG_BYTES = 16,
    CKPT_OLD_CUDA_RNG_BYTES = 816 /* to torch 2.0 */
};
/* Whether it has the type and size of a generator's state. */
bool ckpt_is_rng_tensor(const ckpt_tensor *tensor);
/* `name` is the key that the value has, or "". */
bool ckpt_is_rng(const ckpt_value *value, const char *name);
bool ckpt_is_scheduler(const ckpt_value *value);
bool ckpt_is_optimizer(const ckpt_value *value);
/* Some wrappers keep an average of each weight as one more slot of the optimizer. */
bool ckpt_slot_is_average(const char *name);
/* Whether an entry or attribute is True, or a non-zero integer. */
bool ckpt_flag_is_set(const ckpt_value *map, const char *flag);
/* Whether the group is capturable or fused. */
bool ckpt_group_keeps_steps_on_device(const ckpt_value *group);

/* Whether it is a pickled nn.Module or a TorchScript module. */
bool ckpt_is_module(const ckpt_value *value);
/* A flat map of the tensors in a state dict, module or list; NULL if it is none of these. */
ckpt_value *ckpt_weights_flatten(ckpt_doc *doc, ckpt_value *value);
/* A flat map without buffers, and with each tied tensor once. */
ckpt_value *ckpt_weights_parameters(ckpt_doc *doc, const ckpt_role *role);
/* Whether a state dict is that of an averaging wrapper, whose "module." prefix is its own. */
bool ckpt_is_average_container(const ckpt_value *map);
bool ckpt_name_says_average(const char *name);

#endif
