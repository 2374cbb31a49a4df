/* torch.export's archives, in their three layouts.
 *
 * 2.6 and 2.7  serialized_exported_program.json, and a torch.save each for weights and constants
 * 2.8          a folder with models/NAME.json, data/weights/NAME.pt and data/constants/NAME.pt
 * from 2.9     the same, but each storage is a raw record that a JSON file beside it describes */
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "core/dtype.h"
#include "formats/pickle/pickle.h"
#include "formats/pt2/pt2.h"
#include "util/bytes.h"
#include "util/json.h"
#include "util/text.h"

enum { SCHEMA_MAJOR = 8 };

#define FLAT_PROGRAM "serialized_exported_program.json"

typedef struct {
    ckpt_doc *doc;
    ckpt_error *err;
    ckpt_zip zip;
    const char *prefix;    /* the folder, with its slash; NULL in the oldest layout */
    ckpt_value **contents; /* for each record, what its pickle holds */
    ckpt_storage **storages;
    bool big_endian;
} archive;

static const ckpt_extent *find_marker(const ckpt_zip *zip)
{
    for (size_t i = 0; i < zip->count; i++) {
        const char *slash = strchr(zip->records[i].record, '/');
        if (slash && strcmp(slash, "/archive_format") == 0)
            return &zip->records[i];
    }
    return NULL;
}

static ckpt_extent *find_named(const ckpt_zip *zip, const char *name)
{
    return name ? ckpt_table_find(&zip->by_name, name, strlen(name)) : NULL;
}

bool ckpt_pt2_matches(const ckpt_zip *zip)
{
    return find_marker(zip) || find_named(zip, FLAT_PROGRAM);
}

static ckpt_extent *find(const archive *a, const char *folder, const char *name, const char *ending)
{
    return find_named(
        &a->zip, ckpt_arena_print(&a->doc->arena, "%s%s%s%s", a->prefix, folder, name, ending));
}

static ckpt_status need(ckpt_extent **out, const archive *a, const char *folder, const char *name,
                        const char *ending)
{
    *out = find(a, folder, name, ending);
    return *out ? CKPT_OK
                : CKPT_FAIL(a->err, CKPT_DAMAGED, a->doc->info.path, "record %s%s%s%s is missing",
                            a->prefix, folder, name, ending);
}

static bool is_within(const archive *a, const ckpt_extent *record, const char *folder)
{
    return a->prefix && ckpt_name_starts(record->record, a->prefix) &&
           ckpt_name_starts(record->record + strlen(a->prefix), folder);
}

/* A verified copy in memory, with a NUL after it. */
static ckpt_status load(const ckpt_source **out, const archive *a, ckpt_extent *record)
{
    ckpt_doc *doc = a->doc;
    char *data =
        record->size < SIZE_MAX ? ckpt_arena_alloc(&doc->arena, record->size + 1, 1) : NULL;
    *out = data ? ckpt_source_in_memory(&doc->arena, doc->info.path, data, record->size) : NULL;
    if (!*out)
        return ckpt_doc_exhausted(doc, a->err);
    CKPT_TRY(ckpt_reader_read(data, &doc->reader, record, 0, record->size, a->err));
    return ckpt_reader_verify(&doc->reader, record, a->err);
}

static ckpt_status load_json(ckpt_value **out, const archive *a, ckpt_extent *record)
{
    const ckpt_source *text;
    CKPT_TRY(load(&text, a, record));
    ckpt_status status = ckpt_json_nul_escape((const char *)text->memory)
                             ? CKPT_DAMAGED
                             : ckpt_json_read(out, a->doc, text, a->err);
    if (status == CKPT_DAMAGED)
        return CKPT_FAIL(a->err, CKPT_DAMAGED, a->doc->info.path,
                         "record %s is not JSON as PyTorch writes it", record->record);
    return status;
}

/* ---- Pickles --------------------------------------------------------------------------------- */

/* A stored record stays on disk, as a file within the file. */
static ckpt_status open_record(const ckpt_source **out, const archive *a, ckpt_extent *record)
{
    ckpt_doc *doc = a->doc;
    char none;
    if (record->deflated)
        return load(out, a, record);
    CKPT_TRY(ckpt_reader_read(&none, &doc->reader, record, 0, 0, a->err)); /* finds its data */
    *out = ckpt_source_slice(&doc->arena, record->source, doc->reader.data_offset, record->size);
    return *out ? CKPT_OK : ckpt_doc_exhausted(doc, a->err);
}

