/* torch.distributed.checkpoint: `.metadata` tells where each chunk of each tensor is, and every
 * chunk or other value is a whole torch.save inside one of the ranks' files. The pickles are read
 * aside, so that only the chunks' places stay in memory. */
#include <inttypes.h>
#include <string.h>

#include "formats/folders/dcp.h"
#include "formats/folders/members.h"
#include "formats/pickle/meanings.h"
#include "scan/assemble.h"
#include "util/bytes.h"
#include "util/text.h"

#define METADATA_CLASS(name) "torch.distributed.checkpoint.metadata." name

enum { SPARE_LIST_ITEMS = 1 << 20 };

static const char *const metadata_globals[] = {
    METADATA_CLASS("Metadata"),
    METADATA_CLASS("MetadataIndex"),
    METADATA_CLASS("StorageMeta"),
    METADATA_CLASS("BytesStorageMetadata"),
    METADATA_CLASS("ChunkStorageMetadata"),
    METADATA_CLASS("TensorStorageMetadata"),
    METADATA_CLASS("TensorProperties"),
    METADATA_CLASS("_MEM_FORMAT_ENCODING"),
    "torch.distributed._shard.sharded_tensor.metadata.TensorProperties", /* up to 2.2 */
    "torch.distributed._shard.sharded_tensor.metadata.MEM_FORMAT_ENCODING",
    "torch.distributed.checkpoint.filesystem._StorageInfo",
    "torch.serialization._get_layout",
    "pathlib.PosixPath",
    "pathlib._local.PosixPath",
    NULL};

typedef struct {
    ckpt_doc *doc;
    ckpt_error *err;
    ckpt_doc *metadata, *scratch; /* the first also has the tables' memory */
    ckpt_table files;             /* name -> its source */
    ckpt_table places;            /* an entry's name and a chunk's origin -> its slice of a file */
    ckpt_table entries;           /* name -> its description, until it is read */
    ckpt_nest nest;
    uint64_t unread; /* bytes of the ranks' files */
} reading;

static bool dcp_matches(const char *folder)
{
    return ckpt_folder_has_match(folder, "*.distcp") ||
           (ckpt_folder_has(folder, ".metadata") && !ckpt_folder_has_match(folder, "[!.]*"));
}

static ckpt_status garbled(const reading *r, const char *name)
{
    return CKPT_FAIL(r->err, CKPT_DAMAGED, r->doc->info.path, "its .metadata misdescribes %s",
                     name ? name : "its entries");
}

/* `origin` is None for a value that is not a tensor. */
static ckpt_status find_place(void ***out, reading *r, const char *name, const ckpt_value *origin)
{
    int64_t offsets[CKPT_MAX_RANK];
    uint8_t rank = 0;
    if (!name || (ckpt_value_kind(origin) != CKPT_NONE && !ckpt_read_sizes(offsets, &rank, origin)))
        return garbled(r, name);
    size_t size = strlen(name) + 1 + rank * sizeof *offsets;
    char *key = ckpt_arena_alloc(r->places.arena, size, 1);
    if (key)
        memcpy(stpcpy(key, name) + 1, offsets, rank * sizeof *offsets);
    *out = key ? ckpt_table_at(&r->places, key, size) : NULL;
    return *out ? CKPT_OK : CKPT_FAIL_MEMORY(r->err, r->doc->info.path);
}

static ckpt_status open_rank(const ckpt_source **out, reading *r, const char *name)
{
    void **known = ckpt_table_at(&r->files, name, strlen(name));
    if (!known)
        return CKPT_FAIL_MEMORY(r->err, r->doc->info.path);
    *out = *known;
    if (*out)
        return CKPT_OK;
    CKPT_TRY(ckpt_member_open(out, r->doc, r->doc->info.path, name, r->err));
    ckpt_head head;
    CKPT_TRY(ckpt_head_read(&head, *out, r->err));
    if (ckpt_format_safetensors.matches(&head))
        return CKPT_FAIL(r->err, CKPT_UNSUPPORTED, r->doc->info.path,
                         "it was saved as SerializationFormat.SAFETENSORS, which dcp.load cannot "
                         "read by default either; save it again in the default format");
    r->unread += (*out)->size;
    *known = (void *)*out;
    return CKPT_OK;
}

