/* libckpt: read, understand, edit and write training checkpoints without running their code.
 *
 * Conventions
 * - A call that can fail returns a ckpt_status and fills `err` with one line naming the file, the
 *   cause and the next step. The library never prints and never exits.
 * - A document owns every value, string and role that it hands out, until ckpt_doc_close.
 * - Getters accept NULL and values of any kind, so look-ups can be chained.
 * - One thread at a time may use a document. Separate documents are independent.
 */
#ifndef CKPT_H
#define CKPT_H

#include <ckpt/check.h>
#include <ckpt/convert.h>
#include <ckpt/doc.h>
#include <ckpt/edit.h>
#include <ckpt/exported.h>
#include <ckpt/jobs.h>
#include <ckpt/roles.h>
#include <ckpt/saves.h>
#include <ckpt/state.h>
#include <ckpt/tensor.h>
#include <ckpt/value.h>

#endif