/* What torch.load makes of a record. An empty one stands for an empty map. */
static ckpt_status load_saved(ckpt_value **out, archive *a, ckpt_extent *record)
{
    ckpt_doc *doc = a->doc;
    ckpt_value **known = &a->contents[record - a->zip.records];
    if (!*known && record->size > 0) {
        const ckpt_source *source;
        ckpt_doc_info info;
        CKPT_TRY(open_record(&source, a, record));
        CKPT_TRY(ckpt_read_member(known, &info, doc, source, a->err));
        if (info.format != CKPT_FORMAT_TORCH_ZIP)
            return CKPT_FAIL(a->err, CKPT_DAMAGED, doc->info.path,
                             "record %s is not what torch.save writes", record->record);
    }
    *out = *known ? *known : ckpt_map_new(doc);
    return ckpt_doc_check_whole(doc, a->err);
}

static ckpt_status load_opaque(ckpt_value **out, archive *a, ckpt_extent *record)
{
    ckpt_value **known = &a->contents[record - a->zip.records];
    ckpt_cursor cursor;
    ckpt_cursor_start(&cursor, &a->doc->reader, record, record->record, a->err);
    if (!*known)
        CKPT_TRY(ckpt_unpickle(known, a->doc, &cursor, NULL));
    a->doc->info.pickle_protocol = -1;
    *out = *known;
    return CKPT_OK;
}

/* These come first, so that `check` learns what they call whatever else is wrong. PyTorch falls
 * back on the oldest layout, so its records count in any archive. */
static ckpt_status load_pickles(archive *a)
{
    ckpt_value *unused;
    for (ckpt_extent *record = a->zip.records; record < a->zip.records + a->zip.count; record++) {
        const char *name = record->record;
        if (ckpt_name_matches(name,
                              "serialized_@(state_dict|constants|example_inputs).@(pt|json)") ||
            (is_within(a, record, "data/") && !is_within(a, record, "data/aotinductor/") &&
             ckpt_name_ends(name, ".pt")))
            CKPT_TRY(load_saved(&unused, a, record));
        else if (is_within(a, record, "data/constants/opaque_obj_"))
            CKPT_TRY(load_opaque(&unused, a, record));
    }
    return CKPT_OK;
}

/* ---- Raw tensors ----------------------------------------------------------------------------- */

static const char *device_tag(ckpt_doc *doc, const ckpt_value *device)
{
    int64_t index;
    const char *type = ckpt_pt2_text(device, "type");
    return ckpt_value_int(&index, ckpt_value_get(device, "index"))
               ? ckpt_arena_print(&doc->arena, "%s:%" PRId64, type, index)
               : type;
}

static ckpt_status read_raw(ckpt_value **out, archive *a, ckpt_pt2_model *m, ckpt_extent *record,
                            const ckpt_value *payload)
{
    ckpt_doc *doc = a->doc;
    const ckpt_value *json = ckpt_value_get(payload, "tensor_meta");
    ckpt_graph_value meta = {.name = record->record};
    CKPT_TRY(ckpt_pt2_read_meta(&meta, m, json));
    if (meta.dtype == CKPT_DTYPE_COUNT)
        return CKPT_FAIL(a->err, CKPT_UNSUPPORTED, doc->info.path,
                         "record %s has a dtype or layout that ckpt does not know; save the state "
                         "dict with torch.save",
                         record->record);
    int64_t shape[CKPT_MAX_RANK], strides[CKPT_MAX_RANK];
    bool empty = false;
    for (int i = 0; i < meta.rank; i++) {
        shape[i] = meta.sizes[i].example;
        strides[i] = meta.strides[i].example;
        empty |= shape[i] == 0;
    }
    ckpt_tensor view = {.shape = shape,
                        .strides = strides,
                        .offset = meta.offset.example,
                        .dtype = (uint8_t)meta.dtype,
                        .rank = (uint8_t)meta.rank,
                        .parameter = ckpt_pt2_flag(payload, "is_param")};
    ckpt_storage **storage = &a->storages[record - a->zip.records];
    if (record->size == 0 && !empty) { /* a fake or meta tensor */
        view.form = CKPT_TENSOR_META;
    } else if (!*storage) {
        const char *device = device_tag(doc, ckpt_value_get(json, "device"));
        if (!device || !(*storage = ckpt_storage_new(doc, record, record->size, device)))
            return ckpt_doc_exhausted(doc, a->err);
        (*storage)->big_endian = a->big_endian;
        (*storage)->number_size = ckpt_dtype_number_size(meta.dtype);
        doc->info.deflated |= record->deflated;
    }
    view.storage = view.form == CKPT_TENSOR_META ? NULL : *storage;
    *out = ckpt_value_new(doc, CKPT_NONE);
    return ckpt_tensor_init(doc, *out, &view, a->err);
}

