/* A whole document's checksums. */
#ifndef CKPT_VERIFY_H
#define CKPT_VERIFY_H

#include "ckpt.h"

/* If `err` is damage and some tensor has failed its checksum, rewords it to name that tensor.
 * Returns its status. */
ckpt_status ckpt_name_damage(ckpt_doc *doc, ckpt_error *err);
/* Has whatever is read next be verified afresh: a failing disk need not give the same bytes twice.
 */
void ckpt_doc_doubt(ckpt_doc *doc);

#endif
