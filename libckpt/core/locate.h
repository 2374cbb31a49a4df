/* From values back to their key paths. */
#ifndef CKPT_LOCATE_H
#define CKPT_LOCATE_H

#include "ckpt.h"

/* Numbers are shared between places, so those are named by their map and key. */
typedef struct {
    const ckpt_value *value; /* NULL for the whole file */
    const char *key;         /* of an entry or attribute of the value, or NULL */
} ckpt_place;

/* Sets a path for each place, in one walk: the first that leads there, preferring a plain one. A
 * global is found where it is named or called. What cannot be reached gets NULL, as the root does.
 */
ckpt_status ckpt_locate(const ckpt_path **out, ckpt_doc *doc, const ckpt_place *places,
                        size_t count, ckpt_error *err);

#endif
