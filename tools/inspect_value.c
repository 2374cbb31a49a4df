/* inspect --value: one value in full, or the corners of one tensor. */
#include <ckpt/private/typo.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "inspect.h"
#include "json.h"
#include "selection.h"
#include "terminal.h"

enum { SHOWN_WHOLE = 1000, EDGE = 3, BATCH = 4096, LARGEST_ELEMENT = 16 };

typedef struct {
    const char *key;
    key_match quality;
    ckpt_value *value;
    char path[PATH_TEXT_SIZE], rival[PATH_TEXT_SIZE];
} search;

static ckpt_walk_step consider(void *context, ckpt_value *value, const ckpt_path *path)
{
    search *s = context;
    key_match quality = match_key(path, s->key);
    if (quality > s->quality) {
        s->quality = quality;
        s->value = value;
        ckpt_path_format(s->path, sizeof s->path, path);
        s->rival[0] = '\0';
    } else if (quality == s->quality && quality != MATCH_NONE && !s->rival[0]) {
        ckpt_path_format(s->rival, sizeof s->rival, path);
    }
    return CKPT_WALK_INTO;
}

typedef struct {
    const inspection *in;
    const ckpt_value *tensor;
    ckpt_tensor_info info;
    ckpt_dtype read_as;
    bool json, shortened;
} printer;

/* The fewest digits that give a float32 back, or else a float64. */
static void print_real(char *out, size_t capacity, double value, bool wide)
{
    for (int digits = 6; digits <= 17; digits++) {
        snprintf(out, capacity, "%.*g", digits, value);
        if (value != value ||
            (wide ? strtod(out, NULL) == value : strtof(out, NULL) == (float)value))
            return;
    }
}

static void print_element(const printer *p, const void *element)
{
    char text[80], imaginary[32];
    ckpt_dtype dtype = p->info.dtype;
    bool complex = dtype == CKPT_COMPLEX64 || dtype == CKPT_COMPLEX128,
         wide = dtype == CKPT_COMPLEX128;
    if (p->read_as == CKPT_FLOAT64 && p->json) {
        json_number(NULL, *(const double *)element);
        return;
    }
    if (p->read_as == CKPT_FLOAT64) {
        print_real(text, sizeof text, *(const double *)element,
                   dtype != CKPT_FLOAT32 && dtype != CKPT_FLOAT16 && dtype != CKPT_BFLOAT16);
    } else if (dtype == CKPT_INT64) {
        snprintf(text, sizeof text, "%" PRId64, *(const int64_t *)element);
    } else if (dtype == CKPT_UINT64) {
        snprintf(text, sizeof text, "%" PRIu64, *(const uint64_t *)element);
    } else if (complex) {
        print_real(text, sizeof imaginary,
                   wide ? ((const double *)element)[0] : ((const float *)element)[0], wide);
        print_real(imaginary, sizeof imaginary,
                   wide ? ((const double *)element)[1] : ((const float *)element)[1], wide);
        snprintf(text + strlen(text), sizeof text - strlen(text), "%s%sj",
                 *imaginary == '-' ? "" : "+", imaginary);
    } else {
        snprintf(text, sizeof text, "0x%.32s", hexadecimal(element, ckpt_dtype_size(dtype)).text);
    }
    if (!p->json)
        fputs(text, stdout);
    else if (dtype == CKPT_INT64 || dtype == CKPT_UINT64)
        json_raw(NULL, text);
    else
        json_string(NULL, text);
}

static ckpt_status print_run(const printer *p, uint64_t first, uint64_t count)
{
    static _Alignas(double) uint8_t elements[BATCH * LARGEST_ELEMENT];
    for (uint64_t done = 0; done < count; done++) {
        ckpt_status status =
            done % BATCH
                ? CKPT_OK
                : ckpt_tensor_read(elements, p->read_as, p->tensor, first + done,
                                   count - done < BATCH ? count - done : BATCH, p->in->err);
        if (status != CKPT_OK)
            return status;
        fputs(done && !p->json ? ", " : "", stdout);
        print_element(p, elements + done % BATCH * ckpt_dtype_size(p->read_as));
    }
    return CKPT_OK;
}

/* Prints the `count` elements from `first` that make up one slice along `dimension`. */
static ckpt_status print_slice(const printer *p, int dimension, uint64_t first, uint64_t count)
{
    uint64_t length = (uint64_t)p->info.shape[dimension], inner = count / length;
    uint64_t edge = p->info.rank - dimension > 2 ? 1 : EDGE;
    bool cut = p->shortened && length > 2 * edge, innermost = dimension + 1 == p->info.rank;
    ckpt_status status = CKPT_OK;
    printf("[");
    for (uint64_t i = 0, step = !innermost ? 1
                                : cut      ? edge
                                           : length;
         i < length && status == CKPT_OK; i += step) {
        if (i > 0)
            printf(innermost ? ", " : ",\n%*s", dimension + 1, "");
        if (cut && i == edge) {
            printf(innermost ? "..., " : "...,\n%*s", dimension + 1, "");
            i = length - edge;
        }
        status = innermost ? print_run(p, first + i, step)
                           : print_slice(p, dimension + 1, first + i * inner, inner);
    }
    printf("]");
    return status;
}

