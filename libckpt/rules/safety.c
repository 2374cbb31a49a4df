/* What loading the file would run: in its own pickle, in pickles kept as bytes, and in the
 * archive's other members. */
#include <string.h>

#include "core/walk.h"
#include "formats/pickle/meanings.h"
#include "formats/pickle/pickle.h"
#include "formats/torch/torch.h"
#include "rules/globals.h"
#include "util/bytes.h"
#include "util/text.h"

enum { MAX_NESTING = 8, SCAN_ALLOWANCE = 96 << 20, SCAN_GROWTH = 256, SCAN_OVERHEAD = 1024 };

typedef struct {
    ckpt_checker *c;
    ckpt_trust wanted;
    ckpt_doc *doc;     /* whose pickles are being judged */
    ckpt_place origin; /* where that sits in the file, if it is nested */
    const char *where; /* the same for messages */
    ckpt_table *reported;
    uint64_t *allowance; /* bytes of nested pickles that may still be read */
    int depth;
    ckpt_status status;
} scan;

static ckpt_status scan_doc(scan *s);

static void report(const scan *s, const ckpt_value *value, const char *name)
{
    ckpt_checker *c = s->c;
    const char *key = ckpt_arena_copy(&c->doc->arena, name, strlen(name));
    void **seen = key ? ckpt_table_at(s->reported, key, strlen(key)) : NULL;
    if (!seen || *seen)
        return;
    *seen = c;
    ckpt_place place = s->depth > 0 ? s->origin : ckpt_at(value, NULL);
    if (s->wanted == CKPT_GLOBAL_DANGEROUS)
        ckpt_found(c, CKPT_ISSUE(CKPT_ERROR), place,
                   "%s uses %s, which can reach the system, files or the network", s->where, name);
    else
        ckpt_found(
            c, CKPT_ISSUE(CKPT_WARNING), place,
            "%s imports and runs %s, which must be installed, and which ckpt cannot vouch for",
            s->where, name);
    ckpt_found_name(c, name);
}

static ckpt_status resolve_nothing(ckpt_value **out, void *context, ckpt_value *id, ckpt_error *err)
{
    (void)context, (void)err;
    *out = id;
    return CKPT_OK;
}

/* Python takes some things that our reader does not, and could go on from there. */
static ckpt_status require_all_seen(const scan *s, ckpt_extent *extent)
{
    size_t imports;
    CKPT_TRY(ckpt_pickle_count_imports(&imports, &s->doc->reader, extent, s->c->err));
    if (imports <= ckpt_value_count(s->doc->globals))
        return CKPT_OK;
    return CKPT_FAIL(s->c->err, CKPT_UNSUPPORTED, s->c->doc->info.path,
                     "%s cannot be followed to its end, and imports more there; do not load it",
                     s->where);
}

/* Reads pickles until one fails. Python would have run whatever came before the failure. */
static ckpt_status scan_extent(const scan *outer, ckpt_extent *extent, ckpt_place origin,
                               const char *where)
{
    ckpt_checker *c = outer->c;
    if (outer->depth == MAX_NESTING)
        return CKPT_FAIL(c->err, CKPT_LIMIT, c->doc->info.path,
                         "its pickles nest more than %d deep; do not load it", MAX_NESTING);
    scan s = {c,
              outer->wanted,
              ckpt_doc_new(),
              outer->depth ? outer->origin : origin,
              outer->depth ? outer->where : where,
              outer->reported,
              outer->allowance,
              outer->depth + 1,
              CKPT_OK};
    if (!s.doc)
        return CKPT_FAIL_MEMORY(c->err, c->doc->info.path);
    s.doc->scanning = true;
    s.doc->info.path = c->doc->info.path;
    s.doc->arena.limit = SCAN_ALLOWANCE + SCAN_GROWTH * extent->stored_size;
    s.doc->root = ckpt_list_new(s.doc);
    ckpt_error failure;
    ckpt_cursor cursor;
    ckpt_value *value;
    ckpt_cursor_start(&cursor, &s.doc->reader, extent, "a pickle", &failure);
    while (ckpt_unpickle(&value, s.doc, &cursor, &(ckpt_resolver){resolve_nothing, NULL}) ==
           CKPT_OK)
        ckpt_value_append(s.doc, s.doc->root, value);
    ckpt_status status = failure.status == CKPT_IO || failure.status == CKPT_LIMIT ||
                                 failure.status == CKPT_NO_MEMORY
                             ? failure.status
                             : CKPT_OK;
    if (status == CKPT_OK)
        status = scan_doc(&s);
    else
        *c->err = failure;
    if (status == CKPT_OK)
        status = require_all_seen(&s, extent);
    ckpt_doc_close(s.doc);
    return status;
}