/* PyTorch tells a constant's kind by its record's name, and unpickles whatever Python finds true.
 */
static ckpt_status read_payload(ckpt_value **out, archive *a, ckpt_pt2_model *m, const char *folder,
                                const ckpt_value *payload)
{
    const char *name = ckpt_pt2_text(payload, "path_name");
    ckpt_extent *record;
    CKPT_TRY(need(&record, a, folder, name, ""));
    if (!ckpt_value_is(ckpt_value_get(payload, "use_pickle"), CKPT_BOOL) || strchr(name, '/'))
        return CKPT_PT2_DAMAGED(m, "record %s is not described as PyTorch does", record->record);
    if (is_within(a, record, "data/constants/opaque_obj_"))
        return load_opaque(out, a, record);
    if (ckpt_pt2_flag(payload, "use_pickle") || ckpt_name_starts(name, "custom_obj_"))
        return load_saved(out, a, record);
    return read_raw(out, a, m, record, payload);
}

/* `kind` is "weights" or "constants". */
static ckpt_status read_tensors(ckpt_value **out, const ckpt_value **payloads, archive *a,
                                ckpt_pt2_model *m, const char *kind)
{
    ckpt_doc *doc = a->doc;
    const char *folder = ckpt_arena_print(&doc->arena, "data/%s/", kind);
    const char *ending = ckpt_arena_print(&doc->arena, "_%s_config.json", kind);
    CKPT_TRY(ckpt_doc_check_whole(doc, a->err));
    ckpt_extent *record = find(a, folder, m->model->name, ".pt");
    if (record)
        return load_saved(out, a, record);
    ckpt_value *json;
    CKPT_TRY(need(&record, a, folder, m->model->name, ending));
    CKPT_TRY(load_json(&json, a, record));
    const ckpt_value *config = *payloads = ckpt_value_get(json, "config");
    if (!ckpt_value_is(config, CKPT_MAP))
        return CKPT_PT2_DAMAGED(m, "record %s lists no tensors", record->record);
    *out = ckpt_map_new(doc);
    for (size_t i = 0; i < ckpt_value_count(config); i++) {
        ckpt_value *tensor;
        CKPT_TRY(read_payload(&tensor, a, m, folder, ckpt_value_item(config, i)));
        ckpt_map_add(doc, *out, ckpt_value_key(config, i), tensor);
    }
    return ckpt_doc_check_whole(doc, a->err);
}

/* ---- Models ---------------------------------------------------------------------------------- */

static ckpt_status read_version(ckpt_pt2_model *m)
{
    const ckpt_value *version = ckpt_value_get(m->json, "schema_version");
    int64_t major, minor = 0;
    if (!ckpt_value_int(&major, ckpt_value_get(version, "major")))
        return CKPT_PT2_DAMAGED(m, "its model has no schema version");
    ckpt_value_int(&minor, ckpt_value_get(version, "minor"));
    if (major != SCHEMA_MAJOR)
        return CKPT_FAIL(m->err, CKPT_UNSUPPORTED, m->doc->info.path,
                         "it has torch.export's schema %" PRId64 ".%" PRId64
                         ", and ckpt reads schema %d; export it with torch 2.6 to 2.13%s",
                         major, minor, SCHEMA_MAJOR,
                         major > SCHEMA_MAJOR ? ", or update ckpt" : "");
    m->model->schema_major = SCHEMA_MAJOR;
    m->model->schema_minor = minor >= 0 && minor <= INT32_MAX ? (int)minor : 0;
    m->model->torch_version = ckpt_pt2_text(m->json, "torch_version");
    return CKPT_OK;
}

static ckpt_status read_stored(archive *a, ckpt_pt2_model *m)
{
    ckpt_extent *record;
    const ckpt_value *unused;
    if (*a->prefix) {
        CKPT_TRY(need(&record, a, "data/sample_inputs/", m->model->name, ".pt"));
        CKPT_TRY(read_tensors(&m->weights, &m->payloads, a, m, "weights"));
        return read_tensors(&m->constants, &unused, a, m, "constants");
    }
    CKPT_TRY(need(&record, a, "", "serialized_state_dict", ".pt"));
    CKPT_TRY(load_saved(&m->weights, a, record));
    CKPT_TRY(need(&record, a, "", "serialized_constants", ".pt"));
    return load_saved(&m->constants, a, record);
}

