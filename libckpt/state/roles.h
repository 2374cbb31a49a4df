/* Finding roles. A layout claims what its framework is known to put where; a search by structure
 * then finds the rest, at any depth and under any key. */
#ifndef CKPT_ROLES_H
#define CKPT_ROLES_H

#include "core/doc.h"

/* Running out of memory is not reported on the way: the document remembers it. */
typedef struct {
    ckpt_doc *doc;
    ckpt_roles *found;
    ckpt_role *list;
    ckpt_role spare;        /* handed out when the list cannot grow */
    uint8_t *claimed;       /* by value id */
    uint32_t claimed_count; /* later values are our own, such as flat maps */
    bool inside_schedulers; /* look for optimizers there too */
} ckpt_finder;

typedef struct {
    const char *id, *framework;
    int (*bid)(const ckpt_doc *doc);   /* 0 if the document is not its; the highest bid wins */
    void (*read)(ckpt_finder *finder); /* may be NULL */
} ckpt_layout;

extern const ckpt_layout ckpt_layout_own, ckpt_layout_lightning, ckpt_layout_mmengine,
    ckpt_layout_mmcv, ckpt_layout_timm, ckpt_layout_fairseq, ckpt_layout_pytorch,
    ckpt_layout_huggingface, ckpt_layout_deepspeed, ckpt_layout_flax, ckpt_layout_generic;

enum { CKPT_BID_FALLBACK = 1, CKPT_BID_FORMAT, CKPT_BID_STRUCTURE, CKPT_BID_NAMED };

/* Follows string keys joined by '/'. */
ckpt_value *ckpt_value_at(const ckpt_value *root, const char *path);
/* The first of the keys, which end with NULL, that holds a count; else -1. */
int64_t ckpt_counter_among(const ckpt_value *map, const char *const *keys);
#define CKPT_COUNTER(map, ...) ckpt_counter_among(map, (const char *const[]){__VA_ARGS__, NULL})

/* The role is valid until the next is added. Its name is the last step of its path. */
ckpt_role *ckpt_role_add(ckpt_finder *finder, ckpt_role_kind kind, ckpt_value *value,
                         const char *path, const char *name);
ckpt_role *ckpt_role_add_at(ckpt_finder *finder, ckpt_role_kind kind, ckpt_value *value,
                            const ckpt_path *path);
/* Keeps the search by structure out of a value. */
void ckpt_mark_claimed(ckpt_finder *finder, const ckpt_value *value);
bool ckpt_is_claimed(const ckpt_finder *finder, const ckpt_value *value);
/* For layouts. The role is a throwaway if nothing suitable is at the path. */
ckpt_role *ckpt_claim(ckpt_finder *finder, ckpt_role_kind kind, const char *path);
/* A role for each entry of the map at the path. */
void ckpt_claim_each(ckpt_finder *finder, ckpt_role_kind kind, const char *path);

/* A consolidated DeepSpeed save, which Hugging Face's folders can hold too. */
bool ckpt_is_deepspeed(const ckpt_value *value);
void ckpt_claim_deepspeed(ckpt_finder *finder, ckpt_value *save, const char *path,
                          bool with_weights);

ckpt_status ckpt_find_optimizers(ckpt_finder *finder, ckpt_error *err);
ckpt_status ckpt_find_by_structure(ckpt_finder *finder, ckpt_error *err);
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
/* Adds the roles for a flat map: two, if it holds weights and their average side by side. Returns
 * the one of the given kind. */
ckpt_role *ckpt_weights_add(ckpt_finder *finder, const ckpt_role *role);
/* A flat map without buffers, and with each tied tensor once. */
ckpt_value *ckpt_weights_parameters(ckpt_doc *doc, const ckpt_role *role);
void ckpt_weights_count(ckpt_doc *doc, ckpt_role *role);
/* Whether a state dict is that of an averaging wrapper, whose "module." prefix is its own. */
bool ckpt_is_average_container(const ckpt_value *map);
bool ckpt_name_says_average(const char *name);
int64_t ckpt_average_updates(const ckpt_value *map);

#endif
