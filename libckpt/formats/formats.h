/* The formats: bytes to a value graph, and back. A new one is a file with a ckpt_format_type, its
 * line in table.h and its public constant. Every command then takes it from here. */
#ifndef CKPT_FORMATS_H
#define CKPT_FORMATS_H

#include "core/doc.h"
#include "io/folder.h"
#include "io/output.h"

/* The start of a file, with zeros after its end. */
typedef struct {
    uint8_t bytes[512];
    size_t size;
} ckpt_head;

/* What a writer needs at the root. */
typedef enum {
    CKPT_ROOT_FLAT, /* a map from names to arrays */
    CKPT_ROOT_TREE, /* containers within containers */
    CKPT_ROOT_ARRAY,
} ckpt_root_shape;

/* What does not apply is left zero. Lists of endings end with NULL. */
typedef struct {
    ckpt_format id;
    const char *name, *title; /* NULL in a further way to recognise the same format */
    bool bare_arrays;         /* they are not PyTorch's tensors, and so have no device tags */

    bool (*matches)(const ckpt_head *head);
    bool (*matches_folder)(const char *path);
    /* Sets the root from `doc->source`, which of a folder gives only the path. Fails with
     * CKPT_TRUNCATED if the file ends before a tensor does. */
    ckpt_status (*read)(ckpt_doc *doc, ckpt_error *err);
    /* The entries of a folder that `read` takes in: a pattern, or else a test. */
    const char *own_files;
    bool (*reads)(const char *folder, const ckpt_folder_entry *entry);

    /* What a search of a folder takes for a checkpoint: a file that matches and passes this too, or
     * one with such a name. Other files often start like an old pickle, a ZIP or a tar. */
    bool (*marks_checkpoint)(const ckpt_head *head);
    const char *const *checkpoint_endings;

    /* Gets a root of the shape below; a flat one has only clean strings as keys, and what it holds
     * as items. May return early, with CKPT_OK, once the output has failed. */
    ckpt_status (*write)(ckpt_output *output, ckpt_doc *doc, ckpt_error *err);
    const char *const *output_endings; /* by which a name asks for it */
    /* Whether `write` takes the value as an entry, leaving aside what a container has in it. NULL
     * if it takes everything. */
    bool (*holds)(const ckpt_value *value);
    const char *holds_only; /* the same in words, unless the root is a tree */
    ckpt_root_shape root;
    bool keeps_sharing;  /* and strides, so it writes each storage once, whatever views it has */
    bool records_losses; /* otherwise a salvaged document is refused */
    bool shards;         /* its loaders follow an index */
} ckpt_format_type;

#define CKPT_FORMAT(name) extern const ckpt_format_type ckpt_format_##name;
#include "formats/table.h"
#undef CKPT_FORMAT

/* Ends with NULL. */
extern const ckpt_format_type *const ckpt_formats[];
/* One that can do nothing, for a number that is no format's. */
const ckpt_format_type *ckpt_format_of(ckpt_format id);

ckpt_status ckpt_head_read(ckpt_head *out, const ckpt_source *source, ckpt_error *err);
/* The name of a ZIP's first record, cut where the head ends; empty if it is no ZIP. */
typedef struct {
    char text[sizeof(ckpt_head)];
    bool cut;
} ckpt_first_record;
ckpt_first_record ckpt_head_first_record(const ckpt_head *head);
/* NULL if no format claims it. */
const ckpt_format_type *ckpt_recognise_file(const ckpt_head *head);
/* Its id is CKPT_FORMAT_FILES for a folder that is not one checkpoint. */
const ckpt_format_type *ckpt_recognise_folder(const char *path);
/* The format that an output's name asks for, or NULL. Inputs are never read by their names. */
const ckpt_format_type *ckpt_format_asked_by(const char *path);
/* By its name or its content. Backups, temporary and hidden files are not. */
bool ckpt_is_checkpoint_file(const ckpt_folder_entry *entry);

/* What a checkpoint that cannot be opened had named by then: a document with `globals` and no root.
 * NULL when out of memory. */
ckpt_doc *ckpt_doc_open_wreck(const char *path);
/* Reads one file of a folder, or a slice of one, into the same document. `info` may be NULL. */
ckpt_status ckpt_read_member(ckpt_value **out, ckpt_doc_info *info, ckpt_doc *doc,
                             const ckpt_source *source, ckpt_error *err);
/* The same for a checkpoint folder inside it. */
ckpt_status ckpt_read_member_folder(ckpt_value **out, ckpt_doc *doc, const char *path,
                                    ckpt_error *err);

/* A salvaged checkpoint's losses as lines of text, and back. Printing gives NULL if there are none.
 */
#define CKPT_LOSSES_KEY "ckpt.losses"
const char *ckpt_losses_print(ckpt_doc *doc);
void ckpt_losses_parse(ckpt_doc *doc, const char *text);
/* A lost tensor, to stand for something of which not even the type survives. */
ckpt_value *ckpt_lost_value(ckpt_doc *doc);

/* Unpacks a gzip file, or the only file in a ZIP. */
ckpt_status ckpt_unwrap(const ckpt_source **out, ckpt_doc *doc, const ckpt_source *outer,
                        ckpt_error *err);

/* Says what a file that no format claims really is. Returns CKPT_FOREIGN. */
ckpt_status ckpt_explain_foreign(const ckpt_doc *doc, ckpt_error *err);

#endif
