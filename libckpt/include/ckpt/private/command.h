/* What the command borrows of the library's threads, scans and atomic output. */
#ifndef CKPT_PRIVATE_COMMAND_H
#define CKPT_PRIVATE_COMMAND_H

#include <ckpt/check.h>
#include <ckpt/doc.h>
#include <stdio.h>

CKPT_BEGIN_API

/* Gets either a report, which lasts only for the call, or why there is none. */
typedef void (*ckpt_report_visitor)(void *context, const char *path, const ckpt_report *report,
                                    const ckpt_error *failure);
/* ckpt_check for each path, with small files on all cores at once. `visit` is called in the order
 * of the paths, one call at a time, from any thread. */
void ckpt_check_all(const char *const *paths, size_t count, const ckpt_check_options *options,
                    ckpt_report_visitor visit, void *context);

typedef struct ckpt_notes ckpt_notes;
/* Scans and verifies a document, and notes what its large tensors hold. The notes outlast it. NULL
 * if there is nothing to note, or if that fails. */
ckpt_notes *ckpt_notes_take(ckpt_doc *doc);
/* The same without a pass of its own: the notes are taken as the document is next written, and hold
 * if that succeeds. It must not be written again. */
ckpt_notes *ckpt_notes_await(ckpt_doc *doc);
void ckpt_notes_free(ckpt_notes *notes);
/* ckpt_check for a file just written from the document that `notes` were taken of. The noted
 * tensors are not read back. `notes` may be NULL. */
ckpt_status ckpt_check_noted(ckpt_report **out, const char *path, const ckpt_check_options *options,
                             const ckpt_notes *notes, ckpt_error *err);

/* Writes any file as atomically and durably as ckpt_doc_save does. `print` is called once the path
 * is known to be writable, and need not check its writes. If it fails, nothing is written. */
ckpt_status ckpt_file_print(const char *path, ckpt_save_mode mode,
                            ckpt_status (*print)(void *context, FILE *file, ckpt_error *err),
                            void *context, ckpt_error *err);

CKPT_END_API
#endif
