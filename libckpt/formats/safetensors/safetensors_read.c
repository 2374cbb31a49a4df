/* safetensors: an 8-byte length, that much JSON, then the tensors end to end. */
#include <cjson/cJSON.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "core/dtype.h"
#include "formats/safetensors/safetensors.h"
#include "util/bytes.h"
#include "util/error.h"
#include "util/json.h"
#include "util/text.h"

enum { LENGTH_SIZE = 8, USUAL_ENTRY_SIZE = 80, RECENT_ENTRIES = 8 };
/* The safetensors library follows 127 levels of JSON, of which the header is the first. */
enum { DEEPEST_ENTRY = 126 };

/* A tensor's entry, and its text up to the list that ends it: nearly always its offsets. */
typedef struct {
    cJSON *entry;
    const char *text;
    size_t size;
} precedent;

typedef struct {
    ckpt_doc *doc;
    ckpt_error *err;
    uint64_t data_offset;
    ckpt_table names;
    uint32_t first_storage;
    const char *entry;    /* the start of the value being read */
    const char *at, *end; /* of the text that is left */
    bool is_loose;        /* cJSON took what the safetensors library would not */
    precedent recent[RECENT_ENTRIES];
    size_t remembered;
} header;

static bool safetensors_matches(const ckpt_head *head)
{
    const uint8_t *json = head->bytes + LENGTH_SIZE;
    while (json < head->bytes + sizeof head->bytes - 1 && *json && strchr(" \t\r\n", *json))
        json++;
    return *json == '{' && ckpt_load_le(head->bytes, LENGTH_SIZE) <= UINT32_MAX;
}

static ckpt_status bad_entry(const header *h, const cJSON *entry, const char *problem)
{
    return CKPT_FAIL(h->err, CKPT_DAMAGED, h->doc->info.path, "entry '%s' of its header %s",
                     entry->string, problem);
}

