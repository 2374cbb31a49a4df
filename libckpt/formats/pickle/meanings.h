/* What known calls build. A meaning turns a recorded call into the map, bytes or tensor that Python
 * would have made, in place, so that every reference to it follows. A call whose arguments are not
 * as expected stays an inert object. */
#ifndef CKPT_MEANINGS_H
#define CKPT_MEANINGS_H

#include "core/doc.h"
#include "util/error.h"

typedef ckpt_status (*ckpt_interpreter)(ckpt_doc *doc, ckpt_value *object, ckpt_error *err);

typedef struct ckpt_meaning {
    const char *name;
    ckpt_interpreter on_call, on_state; /* either may be NULL */
    uint8_t least, most;                /* of the arguments that Python takes; 0 and 0 if unknown */
} ckpt_meaning;

/* Each table ends with a NULL name. */
extern const ckpt_meaning ckpt_python_meanings[], ckpt_numpy_meanings[], ckpt_torch_meanings[];

/* Fills in what a new global stands for. */
void ckpt_meaning_find(ckpt_global *global);
ckpt_status ckpt_meaning_of_call(ckpt_doc *doc, ckpt_value *object, ckpt_error *err);
ckpt_status ckpt_meaning_of_state(ckpt_doc *doc, ckpt_value *object, ckpt_error *err);
/* Runs an interpreter that reads further calls or pickles, unless too many are under way. */
ckpt_status ckpt_meaning_nested(ckpt_interpreter interpret, ckpt_doc *doc, ckpt_value *object,
                                ckpt_error *err);

static inline bool ckpt_is_gateway(const ckpt_value *value)
{
    return value->kind == CKPT_GLOBAL && value->global->is_gateway;
}

/* What takes a function to call, such as functools.partial, takes it among these. */
enum { CKPT_EARLY_ARGUMENTS = 8 };

/* Keeps a new call for checking if what it does cannot be told from its callable's name. */
void ckpt_note_indirection(ckpt_doc *doc, ckpt_value *call);

/* For the dtypes, storage classes and old tensor classes, whose names follow a pattern. */
void ckpt_torch_family_find(ckpt_global *global);

static inline ckpt_value *ckpt_argument(const ckpt_value *object, size_t index)
{
    return object && object->recipe ? ckpt_value_item(object->recipe->args, index) : NULL;
}

/* Reads a tuple, list or torch.Size of up to CKPT_MAX_RANK integers. */
bool ckpt_read_sizes(int64_t *out, uint8_t *rank, const ckpt_value *sizes);

#endif
