/* Verifying a whole document's checksums. */
#include "scan/verify.h"

#include "core/doc.h"
#include "core/walk.h"
#include "io/pool.h"
#include "util/error.h"

static ckpt_walk_step report_if_damaged(void *context, ckpt_value *value, const ckpt_path *path)
{
    const ckpt_tensor *tensor = ckpt_value_tensor(value);
    if (!tensor || !tensor->storage || tensor->storage->extent->crc_state != CKPT_CRC_WRONG)
        return CKPT_WALK_INTO;
    char name[400];
    ckpt_path_format(name, sizeof name, path);
    ckpt_error_set(context, CKPT_DAMAGED, tensor->storage->doc->info.path,
                   "the bytes of %s do not match their checksum", path ? name : "its tensor");
    return CKPT_WALK_STOP;
}

ckpt_status ckpt_name_damage(ckpt_doc *doc, ckpt_error *err)
{
    ckpt_error ignored;
    if (err->status == CKPT_DAMAGED)
        ckpt_walk(doc, doc->root, CKPT_WALK_PARTS | CKPT_WALK_ONCE, report_if_damaged, err,
                  &ignored);
    return err->status;
}

void ckpt_doc_doubt(ckpt_doc *doc)
{
    for (size_t i = 0; i < doc->record_count; i++)
        ckpt_extent_doubt(doc->records[i]);
    for (size_t i = 0; i < doc->storage_count; i++) /* some may be from another file */
        ckpt_extent_doubt(doc->storages[i]->extent);
    ckpt_reader_free(&doc->reader);
}

static ckpt_status verify_record(void *context, size_t index, ckpt_worker *worker)
{
    const ckpt_doc *doc = context;
    return ckpt_reader_verify(&worker->reader, doc->records[index], &worker->err);
}

ckpt_status ckpt_doc_verify(ckpt_doc *doc, ckpt_error *err)
{
    return ckpt_pool_run(doc->record_count, ckpt_doc_stored_bytes(doc), verify_record, doc, err) ==
                   CKPT_OK
               ? CKPT_OK
               : ckpt_name_damage(doc, err);
}
