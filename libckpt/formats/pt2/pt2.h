/* What the parts of the reader of torch.export archives share. */
#ifndef CKPT_PT2_H
#define CKPT_PT2_H

#include "formats/folders/members.h"
#include "io/zip.h"
#include "util/error.h"

/* Whether the records are those of a torch.export archive. */
bool ckpt_pt2_matches(const ckpt_zip *zip);
/* Sets the root and the models. `zip` is copied. */
ckpt_status ckpt_pt2_read(ckpt_doc *doc, const ckpt_zip *zip, ckpt_error *err);

/* One model, while it is read. */
typedef struct {
    ckpt_doc *doc;
    ckpt_error *err;
    ckpt_exported *model;
    const ckpt_value *json;          /* its ExportedProgram */
    ckpt_value *weights, *constants; /* maps, as the archive orders them */
    const ckpt_value *payloads;      /* the JSON that describes raw weights, or NULL */
    ckpt_table values;               /* of the outermost graph, by name */
} ckpt_pt2_model;

#define CKPT_PT2_DAMAGED(m, ...) CKPT_FAIL((m)->err, CKPT_DAMAGED, (m)->doc->info.path, __VA_ARGS__)

/* Reads a TensorMeta into the fields of `out` that describe a tensor. */
ckpt_status ckpt_pt2_read_meta(ckpt_graph_value *out, ckpt_pt2_model *m, const ckpt_value *json);
/* An Argument that may name a value of the outermost graph. */
ckpt_status ckpt_pt2_read_argument(ckpt_graph_argument *out, ckpt_pt2_model *m,
                                   const ckpt_value *json);
ckpt_status ckpt_pt2_read_graph(ckpt_pt2_model *m);
/* Reads the ports and the ranges, and gives the state dict. */
ckpt_status ckpt_pt2_read_signature(ckpt_value **out, ckpt_pt2_model *m);
ckpt_status ckpt_pt2_order_weights(ckpt_value **out, ckpt_pt2_model *m);
/* Adds to `doc->embedded_code` whatever in a model's JSON is more than it should be, given that
 * PyTorch evaluates it as Python. */
void ckpt_pt2_find_code(ckpt_doc *doc, const ckpt_value *json);

/* A string member, or "". */
static inline const char *ckpt_pt2_text(const ckpt_value *map, const char *key)
{
    const char *text = ckpt_value_string(ckpt_value_get(map, key));
    return text ? text : "";
}

static inline bool ckpt_pt2_flag(const ckpt_value *map, const char *key)
{
    bool flag = false;
    return ckpt_value_bool(&flag, ckpt_value_get(map, key)) && flag;
}

/* The schema writes a union as a map of one entry. */
static inline const char *ckpt_pt2_tag(const ckpt_value *choice)
{
    const char *tag = ckpt_value_string(ckpt_value_key(choice, 0));
    return tag ? tag : "";
}

#endif
