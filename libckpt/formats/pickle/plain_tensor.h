/* Nearly every tensor in a pickle is the same call:
 *
 *     _rebuild_tensor_v2(storage, offset, size, stride, False, OrderedDict())
 *
 * Its arguments would take twice the memory of the tensor, and tell nothing more. So such tensors
 * share one recipe, in the style CKPT_CALL_ON_VIEW, until one of them needs its own. */
#ifndef CKPT_PLAIN_TENSOR_H
#define CKPT_PLAIN_TENSOR_H

#include "core/doc.h"

/* The top of the pickle machine's stack, when it is about to make that call's OrderedDict. */
enum {
    CKPT_PLAIN_REBUILDER,
    CKPT_PLAIN_MARK,
    CKPT_PLAIN_STORAGE,
    CKPT_PLAIN_OFFSET,
    CKPT_PLAIN_SIZE,
    CKPT_PLAIN_STRIDE,
    CKPT_PLAIN_REQUIRES_GRAD,
    CKPT_PLAIN_HOOKS_CLASS,
    CKPT_PLAIN_HOOKS_ARGUMENTS,
    CKPT_PLAIN_SLOTS
};

/* One for each pickle. Zero is a valid start. */
typedef struct {
    ckpt_recipe *recipe;
    ckpt_value *spare; /* a storage that nothing but the stack refers to, or NULL */
} ckpt_plain_tensors;

/* Makes the tensor, out of the spare value if that is its storage. Sets `out` to NULL if `slots`
 * spell anything else. */
ckpt_status ckpt_plain_tensor_read(ckpt_value **out, ckpt_plain_tensors *plain, ckpt_doc *doc,
                                   ckpt_value *const *slots, ckpt_error *err);
/* Gives such a tensor a recipe of its own, and leaves any other value alone. */
ckpt_status ckpt_plain_tensor_spell_out(ckpt_doc *doc, ckpt_value *value, ckpt_error *err);

#endif