/* Protocols 0 and 1 have no signature, but start with a global or a container when they call. */
static bool looks_like_pickle(const uint8_t *start, size_t size)
{
    return size >= 4 && (ckpt_pickle_declares_protocol(start) ||
                         (start[0] && strchr("c(]}", start[0]) && memchr(start, '\n', size)));
}

static void scan_bytes(scan *s, const ckpt_value *bytes)
{
    if (s->status != CKPT_OK)
        return;
    /* Many values can share the same bytes, and so can those inside them. */
    if (__builtin_sub_overflow(*s->allowance, bytes->text.size + SCAN_OVERHEAD, s->allowance)) {
        s->status = CKPT_FAIL(s->c->err, CKPT_LIMIT, s->c->doc->info.path,
                              "the pickles inside it expand far beyond its size; do not load it");
        return;
    }
    ckpt_source *source = ckpt_source_in_memory(&s->doc->arena, s->doc->info.path, bytes->text.data,
                                                bytes->text.size);
    ckpt_extent *extent = source ? ckpt_extent_new(&s->doc->arena, source, 0, source->size) : NULL;
    s->status = extent ? scan_extent(s, extent, ckpt_at(bytes, NULL), "a pickle kept as bytes")
                       : ckpt_doc_exhausted(s->doc, s->c->err);
}

static bool is_method(const ckpt_value *value)
{
    return value && value->recipe && ckpt_is_getattr(value->recipe->callable) &&
           !ckpt_fetches_class(value);
}

/* A method is harmless while it is only kept. One that is handed to a call may be called. */
static const ckpt_value *find_unnamed_callable(const ckpt_value *call)
{
    const ckpt_value *callable = call->recipe->callable;
    if (callable->recipe && (!ckpt_is_getattr(callable->recipe->callable) || is_method(callable)))
        return callable;
    for (size_t i = 0; i < CKPT_EARLY_ARGUMENTS && !ckpt_is_getattr(callable); i++)
        if (is_method(ckpt_argument(call, i)))
            return ckpt_argument(call, i);
    return NULL;
}

/* The gateways are harmless only while we can see what they are given. */
static void check_indirection(scan *s, const ckpt_value *value)
{
    const ckpt_value *gateway = value->recipe ? value->recipe->callable : value;
    const ckpt_value *unnamed = value->recipe ? find_unnamed_callable(value) : NULL;
    if (s->wanted == CKPT_GLOBAL_UNKNOWN && unnamed)
        report(s, value, ckpt_show(s->c, unnamed));
    if (s->wanted != CKPT_GLOBAL_DANGEROUS || !ckpt_is_gateway(gateway))
        return;
    if (ckpt_is_getattr(value))
        report(s, value, "builtins.getattr as an argument");
    else if (!ckpt_is_getattr(gateway) && !ckpt_value_is(ckpt_argument(value, 0), CKPT_BYTES))
        report(s, value,
               "torch.storage._load_from_bytes on a pickle that is computed while loading");
    else if (!ckpt_is_getattr(gateway) && s->doc->scanning) /* which does not follow the call */
        scan_bytes(s, ckpt_argument(value, 0));
}