/* Numbers come as doubles, which are exact only below 2^53. */
static bool read_naturals(int64_t *out, uint8_t *count, size_t most, const cJSON *array)
{
    *count = 0;
    if (!array || !cJSON_IsArray(array))
        return false;
    for (const cJSON *item = array->child; item; item = item->next) {
        double value = cJSON_GetNumberValue(item);
        if (*count == most || !(value >= 0 && value < 0x1p53) || value != (double)(int64_t)value)
            return false;
        out[(*count)++] = (int64_t)value;
    }
    return true;
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* Whether the lists in an entry's text have numbers such as 2.0, 2e0, 02 or -0, which cJSON takes
 * for sizes and the safetensors library does not. */
static bool has_loose_numbers(const char *at, const char *end)
{
    while ((at = memchr(at, '[', (size_t)(end - at))))
        for (at++; at < end && *at != ']'; at++)
            if (*at > '9' || *at == '.' || *at == '-' ||
                (*at == '0' && !is_digit(at[-1]) && is_digit(at[1])))
                return true;
    return false;
}

typedef enum { FIELD_DTYPE, FIELD_SHAPE, FIELD_OFFSETS, FIELD_COUNT } field;

/* FIELD_COUNT for a field that does not count. */
static field field_of(const cJSON *item)
{
    static const char *const names[FIELD_COUNT] = {"dtype", "shape", "data_offsets"};
    field which = 0;
    while (which < FIELD_COUNT && strcmp(item->string, names[which]) != 0)
        which++;
    return which;
}

/* Whether the character, outside any string, spoils a number as in -.5, 1. or 01. */
static bool spoils_number(const char *at)
{
    if (*at == '.')
        return !is_digit(at[-1]) || !is_digit(at[1]);
    return *at == '0' && is_digit(at[1]) &&
           (at[-1] == '-' ? !strchr("eE", at[-2]) : !strchr("0123456789.+eE", at[-1]));
}

/* As has_loose_numbers, for an entry with further fields, which may hold any number of JSON's. */
static bool has_loose_fields(const cJSON *item, const char *at, const char *end)
{
    int depth = 0;
    for (const char *value = at; at < end && item; at++) {
        if (*at == '"')
            for (at++; *at != '"'; at++)
                at += *at == '\\';
        depth += (*at == '[' || *at == '{') - (*at == ']' || *at == '}');
        if (depth > DEEPEST_ENTRY || spoils_number(at))
            return true;
        if (depth == 1 && *at == ':')
            value = at;
        bool ends_field = (depth == 1 && *at == ',') || (depth == 0 && *at == '}');
        if (!ends_field)
            continue;
        if (field_of(item) != FIELD_COUNT && has_loose_numbers(value, at))
            return true;
        item = item->next;
    }
    return false;
}

static bool has_infinity(const cJSON *json)
{
    const cJSON *item = json->child;
    while (item && !has_infinity(item))
        item = item->next;
    return item || isinf(json->valuedouble);
}

/* Gives the first field of each name that counts, or NULL. */
static void find_fields(const cJSON **out, header *h, const cJSON *entry)
{
    bool has_others = false;
    for (const cJSON *item = cJSON_IsObject(entry) ? entry->child : NULL; item; item = item->next) {
        field which = field_of(item);
        if (which == FIELD_COUNT)
            has_others = true;
        else if (out[which])
            ckpt_doc_note_flaw(h->doc, "entry '%s' of its header has a field twice", entry->string);
        else
            out[which] = item;
    }
    h->is_loose |= has_others
                       ? has_infinity(entry) || has_loose_fields(entry->child, h->entry, h->at)
                       : has_loose_numbers(h->entry, h->at);
}

static ckpt_status read_tensor(header *h, ckpt_value *name, const cJSON *entry)
{
    ckpt_doc *doc = h->doc;
    int64_t shape[CKPT_MAX_RANK], range[2];
    uint8_t range_count;
    ckpt_dtype dtype;
    ckpt_tensor view = {.shape = shape};
    const cJSON *fields[FIELD_COUNT] = {0};
    find_fields(fields, h, entry);
    const char *type = cJSON_GetStringValue(fields[FIELD_DTYPE]);
    if (!type || !read_naturals(shape, &view.rank, CKPT_MAX_RANK, fields[FIELD_SHAPE]) ||
        !read_naturals(range, &range_count, 2, fields[FIELD_OFFSETS]) || range_count != 2 ||
        range[0] > range[1])
        return bad_entry(h, entry, "is not a tensor's type, shape and place");
    if (!ckpt_dtype_parse(&dtype, type, CKPT_SPELLING_SAFETENSORS))
        return CKPT_FAIL(h->err, CKPT_UNSUPPORTED, doc->info.path,
                         "tensor '%s' has the unknown type %s; a newer ckpt may know it",
                         entry->string, type);
    view.dtype = dtype;
    int64_t bits = ckpt_safetensors_bits(dtype);
    if (bits < 8) {
        if (view.rank == 0 || shape[view.rank - 1] * bits % 8 != 0)
            return CKPT_FAIL(h->err, CKPT_UNSUPPORTED, doc->info.path,
                             "the rows of tensor '%s' are not whole bytes, which PyTorch cannot "
                             "hold either; pad them",
                             entry->string);
        shape[view.rank - 1] = shape[view.rank - 1] * bits / 8;
    }
    ckpt_value *tensor = ckpt_value_new(doc, CKPT_NONE);
    CKPT_TRY(ckpt_tensor_init(doc, tensor, &view, h->err));
    uint64_t size = (uint64_t)(range[1] - range[0]);
    if (ckpt_tensor_bytes(tensor->tensor) != size)
        return bad_entry(h, entry, "has a shape that does not fit its bytes");
    ckpt_extent *extent =
        ckpt_extent_new(&doc->arena, doc->source, h->data_offset + (uint64_t)range[0], size);
    tensor->tensor->storage = ckpt_storage_new(doc, extent, size, "cpu");
    ckpt_map_add(doc, doc->root, name, tensor);
    return ckpt_doc_check_whole(doc, h->err);
}

static ckpt_status read_metadata(header *h, const cJSON *entry)
{
    if (cJSON_IsNull(entry))
        return CKPT_OK;
    if (!cJSON_IsObject(entry))
        return bad_entry(h, entry, "is not a map");
    h->doc->info.metadata = ckpt_map_new(h->doc);
    for (const cJSON *item = entry->child; item; item = item->next) {
        if (!cJSON_IsString(item))
            return bad_entry(h, entry, "holds something other than text");
        if (strcmp(item->string, CKPT_LOSSES_KEY) == 0)
            ckpt_losses_parse(h->doc, item->valuestring);
        else
            ckpt_map_add(h->doc, h->doc->info.metadata, ckpt_string_new(h->doc, item->string),
                         ckpt_string_new(h->doc, item->valuestring));
    }
    return CKPT_OK;
}

/* Apart from the tensors, since a look-up in the root goes through all of the names. */
static ckpt_value *new_name(ckpt_doc *doc, const char *text)
{
    size_t size = strlen(text);
    ckpt_value *name = ckpt_value_new_aside(doc, CKPT_STRING);
    char *copy = ckpt_arena_alloc_aside(&doc->arena, size + 1, 1);
    if (!name || !copy)
        return NULL;
    name->text.data = memcpy(copy, text, size + 1);
    name->text.size = size;
    return name;
}

static ckpt_status read_entry(header *h, const cJSON *entry)
{
    ckpt_value *name = new_name(h->doc, entry->string);
    void **seen = name ? ckpt_table_at(&h->names, name->text.data, name->text.size) : NULL;
    if (!seen)
        return ckpt_doc_exhausted(h->doc, h->err);
    if (*seen)
        return bad_entry(h, entry, "appears twice");
    *seen = name;
    return ckpt_value_equals(name, "__metadata__") ? read_metadata(h, entry)
                                                   : read_tensor(h, name, entry);
}

/* Passes white space, as cJSON sees it, and returns the character after it. */
static char peek(header *h)
{
    while (h->at < h->end && (uint8_t)*h->at <= ' ')
        h->at++;
    return *h->at;
}

static bool take(header *h, char expected)
{
    return peek(h) == expected && ++h->at;
}

/* cJSON would skip a byte order mark before each. */
static cJSON *take_value(header *h)
{
    if ((uint8_t)peek(h) >= 0x80)
        return NULL;
    return cJSON_ParseWithLengthOpts(h->at, (size_t)(h->end - h->at), &h->at, false);
}

static ckpt_status not_json(const header *h)
{
    return errno == ENOMEM ? CKPT_FAIL_MEMORY(h->err, h->doc->info.path)
                           : CKPT_FAIL(h->err, CKPT_DAMAGED, h->doc->info.path,
                                       "its safetensors header is not valid JSON");
}

static cJSON *last_field(const cJSON *entry)
{
    return cJSON_GetArrayItem(entry, FIELD_COUNT - 1);
}

/* Most entries differ from a recent one only in their offsets, so cJSON is given only those. Takes
 * nothing, and returns NULL, for any other. */
static cJSON *take_repeated_entry(header *h)
{
    const char *start = h->at;
    for (const precedent *p = h->recent; p < h->recent + RECENT_ENTRIES && p->entry; p++) {
        if (p->size >= (size_t)(h->end - start) || memcmp(start, p->text, p->size) != 0)
            continue;
        h->at += p->size;
        cJSON *offsets = take_value(h), *old = last_field(p->entry);
        bool fits = offsets && cJSON_IsArray(offsets) && take(h, '}');
        if (fits) {
            cJSON *numbers = offsets->child;
            offsets->child = old->child;
            old->child = numbers;
        }
        cJSON_Delete(offsets);
        h->at = fits ? h->at : start;
        return fits ? p->entry : NULL;
    }
    return NULL;
}

/* Takes over an entry that was found valid, and keeps it if it is a tensor's and ends in a list. */
static void remember_entry(header *h, cJSON *entry)
{
    if (cJSON_GetArraySize(entry) != FIELD_COUNT || !cJSON_IsArray(last_field(entry))) {
        cJSON_Delete(entry);
        return;
    }
    const char *list = memrchr(h->entry, '[', (size_t)(h->at - h->entry));
    precedent *oldest = &h->recent[h->remembered++ % RECENT_ENTRIES];
    cJSON_Delete(oldest->entry);
    *oldest = (precedent){entry, h->entry, (size_t)(list - h->entry)};
}

static ckpt_status take_entry(header *h)
{
    cJSON *key = peek(h) == '"' ? take_value(h) : NULL;
    bool named = key && take(h, ':');
    h->entry = h->at;
    cJSON *repeated = named ? take_repeated_entry(h) : NULL;
    cJSON *entry = named && !repeated ? take_value(h) : repeated;
    if (entry)
        entry->string = key->valuestring;
    ckpt_status status = entry ? read_entry(h, entry) : not_json(h);
    if (entry)
        entry->string = NULL;
    cJSON_Delete(key);
    if (status == CKPT_OK && !repeated)
        remember_entry(h, entry);
    else if (!repeated)
        cJSON_Delete(entry);
    return status;
}

/* One entry at a time: as a whole, cJSON's tree would take ten times the header's size. */
static ckpt_status take_entries(header *h)
{
    errno = 0;
    if (!take(h, '{'))
        return not_json(h);
    for (bool more = peek(h) != '}'; more; more = take(h, ','))
        CKPT_TRY(take_entry(h));
    return take(h, '}') && !peek(h) ? CKPT_OK : not_json(h);
}

/* cJSON takes more than the safetensors library: control characters, and any bytes. The text is
 * JSON otherwise. */
static bool is_strict_text(const char *text, size_t size)
{
    uint8_t unusual = 0;
    for (size_t i = 0; i < size; i++)
        unusual |= (int8_t)text[i] < ' ';
    if (!unusual)
        return true;
    bool quoted = false;
    for (const uint8_t *at = (const uint8_t *)text; *at; at++) {
        if (*at < ' ' && (quoted || !strchr("\t\r\n", *at)))
            return false;
        quoted ^= *at == '"';
        at += *at == '\\';
    }
    return ckpt_is_unicode_string(&(ckpt_value){CKPT_STRING, .text = {text, size}});
}

static ckpt_status parse_header(header *h, char *text, size_t size)
{
    const char *path = h->doc->info.path;
    CKPT_TRY(ckpt_source_read(text, h->doc->source, LENGTH_SIZE, size, h->err));
    text[size] = '\0';
    if (ckpt_json_nul_escape(text))
        return CKPT_FAIL(
            h->err, CKPT_UNSUPPORTED, path,
            "a name or a metadata value holds the character U+0000; save it again without");
    h->at = strlen(text) == size && !ckpt_json_broken_escape(text) ? text : text + size;
    h->end = text + size;
    h->doc->root = ckpt_map_new(h->doc);
    ckpt_table_reserve(&h->names, size / USUAL_ENTRY_SIZE);
    CKPT_TRY(take_entries(h));
    if (h->is_loose || !is_strict_text(text, size))
        ckpt_doc_note_flaw(h->doc, "its header is not JSON as the safetensors library reads it");
    return CKPT_OK;
}

static int by_place(const void *left, const void *right)
{
    const ckpt_extent *a = (*(ckpt_storage *const *)left)->extent,
                      *b = (*(ckpt_storage *const *)right)->extent;
    return a->offset != b->offset ? (a->offset > b->offset) - (a->offset < b->offset)
                                  : (a->size > b->size) - (a->size < b->size);
}

/* The tensors must cover the data exactly, as the safetensors library demands. */
static ckpt_status check_coverage(const header *h)
{
    ckpt_doc *doc = h->doc;
    uint32_t first = h->first_storage;
    bool in_order = true;
    for (uint32_t i = first + 1; i < doc->storage_count && in_order; i++)
        in_order = by_place((void *)&doc->storages[i - 1], (void *)&doc->storages[i]) <= 0;
    if (!in_order)
        qsort(doc->storages + first, doc->storage_count - first, sizeof(ckpt_storage *), by_place);
    uint64_t end = h->data_offset, size = doc->source->size;
    for (uint32_t i = first; i < doc->storage_count; i++) {
        if (doc->storages[i]->extent->offset != end)
            return CKPT_FAIL(h->err, CKPT_DAMAGED, doc->info.path,
                             "its tensors overlap or leave a hole at byte %" PRIu64, end);
        doc->storages[i]->index = i;
        end += doc->storages[i]->size;
        if (doc->salvaging && end > size && doc->storages[i]->size > 0)
            ckpt_storage_lose(doc->storages[i]);
    }
    if (doc->salvaging && end < size)
        ckpt_doc_add_leftover(
            doc,
            ckpt_arena_print(&doc->arena, "%" PRIu64 " bytes after its last tensor", size - end));
    if (end == size || doc->salvaging)
        return CKPT_OK;
    return CKPT_FAIL(h->err, (end > size ? CKPT_TRUNCATED : CKPT_DAMAGED), doc->info.path,
                     "it has %" PRIu64 " bytes, and its header describes %" PRIu64, size, end);
}

static ckpt_status safetensors_read(ckpt_doc *doc, ckpt_error *err)
{
    uint64_t size;
    CKPT_TRY(ckpt_source_read(&size, doc->source, 0, LENGTH_SIZE, err));
    if (size > CKPT_SAFETENSORS_MAX_HEADER)
        return CKPT_FAIL(err, CKPT_DAMAGED, doc->info.path,
                         "its header is longer than the 100 MB that safetensors allows");
    if (size > doc->source->size - LENGTH_SIZE)
        return CKPT_FAIL(err, CKPT_TRUNCATED, doc->info.path,
                         "it ends inside its safetensors header");
    header h = {doc, err, LENGTH_SIZE + size, {.arena = &doc->arena}, doc->storage_count};
    ckpt_arena scratch = {0}; /* for its huge pages */
    char *text = ckpt_arena_alloc(&scratch, size + 1, 1);
    ckpt_status status =
        text ? parse_header(&h, text, size) : CKPT_FAIL_MEMORY(err, doc->info.path);
    for (size_t i = 0; i < RECENT_ENTRIES; i++)
        cJSON_Delete(h.recent[i].entry);
    ckpt_arena_free(&scratch);
    return status == CKPT_OK ? check_coverage(&h) : status;
}

const ckpt_format_type ckpt_format_safetensors = {
    .id = CKPT_FORMAT_SAFETENSORS,
    .name = "safetensors",
    .title = "safetensors",
    .bare_arrays = true,
    .matches = safetensors_matches,
    .read = safetensors_read,
    .marks_checkpoint = safetensors_matches,
    .checkpoint_endings = CKPT_NAMES(".safetensors"),
    .write = ckpt_safetensors_write,
    .output_endings = CKPT_NAMES(".safetensors"),
    .holds = ckpt_safetensors_holds,
    .holds_only = "named, dense tensors",
    .root = CKPT_ROOT_FLAT,
    .records_losses = true,
    .shards = true,
};
