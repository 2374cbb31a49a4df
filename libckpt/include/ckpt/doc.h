/* Documents: opening, verifying and saving checkpoints. */
#ifndef CKPT_PUBLIC_DOC_H
#define CKPT_PUBLIC_DOC_H

#include <ckpt/base.h>

CKPT_BEGIN_API

typedef enum {
    CKPT_FORMAT_TORCH_ZIP,
    CKPT_FORMAT_TORCHSCRIPT,
    CKPT_FORMAT_TORCH_LEGACY, /* read only */
    CKPT_FORMAT_TORCH_TAR,    /* read only */
    CKPT_FORMAT_PICKLE,       /* read only */
    CKPT_FORMAT_SAFETENSORS,
    CKPT_FORMAT_NPY,
    CKPT_FORMAT_NPZ,
    CKPT_FORMAT_MSGPACK,        /* in Flax's encoding */
    CKPT_FORMAT_TORCH_UNPACKED, /* a ZIP that was extracted to a folder; read only */
    /* Folders, which are read only. The first three hold whole tensors, however they were split. */
    CKPT_FORMAT_SHARDED,
    CKPT_FORMAT_DCP,
    CKPT_FORMAT_DEEPSPEED,
    CKPT_FORMAT_HUGGINGFACE, /* its root, and the next one's, is keyed by file name */
    CKPT_FORMAT_FILES,
    CKPT_FORMAT_PT2, /* a file from torch.export.save; read only */
} ckpt_format;

typedef struct {
    ckpt_format format;
    const char *path; /* NULL for a document made in memory */
    uint64_t file_size;
    int pickle_protocol;   /* -1 where there is no pickle; 0 stands for 0 or 1 */
    bool has_checksums;    /* of a folder: some of its files have */
    bool deflated;         /* some tensor data is compressed */
    ckpt_value *metadata;  /* safetensors' `__metadata__` map, or NULL */
    ckpt_value *constants; /* TorchScript's tuple of constants, or NULL */
    ckpt_value *losses;    /* a list of the key paths that salvaging had to leave out, or NULL */
} ckpt_doc_info;

/* Opens a file or a folder, recognised by content. Reads its structure only: tensor bytes stay on
 * disk. */
ckpt_status ckpt_doc_open(ckpt_doc **out, const char *path, ckpt_error *err);
/* Also opens a cut or damaged file, if its structure survives. Tensors that did not are marked as
 * lost: reading or saving them fails. ckpt_plan_repair leaves them out. */
ckpt_status ckpt_doc_salvage(ckpt_doc **out, const char *path, ckpt_error *err);
/* An empty document, or NULL when out of memory. */
ckpt_doc *ckpt_doc_new(void);
void ckpt_doc_close(ckpt_doc *doc);

const ckpt_doc_info *ckpt_doc_describe(const ckpt_doc *doc);
ckpt_value *ckpt_doc_root(const ckpt_doc *doc);
void ckpt_doc_set_root(ckpt_doc *doc, ckpt_value *root);
/* A stable identifier, such as "torch-zip". */
const char *ckpt_format_name(ckpt_format format);
/* Its name for people, such as "PyTorch ZIP". */
const char *ckpt_format_title(ckpt_format format);

/* Whether checksums cover all of its stored tensor data. */
bool ckpt_doc_is_verifiable(const ckpt_doc *doc);
/* Reads all stored data and compares it with the file's checksums, where it has any. */
ckpt_status ckpt_doc_verify(ckpt_doc *doc, ckpt_error *err);

typedef enum {
    CKPT_SAVE_NEW,     /* fail with CKPT_EXISTS if the path is taken */
    CKPT_SAVE_REPLACE, /* replace what is there, keeping its permissions */
} ckpt_save_mode;

/* Writes a temporary sibling, syncs it, renames it and syncs the folder: after a failure or a crash
 * `path` holds the old file or the new one, whole. Checksums of copied data are verified on the
 * way. Safetensors needs a root that maps names to tensors. */
ckpt_status ckpt_doc_save(ckpt_doc *doc, const char *path, ckpt_format format, ckpt_save_mode mode,
                          ckpt_error *err);

/* Gets the bytes written so far, and about how many there will be; 0 while that is unknown. */
typedef void (*ckpt_progress)(void *context, uint64_t done, uint64_t total);
/* From now on `report` is called every few megabytes while the document is written, in the thread
 * that writes it. NULL ends that. */
void ckpt_doc_watch(ckpt_doc *doc, ckpt_progress report, void *context);

CKPT_END_API
#endif
