/* Cut and damaged files: what is lost, what another copy can replace, and leaving out the rest. */
#include <string.h>

#include "core/walk.h"
#include "formats/torch/torch.h"
#include "io/pool.h"
#include "rules/checker.h"
#include "rules/donor.h"
#include "util/text.h"

static const char fetch_again[] =
    "Fetch it again, or use an earlier save. `ckpt repair` salvages the tensors that are whole, "
    "and --from takes the rest from another copy.";

static bool has_lost_storage(const ckpt_value *value)
{
    const ckpt_tensor *tensor = ckpt_value_tensor(value);
    return tensor && tensor->storage && tensor->storage->lost && tensor->count > 0;
}

/* A real tensor has a few parts, and those have none. */
static bool is_lost(const ckpt_value *value)
{
    enum { MOST_PARTS = 4 };
    const ckpt_tensor *tensor = ckpt_value_tensor(value);
    bool lost = has_lost_storage(value);
    for (size_t i = 0; tensor && tensor->extras && i < MOST_PARTS && !lost; i++)
        lost = has_lost_storage(ckpt_value_item(tensor->extras->parts, i));
    return lost;
}

typedef struct {
    ckpt_checker *c;
    size_t whole, lost;
    bool recording;
} census;

static ckpt_walk_step count_tensor(void *context, ckpt_value *value, const ckpt_path *path)
{
    census *n = context;
    if (value->kind != CKPT_TENSOR || value->tensor->form == CKPT_TENSOR_NUMPY)
        return CKPT_WALK_INTO;
    ++*(is_lost(value) ? &n->lost : &n->whole);
    ckpt_doc *doc = n->c->doc;
    const char *name = n->recording && is_lost(value) ? ckpt_path_copy(doc, path) : NULL;
    if (name) {
        ckpt_doc_record(doc, &doc->info.losses, ckpt_string_new(doc, name));
        ckpt_plan_tell_path(n->c->plan, name, "lost", "left out", true);
    }
    return CKPT_WALK_INTO;
}

/* A map loses the entry. Elsewhere None takes its place, so that the others keep their positions.
 */
static void leave_out_of(ckpt_checker *c, ckpt_value *container)
{
    for (size_t i = 0; i < ckpt_value_count(container); i++) {
        if (!is_lost(ckpt_value_item(container, i)) && !is_lost(ckpt_value_key(container, i)))
            continue;
        if (container->kind == CKPT_MAP)
            ckpt_plan_remove(c->plan, container, i);
        else
            ckpt_plan_set(c->plan, &container->items.slots[i], ckpt_none_new(c->doc));
    }
}

static ckpt_walk_step leave_out(void *context, ckpt_value *value, const ckpt_path *path)
{
    (void)path;
    ckpt_checker *c = context;
    if (is_lost(value))
        return CKPT_WALK_PAST;
    ckpt_tensor *tensor = ckpt_value_tensor(value);
    if (tensor && tensor->storage && tensor->storage->lost) /* an empty view of it */
        ckpt_plan_become(c->plan, value,
                         ckpt_tensor_new(c->doc, &(ckpt_array){NULL, tensor->dtype, tensor->rank,
                                                               tensor->shape, NULL}));
    leave_out_of(c, value);
    if (value->recipe && is_lost(value->recipe->state))
        ckpt_plan_set(c->plan, &value->recipe->state, NULL);
    else if (value->recipe)
        leave_out_of(c, value->recipe->state);
    if (tensor)
        leave_out_of(c, tensor->attributes);
    return CKPT_WALK_INTO;
}

static ckpt_status salvage(ckpt_checker *c)
{
    if (c->options.donor)
        CKPT_TRY(ckpt_restore_from_donor(c));
    census n = {c, 0, 0, true};
    CKPT_TRY(ckpt_doc_walk(c->doc, count_tensor, &n, c->err));
    if (n.lost > 0 && n.whole == 0)
        return CKPT_FAIL(c->err, CKPT_DAMAGED, c->doc->info.path,
                         "not one of its tensors is whole, so there is nothing to salvage");
    if (n.lost > 0 && c->doc->info.constants)
        return CKPT_FAIL(c->err, CKPT_DAMAGED, c->doc->info.path,
                         "a TorchScript module cannot load with tensors left out");
    return ckpt_walk(c->doc, c->doc->root, CKPT_WALK_ONCE, leave_out, c, c->err);
}