static ckpt_status add_place(reading *r, const ckpt_value *index, const ckpt_value *stored)
{
    const char *name = ckpt_value_string(ckpt_value_get(index, "fqn")),
               *file_name = ckpt_value_string(ckpt_value_get(stored, "relative_path"));
    int64_t offset, length;
    if (!name || !file_name || !ckpt_value_int(&offset, ckpt_value_get(stored, "offset")) ||
        !ckpt_value_int(&length, ckpt_value_get(stored, "length")) || offset < 0 || length < 0)
        return garbled(r, name);
    if (ckpt_value_count(ckpt_value_get(stored, "transform_descriptors")) > 0)
        return CKPT_FAIL(r->err, CKPT_UNSUPPORTED, r->doc->info.path,
                         "its chunks are compressed or otherwise transformed; save it again "
                         "without stream extensions");
    const ckpt_source *file;
    CKPT_TRY(open_rank(&file, r, file_name));
    if ((uint64_t)offset + (uint64_t)length > file->size)
        return CKPT_FAIL(r->err, CKPT_TRUNCATED, file->path,
                         "it ends at byte %" PRIu64 ", before the end of %s", file->size, name);
    void **place;
    CKPT_TRY(find_place(&place, r, name, ckpt_value_get(index, "offset")));
    *place = ckpt_source_slice(r->places.arena, file, (uint64_t)offset, (uint64_t)length);
    return *place ? CKPT_OK : CKPT_FAIL_MEMORY(r->err, file->path);
}

static ckpt_status locate(const ckpt_source **out, reading *r, const char *name,
                          const ckpt_value *origin)
{
    void **place;
    CKPT_TRY(find_place(&place, r, name, origin));
    *out = *place;
    /* Chunks that share their bytes would let a small folder stand for any amount of work. */
    if (*out && __builtin_sub_overflow(r->unread, (*out)->size, &r->unread))
        return garbled(r, name);
    return *out ? CKPT_OK
                : CKPT_FAIL(r->err, CKPT_INCOMPLETE, r->doc->info.path, "no rank's file holds %s%s",
                            origin ? "a chunk of " : "", name);
}

/* Bytes that are no torch.save, or one that ends early, are damage in the middle of a rank's file.
 */
static ckpt_status blame_rank(const reading *r, ckpt_status status, const ckpt_source *slice,
                              const char *name)
{
    if (status != CKPT_FOREIGN && status != CKPT_TRUNCATED && status != CKPT_DAMAGED)
        return status;
    return CKPT_FAIL(r->err, CKPT_DAMAGED, slice->path, "%s cannot be read at byte %" PRIu64, name,
                     slice->start);
}

/* Copies a tensor that was read aside into the document, with its bytes' place in the rank's file.
 */
static ckpt_status keep(const ckpt_tensor **out, reading *r, const ckpt_tensor *chunk,
                        const ckpt_source *slice, const char *name)
{
    ckpt_doc *doc = r->doc;
    const char *file_name = slice->path + strlen(doc->info.path);
    file_name += strspn(file_name, "/");
    struct {
        ckpt_storage storage;
        ckpt_extent extent;
        ckpt_tensor view;
    } *kept = ckpt_arena_alloc(&doc->arena, 1, sizeof *kept);
    if (!kept)
        return ckpt_doc_exhausted(doc, r->err);
    memcpy(&kept->extent, chunk->storage->extent, sizeof kept->extent);
    kept->extent.source = ckpt_table_find(&r->files, file_name, strlen(file_name));
    kept->extent.offset += slice->start;
    kept->extent.record = name;
    kept->extent.renamed = true;
    kept->extent.sums = NULL; /* those go with its own document */
    kept->storage = (ckpt_storage){.doc = doc,
                                   .extent = &kept->extent,
                                   .size = chunk->storage->size,
                                   .device = "cpu",
                                   .number_size = chunk->storage->number_size,
                                   .big_endian = chunk->storage->big_endian};
    ckpt_doc_add_record(doc, &kept->extent);
    ckpt_tensor view = *chunk;
    view.storage = &kept->storage;
    view.attributes = view.view_arguments = NULL;
    view.extras = NULL;
    if (chunk->extras && ckpt_tensor_need_extras(doc, &view))
        *view.extras = (ckpt_tensor_extras){.conjugate = chunk->extras->conjugate,
                                            .negate = chunk->extras->negate};
    kept->view = view;
    *out = &kept->view;
    return ckpt_tensor_settle(doc, &kept->view, r->err);
}

