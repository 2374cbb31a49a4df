/* What the readers of folders share. Their folder is `doc->info.path`. */
#ifndef CKPT_MEMBERS_H
#define CKPT_MEMBERS_H

#include "formats/folders/shards.h"
#include "formats/formats.h"
#include "io/folder.h"
#include "util/error.h"

/* Names that Hugging Face's libraries give to files, as patterns for ckpt_name_matches. */
#define CKPT_INDEX_NAMES "*.@(safetensors|bin|pt|pth).index?(.*).json"
#define CKPT_SHARD_NAMES                                                                           \
    "@(*" CKPT_SHARD_NUMBERS ".safetensors|pytorch_model*" CKPT_SHARD_NUMBERS ".bin)"

/* Opens a file that the checkpoint needs. Fails with CKPT_INCOMPLETE if it is not there, and
 * refuses a name that leads out of the folder. Links are followed, as in Hugging Face's cache. */
ckpt_status ckpt_member_open(const ckpt_source **out, ckpt_doc *doc, const char *folder,
                             const char *name, ckpt_error *err);
/* ckpt_member_open in the document's folder, then ckpt_read_member. */
ckpt_status ckpt_member_load(ckpt_value **out, ckpt_doc *doc, const char *name, ckpt_error *err);

/* Reads a member into `*scratch`, a document that is made anew whenever it has grown, and that the
 * caller closes. If the member names more than tensors and `expected`, which ends with NULL, `doc`
 * reads it as well, so that checking sees what it calls. */
ckpt_status ckpt_read_aside(ckpt_value **out, ckpt_doc **scratch, ckpt_doc *doc,
                            const ckpt_source *source, const char *const *expected,
                            ckpt_error *err);

/* JSON as Python writes it, which may hold NaN and Infinity. Whole numbers become integers. */
ckpt_status ckpt_json_read(ckpt_value **out, ckpt_doc *doc, const ckpt_source *source,
                           ckpt_error *err);

/* The JSON file of that name in the document's folder, or NULL if there is none. */
ckpt_status ckpt_json_load(ckpt_value **out, ckpt_doc *doc, const char *name, ckpt_error *err);

/* Adds the shards that an index names to a map, by file name, once they agree with it. With
 * `optional`, an index none of whose shards is there adds nothing. */
ckpt_status ckpt_shards_add(ckpt_value *files, ckpt_doc *doc, const ckpt_source *index,
                            bool optional, ckpt_error *err);
/* Fails for a shard that no index lists. */
ckpt_status ckpt_index_is_missing(const ckpt_doc *doc, const char *shard, ckpt_error *err);
/* Sets the root to a map from the name of each checkpoint file to its content. `needed`, a pattern
 * or NULL, names files that count as checkpoints whatever they hold. */
ckpt_status ckpt_members_read(ckpt_doc *doc, const char *needed, ckpt_error *err);

#endif
