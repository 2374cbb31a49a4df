/* The torch.export front end to the graph builder.
 *
 * An exported graph has its sizes in its arguments, so each batch size gets a graph of its own. In
 * all of them, inputs and weights have the same numbers, and outputs the same names. */
#ifndef TRAINER_IMPORT_IMPORT_H
#define TRAINER_IMPORT_IMPORT_H

#include "data/dataset.h"
#include "graph/graph.h"

typedef struct {
    bool evaluates;                                 /* nothing will be trained */
    void (*noted)(void *context, const char *text); /* which has yet to be escaped */
    void *context;
} import_options;

/* Whether the config's "model" names an archive. */
bool import_is_wanted(const section *root);
/* Adds the model, at the sizes of its example, to a graph that holds the data's arrays as its
 * inputs. Records the archive's checksums in the config. */
ckpt_status import_model(graph *model, const section *root, const import_options *options,
                         ckpt_error *err);
/* The graph for one rank's `rows` of batches of a loaded data set, which lasts as long as `model`.
 * A model that was not imported serves every batch itself. */
ckpt_status import_for_batch(const graph **out, const graph *model, const dataset *data,
                             int64_t rows, int64_t whole_rows, ckpt_error *err);
/* Replaces such a graph by one with the same nodes for other rows, which is never to be run. */
ckpt_status import_resize(const graph **replaced, const graph *model, const dataset *data,
                          int64_t rows, ckpt_error *err);
/* Has a loaded data set drop a short last batch, if the model cannot take one and the config leaves
 * that open. The second tells of it. */
void import_drop_short_batch(const graph *model, dataset *data);
void import_tell_dropped(const graph *model, const dataset *data);
/* Takes `model->imported`, which may be NULL, also after a failure. */
void import_close(struct importer *self);

#endif
