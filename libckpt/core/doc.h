/* A document: one value graph, the memory that holds it, and the file behind its storages. */
#ifndef CKPT_DOC_H
#define CKPT_DOC_H

#include "core/tensor.h"
#include "io/output.h"
#include "io/reader.h"
#include "util/arena.h"
#include "util/table.h"

/* The bytes after the end of one of a document's files. */
typedef struct ckpt_trailer {
    struct ckpt_trailer *next;
    ckpt_extent *bytes;
} ckpt_trailer;

/* A tensor's shape, followed by its strides. Most tensors of a model have those of an earlier one.
 */
typedef struct {
    const int64_t *sizes;
    size_t rank;
} ckpt_recent_sizes;

struct ckpt_doc {
    ckpt_arena arena;
    ckpt_doc_info info;
    ckpt_value *root;
    const ckpt_source *source; /* the file or folder; NULL for a document made in memory */
    ckpt_source *files;        /* all that it has open */
    ckpt_reader reader;        /* for the thread that owns the document */
    ckpt_watcher watcher;
    const ckpt_onlooker *onlooker; /* of the records that are copied to a ZIP; or NULL */

    ckpt_storage **storages;
    uint32_t storage_count, value_count;
    ckpt_table borrowed;       /* storages on the caller's memory */
    const ckpt_error *failure; /* of copying a value into it, or of reading a number */
    bool has_bad_array;        /* ckpt_tensor_new was given one */

    ckpt_extent **records; /* every part of its files that has a checksum */
    size_t record_count;
    struct ckpt_torch_archive *archive; /* the ZIP that it came from, or NULL */
    ckpt_value *discarded_calls; /* a list of those that a pickle makes for their effect alone */
    const char **leftovers;      /* what the file has that no format we write can hold */
    size_t leftover_count;
    ckpt_value *model_config;   /* the config.json beside its weights, or NULL */
    ckpt_value *model_metadata; /* that of a folder's model.safetensors, or NULL */
    bool salvaging;             /* readers mark what is lost, rather than fail */
    const ckpt_error *damage;   /* why it had to be salvaged, or NULL */
    ckpt_source *unwrapped;     /* the temporary file that it was unpacked to, or NULL */
    const ckpt_error *flaw;     /* the first thing read that its loader would not take, or NULL */
    ckpt_trailer *trailers;
    bool has_bytes;           /* its pickles hold some */
    bool has_module_source;   /* its persistent ids name module classes */
    bool scanning;            /* pickles are read only for what they name */
    ckpt_value *misencoded;   /* a list of its JSON files that are not plain UTF-8 */
    ckpt_value *globals;      /* a list of all that its pickles name */
    ckpt_value *fetches;      /* a list of their calls of getattr */
    ckpt_value *indirections; /* and of calls and globals by which they could call more */
    uint8_t unusual_opcode;   /* the first that torch.load's `weights_only` refuses, or 0 */
    int nesting;              /* of pickles and calls being read inside others */

    ckpt_exported *exported; /* the models of a torch.export archive */
    size_t exported_count;
    bool reading_exported;
    ckpt_value *embedded_code; /* a list of the strings in their graphs that PyTorch would run */
    const char *compiled_code; /* the name of a record that AOTInductor made, or NULL */

    const ckpt_source *nowhere; /* stands in for the source of bytes that are provided */
    ckpt_recent_sizes recent_sizes[61];
    ckpt_value *none, *bools[2], *small_ints[1025];
};

/* The error for a constructor that returned NULL. */
void ckpt_doc_set_exhausted(const ckpt_doc *doc, ckpt_error *err);

static inline ckpt_status ckpt_doc_exhausted(const ckpt_doc *doc, ckpt_error *err)
{
    ckpt_doc_set_exhausted(doc, err);
    return doc->arena.over_limit ? CKPT_LIMIT : CKPT_NO_MEMORY;
}

static inline bool ckpt_doc_is_folder(const ckpt_doc *doc)
{
    return doc->source && S_ISDIR(doc->source->found->st_mode);
}

/* Opens a file for as long as the document lives. */
ckpt_status ckpt_doc_open_file(const ckpt_source **out, ckpt_doc *doc, const char *path,
                               ckpt_error *err);
/* Whether the path names one of the files that it has open. */
bool ckpt_doc_reads_file(const ckpt_doc *doc, const char *path);
/* ckpt_source_check_unchanged for each of them. */
ckpt_status ckpt_doc_check_unchanged(const ckpt_doc *doc, bool by_name, ckpt_error *err);
/* Adds to a list that is made on first use. */
bool ckpt_doc_record(ckpt_doc *doc, ckpt_value **list, ckpt_value *item);
/* Reallocates `storages` or `records` to have room for one more; the caller stores the result
 * unless it is NULL. They are on the heap because an arena would keep the copies they outgrow. */
void *ckpt_doc_grow_list(ckpt_doc *doc, void *list, size_t count);
/* Enters a record among those that ckpt_doc_verify reads, if it has a checksum. */
void ckpt_doc_add_record(ckpt_doc *doc, ckpt_extent *record);
/* Of all its storages. */
uint64_t ckpt_doc_stored_bytes(const ckpt_doc *doc);
/* Fails if any constructor has. */
ckpt_status ckpt_doc_check_whole(const ckpt_doc *doc, ckpt_error *err);
/* Counts other memory, or bytes passed over, against the arena's limit. */
void ckpt_doc_charge(ckpt_doc *doc, uint64_t size);
/* Records why the file that is being read would fail, or be misread, in its own loader. */
void ckpt_doc_note_flaw(ckpt_doc *doc, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* Records something that a rewrite would drop. `what` lasts as long as the document. */
void ckpt_doc_add_leftover(ckpt_doc *doc, const char *what);

#endif
