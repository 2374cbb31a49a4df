/* What the parts of the importer share. */
#ifndef TRAINER_IMPORT_IMPORTER_H
#define TRAINER_IMPORT_IMPORTER_H

#include "aten/call.h"
#include "import/import.h"

#define LARGEST_EXACT 0x1p24 /* floats hold every integer up to here */

/* ---- Sizes ----------------------------------------------------------------------------------- */

enum { MAX_SYMBOLS = 32, MAX_SYMBOL_NAME = 24 };

/* The sizes that an export left open. */
typedef struct {
    int count;
    struct symbol {
        char name[MAX_SYMBOL_NAME];
        int64_t value;
    } at[MAX_SYMBOLS];
} symbols;

/* False for an expression with an unknown function or symbol, as when it depends on data. */
bool size_evaluate(double *out, const char *expression, const symbols *known);
/* If the expression has one unknown symbol, gives it the value that yields `size`, if any does. */
void size_solve(symbols *known, const char *expression, int64_t size);
/* The position of the symbol that is the whole expression, or -1. */
int size_symbol(const char *expression, const symbols *known);
bool size_of(int64_t *out, const ckpt_graph_size *size, const symbols *known);
/* `rank` of them; false also if that is more than a shape holds. */
bool sizes_of(shape *out, const ckpt_graph_size *sizes, int rank, const symbols *known);

/* ---- Archives -------------------------------------------------------------------------------- */

typedef struct {
    char *path;
    ckpt_doc *doc;
    const ckpt_exported *model;
    int *nodes; /* for each of its inputs, the array or weight that feeds it, or NO_NODE */
} archive;

typedef struct variant {
    struct variant *next;
    const archive *source;
    symbols sizes;
    const graph *whole; /* the graph of the batch that this is a part of, or NULL */
    graph graph;
} variant;

typedef struct importer {
    import_options options;
    const graph *model;
    int shared_count;          /* of the nodes that all graphs start with: inputs, then weights */
    archive training, scoring; /* the second is zeroed unless the config has "eval_file" */
    const char *losses[MAX_LOSSES];
    int loss_count;
    const cJSON *validation; /* whose strings may name outputs */
    symbols example;
    variant *variants;
} importer;

void import_note(const importer *self, const char *format, ...) PRINTF_LIKE(2);
bool dtype_is_float(ckpt_dtype dtype);
/* The tensor that a port stands for, if it is an argument or a result of `forward`. */
const ckpt_graph_value *port_tensor(const ckpt_port *port);

/* Adds the state dict to the graph, with the archive's tensors as its first values. */
ckpt_status import_weights(graph *model, const archive *from, ckpt_error *err);
/* Marks the parameters that no loss has a gradient for. */
ckpt_status import_mark_unused(graph *model, ckpt_error *err);
ckpt_status import_constant(graph *model, const char *name, const ckpt_value *stored,
                            ckpt_error *err);

/* The largest size of an element. */
ckpt_status stored_largest(double *out, const ckpt_value *stored, ckpt_error *err);

typedef struct {
    double largest; /* size of an element */
    bool only_flags;
} extent;

/* Reads all of a loaded array. */
extent array_extent(const data_array *array);

/* Fills `nodes`. `renames` maps inputs to arrays, and may be absent. */
ckpt_status archive_connect(archive *self, const graph *model, const section *renames,
                            ckpt_error *err);
ckpt_status archive_fail_unfed(const archive *self, const graph *model, const ckpt_port *port,
                               ckpt_error *err);
bool archive_has_fixed_batch(const archive *self);
/* The sizes of the example that it was exported with. */
symbols archive_example(const archive *self);
/* The sizes for a batch, once the arrays are found to fit the inputs. */
ckpt_status archive_fit(symbols *out, const archive *self, const graph *model, const dataset *data,
                        int64_t rows, ckpt_error *err);
/* Whether the export allows those sizes. */
ckpt_status archive_check_ranges(const archive *self, const symbols *known, ckpt_error *err);
/* Whether its arithmetic on whole numbers is exact with this data, wherever that matters. */
ckpt_status archive_check_integers(const archive *self, const graph *model, const dataset *data,
                                   const symbols *sizes, ckpt_error *err);
/* Whether ranks can share its batches. */
ckpt_status archive_check_divisible(const archive *self, ckpt_error *err);

/* ---- The flow of an exported graph ----------------------------------------------------------- */

typedef enum {
    STEP_COMPUTES,
    STEP_VIEWS,  /* its results share memory with its first argument */
    STEP_WRITES, /* changes its target in place */
    STEP_ASSERTS,
    STEP_IDLES, /* has no effect on any tensor */
} step_kind;

/* A node, with the regions around it dissolved. */
typedef struct {
    const ckpt_graph_node *node;
    char name[64]; /* "add" for aten.add_.Tensor; "" outside ATen */
    const char *overload;
    step_kind kind;
    bool no_grad, live;
    bool own_backward; /* a gradient would pass it, by a rule that the archive lacks */
    bool erases;       /* it overwrites values that have a gradient, without reading them */
} flow_step;

