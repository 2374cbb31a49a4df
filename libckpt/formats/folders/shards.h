/* Shards with an index, as Hugging Face names them. */
#ifndef CKPT_SHARDS_H
#define CKPT_SHARDS_H

#include "formats/save.h"

#define CKPT_INDEX_SUFFIX ".index.json"
#define CKPT_MODEL_FILE "model.safetensors"

/* A set of shards that replaces another has this and a number before its extension, for a while. */
#define CKPT_INTERIM_MARK ".ckpt-new"
/* The pattern of what a shard's name has more than a whole file's. */
#define CKPT_SHARD_NUMBERS "-+([0-9])-of-+([0-9])?(" CKPT_INTERIM_MARK "+([0-9]))"

typedef struct {
    const char *path;  /* with a format's extension, from which the shards' names are made */
    uint64_t max_size; /* of the tensors in a shard */
} ckpt_sharding;

/* Writes a root that maps names to one or more tensors. Gives the index's path; or if one file does
 * and `to` does not name the index, that file's. Replacing removes the whole earlier set. */
ckpt_status ckpt_shards_write(const char **written, ckpt_doc *doc, ckpt_format format,
                              const ckpt_sharding *sharding, const ckpt_destination *to,
                              ckpt_error *err);
/* The name of an index beside the document's file that lists other names for it than it now holds,
 * or NULL. */
const char *ckpt_index_at_odds(ckpt_doc *doc);

#endif