static ckpt_status print_elements(const printer *p)
{
    if (p->json) {
        json_open("elements", '[');
        ckpt_status status = print_run(p, 0, p->shortened ? SHOWN_WHOLE : p->info.count);
        json_close(']');
        json_bool("shortened", p->shortened);
        return status;
    }
    ckpt_status status = CKPT_OK;
    if (p->info.count == 0)
        printf("[]");
    else
        status = p->info.rank ? print_slice(p, 0, 0, p->info.count) : print_run(p, 0, 1);
    printf("\n");
    return status;
}

/* Reading one element first finds a wrong checksum before anything is printed. */
static ckpt_status choose_reading(bool *readable, printer *p)
{
    ckpt_dtype dtype = p->info.dtype;
    _Alignas(double) uint8_t element[LARGEST_ELEMENT];
    *readable = p->info.form != CKPT_TENSOR_META && p->info.form != CKPT_TENSOR_WRAPPER &&
                dtype != CKPT_QUINT4X2 && dtype != CKPT_QUINT2X4;
    if (!*readable)
        return CKPT_OK;
    p->read_as = dtype == CKPT_INT64 || dtype == CKPT_UINT64 || !ckpt_dtype_is_real(dtype)
                     ? dtype
                     : CKPT_FLOAT64;
    return ckpt_tensor_read(element, p->read_as, p->tensor, 0, p->info.count > 0, p->in->err);
}

static ckpt_status print_tensor(inspection *in, const search *found, bool json)
{
    printer p = {.in = in, .tensor = found->value, .json = json};
    ckpt_tensor_describe(&p.info, p.tensor);
    p.shortened = !in->all && p.info.count > SHOWN_WHOLE;
    in->tensors = allocate(in->tensor_count = 1, sizeof *in->tensors);
    in->tensors->tensor = p.tensor;
    bool readable;
    ckpt_status status = choose_reading(&readable, &p);
    if (status == CKPT_OK)
        status = scan_tensors(in);
    if (status != CKPT_OK)
        return status;

    if (json) {
        json_open(NULL, '{');
        json_string("key", found->path);
        json_tensor_members(in, in->tensors);
    } else {
        printf("%s%s%s  %s\n", paint(STYLE_KEY), found->path, paint(STYLE_PLAIN),
               tensor_line(p.tensor).text);
        if (in->scan)
            print_scan(in, in->tensors);
    }
    if (readable)
        status = print_elements(&p);
    if (json)
        json_close('}');
    return status;
}

/* In full and line by line, since it may be a whole config file. */
static void print_text(const char *text, size_t size)
{
    char *safe = allocate(size + 1, sizeof "\\xff");
    for (const char *end = text + size; text <= end;) {
        const char *newline = memchr(text, '\n', (size_t)(end - text));
        size_t length = (size_t)((newline ? newline : end) - text);
        ckpt_text_escape(safe, (size + 1) * sizeof "\\xff", text, length);
        puts(safe);
        text += length + 1;
    }
}

/* A key may be a whole path, or the end of one. */
static ckpt_walk_step offer_key(void *typo, ckpt_value *value, const ckpt_path *path)
{
    char text[PATH_TEXT_SIZE];
    (void)value;
    ckpt_path_format(text, sizeof text, path);
    for (const char *end = text; end; end = strchr(end, '/') ? strchr(end, '/') + 1 : NULL)
        ckpt_typo_offer(typo, end);
    return CKPT_WALK_INTO;
}

static ckpt_status fail_no_key(const inspection *in, const char *key)
{
    ckpt_typo typo = {key};
    ckpt_status status = ckpt_doc_walk(in->doc, offer_key, &typo, in->err);
    return status != CKPT_OK
               ? status
               : ckpt_fail(in->err, CKPT_INVALID, "%s: it has no key '%s'; %s--tree lists the keys",
                           ckpt_doc_describe(in->doc)->path, key, ckpt_typo_question(&typo));
}

ckpt_status print_value(inspection *in, const char *key, bool as_json)
{
    search *found = allocate(1, sizeof *found);
    found->key = key;
    const char *file = ckpt_doc_describe(in->doc)->path;
    ckpt_status status = ckpt_doc_walk(in->doc, consider, found, in->err);
    if (status != CKPT_OK)
        return status;
    if (!found->value)
        return fail_no_key(in, key);
    if (found->rival[0])
        return ckpt_fail(in->err, CKPT_INVALID,
                         "%s: '%s' could be %s or %s; give the whole path, or use --filter", file,
                         key, found->path, found->rival);

    ckpt_kind kind = ckpt_value_kind(found->value);
    size_t size;
    const char *text = ckpt_value_text(found->value, &size);
    if (kind == CKPT_TENSOR)
        return print_tensor(in, found, as_json);
    if (as_json) {
        json_open(NULL, '{');
        json_string("key", found->path);
        json_value("value", found->value);
        json_close('}');
    } else if (text) {
        print_text(text, size);
    } else if (kind < CKPT_LIST) {
        char number[4096];
        ckpt_value_format(number, sizeof number, found->value);
        puts(number);
    } else {
        return print_tree(in, found->value);
    }
    return CKPT_OK;
}