/* What is known of a value. All of these numbers are ids of values. */
typedef struct {
    const ckpt_graph_value *value; /* NULL until it is defined */
    size_t same;                   /* the value that it is another name for, or itself */
    size_t base;                   /* the value that owns its memory, or itself */
    const flow_step *maker;        /* NULL for an input */
    const ckpt_port *port;         /* of an input */
    int view_depth;
    bool detached;       /* a view through which no gradient reaches its base */
    bool differentiable; /* as far as the ops' names and types tell */
    bool needed;
    bool is_read, is_written; /* of a base, through any view */
    bool is_statistic;        /* a norm changes it where it lies */
    int readers;

    int node;              /* its latest translation, or NO_NODE */
    size_t writes, synced; /* to a base so far; and how many of its base's a view has seen */
} slot;

typedef struct {
    const archive *source;
    const symbols *fed_sizes;
    symbols sizes; /* those, and the lengths of selections by masks, as if these kept all */
    flow_step *steps;
    size_t step_count;
    slot *slots;
} flow;

/* Lists the steps, and finds which values share memory. `out` must be freed even after a failure.
 */
ckpt_status flow_open(flow *out, const archive *source, const graph *model, const symbols *sizes,
                      ckpt_error *err);
void flow_free(flow *self);
slot *flow_slot(const flow *self, const ckpt_graph_value *value);
/* Call the first for each wanted output, and then the second. */
void flow_need(flow *self, const ckpt_graph_argument *wanted);
void flow_find_live(flow *self);

/* NULL if it is left out or None. */
const ckpt_graph_argument *step_argument(const flow_step *step, const char *name);
/* Its first argument, and its first result; NULL for anything but a tensor. */
const ckpt_graph_value *step_first_tensor(const flow_step *step);
const ckpt_graph_value *step_first_result(const flow_step *step);
/* What a step that writes changes: its `out`, or else its first tensor. */
const ckpt_graph_value *step_target(const flow_step *step);
/* Whether it is a norm that updates the running statistics among its arguments. */
bool step_updates_statistics(const flow_step *step);

/* ---- Translating ----------------------------------------------------------------------------- */

enum { MAX_REFUSALS = 256, SHOWN_PLACES = 3 };

/* The uses of one op that fail for one reason. */
typedef struct {
    const char *target;
    phrase reason;
    size_t count, place_count;
    const ckpt_graph_node *places[SHOWN_PLACES];
} refusal;

typedef struct {
    const importer *owner;
    flow flow;
    graph draft;   /* with nodes that turn out to be unused */
    shape *shapes; /* recorded for each node of the draft; of rank -1 if there is none */
    int shape_count;
    int stand_in; /* for values that could not be had, so that later faults are found too */
    const ckpt_port *unfed;
    aten_tensor masks[MAX_SYMBOLS]; /* of the selections that have those lengths; else zeroed */
    refusal *refusals;
    size_t refusal_count;
    ckpt_error failure; /* one that is no op's fault, such as a lack of memory */
} translation;

struct aten_call {
    translation *whole;
    const flow_step *step;
    const aten_op *entry;
    int *given; /* for each result */
    bool failed;
    bool recorded;    /* as its nodes are to be */
    aten_tensor kept; /* the mask of a selection that it totals; else zeroed */
};

/* Appends the ops, losses and outputs to a graph that holds the importer's shared nodes. The first
 * translation chooses the loss if the config has not. */
ckpt_status import_translate(graph *out, importer *self, const archive *source,
                             const symbols *sizes, bool warns, ckpt_error *err);
/* Starts a zeroed graph with the shared nodes. */
ckpt_status import_share(graph *out, const importer *self, ckpt_error *err);

/* A value as it is after the steps so far. */
aten_tensor translation_read(aten_call *call, const ckpt_graph_value *value);
void translation_run(translation *self);
/* Records the new values of buffers, and gives `loss` back as a node that needs those records. */
int translation_store(aten_call *call, int loss);

/* Gives a length to the result of a step that selects by a mask. */
void selection_declare(flow *self, const flow_step *step);
/* Readies a call that makes or uses such a selection, or refuses it. */
void selection_admit(aten_call *call);

/* Such as "in head.fc at src/model.py:31". */
phrase node_place(const ckpt_graph_node *at);
void refusal_add(translation *self, const ckpt_graph_node *at, const char *reason);
ckpt_status refusals_report(const translation *self, ckpt_error *err);
/* Tells where training the graph as it was exported may not be what was meant. */
void warn_of_export(const translation *self);

/* Ops of the importer's own, in memory_ops.c. */
extern const op op_overwrite, op_revalue, op_replace, op_snapshot, op_store, op_after;

#endif
