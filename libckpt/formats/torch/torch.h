/* What PyTorch's three containers share. */
#ifndef CKPT_TORCH_H
#define CKPT_TORCH_H

#include "formats/formats.h"
#include "io/zip.h"

/* The persistent id ("storage", class, key, device, count, ...). */
typedef struct {
    const ckpt_global *class;
    const ckpt_value *key;
    const char *device;
    uint64_t size; /* in bytes */
} ckpt_storage_id;

/* `length` is that of the container's ids. */
ckpt_status ckpt_storage_id_read(ckpt_storage_id *out, ckpt_doc *doc, const ckpt_value *id,
                                 size_t length, ckpt_error *err);
bool ckpt_is_storage_key(const ckpt_value *key);
/* The bytes in `count` elements of a storage class; false if either is impossible. */
bool ckpt_storage_size(uint64_t *out, const ckpt_value *class, int64_t count);
/* The value for an id. `known` is the value already made for its key, which may have turned into a
 * tensor on the storage; or NULL to make one on `extent`. */
ckpt_status ckpt_storage_id_resolve(ckpt_value **out, ckpt_doc *doc, const ckpt_storage_id *id,
                                    ckpt_value **known, ckpt_extent *extent, ckpt_error *err);
/* A storage cut out of another, by offset and count in elements. Its extent is a copy of the
 * base's, narrowed, so the base's place in the file must be final before it is read. */
ckpt_status ckpt_storage_cut(ckpt_value **out, ckpt_doc *doc, const ckpt_value *base,
                             const ckpt_value *offset, const ckpt_value *count, ckpt_error *err);
/* The old containers save the source of each module class beside its name. */
void ckpt_note_module_source(ckpt_doc *doc);

ckpt_status ckpt_legacy_read_source(ckpt_value **out, ckpt_doc *doc, const ckpt_source *source,
                                    ckpt_error *err);

typedef struct ckpt_torch_archive {
    ckpt_zip zip;
    const char *prefix;      /* the folder that holds data.pkl, with its slash; may be empty */
    ckpt_storage **storages; /* for each record, the storage that a pickle made of it, or NULL */
    bool big_endian;
    bool walked;      /* its directory was unusable */
    size_t alignment; /* 0 if the archive does not say */
} ckpt_torch_archive;

/* The record in which a salvaged file lists its losses, a line each. */
#define CKPT_LOSSES_RECORD ".ckpt/losses"

/* Whether a rewrite makes the record anew, or does without it. */
bool ckpt_archive_remakes(const char *record);
/* Whether all of its entries lie in the one top folder that PyTorch looks in. */
bool ckpt_archive_is_tidy(const ckpt_torch_archive *archive);
/* The record that PyTorch takes the archive's version from, or NULL. */
ckpt_extent *ckpt_archive_version(const ckpt_torch_archive *archive);
/* Reads the pickles of `doc->archive`, whose records are known. */
ckpt_status ckpt_archive_read(ckpt_doc *doc, ckpt_error *err);
/* The record named prefix + folder + name, or NULL if there is none or it is dropped. */
ckpt_extent *ckpt_archive_find(const ckpt_torch_archive *archive, const char *folder,
                               const char *name);

ckpt_status ckpt_torch_zip_write(ckpt_output *output, ckpt_doc *doc, ckpt_error *err);
ckpt_status ckpt_torchscript_write(ckpt_output *output, ckpt_doc *doc, ckpt_error *err);

/* Whether Python's tarfile may find members in a file, whatever else that is. */
ckpt_status ckpt_tar_opens(bool *out, const ckpt_source *source, const ckpt_head *head,
                           ckpt_error *err);
/* Notes a flaw if torch.load would take the file as another format than `doc->info.format`. */
ckpt_status ckpt_note_disguise(ckpt_doc *doc, const ckpt_head *head, ckpt_error *err);

#endif
