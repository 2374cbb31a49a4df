/* Finding roles. A layout claims what its framework is known to put where; a search by structure
 * then finds the rest, at any depth and under any key. A new layout is a file in layouts/, and
 * a line in its table.h. */
#ifndef CKPT_FINDER_H
#define CKPT_FINDER_H

#include "state/roles.h"

/* Running out of memory is not reported on the way: the document remembers it. */
struct ckpt_finder {
    ckpt_doc *doc;
    ckpt_roles *found;
    ckpt_role *list;
    ckpt_role spare;        /* handed out when the list cannot grow */
    uint8_t *claimed;       /* by value id */
    uint32_t claimed_count; /* later values are our own, such as flat maps */
    bool inside_schedulers; /* look for optimizers there too */
};

enum { CKPT_BID_FALLBACK = 1, CKPT_BID_FORMAT, CKPT_BID_STRUCTURE, CKPT_BID_NAMED };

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
/* Adds the roles for a flat map: two, if it holds weights and their average side by side. Returns
 * the one of the given kind. */
ckpt_role *ckpt_weights_add(ckpt_finder *finder, const ckpt_role *role);

/* A consolidated DeepSpeed save, which Hugging Face's folders can hold too. */
bool ckpt_is_deepspeed(const ckpt_value *value);
void ckpt_claim_deepspeed(ckpt_finder *finder, ckpt_value *save, const char *path,
                          bool with_weights);

ckpt_status ckpt_find_optimizers(ckpt_finder *finder, ckpt_error *err);
ckpt_status ckpt_find_by_structure(ckpt_finder *finder, ckpt_error *err);
void ckpt_weights_count(ckpt_doc *doc, ckpt_role *role);
int64_t ckpt_average_updates(const ckpt_value *map);

#endif