static ckpt_status detect_damage(ckpt_checker *c, ckpt_status kind)
{
    const ckpt_error *damage = c->doc->damage;
    if (!damage || damage->status != kind)
        return CKPT_OK;
    census n = {c, 0, 0, false};
    CKPT_TRY(ckpt_doc_walk(c->doc, count_tensor, &n, c->err));
    ckpt_fix_grade fix = n.lost == 0                               ? CKPT_FIX_EXACT
                         : n.whole > 0 || c->mode != CKPT_CHECKING ? CKPT_FIX_LOSSY
                                                                   : CKPT_FIX_NONE;
    if (ckpt_found(c, CKPT_ISSUE(CKPT_ERROR, fix), CKPT_IN_FILE,
                   "%s (%zu of its %zu tensors can be salvaged)",
                   ckpt_error_cause(damage, c->doc->info.path), n.whole, n.whole + n.lost))
        ckpt_plan_tell(c->plan, CKPT_IN_FILE,
                       kind == CKPT_TRUNCATED ? "cut short" : "damaged container", "rebuilt",
                       false);
    return CKPT_OK;
}

static ckpt_status detect_truncation(ckpt_checker *c)
{
    return detect_damage(c, CKPT_TRUNCATED);
}

static ckpt_status detect_other_damage(ckpt_checker *c)
{
    return detect_damage(c, CKPT_DAMAGED);
}

typedef struct {
    ckpt_checker *c;
    bool *bad; /* storages by index, then records */
    bool mending;
} verification;

static ckpt_status verify_part(void *context, size_t index, ckpt_worker *worker)
{
    const verification *v = context;
    const ckpt_doc *doc = v->c->doc;
    bool is_storage = index < doc->storage_count;
    if (is_storage && doc->storages[index]->lost)
        return CKPT_OK;
    ckpt_extent *extent =
        is_storage ? doc->storages[index]->extent : doc->records[index - doc->storage_count];
    ckpt_status status = ckpt_reader_verify(&worker->reader, extent, &worker->err);
    /* Without a checksum, its header and its compression can still be tried. */
    if (status == CKPT_OK && extent->crc_state == CKPT_CRC_ABSENT && extent->behind_header)
        status =
            ckpt_reader_read(&(uint8_t){0}, &worker->reader, extent, extent->size, 0, &worker->err);
    v->bad[index] = status == CKPT_DAMAGED || status == CKPT_TRUNCATED;
    return v->bad[index] ? CKPT_OK : status;
}

static ckpt_walk_step report_tensor(void *context, ckpt_value *value, const ckpt_path *path)
{
    (void)path;
    const verification *v = context;
    const ckpt_storage *storage = value->kind == CKPT_TENSOR ? value->tensor->storage : NULL;
    if (storage && v->bad[storage->index])
        ckpt_found(v->c, CKPT_ISSUE(CKPT_ERROR, CKPT_FIX_LOSSY), ckpt_at(value, NULL),
                   "its bytes do not match their checksum; PyTorch would load the wrong values "
                   "without complaint");
    return CKPT_WALK_INTO;
}

/* Whatever holds no tensor that has been reported. */
static void report_records(const verification *v)
{
    ckpt_checker *c = v->c;
    ckpt_table reported = {.arena = &c->doc->arena};
    for (uint32_t i = 0; i < c->doc->storage_count; i++) {
        void **slot = v->bad[i]
                          ? ckpt_table_at(&reported, (const void *)&c->doc->storages[i]->record,
                                          sizeof(ckpt_extent *))
                          : NULL;
        if (slot)
            *slot = c;
    }
    for (size_t i = 0; i < c->doc->record_count; i++) {
        ckpt_extent *record = c->doc->records[i];
        if (!v->bad[c->doc->storage_count + i] ||
            ckpt_table_find(&reported, (const void *)&c->doc->records[i], sizeof(ckpt_extent *)))
            continue;
        bool remade = ckpt_archive_remakes(record->record),
             essential = c->doc->info.constants || !c->doc->archive;
        ckpt_fix_grade fix = essential ? CKPT_FIX_NONE : remade ? CKPT_FIX_EXACT : CKPT_FIX_LOSSY;
        if (!ckpt_found(c, CKPT_ISSUE(CKPT_ERROR, fix), CKPT_IN_FILE,
                        "record %s does not match its checksum", record->record))
            continue;
        record->dropped = true;
        ckpt_plan_tell(c->plan, CKPT_IN_FILE, record->record,
                       remade ? "made anew" : "dropped as damaged", !remade);
    }
}