/* Leaves `out->tensor` NULL for an empty chunk, as uneven sharding makes. */
static ckpt_status read_chunk(ckpt_chunk *out, reading *r, const ckpt_tensor *whole,
                              const ckpt_value *described, const char *name)
{
    int64_t origin[CKPT_MAX_RANK], shape[CKPT_MAX_RANK];
    uint8_t origin_rank, rank;
    const ckpt_value *offsets = ckpt_value_get(described, "offsets");
    if (!ckpt_read_sizes(origin, &origin_rank, offsets) ||
        !ckpt_read_sizes(shape, &rank, ckpt_value_get(described, "sizes")) || rank != whole->rank ||
        origin_rank != rank)
        return garbled(r, name);
    for (int i = 0; i < rank; i++)
        if (shape[i] == 0)
            return CKPT_OK;
    const ckpt_source *slice;
    ckpt_value *saved;
    CKPT_TRY(locate(&slice, r, name, offsets));
    CKPT_TRY(
        blame_rank(r, ckpt_read_aside(&saved, &r->scratch, r->doc, slice, metadata_globals, r->err),
                   slice, name));
    const ckpt_tensor *chunk = ckpt_value_tensor(saved);
    if (chunk && (chunk->form != CKPT_TENSOR_DENSE || chunk->storage->extent->source != slice))
        return CKPT_FAIL(r->err, CKPT_UNSUPPORTED, slice->path,
                         "%s is not a plain dense tensor; consolidate it with PyTorch's "
                         "dcp_to_torch_save",
                         name);
    if (!chunk || chunk->dtype != whole->dtype || !ckpt_tensor_has_shape(chunk, rank, shape))
        return CKPT_FAIL(r->err, CKPT_INCOMPLETE, slice->path,
                         "its chunk of %s is not the one that .metadata describes, as when the "
                         "files come from different saves",
                         name);
    out->origin = (const void *)ckpt_arena_copy(&r->doc->arena, origin, rank * sizeof *origin);
    return out->origin ? keep(&out->tensor, r, chunk, slice, name)
                       : ckpt_doc_exhausted(r->doc, r->err);
}

static ckpt_status read_tensor(ckpt_value **out, reading *r, const ckpt_value *entry,
                               const char *fqn)
{
    ckpt_doc *doc = r->doc;
    const ckpt_value *described = ckpt_value_get(entry, "chunks"),
                     *properties = ckpt_value_get(entry, "properties");
    const ckpt_value *dtype =
        properties && properties->recipe ? ckpt_value_item(properties->recipe->state, 0) : NULL;
    int64_t shape[CKPT_MAX_RANK];
    ckpt_tensor whole = {.shape = shape};
    if (!ckpt_value_is(dtype, CKPT_GLOBAL) || !dtype->global->names_dtype ||
        !ckpt_read_sizes(shape, &whole.rank, ckpt_value_get(entry, "size")))
        return garbled(r, fqn);
    whole.dtype = dtype->global->dtype;
    const char *name = ckpt_arena_copy(&doc->arena, fqn, strlen(fqn));
    ckpt_chunk *chunks = ckpt_arena_alloc(&doc->arena, ckpt_value_count(described), sizeof *chunks);
    if (!name || !chunks)
        return ckpt_doc_exhausted(doc, r->err);
    size_t count = 0;
    for (size_t i = 0; i < ckpt_value_count(described); i++) {
        CKPT_TRY(read_chunk(&chunks[count], r, &whole, ckpt_value_item(described, i), name));
        count += chunks[count].tensor != NULL;
    }
    return ckpt_tensor_assemble(out, doc, &whole, chunks, count, name, r->err);
}

static ckpt_status read_other(ckpt_value **out, reading *r, const char *name)
{
    const ckpt_source *slice;
    CKPT_TRY(locate(&slice, r, name, NULL));
    /* Tensors inside the value go on reading from it. */
    if (!(slice = ckpt_source_slice(&r->doc->arena, slice, 0, slice->size)))
        return ckpt_doc_exhausted(r->doc, r->err);
    return blame_rank(r, ckpt_read_member(out, NULL, r->doc, slice, r->err), slice, name);
}

/* Does nothing for a name that is read already, or was not saved. Without a path it is a key. */
static ckpt_status read_entry(reading *r, ckpt_value *key, const ckpt_value *path)
{
    const char *name = ckpt_value_string(key);
    if (!name)
        return garbled(r, NULL);
    void **unread = ckpt_table_at(&r->entries, name, key->text.size);
    const ckpt_value *entry = unread ? *unread : NULL;
    if (!entry)
        return CKPT_OK;
    *unread = NULL;
    ckpt_value *value, alone = {.kind = CKPT_TUPLE, .items = {&key, 1, 1}};
    CKPT_TRY(ckpt_value_get(entry, "chunks") ? read_tensor(&value, r, entry, name)
                                             : read_other(&value, r, name));
    if (ckpt_nest_put(&r->nest, ckpt_value_is_sequence(path) ? path : &alone, value))
        return CKPT_OK;
    CKPT_TRY(ckpt_doc_check_whole(r->doc, r->err));
    return garbled(r, name);
}

