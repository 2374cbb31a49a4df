/* Reporting failed checksums in the user's terms. */
#ifndef CKPT_VERIFY_H
#define CKPT_VERIFY_H

#include "ckpt.h"

/* If `err` is damage and some tensor has failed its checksum, rewords it to name that tensor.
 * Returns its status. */
ckpt_status ckpt_name_damage(ckpt_doc *doc, ckpt_error *err);

#endif