static ckpt_status detect_checksums(ckpt_checker *c)
{
    ckpt_doc *doc = c->doc;
    if (c->mode == CKPT_MIGRATING) /* writing verifies them */
        return CKPT_OK;
    if (c->mode == CKPT_CHECKING)
        CKPT_TRY(ckpt_scan_numbers(c));
    verification v = {
        c, ckpt_arena_alloc(&doc->arena, doc->storage_count + doc->record_count, sizeof(bool)),
        c->mode != CKPT_CHECKING};
    if (!v.bad)
        return ckpt_doc_exhausted(doc, c->err);
    CKPT_TRY(ckpt_pool_run(doc->storage_count + doc->record_count, ckpt_doc_stored_bytes(doc),
                           verify_part, &v, c->err));
    report_records(&v);
    bool any = false;
    for (uint32_t i = 0; i < doc->storage_count; i++) {
        if (v.bad[i] && v.mending)
            ckpt_storage_lose(doc->storages[i]);
        any |= v.bad[i] || doc->storages[i]->lost;
    }
    if (!any)
        return CKPT_OK;
    if (v.mending)
        return salvage(c);
    size_t before = c->record_count;
    CKPT_TRY(
        ckpt_walk(doc, doc->root, CKPT_WALK_PARTS | CKPT_WALK_ONCE, report_tensor, &v, c->err));
    if (c->record_count == before && !doc->damage)
        ckpt_found(c, CKPT_ISSUE(CKPT_ERROR), CKPT_IN_FILE,
                   "a storage without a key does not match its checksum");
    return CKPT_OK;
}

static ckpt_status detect_recorded_losses(ckpt_checker *c)
{
    const ckpt_value *losses = c->doc->info.losses;
    if (losses)
        ckpt_found(c, CKPT_ISSUE(CKPT_ERROR), CKPT_IN_FILE,
                   "it was salvaged, and lacks %zu of its tensors: %s", ckpt_value_count(losses),
                   ckpt_show(c, losses));
    return CKPT_OK;
}

const ckpt_rule ckpt_rule_truncated = {
    {"truncated", "The file ends early: its save or its download did not finish", fetch_again,
     CKPT_SYMPTOMS("failed finding central directory", "not fully covered",
                   "MetadataIncompleteBuffer", "unexpected EOF", "Ran out of input",
                   "pickle data was truncated", "Errno 22", "InvalidHeaderLength")},
    detect_truncation,
    CKPT_WILL_NOT_LOAD,
    .mends = true,
    .salvages = true,
};

const ckpt_rule ckpt_rule_damaged = {
    {"damaged", "The container or its pickle is garbled, or a part of it is missing", fetch_again,
     CKPT_SYMPTOMS("invalid header or archive is corrupted", "failed locating file data",
                   "file read failed", "storage has wrong", "InvalidHeaderDeserialization",
                   "record size")},
    detect_other_damage,
    CKPT_WILL_NOT_LOAD,
    .mends = true,
    .salvages = true,
};

const ckpt_rule ckpt_rule_checksum = {
    {"checksum", "Stored bytes do not match their CRC-32, which torch.load never checks",
     fetch_again, CKPT_SYMPTOMS("Bad CRC-32")},
    detect_checksums,
    CKPT_WILL_NOT_RESUME,
    .mends = true,
    .salvages = true,
};

const ckpt_rule ckpt_rule_salvaged = {
    {"salvaged", "The file came from a repair that had to leave tensors out",
     "Use a whole save if there is one. If what is left is enough, `ckpt edit --accept-losses` "
     "clears the record.",
     CKPT_NO_SYMPTOMS},
    detect_recorded_losses,
    .on_error = CKPT_WILL_NOT_RESUME,
    .command = CKPT_NAMES("edit", "--accept-losses"),
};