static ckpt_status read_entries(reading *r, const ckpt_value *metadata)
{
    const ckpt_value *entries = ckpt_value_get(metadata, "state_dict_metadata"),
                     *places = ckpt_value_get(metadata, "storage_data"),
                     *paths = ckpt_value_get(metadata, "planner_data");
    if (!ckpt_value_is(entries, CKPT_MAP) || !ckpt_value_is(places, CKPT_MAP))
        return garbled(r, NULL);
    ckpt_arena *arena = &r->metadata->arena;
    r->files.arena = r->places.arena = r->entries.arena = arena;
    r->nest = (ckpt_nest){r->doc,
                          ckpt_map_new(r->doc),
                          {.arena = arena},
                          ckpt_value_count(entries) + SPARE_LIST_ITEMS,
                          NULL};
    if (!ckpt_table_add_keys(&r->entries, entries) ||
        !ckpt_table_reserve(&r->places, ckpt_value_count(places)))
        return CKPT_FAIL_MEMORY(r->err, r->doc->info.path);
    for (size_t i = 0; i < ckpt_value_count(places); i++)
        CKPT_TRY(add_place(r, ckpt_value_key(places, i), ckpt_value_item(places, i)));
    /* The paths are in the order of the saved dict; the entries, in that of the ranks. */
    for (size_t i = 0; ckpt_value_key(paths, i); i++)
        CKPT_TRY(read_entry(r, ckpt_value_key(paths, i), ckpt_value_item(paths, i)));
    for (size_t i = 0; i < ckpt_value_count(entries); i++)
        CKPT_TRY(read_entry(r, ckpt_value_key(entries, i), NULL));
    CKPT_TRY(ckpt_doc_check_whole(r->metadata, r->err));
    r->doc->root = r->nest.root;
    return ckpt_nest_finish(&r->nest, r->err);
}

/* Lightning saves everything but the model and the optimizers beside them. */
static ckpt_status add_lightning_rest(ckpt_doc *doc, ckpt_error *err)
{
    ckpt_value *rest;
    ckpt_table taken = {.arena = &doc->arena};
    if (!ckpt_folder_has(doc->info.path, "meta.pt"))
        return CKPT_OK;
    CKPT_TRY(ckpt_member_load(&rest, doc, "meta.pt", err));
    ckpt_table_add_keys(&taken, doc->root);
    for (size_t i = 0; ckpt_value_key(rest, i); i++) {
        ckpt_value *key = ckpt_value_key(rest, i);
        if (key->kind != CKPT_STRING || !ckpt_table_find(&taken, key->text.data, key->text.size))
            ckpt_map_add(doc, doc->root, key, ckpt_value_item(rest, i));
    }
    return CKPT_OK;
}

static ckpt_status dcp_read(ckpt_doc *doc, ckpt_error *err)
{
    const char *folder = doc->info.path;
    if (!ckpt_folder_has(folder, ".metadata") && ckpt_folder_has(folder, "__0.metadata"))
        return CKPT_FAIL(err, CKPT_UNSUPPORTED, folder,
                         "each rank saved on its own, so nothing describes the whole; save it "
                         "again with use_collectives=True");
    reading r = {.doc = doc, .err = err};
    const ckpt_source *file;
    ckpt_value *metadata;
    CKPT_TRY(ckpt_member_open(&file, doc, folder, ".metadata", err));
    ckpt_status status = ckpt_read_aside(&metadata, &r.metadata, doc, file, metadata_globals, err);
    if (status == CKPT_OK)
        status = read_entries(&r, metadata);
    ckpt_doc_close(r.scratch);
    ckpt_doc_close(r.metadata);
    return status == CKPT_OK ? add_lightning_rest(doc, err) : status;
}

const ckpt_format_type ckpt_format_dcp = {
    .id = CKPT_FORMAT_DCP,
    .name = "dcp",
    .title = "PyTorch distributed checkpoint",
    .matches_folder = dcp_matches,
    .read = dcp_read,
    .own_files = "@(*.distcp|meta.pt)",
};
