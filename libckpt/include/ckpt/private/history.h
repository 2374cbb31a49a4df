/* The history of a run: how its layers moved from save to save, and what it recorded on the way. */
#ifndef CKPT_PRIVATE_HISTORY_H
#define CKPT_PRIVATE_HISTORY_H

#include <ckpt/jobs.h>

CKPT_BEGIN_API

typedef struct ckpt_weight {
    const char *name; /* as from ckpt_text_mask, with dots for slashes */
    const ckpt_scan *scan;
    bool tied;                      /* an earlier weight is the same memory */
    const struct ckpt_weight *next; /* in its layer */
} ckpt_weight;

typedef enum {
    CKPT_LAYER_UNCOMPARED, /* there is no earlier save, or it has no floating-point numbers */
    CKPT_LAYER_COMPARED,
    CKPT_LAYER_NEW,
    CKPT_LAYER_RESHAPED, /* it gained or lost a tensor, or one has another shape */
} ckpt_layer_change;

/* The weights whose names differ only in their last segment. Where a checkpoint holds several
 * models, names start with the model's. */
typedef struct {
    const char *name; /* likewise, and without prefixes such as "module." */
    const ckpt_weight *weights;
    uint64_t non_finite; /* its elements that are NaN or infinite */
    ckpt_layer_change change;
    ckpt_gap gap; /* from the earlier save, as ckpt_docs_diff measures it */
} ckpt_layer_state;

/* The layers of the weights, or without any of the EMA, in the order of the file and with their
 * statistics. `earlier` may be NULL. A weight that fails its checksum is an error. The result
 * belongs to `doc`. */
ckpt_status ckpt_doc_layers(const ckpt_layer_state **out, size_t *count, ckpt_doc *doc,
                            ckpt_doc *earlier, ckpt_error *err);

typedef enum { CKPT_READING_LOSS, CKPT_READING_RATE, CKPT_READING_GRADIENT } ckpt_reading_kind;

/* A loss, a learning rate or a gradient's norm, as the run recorded it. */
typedef struct {
    ckpt_reading_kind kind;
    const char *name, *source; /* as in the file, so not safe text; they last for the call */
    int64_t step;              /* -1 for a value that belongs to the save itself */
    double value;              /* may be NaN or infinite */
} ckpt_reading;

typedef void (*ckpt_reading_visitor)(void *context, const ckpt_reading *reading);

/* What a checkpoint holds: its optimizers' rates, a loss saved beside the weights, and the
 * histories that Hugging Face's Trainer and MMEngine keep. */
ckpt_status ckpt_doc_readings(ckpt_doc *doc, ckpt_reading_visitor visit, void *context,
                              ckpt_error *err);
/* Streams a log: CSV with a header if its name ends in .csv, else a JSON object on each line. Lines
 * that cannot be parsed, or that have readings but no `step`, are counted in `skipped`. */
ckpt_status ckpt_log_readings(uint64_t *skipped, const char *path, ckpt_reading_visitor visit,
                              void *context, ckpt_error *err);

CKPT_END_API
#endif
