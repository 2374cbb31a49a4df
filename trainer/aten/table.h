/* The translators, a list for each family of ATen's ops. Each list ends with a zeroed entry.
 *
 * A translator honours every argument or refuses it, except those that change no value: device,
 * layout, memory_format, pin_memory, non_blocking and the like. */
#ifndef TRAINER_ATEN_TABLE_H
#define TRAINER_ATEN_TABLE_H

#include "aten/emit.h"

extern const aten_op aten_activations[], aten_arithmetic[], aten_factories[], aten_images[],
    aten_indexing[], aten_losses[], aten_matrices[], aten_norms[], aten_products[],
    aten_recurrent[], aten_reductions[], aten_copies[], aten_convolutions[], aten_views[];

/* The entry for a name such as "add", or NULL. */
const aten_op *aten_find(const char *name);

void aten_einsum(aten_call *call);

#endif
