/* The JSON front end to the graph builder. */
#ifndef TRAINER_MODEL_MODEL_H
#define TRAINER_MODEL_MODEL_H

#include "config/config.h"
#include "graph/graph.h"

/* Adds the config's "model" to a graph that holds its inputs. A model given by path is moved into
 * the config, so that checkpoints record it. */
ckpt_status model_from_config(graph *model, const section *root, ckpt_error *err);

/* Looks up the nodes that a section lists under "inputs". Leaves `count` alone without that key. */
ckpt_status model_read_inputs(int inputs[MAX_NODE_INPUTS], int *count, const graph *model,
                              const section *in, ckpt_error *err);

#endif
