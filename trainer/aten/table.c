/* Finds the translator of an ATen op. */
#include "aten/table.h"

#include <string.h>

static const aten_op *const families[] = {
    aten_views,      aten_arithmetic,   aten_activations, aten_products,  aten_norms,
    aten_images,     aten_convolutions, aten_copies,      aten_factories, aten_indexing,
    aten_reductions, aten_losses,       aten_recurrent,   aten_matrices,  NULL,
};

const aten_op *aten_find(const char *name)
{
    for (const aten_op *const *family = families; *family; family++)
        for (const aten_op *each = *family; each->name; each++)
            if (strcmp(each->name, name) == 0)
                return each;
    return NULL;
}