static ckpt_status read_model(archive *a, ckpt_value *all, ckpt_extent *record, const char *name)
{
    ckpt_doc *doc = a->doc;
    ckpt_exported *models =
        ckpt_arena_grow(&doc->arena, doc->exported, doc->exported_count, sizeof *models);
    if (!models || !name)
        return ckpt_doc_exhausted(doc, a->err);
    doc->exported = models;
    ckpt_pt2_model m = {doc, a->err, &models[doc->exported_count]};
    *m.model = (ckpt_exported){.name = name};
    ckpt_value *json, *state_dict;
    CKPT_TRY(load_json(&json, a, record));
    m.json = json;
    ckpt_pt2_find_code(doc, json);
    CKPT_TRY(read_version(&m));
    CKPT_TRY(read_stored(a, &m));
    CKPT_TRY(ckpt_pt2_read_graph(&m));
    CKPT_TRY(ckpt_pt2_read_signature(&state_dict, &m));
    doc->exported_count++;
    ckpt_map_add(doc, all, ckpt_string_new(doc, name), state_dict);
    return ckpt_doc_check_whole(doc, a->err);
}

static ckpt_status read_folder(archive *a, ckpt_value *all)
{
    ckpt_doc *doc = a->doc;
    for (ckpt_extent *record = a->zip.records; record < a->zip.records + a->zip.count; record++) {
        if (is_within(a, record, "data/aotinductor/"))
            doc->compiled_code = record->record;
        if (!is_within(a, record, "models/"))
            continue;
        const char *name = record->record + strlen(a->prefix) + strlen("models/");
        if (!ckpt_name_ends(name, ".json"))
            return CKPT_FAIL(a->err, CKPT_DAMAGED, doc->info.path, "record %s is not a model",
                             record->record);
        CKPT_TRY(read_model(a, all, record,
                            ckpt_arena_copy(&doc->arena, name, strlen(name) - strlen(".json"))));
    }
    if (doc->exported_count > 0)
        return CKPT_OK;
    if (doc->compiled_code)
        return CKPT_FAIL(a->err, CKPT_UNSUPPORTED, doc->info.path,
                         "this is an AOTInductor package: machine code that loading would run, and "
                         "no graph; save the exported program with torch.export.save");
    return CKPT_FAIL(
        a->err, CKPT_UNSUPPORTED, doc->info.path,
        "this .pt2 archive holds no exported program; save one with torch.export.save");
}

/* A record of a few characters must be one of two words. An absent one counts as the first. */
static ckpt_status read_choice(bool *is_second, const archive *a, const char *name,
                               const char *first, const char *second)
{
    ckpt_extent *record = find(a, "", name, "");
    const ckpt_source *source;
    if (!record)
        return CKPT_OK;
    CKPT_TRY(load(&source, a, record));
    const char *text = source ? (const char *)source->memory : "";
    *is_second = strcmp(text, second) == 0;
    if (*is_second || strcmp(text, first) == 0)
        return CKPT_OK;
    return CKPT_FAIL(a->err, CKPT_UNSUPPORTED, a->doc->info.path,
                     "its %s is '%.20s', which ckpt does not know; export it with torch 2.6 to "
                     "2.13, or update ckpt",
                     name, text);
}

/* Refuses an archive in which PyTorch could read other records than we do. It ignores case. */
static ckpt_status check_unambiguous(const archive *a)
{
    ckpt_doc *doc = a->doc;
    ckpt_table folded = {.arena = &doc->arena};
    for (size_t i = 0; i < a->zip.count; i++) {
        const char *name = a->zip.records[i].record;
        char *lower = ckpt_arena_copy(&doc->arena, name, strlen(name));
        for (char *at = lower; at && *at; at++)
            *at = (char)tolower((unsigned char)*at);
        void **seen = lower ? ckpt_table_at(&folded, lower, strlen(lower)) : NULL;
        if (!seen)
            return ckpt_doc_exhausted(doc, a->err);
        const char *slash = strchr(lower, '/');
        bool rival =
            (slash && strcmp(slash, "/data.pkl") == 0 && !ckpt_name_starts(name, "extra_files/")) ||
            (a->prefix && !ckpt_name_starts(name, a->prefix));
        if (*seen || rival)
            return CKPT_FAIL(
                a->err, CKPT_UNSUPPORTED, doc->info.path,
                "record %s has no place in a torch.export archive, so PyTorch may read "
                "something other than it seems to; do not load it",
                name);
        *seen = lower;
    }
    return CKPT_OK;
}

