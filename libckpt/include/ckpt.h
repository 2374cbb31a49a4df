/* libckpt: read, understand, edit and write training checkpoints without running their code.
 *
 * Conventions
 * - A call that can fail returns a ckpt_status and fills `err` with one line naming the file, the
 *   cause and the next step. The library never prints and never exits.
 * - A document owns every value, string and role that it hands out, until ckpt_doc_close.
 * - Getters accept NULL and values of any kind, so look-ups can be chained.
 * - One thread at a time may use a document. Separate documents are independent.
 */
#ifndef CKPT_H
#define CKPT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* ---- Errors ---------------------------------------------------------------------------------- */

typedef enum {
    CKPT_OK,
    CKPT_IO,          /* the operating system refused */
    CKPT_FOREIGN,     /* not a checkpoint */
    CKPT_TRUNCATED,   /* the file ends early */
    CKPT_DAMAGED,     /* a checksum or the structure is wrong */
    CKPT_UNSUPPORTED, /* valid, but not something that this call can do */
    CKPT_LIMIT,       /* past a limit of size or nesting */
    CKPT_MISMATCH,    /* the checkpoint does not fit the caller's state */
    CKPT_EXISTS,      /* the output exists and may not be replaced */
    CKPT_INVALID,     /* a bad argument */
    CKPT_NO_MEMORY,
} ckpt_status;

typedef struct {
    ckpt_status status;
    char message[1024]; /* safe to print: control characters and invalid UTF-8 are escaped */
} ckpt_error;

/* The library's release, such as "0.1.0". */
const char *ckpt_version(void);

/* Fills `err` from a printf format and returns `status`. For callbacks and programs built on the
 * library, so that all errors have one form. */
