/* Hashes and statistics of many tensors at once. */
#include <nettle/sha2.h>

#include "core/dtype.h"
#include "io/pool.h"
#include "scan/elements.h"
#include "scan/stats.h"
#include "scan/workload.h"
#include "util/error.h"

typedef struct {
    ckpt_scan *scans;
    unsigned what;
    const ckpt_scan **originals; /* for each, an earlier scan of the same view, or NULL */
} request;

typedef struct {
    struct sha256_ctx *hash;
    ckpt_tally *tally;
} consumers;

static ckpt_status consume(void *context, const void *elements, size_t size, ckpt_error *err)
{
    (void)err;
    const consumers *c = context;
    if (c->hash)
        sha256_update(c->hash, size, elements);
    if (c->tally)
        ckpt_tally_add(c->tally, elements, size);
    return CKPT_OK;
}

/* The tensor itself, or the values of one too sparse to expand; else NULL. */
static const ckpt_tensor *scanned_part(const ckpt_value *value)
{
    const ckpt_tensor *tensor = ckpt_value_tensor(value);
    if (tensor && tensor->form == CKPT_TENSOR_SPARSE && !ckpt_tensor_is_streamable(tensor))
        tensor = ckpt_sparse_values(tensor);
    return tensor && ckpt_tensor_is_streamable(tensor) ? tensor : NULL;
}

/* Only a hash depends on the order of the elements. */
static const ckpt_tensor *in_order_for(unsigned what, ckpt_reordered *room,
                                       const ckpt_tensor *tensor)
{
    return what & CKPT_SCAN_HASH ? tensor : ckpt_tensor_reorder(room, tensor, tensor);
}

static ckpt_status scan_one(void *context, size_t index, ckpt_worker *worker)
{
    const request *r = context;
    ckpt_scan *scan = &r->scans[index];
    const ckpt_tensor *tensor = scanned_part(scan->tensor);
    *scan = (ckpt_scan){.tensor = scan->tensor};
    if (!tensor || r->originals[index])
        return CKPT_OK;
    scan->has_hash = tensor == scan->tensor->tensor && (r->what & CKPT_SCAN_HASH);
    scan->has_stats =
        (r->what & CKPT_SCAN_STATS) && ckpt_dtype_classify(tensor->dtype) != CKPT_CLASS_OPAQUE;

    ckpt_reordered room;
    tensor = in_order_for(r->what, &room, tensor);
    struct sha256_ctx hash;
    sha256_init(&hash);
    ckpt_tally tally = ckpt_tally_start(&scan->stats, ckpt_dtype_component(tensor->dtype));
    consumers c = {scan->has_hash ? &hash : NULL, scan->has_stats ? &tally : NULL};
    do {
        CKPT_TRY(ckpt_elements_stream(tensor, 0, ckpt_tensor_payload(tensor)->count,
                                      &worker->reader, &(ckpt_sink){consume, &c}, &worker->err));
        c.hash = NULL;
    } while (c.tally && ckpt_tally_end_pass(&tally));
    if (scan->has_hash)
        sha256_digest(&hash, sizeof scan->sha256, scan->sha256);

    ckpt_status verdict = ckpt_tensor_verify(tensor, &worker->reader, &worker->err);
    scan->damaged = verdict == CKPT_DAMAGED;
    return scan->damaged ? CKPT_OK : verdict;
}

static ckpt_status scan_all(request *r, size_t count, ckpt_table *views, ckpt_error *err)
{
    ckpt_scan *scans = r->scans;
    ckpt_workload load = {0};
    ckpt_appetite appetite = {0};
    for (size_t i = 0; i < count; i++) {
        const ckpt_tensor *tensor = scanned_part(scans[i].tensor);
        if (!tensor)
            continue;
        ckpt_reordered room;
        ckpt_workload_add(&load, tensor, ckpt_tensor_bytes(tensor));
        if (tensor == scans[i].tensor->tensor)
            r->originals[i] = ckpt_view_first_user(views, tensor, &scans[i]);
        ckpt_appetite_add(&appetite, ckpt_elements_memory(in_order_for(r->what, &room, tensor)));
    }
    CKPT_TRY(ckpt_workload_check(&load, err));
    CKPT_TRY(ckpt_pool_run_within(appetite, count, CKPT_MUCH_WORK, scan_one, r, err));
    for (size_t i = 0; i < count; i++)
        if (r->originals[i]) {
            const ckpt_value *own = scans[i].tensor;
            scans[i] = *r->originals[i];
            scans[i].tensor = own;
        }
    return CKPT_OK;
}

ckpt_status ckpt_tensors_scan(ckpt_scan *scans, size_t count, unsigned what, ckpt_error *err)
{
    ckpt_arena scratch = {0};
    request r = {scans, what,
                 (const ckpt_scan **)ckpt_arena_alloc(&scratch, count, sizeof(ckpt_scan *))};
    ckpt_status status = r.originals ? scan_all(&r, count, &(ckpt_table){.arena = &scratch}, err)
                                     : CKPT_FAIL_MEMORY(err, NULL);
    ckpt_arena_free(&scratch);
    return status;
}
