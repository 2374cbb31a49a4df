/* Adding up what a job would read, and refusing what no real checkpoint asks for. */
#include "scan/workload.h"

#include "core/walk.h"
#include "scan/elements.h"
#include "util/error.h"

/* Deflate packs zeros 1032 to 1. */
enum { ALLOWANCE = 1 << 30, GROWTH = 256, DEFLATED_GROWTH = 2048 };

static uint64_t allowance_of(const ckpt_doc *doc)
{
    if (!doc->source) /* its maker asked for all of it */
        return UINT64_MAX;
    return ALLOWANCE + doc->info.file_size * (doc->info.deflated ? DEFLATED_GROWTH : GROWTH);
}

static void add_bytes(ckpt_workload *load, const ckpt_doc *doc, uint64_t size)
{
    if (!load->doc || allowance_of(doc) > allowance_of(load->doc))
        load->doc = doc;
    if (__builtin_add_overflow(load->bytes, size, &load->bytes))
        load->bytes = UINT64_MAX;
}

void ckpt_workload_add(ckpt_workload *load, const ckpt_tensor *tensor, uint64_t size)
{
    add_bytes(load, ckpt_tensor_doc(tensor), size);
    for (size_t i = 0; tensor->form == CKPT_TENSOR_SPARSE && i < tensor->extras->parts->items.used;
         i++) {
        const ckpt_tensor *part = tensor->extras->parts->items.slots[i]->tensor;
        ckpt_workload_add(load, part, ckpt_tensor_bytes(part));
    }
    const ckpt_storage *storage = tensor->storage;
    if (!storage || !storage->extent->deflated || tensor->count == 0)
        return;
    /* Deflated data is read from its start, or from where the last view ended. */
    tensor = ckpt_tensor_payload(tensor);
    uint64_t start = (uint64_t)tensor->offset * ckpt_dtype_size(tensor->dtype);
    uint64_t end = ckpt_tensor_end(tensor);
    uint64_t passed =
        end - (storage == load->storage && start >= load->reached ? load->reached : 0);
    add_bytes(load, storage->doc, passed > size ? passed - size : 0);
    load->storage = storage;
    load->reached = end;
}

ckpt_status ckpt_workload_check(const ckpt_workload *load, ckpt_error *err)
{
    if (!load->doc || load->bytes <= allowance_of(load->doc))
        return CKPT_OK;
    return CKPT_FAIL(err, CKPT_LIMIT, load->doc->info.path,
                     "through sharing or broadcasting it expands to %.3g GB, far beyond its size; "
                     "`ckpt inspect` lists its tensors, and `ckpt edit --drop` removes them",
                     (double)load->bytes / 1e9);
}

static ckpt_walk_step add_streamable(void *context, ckpt_value *value, const ckpt_path *path)
{
    (void)path;
    if (value->kind == CKPT_TENSOR && ckpt_tensor_is_streamable(value->tensor))
        ckpt_workload_add(context, value->tensor, ckpt_tensor_bytes(value->tensor));
    return CKPT_WALK_INTO;
}

ckpt_status ckpt_workload_check_reading(ckpt_doc *doc, ckpt_error *err)
{
    ckpt_workload load = {0};
    CKPT_TRY(ckpt_doc_walk(doc, add_streamable, &load, err));
    return ckpt_workload_check(&load, err);
}

typedef struct {
    ckpt_workload load;
    const ckpt_doc *doc;
} writing;

static ckpt_walk_step add_value(void *context, ckpt_value *value, const ckpt_path *path)
{
    (void)path;
    writing *w = context;
    if (value->kind == CKPT_TENSOR && ckpt_tensor_has_data(value->tensor))
        ckpt_workload_add(&w->load, value->tensor, ckpt_tensor_bytes(value->tensor));
    else if (value->kind == CKPT_STRING || value->kind == CKPT_BYTES)
        add_bytes(&w->load, w->doc, value->text.size);
    return CKPT_WALK_INTO;
}

ckpt_status ckpt_workload_check_writing(ckpt_doc *doc, bool keeps_sharing, ckpt_error *err)
{
    writing w = {.doc = doc};
    if (keeps_sharing) {
        for (uint32_t i = 0; i < doc->storage_count; i++)
            if (!doc->storages[i]->lost)
                add_bytes(&w.load, doc, doc->storages[i]->size);
    } else {
        CKPT_TRY(ckpt_doc_walk(doc, add_value, &w, err));
    }
    return ckpt_workload_check(&w.load, err);
}
