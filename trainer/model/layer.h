/* Reads one op or stored tensor of a JSON model into the graph. */
#ifndef TRAINER_MODEL_LAYER_H
#define TRAINER_MODEL_LAYER_H

#include "graph/graph.h"
#include "model/expression.h"

/* The keys that any item of "layers" may have. */
#define ITEM_KEYS "name", "inputs", "repeat", "first", "if", "share", "frozen"

/* One use of an item of "layers": what its surroundings decide. */
typedef struct {
    phrase name;
    phrase shares; /* the name of the earlier use whose tensors it has; empty for its own */
    bool frozen;
    int inputs[MAX_NODE_INPUTS], input_count;
    const variables *known;
} placement;

/* Appends the layer's nodes, of which the last has the placement's name. */
ckpt_status layer_add(graph *model, const section *in, const placement *where, ckpt_error *err);
/* Appends a node of that name with the value of another. */
ckpt_status layer_add_identity(graph *model, const char *name, int of, ckpt_error *err);

#endif
