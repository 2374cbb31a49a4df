/* Writing a document to a file, whole or not at all. */
#ifndef CKPT_SAVE_H
#define CKPT_SAVE_H

#include "formats/formats.h"
#include "io/draft.h"

/* Writes and publishes a draft. `backup` may be NULL; it gets the backup's path, or NULL. */
ckpt_status ckpt_doc_write(const char **backup, ckpt_doc *doc, ckpt_format format,
                           const ckpt_destination *to, ckpt_error *err);
/* Fills and syncs a draft, and leaves it unpublished. */
ckpt_status ckpt_doc_write_draft(ckpt_draft *draft, ckpt_doc *doc, ckpt_format format,
                                 ckpt_error *err);
/* Fails if the path names one of the files that the document reads. */
ckpt_status ckpt_refuse_input_as_output(const ckpt_doc *doc, const char *path, ckpt_error *err);

#endif