static ckpt_walk_step scan_value(void *context, ckpt_value *value, const ckpt_path *path)
{
    (void)path;
    scan *s = context;
    if (value->kind != CKPT_BYTES ||
        !looks_like_pickle((const uint8_t *)value->text.data, ckpt_min(value->text.size, 256)))
        return CKPT_WALK_INTO;
    /* The bytes of a NumPy array can start like anything, but seldom end like a pickle too. */
    bool declared = (uint8_t)value->text.data[0] == OP_PROTO;
    if (!declared && value->text.data[value->text.size - 1] != OP_STOP)
        return CKPT_WALK_INTO;
    scan_bytes(s, value);
    return s->status == CKPT_OK ? CKPT_WALK_INTO : CKPT_WALK_STOP;
}

static ckpt_status scan_doc(scan *s)
{
    ckpt_doc *doc = s->doc;
    for (size_t i = 0; i < ckpt_value_count(doc->globals); i++) {
        const ckpt_value *global = ckpt_value_item(doc->globals, i);
        if (ckpt_trust_global(s->c, global->global) == s->wanted)
            report(s, global, ckpt_global_name(doc, global->global));
    }
    for (size_t i = 0; i < ckpt_value_count(doc->fetches); i++) {
        const ckpt_value *call = ckpt_value_item(doc->fetches, i);
        if (ckpt_trust_fetch(s->c, call) == s->wanted)
            report(s, call, ckpt_show(s->c, call));
    }
    for (size_t i = 0; i < ckpt_value_count(doc->indirections); i++)
        check_indirection(s, ckpt_value_item(doc->indirections, i));
    ckpt_value *starts[] = {doc->root, doc->discarded_calls};
    for (size_t i = 0; i < CKPT_COUNT_OF(starts) && doc->has_bytes && s->status == CKPT_OK; i++)
        CKPT_TRY(ckpt_walk(doc, starts[i], CKPT_WALK_RECIPES | CKPT_WALK_ONCE, scan_value, s,
                           s->c->err));
    return s->status;
}

/* TorchScript has no imports, but two of its operators touch files. */
static ckpt_status scan_script(const scan *s, ckpt_extent *record)
{
    static const char *const operators[] = {"torch.save(", "torch.from_file(", "ops.aten.save(",
                                            "ops.aten.from_file("};
    enum { OVERLAP = 32 };
    char piece[32 << 10];
    for (size_t done = 0, kept = 0, size; done < record->size; done += size) {
        size = ckpt_min(sizeof piece - kept, record->size - done);
        CKPT_TRY(ckpt_reader_read(piece + kept, &s->doc->reader, record, done, size, s->c->err));
        for (size_t i = 0; i < CKPT_COUNT_OF(operators); i++)
            if (memmem(piece, kept + size, operators[i], strlen(operators[i])))
                ckpt_found(s->c, CKPT_ISSUE(CKPT_ERROR), CKPT_IN_FILE,
                           "its code in %s calls %s), which touches files when the module runs",
                           record->record, operators[i]);
        size_t filled = kept + size;
        kept = ckpt_min(OVERLAP, filled);
        memmove(piece, piece + filled - kept, kept);
    }
    return CKPT_OK;
}

static ckpt_status scan_member(const scan *s, ckpt_extent *record)
{
    uint8_t start[256];
    size_t size = ckpt_min(sizeof start, record->size);
    if (ckpt_name_ends(record->record, ".py"))
        return s->wanted == CKPT_GLOBAL_DANGEROUS ? scan_script(s, record) : CKPT_OK;
    CKPT_TRY(ckpt_reader_read(start, &s->doc->reader, record, 0, size, s->c->err));
    const char *where = ckpt_arena_print(&s->doc->arena, "its member %s", record->record);
    bool named = ckpt_name_ends(record->record, "pkl") || ckpt_name_ends(record->record, ".pickle");
    return where && (named || looks_like_pickle(start, size))
               ? scan_extent(s, record, CKPT_IN_FILE, where)
               : CKPT_OK;
}

