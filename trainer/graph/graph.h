/* A model as a static graph, and the builder that every front end uses.
 *
 * A node is one value: an input, a parameter, or the result of an op on earlier nodes. Only
 * parameters have shapes here. The rest get theirs in a program, so one graph serves every batch
 * size. */
#ifndef TRAINER_GRAPH_GRAPH_H
#define TRAINER_GRAPH_GRAPH_H

#include "backend/backend.h"
#include "base/base.h"
#include "base/settings.h"

enum { MAX_NODE_INPUTS = 4, NO_NODE = -1 };

typedef struct op op;
typedef enum { NODE_INPUT, NODE_PARAMETER, NODE_OP } node_kind;

typedef struct {
    node_kind kind;
    char *name;
    bool holds_indices; /* an input that some op reads as class numbers */
    bool trained;       /* a parameter, or computed from one */

    shape shape; /* of a parameter */
    float bound; /* a parameter starts uniform between this and its negative */

    const op *op;
    settings settings;
    int inputs[MAX_NODE_INPUTS];
    int input_count;
} node;

/* Starts zeroed. Parameters are in the order in which PyTorch would list them. */
typedef struct {
    node *nodes;
    int count;
    int parameter_count;
    int loss;
} graph;

/* Each appends a node, which is then number `count - 1`. Names are copied, and must be unique. */
ckpt_status graph_add_input(graph *model, const char *name, ckpt_error *err);
ckpt_status graph_add_parameter(graph *model, const char *name, shape of, float bound,
                                ckpt_error *err);
/* Takes the name, op, settings and inputs from `call`. */
ckpt_status graph_add_op(graph *model, const node *call, ckpt_error *err);
/* The same as a torch.nn module: first creates the op's parameters, named after the layer. */
ckpt_status graph_add_layer(graph *model, const node *layer, ckpt_error *err);

int graph_find(const graph *model, const char *name);
void graph_free(graph *model);

#endif