ckpt_status ckpt_fail(ckpt_error *err, ckpt_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Copies text for display, escaping control characters and invalid UTF-8. Text that does not fit
 * ends in "...". Returns the length written. */
size_t ckpt_text_escape(char *out, size_t capacity, const char *text, size_t size);

/* ---- Element types --------------------------------------------------------------------------- */

typedef enum {
    CKPT_FLOAT32,
    CKPT_FLOAT64,
    CKPT_FLOAT16,
    CKPT_BFLOAT16,
    CKPT_INT64,
    CKPT_INT32,
    CKPT_INT16,
    CKPT_INT8,
    CKPT_UINT64,
    CKPT_UINT32,
    CKPT_UINT16,
    CKPT_UINT8,
    CKPT_BOOL8,
    CKPT_COMPLEX32,
    CKPT_COMPLEX64,
    CKPT_COMPLEX128,
    CKPT_FLOAT8_E4M3FN,
    CKPT_FLOAT8_E5M2,
    CKPT_FLOAT8_E4M3FNUZ,
    CKPT_FLOAT8_E5M2FNUZ,
    CKPT_FLOAT8_E8M0FNU,
    CKPT_FLOAT4_E2M1FN_X2,
    CKPT_FLOAT6_E2M3_BYTES, /* 6-bit floats have no PyTorch dtype: elements are the packed bytes */
    CKPT_FLOAT6_E3M2_BYTES,
    CKPT_QINT8,
    CKPT_QUINT8,
    CKPT_QINT32,
    CKPT_QUINT4X2,
    CKPT_QUINT2X4,
    CKPT_BITS8,
    CKPT_BITS16,
    CKPT_BITS1X8,
    CKPT_BITS2X4,
    CKPT_BITS4X2,
    CKPT_INT1, /* PyTorch's placeholders for narrow integers take a byte each */
    CKPT_INT2,
    CKPT_INT3,
    CKPT_INT4,
    CKPT_INT5,
    CKPT_INT6,
    CKPT_INT7,
    CKPT_UINT1,
    CKPT_UINT2,
    CKPT_UINT3,
    CKPT_UINT4,
    CKPT_UINT5,
    CKPT_UINT6,
    CKPT_UINT7,
    CKPT_DTYPE_COUNT
} ckpt_dtype;

/* PyTorch's name for the type, without "torch.". */
const char *ckpt_dtype_name(ckpt_dtype dtype);
/* Bytes in one element. */
size_t ckpt_dtype_size(ckpt_dtype dtype);
/* Whether an element is one real number: not complex, packed or raw bits. */
bool ckpt_dtype_is_real(ckpt_dtype dtype);

/* ---- Documents ------------------------------------------------------------------------------- */

typedef struct ckpt_doc ckpt_doc;
typedef struct ckpt_value ckpt_value;

typedef enum {
    CKPT_FORMAT_TORCH_ZIP,
    CKPT_FORMAT_TORCHSCRIPT,
    CKPT_FORMAT_TORCH_LEGACY, /* read only */
    CKPT_FORMAT_TORCH_TAR,    /* read only */
    CKPT_FORMAT_PICKLE,       /* read only */
    CKPT_FORMAT_SAFETENSORS,
} ckpt_format;

typedef struct {
    ckpt_format format;
    const char *path; /* NULL for a document made in memory */
    uint64_t file_size;
    int pickle_protocol; /* -1 where there is no pickle; 0 stands for 0 or 1 */
    bool has_checksums;
    bool deflated;         /* some tensor data is compressed */
    ckpt_value *metadata;  /* safetensors' `__metadata__` map, or NULL */
    ckpt_value *constants; /* TorchScript's tuple of constants, or NULL */
} ckpt_doc_info;

/* Opens a file, recognised by content. Reads its structure only: tensor bytes stay on disk. */
ckpt_status ckpt_doc_open(ckpt_doc **out, const char *path, ckpt_error *err);
/* An empty document, or NULL when out of memory. */
ckpt_doc *ckpt_doc_new(void);
void ckpt_doc_close(ckpt_doc *doc);

const ckpt_doc_info *ckpt_doc_describe(const ckpt_doc *doc);
ckpt_value *ckpt_doc_root(const ckpt_doc *doc);
void ckpt_doc_set_root(ckpt_doc *doc, ckpt_value *root);
/* A stable identifier, such as "torch-zip". */
const char *ckpt_format_name(ckpt_format format);

/* Reads all stored data and compares it with the file's checksums, where it has any. */
ckpt_status ckpt_doc_verify(ckpt_doc *doc, ckpt_error *err);

typedef enum {
    CKPT_SAVE_NEW,     /* fail with CKPT_EXISTS if the path is taken */
    CKPT_SAVE_REPLACE, /* replace what is there, keeping its permissions */
} ckpt_save_mode;

/* Writes a temporary sibling, syncs it, renames it and syncs the folder: after a failure or a crash
 * `path` holds the old file or the new one, whole. Checksums of copied data are verified on the
 * way. Safetensors needs a root that maps names to tensors. */
ckpt_status ckpt_doc_save(ckpt_doc *doc, const char *path, ckpt_format format, ckpt_save_mode mode,
                          ckpt_error *err);

/* ---- Values ---------------------------------------------------------------------------------- */

typedef enum {
    CKPT_NONE,
    CKPT_BOOL,
    CKPT_INT,
    CKPT_BIGINT, /* an integer outside int64_t */
    CKPT_FLOAT,
    CKPT_STRING,
    CKPT_BYTES,
    CKPT_LIST,
    CKPT_TUPLE,
    CKPT_SET,
    CKPT_MAP, /* ordered, with keys of any kind; includes dict subclasses */
    CKPT_TENSOR,
    CKPT_GLOBAL, /* the name of a Python class or function; never imported */
    CKPT_OBJECT, /* a recorded call and its state; never run */
} ckpt_kind;

/* NULL counts as CKPT_NONE. */
ckpt_kind ckpt_value_kind(const ckpt_value *value);
/* Items in a list, tuple or set, or entries in a map; otherwise 0. */
size_t ckpt_value_count(const ckpt_value *value);
ckpt_value *ckpt_value_item(const ckpt_value *value, size_t index);
ckpt_value *ckpt_value_key(const ckpt_value *map, size_t index);
/* A map's entry or an object's attribute, or NULL. Takes time linear in the number of entries. */
ckpt_value *ckpt_value_get(const ckpt_value *value, const char *key);

/* Each returns false, leaving `out` alone, if the value is not of the type. One-element tensors and
 * NumPy scalars count as numbers, and whole floats as integers. */
bool ckpt_value_bool(bool *out, const ckpt_value *value);
bool ckpt_value_int(int64_t *out, const ckpt_value *value);
bool ckpt_value_float(double *out, const ckpt_value *value);
/* A string, bytes or a global's dotted name, with a NUL after it; else NULL. `size` may be NULL. */
const char *ckpt_value_text(const ckpt_value *value, size_t *size);
/* The dotted name of the class or function that builds the value, or NULL for plain data. */
const char *ckpt_value_class(const ckpt_value *value);
/* One safe line in Python's notation, cut to fit. Returns the length written. */
size_t ckpt_value_format(char *out, size_t capacity, const ckpt_value *value);

/* Constructors return NULL when out of memory. The document remembers that and refuses to save, so
 * a whole tree can be built without checking each call. */
ckpt_value *ckpt_none_new(ckpt_doc *doc);
ckpt_value *ckpt_bool_new(ckpt_doc *doc, bool value);
ckpt_value *ckpt_int_new(ckpt_doc *doc, int64_t value);
ckpt_value *ckpt_float_new(ckpt_doc *doc, double value);
ckpt_value *ckpt_string_new(ckpt_doc *doc, const char *text);
ckpt_value *ckpt_list_new(ckpt_doc *doc);
ckpt_value *ckpt_tuple_new(ckpt_doc *doc);
ckpt_value *ckpt_map_new(ckpt_doc *doc);
/* Adds an item of the same document to a list, or to a tuple made by ckpt_tuple_new. */
bool ckpt_value_append(ckpt_doc *doc, ckpt_value *sequence, ckpt_value *item);
/* Sets a map's entry, in its old place if the key is there already. */
bool ckpt_value_set(ckpt_doc *doc, ckpt_value *map, const char *key, ckpt_value *item);

/* ---- Tensors --------------------------------------------------------------------------------- */

#define CKPT_MAX_RANK 64

typedef enum {
    CKPT_TENSOR_DENSE,
    CKPT_TENSOR_SPARSE,    /* reads as its dense form */
    CKPT_TENSOR_QUANTIZED, /* reads as its integers */
    CKPT_TENSOR_NESTED,    /* reads as its flat buffer */
    CKPT_TENSOR_STORAGE,   /* a bare torch storage */
    CKPT_TENSOR_NUMPY,     /* a NumPy array or scalar */
    CKPT_TENSOR_META,      /* has no data */
    CKPT_TENSOR_WRAPPER,   /* a subclass with no data of its own; see its attributes */
} ckpt_tensor_form;

typedef struct {
    ckpt_tensor_form form;
    ckpt_dtype dtype;
    int rank;
    const int64_t *shape;
    const int64_t *strides; /* in elements; NULL without a storage */
    int64_t offset;         /* in elements */
    uint64_t count;         /* of elements */
    const char *device;     /* the tag in the file; "cpu" in formats that have none */
    int64_t storage;        /* equal numbers share memory; -1 without a storage */
    uint64_t storage_size;  /* in bytes */
    bool parameter;         /* saved as a torch.nn.Parameter */
} ckpt_tensor_info;

/* Returns false if the value is not a tensor. */
bool ckpt_tensor_describe(ckpt_tensor_info *out, const ckpt_value *value);

/* A row-major block of the caller's memory. */
typedef struct {
    const char *name;
    ckpt_dtype dtype;
    int rank;
    const int64_t *shape;
    void *data;
} ckpt_array;

/* A tensor that borrows `array->data`, which must stay valid and still while the document is saved.
 * Arrays with the same address, type and size share one storage, as tied weights do. */
ckpt_value *ckpt_tensor_new(ckpt_doc *doc, const ckpt_array *array);

/* Copies `count` elements from element `first` on, in row-major order, and verifies the checksum of
 * their storage. `dtype` is the tensor's own, or CKPT_FLOAT32 or CKPT_FLOAT64 for any real type. */
ckpt_status ckpt_tensor_read(void *out, ckpt_dtype dtype, const ckpt_value *value, uint64_t first,
                             uint64_t count, ckpt_error *err);

#define CKPT_HISTOGRAM_BINS 16

/* All but `nan` and `inf` describe the finite elements. Complex numbers count as two. */
typedef struct {
    uint64_t finite, zeros, nan, inf;
    double min, max, mean, deviation;        /* the deviation divides by `finite` */
    uint64_t histogram[CKPT_HISTOGRAM_BINS]; /* equal bins from min to max */
} ckpt_stats;

typedef struct {
    const ckpt_value *tensor; /* set by the caller */
    bool has_hash, has_stats; /* false for a tensor without data, or without numbers */
    bool damaged;             /* its storage fails its checksum; results describe the bad bytes */
    uint8_t sha256[32];       /* of the row-major little-endian elements */
    ckpt_stats stats;
} ckpt_scan;

enum { CKPT_SCAN_HASH = 1, CKPT_SCAN_STATS = 2 };

/* Streams the tensors through all cores, in memory that does not grow with their size. */
ckpt_status ckpt_tensors_scan(ckpt_scan *scans, size_t count, unsigned what, ckpt_error *err);

/* ---- Walking --------------------------------------------------------------------------------- */

/* One step from the root to a value. The root's path is NULL. */
typedef struct ckpt_path {
    const struct ckpt_path *parent;
    const ckpt_value *key; /* a map's key or an attribute's name; NULL for the next two */
    const char *part;      /* a piece of an object, such as "(args)" */
    size_t index;          /* the position in the container */
    bool plain; /* every step so far is a list or tuple index, or a string or integer key */
} ckpt_path;

/* Writes the steps, joined by '/', as safe text cut to fit. Returns the length written. */
size_t ckpt_path_format(char *out, size_t capacity, const ckpt_path *path);

typedef enum { CKPT_WALK_INTO, CKPT_WALK_PAST, CKPT_WALK_STOP } ckpt_walk_step;
typedef ckpt_walk_step (*ckpt_visitor)(void *context, ckpt_value *value, const ckpt_path *path);

/* Visits values in order, parents first: once for each plain path, and once in all if a value has
 * none. Cycles are not followed. TorchScript's constants come after the root. `path` lasts only for
 * the call. */
ckpt_status ckpt_doc_walk(ckpt_doc *doc, ckpt_visitor visit, void *context, ckpt_error *err);

/* ---- Roles: what the parts of a checkpoint are for ------------------------------------------- */

typedef enum {
    CKPT_ROLE_WEIGHTS,
    CKPT_ROLE_EMA,
    CKPT_ROLE_OPTIMIZER,
    CKPT_ROLE_SCHEDULER,
    CKPT_ROLE_SCALER,
    CKPT_ROLE_RNG,
    CKPT_ROLE_HOOK,
    CKPT_ROLE_PROGRESS,
    CKPT_ROLE_CONFIG,
    CKPT_ROLE_COUNT
} ckpt_role_kind;

typedef struct {
    size_t group;
    const char *name;      /* from `param_names`, or NULL */
    const ckpt_value *key; /* its key in the optimizer's state */
    ckpt_value *slots;     /* its map of state, or NULL if it has none */
    ckpt_value *step;      /* as stored, or NULL */
} ckpt_optimizer_entry;

typedef struct {
    const char *algorithm; /* as far as the file tells, such as "Adam or AdamW"; or NULL */
    ckpt_value *groups;    /* a list of maps of settings */
    /* A parameter each, in the groups' order; then state that no group lists, as one more group. */
    const ckpt_optimizer_entry *entries;
    size_t entry_count;
    size_t number_steps, host_steps, device_steps; /* plain numbers; tensors, by their tag */
    int64_t min_step, max_step;                    /* -1 without steps */
    size_t device_step_groups; /* capturable or fused: they keep steps beside the weights */
} ckpt_optimizer;

typedef struct {
    ckpt_role_kind kind;
    const char *name;   /* what tells it from others of its kind, such as "generator" */
    const char *path;   /* as ckpt_path_format writes it */
    const char *remark; /* something surprising about where it sits, or NULL */
    ckpt_value *value;
    ckpt_value *tensors; /* weights, EMA: a flat map from name, or else position, to tensor */
    uint64_t parameters, buffers;    /* weights, EMA: elements, with tied tensors counted once */
    int64_t updates;                 /* EMA, scheduler: its own counter, or -1 */
    const ckpt_optimizer *optimizer; /* an optimizer, or the one that an EMA sits in */
    uint64_t bytes;                  /* in storages that no earlier role has counted */
} ckpt_role;

typedef struct {
    const char *layout;    /* a stable identifier, such as "mmengine" */
    const char *framework; /* its name for people */
    const char *version;   /* of the framework, or NULL */
    int64_t epoch, step;   /* as stored, or -1 */
    const ckpt_role *roles;
    size_t count;
    uint64_t other_bytes; /* in storages that belong to no role */
} ckpt_roles;

ckpt_status ckpt_roles_find(const ckpt_roles **out, ckpt_doc *doc, ckpt_error *err);
/* A stable identifier, such as "optimizer". */
const char *ckpt_role_name(ckpt_role_kind kind);

/* ---- Training state: the same roles, bound to a program's own memory ------------------------- */

/* The newest layout that ckpt_state_build writes and ckpt_state_restore accepts. */
#define CKPT_STATE_SCHEMA 1

typedef struct {
    const char *name; /* of one of the state's weights */
    size_t group;
    int64_t step;            /* updates so far; at 0 the slots are not saved, and restore zeroed */
    const ckpt_array *slots; /* under PyTorch's names, such as "exp_avg" */
    size_t slot_count;
} ckpt_parameter_state;

typedef struct {
    const char *name;
    ckpt_value **groups; /* a map of PyTorch's settings (lr, betas, ...) for each group */
    size_t group_count;
    ckpt_parameter_state *parameters; /* ordered by group, then as PyTorch would list them */
    size_t parameter_count;
} ckpt_optimizer_state;

/* Arrays are the caller's. Values belong to the document being built or restored; NULL is absent.
 */
typedef struct {
    const ckpt_array *weights;
    size_t weight_count;
    const ckpt_array *ema; /* named as the weights are */
    size_t ema_count;
    int64_t ema_updates;
    ckpt_optimizer_state *optimizers;
    size_t optimizer_count;
    int64_t step, epoch;
    ckpt_value *progress;   /* a map of further counters, saved beside step and epoch */
    ckpt_value *schedulers; /* a map from name to state */
    ckpt_value *hooks;      /* a map from name to state */
    ckpt_value *scaler, *rng, *config;
} ckpt_state;

/* Makes the state the root of `doc`, as plain data that torch.load accepts with weights_only. The
 * arrays are borrowed, not copied. Follow it with ckpt_doc_save. */
ckpt_status ckpt_state_build(ckpt_doc *doc, const ckpt_state *state, ckpt_error *err);

/* Fills the state from a checkpoint of any layout. The caller describes its arrays, optimizers and
 * parameters as for saving; this sets the arrays' data, all counters and all values, `groups`
 * included. Names, shapes and checksums are checked before any array is written.
 *
 * Weights and optimizers must match the file, or the call fails with CKPT_MISMATCH. Slots are tied
 * to parameters by `param_names`, else by position, as PyTorch does. Other roles are optional:
 * `found` gets the bit `1u << kind` for each that was restored. Without a counter in the file,
 * `step` is the optimizer's; `epoch` and `ema_updates` are -1 when unknown. */
ckpt_status ckpt_state_restore(ckpt_state *state, unsigned *found, ckpt_doc *doc, ckpt_error *err);

/* ---- Edits: rules propose, one engine applies ------------------------------------------------ */

typedef struct ckpt_plan ckpt_plan;

typedef struct {
    const char *path, *before, *after; /* safe text */
    bool lossy;
} ckpt_change;

typedef struct {
    const char *text;
    bool unresolved; /* part of the request could not be met */
} ckpt_remark;

typedef struct {
    const char *output; /* NULL replaces the input, which is kept as FILE.bak, .bak.1, ... */
    bool force;         /* allow replacing an existing output */
    bool dry_run;       /* make every check, and write nothing */
} ckpt_apply_options;

typedef struct {
    const ckpt_change *changes;
    size_t change_count;
    const ckpt_remark *remarks;
    size_t remark_count;
    const char *output; /* the file written, or that a dry run would write; NULL if none */
    const char *backup; /* where the original now is, or NULL */
} ckpt_outcome;

/* An empty plan, owned by the document; NULL when out of memory. */
ckpt_plan *ckpt_plan_new(ckpt_doc *doc);

/* Proposes plain integers for optimizer steps, which no `map_location` can move to a GPU. An
 * optimizer is converted whole, or left alone with a remark. */
ckpt_status ckpt_plan_steps_to_cpu(ckpt_plan *plan, ckpt_error *err);

typedef struct {
    const char *from; /* a device such as "cuda:0", a type such as "cuda", or NULL for all */
    const char *to;
} ckpt_device_move;

/* Proposes new device tags; the most specific move wins. RNG state and step counters stay on the
 * host. */
ckpt_status ckpt_plan_redevice(ckpt_plan *plan, const ckpt_device_move *moves, size_t count,
                               ckpt_error *err);

/* Applies the edits to the document and writes it. A lossy change or a change of container needs
 * `output`. Without `output`, an empty plan writes nothing. A plan can be applied once. */
ckpt_status ckpt_plan_apply(ckpt_outcome *out, ckpt_plan *plan, const ckpt_apply_options *options,
                            ckpt_error *err);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