static ckpt_status read_archive(archive *a, ckpt_value *all)
{
    bool unused;
    CKPT_TRY(load_pickles(a));
    CKPT_TRY(check_unambiguous(a));
    if (!a->prefix) {
        a->prefix = "";
        return read_model(a, all, find_named(&a->zip, FLAT_PROGRAM), "model");
    }
    CKPT_TRY(read_choice(&unused, a, "archive_format", "pt2", "pt2"));
    CKPT_TRY(read_choice(&unused, a, "archive_version", "0", "0"));
    CKPT_TRY(read_choice(&a->big_endian, a, "byteorder", "little", "big"));
    return read_folder(a, all);
}

ckpt_status ckpt_pt2_read(ckpt_doc *doc, const ckpt_zip *zip, ckpt_error *err)
{
    if (doc->salvaging || doc->reading_exported)
        return CKPT_FAIL(err, CKPT_DAMAGED, doc->info.path,
                         "a torch.export archive is cut short, or lies inside another");
    archive a = {doc, err, *zip};
    const ckpt_extent *marker = find_marker(zip);
    if (marker && !find_named(zip, FLAT_PROGRAM))
        a.prefix = ckpt_arena_copy(&doc->arena, marker->record, strcspn(marker->record, "/") + 1);
    a.contents = (ckpt_value **)ckpt_arena_alloc(&doc->arena, zip->count, sizeof(ckpt_value *));
    a.storages = (ckpt_storage **)ckpt_arena_alloc(&doc->arena, zip->count, sizeof(ckpt_storage *));
    ckpt_value *all = ckpt_map_new(doc);
    CKPT_TRY(ckpt_doc_check_whole(doc, err));
    doc->archive = NULL;
    doc->info.format = CKPT_FORMAT_PT2;
    doc->exported = NULL;
    doc->exported_count = 0;
    doc->reading_exported = true;
    ckpt_status status = read_archive(&a, all);
    doc->reading_exported = false;
    CKPT_TRY(status);
    doc->info.has_checksums = zip->has_checksums;
    for (size_t i = 0; i < zip->count; i++)
        ckpt_doc_add_record(doc, &zip->records[i]);
    ckpt_doc_add_leftover(doc, "its exported graph, with its constants and example inputs");
    doc->root = doc->exported_count == 1 ? ckpt_value_item(all, 0) : all;
    return CKPT_OK;
}

/* By the name of the first record, so that an archive without its directory is known too. */
static bool pt2_head_matches(const ckpt_head *head)
{
    ckpt_first_record first = ckpt_head_first_record(head);
    const char *name = first.text;
    /* The usual name is ruled out first, since the pattern costs as much as opening a small file.
     */
    return *name && strcmp(strchrnul(name, '/'), "/data.pkl") != 0 &&
           ckpt_name_matches(name, "@(" FLAT_PROGRAM "|+([!/])/@(archive_format|models/*.json|"
                                   "data/@(weights|aotinductor)/*))");
}

static ckpt_status pt2_open(ckpt_doc *doc, ckpt_error *err)
{
    ckpt_zip zip;
    CKPT_TRY(ckpt_zip_read(&zip, &doc->arena, &doc->reader, doc->source, err));
    if (ckpt_pt2_matches(&zip))
        return ckpt_pt2_read(doc, &zip, err);
    doc->info.format = CKPT_FORMAT_TORCH_ZIP;
    return ckpt_format_torch_zip.read(doc, err);
}

size_t ckpt_doc_exported(const ckpt_exported **out, const ckpt_doc *doc)
{
    *out = doc->exported;
    return doc->info.format == CKPT_FORMAT_PT2 ? doc->exported_count : 0;
}

/* It is no part of a checkpoint that it lies beside, so nothing marks it as one. */
const ckpt_format_type ckpt_format_pt2 = {
    .id = CKPT_FORMAT_PT2,
    .name = "pt2",
    .title = "torch.export archive",
    .matches = pt2_head_matches,
    .read = pt2_open,
};
