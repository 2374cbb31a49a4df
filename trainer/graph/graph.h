/* A model as a static graph, and the builder that every front end uses.
 *
 * A node is one value: an input, a stored tensor, or the result of an op on earlier nodes. Only
 * stored tensors have shapes here. The rest get theirs in a program, so one graph serves every
 * batch size. */
#ifndef TRAINER_GRAPH_GRAPH_H
#define TRAINER_GRAPH_GRAPH_H

#include "backend/backend.h"
#include "base/settings.h"
#include "base/shape.h"

enum { MAX_NODE_INPUTS = 8, MAX_LOSSES = 16, NO_NODE = -1 };

typedef struct op op;

/* Parameters, buffers and aliases, in the order of their nodes, are PyTorch's state dict. */
typedef enum {
    NODE_INPUT,
    NODE_PARAMETER,
    NODE_OP,
    NODE_BUFFER,   /* saved, and changed by ops instead of optimizers */
    NODE_ALIAS,    /* a tied weight: a second name for the parameter or buffer inputs[0] */
    NODE_CONSTANT, /* never saved or changed */
} node_kind;

/* How a stored tensor starts. Zeroed, it gives zeros. */
typedef struct {
    enum { INIT_CONSTANT, INIT_UNIFORM, INIT_NORMAL, INIT_VALUES, INIT_STORED } kind;
    float centre, spread; /* the constant or mean; half the range, or the deviation */
    const float *values;  /* for INIT_VALUES; the graph keeps a copy */
    int64_t value_count;
    int64_t zeroed_row;       /* counted from 1; 0 for none */
    const ckpt_value *stored; /* for INIT_STORED: a tensor of a file that stays open */
} initialiser;

typedef struct {
    node_kind kind;
    char *name;
    bool holds_indices; /* an input that some op reads as class or token numbers */

    shape shape; /* of a stored tensor, as are the next five */
    initialiser start;
    bool frozen;         /* a parameter that no optimizer may change */
    bool unused;         /* frozen only because no loss has a gradient for it */
    bool always_listed;  /* among an optimizer's parameters even if it is frozen */
    ckpt_dtype saved_as; /* in files; on the device it is fp32 */

    const op *op;
    settings settings;
    bool recorded; /* by PyTorch's autograd, which passes zeros on where the op has no gradient */
    int inputs[MAX_NODE_INPUTS]; /* NO_NODE for an optional one that is left out */
    int input_count;
} node;

/* Starts zeroed. */
typedef struct {
    node *nodes;
    int count;
    void *names;            /* a search tree of the nodes */
    int losses[MAX_LOSSES]; /* nodes of one number each, known by their names */
    int loss_count;
    struct importer *imported; /* NULL unless it comes from a torch.export archive */
} graph;

/* How a layer's tensors depart from its op's defaults. Zeroed, they do not. */
typedef struct {
    const char *shares; /* an earlier layer whose tensors it uses: that module, called again */
    bool frozen;
    struct tensor_option {
        const char *name; /* such as "weight" */
        const char *tied_to;
        bool has_start;
        initialiser start;
    } tensors[MAX_NODE_INPUTS];
} layer_options;

/* Each appends a node, which is then number `count - 1`. Names are copied, and must be unique. */
ckpt_status graph_add_input(graph *model, const char *name, ckpt_error *err);
/* Takes the kind, name, shape, start and flags of a parameter, buffer or constant from `stored`. */
ckpt_status graph_add_stored(graph *model, const node *stored, ckpt_error *err);
ckpt_status graph_add_alias(graph *model, const char *name, int original, ckpt_error *err);
/* Takes the name, op, settings and inputs from `call`. */
ckpt_status graph_add_op(graph *model, const node *call, ckpt_error *err);
/* The same as a torch.nn module: first creates the op's tensors, named after the layer. `options`
 * may be NULL. */
ckpt_status graph_add_layer(graph *model, const node *layer, const layer_options *options,
                            ckpt_error *err);
ckpt_status graph_add_loss(graph *model, int loss, ckpt_error *err);

int graph_find(const graph *model, const char *name);
/* Frees a node's name for a later node, and leaves it an empty one. */
void graph_release_name(graph *model, int index);
/* The node that an alias stands for; any other node itself. */
int graph_resolve(const graph *model, int index);
void graph_free(graph *model);

/* Whether an op has that input, and looks at more than its shape. */
bool node_reads_values(const node *call, int input);
/* Given a mark for each node, marks all that a gradient of the marked ones reaches, if only as
 * zeros. */
void graph_mark_reached(bool *reached, const graph *model);

/* Draws a stored tensor's first values from a stream of random numbers. Not for INIT_STORED. */
void node_initial_values(float *out, const node *stored, uint64_t key);
/* PyTorch's default for the weights and biases of linear and convolution layers. */
initialiser initialiser_for_fan_in(int64_t fan_in);

#endif