/* What torch.export.load runs besides pickles. */
static void scan_exported(const scan *s)
{
    const ckpt_doc *doc = s->doc;
    if (s->wanted == CKPT_GLOBAL_UNKNOWN && doc->compiled_code)
        ckpt_found(s->c, CKPT_ISSUE(CKPT_WARNING), CKPT_IN_FILE,
                   "loading it runs machine code from AOTInductor, which ckpt cannot vouch for");
    if (s->wanted == CKPT_GLOBAL_DANGEROUS && doc->embedded_code)
        ckpt_found(s->c, CKPT_ISSUE(CKPT_ERROR), CKPT_IN_FILE,
                   "its graph holds %s where a size, a name or an op belongs, and PyTorch would "
                   "run that as Python",
                   ckpt_show(s->c, ckpt_value_item(doc->embedded_code, 0)));
}

static ckpt_status detect(ckpt_checker *c, ckpt_trust wanted)
{
    ckpt_doc *doc = c->doc;
    ckpt_table reported = {.arena = &doc->arena};
    uint64_t allowance = SCAN_ALLOWANCE / 4 + SCAN_GROWTH / 4 * doc->info.file_size;
    scan s = {.c = c,
              .wanted = wanted,
              .doc = doc,
              .where = "loading it",
              .reported = &reported,
              .allowance = &allowance};
    scan_exported(&s);
    CKPT_TRY(scan_doc(&s));
    const ckpt_torch_archive *archive = doc->archive;
    /* A list of losses can look like a pickle. No loader opens it, so only a danger counts. */
    const ckpt_extent *losses = archive ? ckpt_archive_find(archive, "", CKPT_LOSSES_RECORD) : NULL;
    const ckpt_extent *read[] = {archive ? ckpt_archive_find(archive, "", "data.pkl") : NULL,
                                 archive ? ckpt_archive_find(archive, "", "constants.pkl") : NULL};
    for (size_t i = 0; archive && i < archive->zip.count; i++) {
        ckpt_extent *record = &archive->zip.records[i];
        ckpt_status status = archive->storages[i] || record->dropped || record == read[0] ||
                                     record == read[1] ||
                                     (record == losses && wanted == CKPT_GLOBAL_UNKNOWN)
                                 ? CKPT_OK
                                 : scan_member(&s, record);
        if (status != CKPT_OK && status != CKPT_DAMAGED) /* which the rule on checksums reports */
            return status;
    }
    for (const ckpt_trailer *trailer = doc->trailers; trailer; trailer = trailer->next)
        CKPT_TRY(scan_extent(&s, trailer->bytes, CKPT_IN_FILE, "a further pickle after its end"));
    return CKPT_OK;
}

static ckpt_status detect_dangerous(ckpt_checker *c)
{
    return detect(c, CKPT_GLOBAL_DANGEROUS);
}

static ckpt_status detect_unknown(ckpt_checker *c)
{
    return detect(c, CKPT_GLOBAL_UNKNOWN);
}

const ckpt_rule ckpt_rule_dangerous_call = {
    {"dangerous-call", "Loading it can reach the operating system, files, the network or eval",
     "Do not load it. `ckpt migrate --to torch-2.13 -o OUT` keeps its tensors and turns every call "
     "into plain data.",
     CKPT_SYMPTOMS("whose module posix is blocked", "whose module os is blocked",
                   "whose module nt is blocked", "whose module sys is blocked")},
    detect_dangerous,
    .on_error = CKPT_UNSAFE,
};

const ckpt_rule ckpt_rule_unknown_global = {
    {"unknown-global",
     "Loading it runs code that is not on the allow-list, such as its author's classes",
     "If you trust that code, pass --allow-global NAME. `ckpt migrate --to torch-2.13 -o OUT` "
     "removes the need for it.",
     CKPT_SYMPTOMS("No module named", "Can't get attribute", "ModuleNotFoundError")},
    .detect = detect_unknown,
};
