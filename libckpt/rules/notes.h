/* What a scan found in a file's large tensors, kept for checking a copy of that file. */
#ifndef CKPT_NOTES_H
#define CKPT_NOTES_H

#include "ckpt/private/command.h"
#include "core/doc.h"

/* Gives the flags of ckpt_scan_numbers for a tensor that is a noted one over again: a whole record
 * of the same name, size, checksum and type. Otherwise false, as also without `notes`. */
bool ckpt_notes_find(uint8_t *flags, const ckpt_notes *notes, const ckpt_tensor *tensor);

#endif
