/* What our readers take, so that the rest can be rescued, though the file's own loader fails on it
 * or makes something else of it. */
#include <string.h>
#include <utf8proc.h>

#include "core/walk.h"
#include "rules/checker.h"
#include "util/text.h"

enum { FEW_KEYS = 8, MAX_KEY_DEPTH = 16 };

typedef struct {
    ckpt_checker *c;
    uint8_t *judged; /* by value id */
    bool pickled, is_folder;
} survey;

/* Python's unpickler takes UTF-8 with lone surrogates. */
static bool is_decodable(const ckpt_value *text)
{
    const uint8_t *at = (const uint8_t *)text->text.data, *end = at + text->text.size;
    for (utf8proc_ssize_t size; at < end; at += size) {
        utf8proc_int32_t code;
        bool surrogate = *at == 0xED && (at[1] & 0xE0) == 0xA0 && (at[2] & 0xC0) == 0x80;
        size = *at < 0x80 ? 1 : surrogate ? 3 : utf8proc_iterate(at, end - at, &code);
        if (size < 0)
            return false;
    }
    return true;
}

static void judge_text(const survey *s, const ckpt_value *value, const ckpt_value *where)
{
    if (value->kind != CKPT_STRING || value->variant || !s->pickled || s->judged[value->id])
        return;
    s->judged[value->id] = true;
    if (!is_decodable(value))
        ckpt_found(s->c, CKPT_ISSUE(CKPT_ERROR), ckpt_at(where, NULL),
                   "the text %s is not UTF-8, so Python cannot unpickle it",
                   ckpt_show(s->c, value));
}

/* A subclass may have a hash of its own. */
static bool is_hashable(const survey *s, const ckpt_value *key, int depth)
{
    if (key->kind == CKPT_LIST || key->kind == CKPT_MAP)
        return key->recipe != NULL;
    if (key->kind == CKPT_SET || key->kind == CKPT_BYTES)
        return key->variant == (key->kind == CKPT_SET);
    if (key->kind != CKPT_TUPLE || s->judged[key->id] || depth == MAX_KEY_DEPTH)
        return true;
    s->judged[key->id] = true;
    for (size_t i = 0; i < key->items.used; i++)
        if (!is_hashable(s, key->items.slots[i], depth + 1))
            return false;
    return true;
}

static bool are_same(const ckpt_value *a, const ckpt_value *b)
{
    if (a->kind == CKPT_INT && b->kind == CKPT_INT)
        return a->integer == b->integer;
    return a->kind == CKPT_STRING && b->kind == CKPT_STRING && a->text.size == b->text.size &&
           memcmp(a->text.data, b->text.data, a->text.size) == 0;
}

/* The first string or integer that is a key twice, or NULL. */
static const ckpt_value *find_repeat(ckpt_doc *doc, const ckpt_value *map)
{
    size_t count = ckpt_value_count(map);
    ckpt_arena arena = {0};
    ckpt_table texts = {.arena = &arena}, integers = {.arena = &arena};
    const ckpt_value *repeat = NULL;
    if (count > FEW_KEYS)
        ckpt_table_reserve(ckpt_value_key(map, 0)->kind == CKPT_INT ? &integers : &texts, count);
    for (size_t i = 0; i < count && !repeat; i++) {
        ckpt_value *key = map->items.slots[2 * i];
        for (size_t earlier = 0; count <= FEW_KEYS && earlier < i; earlier++)
            repeat = are_same(map->items.slots[2 * earlier], key) ? key : repeat;
        void **seen =
            count <= FEW_KEYS          ? NULL
            : key->kind == CKPT_STRING ? ckpt_table_at(&texts, key->text.data, key->text.size)
            : key->kind == CKPT_INT ? ckpt_table_at(&integers, &key->integer, sizeof key->integer)
                                    : NULL;
        if (seen && *seen)
            repeat = key;
        else if (seen)
            *seen = key;
    }
    doc->arena.failed |= arena.failed;
    ckpt_arena_free(&arena);
    return repeat;
}

static ckpt_walk_step judge(void *context, ckpt_value *value, const ckpt_path *path)
{
    const survey *s = context;
    if (path && !path->parent && s->is_folder && ckpt_name_ends(ckpt_path_name(path), ".json"))
        return CKPT_WALK_PAST; /* where a key may come twice */
    judge_text(s, value, value);
    if (value->kind != CKPT_MAP && value->kind != CKPT_SET)
        return CKPT_WALK_INTO;
    for (size_t i = 0; i < value->items.used; i += value->kind == CKPT_MAP ? 2 : 1) {
        const ckpt_value *key = value->items.slots[i];
        judge_text(s, key, value);
        if (!is_hashable(s, key, 0))
            ckpt_found(s->c, CKPT_ISSUE(CKPT_ERROR), ckpt_at(value, NULL),
                       "Python cannot have %s as a key", ckpt_show(s->c, key));
    }
    const ckpt_value *repeat = value->kind == CKPT_MAP ? find_repeat(s->c->doc, value) : NULL;
    if (repeat)
        ckpt_found(s->c, CKPT_ISSUE(CKPT_ERROR), ckpt_at(value, NULL),
                   "the key %s is given twice, and loading drops the first value",
                   ckpt_show(s->c, repeat));
    return CKPT_WALK_INTO;
}

static ckpt_status detect(ckpt_checker *c)
{
    ckpt_doc *doc = c->doc;
    if (doc->flaw)
        ckpt_found(c, CKPT_ISSUE(CKPT_ERROR), CKPT_IN_FILE, "%s",
                   ckpt_error_cause(doc->flaw, doc->info.path));
    /* Other readers have made sure of their keys. */
    ckpt_format format = doc->info.format;
    survey s = {c, NULL, doc->globals || doc->info.pickle_protocol >= 0, ckpt_doc_is_folder(doc)};
    if (!s.pickled && format != CKPT_FORMAT_MSGPACK && format != CKPT_FORMAT_NPZ)
        return CKPT_OK;
    if (!(s.judged = ckpt_arena_alloc(&doc->arena, doc->value_count, 1)))
        return ckpt_doc_exhausted(doc, c->err);
    return ckpt_walk(doc, doc->root, CKPT_WALK_ONCE, judge, &s, c->err);
}

const ckpt_rule ckpt_rule_malformed = {
    {"malformed", "It holds something that no saver writes, and its loader refuses or misreads",
     "Fetch it again, or use an earlier save. `ckpt convert --only weights` can rescue the "
     "weights.",
     CKPT_SYMPTOMS("unhashable type", "Unknown endianness type", "does not match expected size",
                   "can require gradients", "invalid JSON in header")},
    detect,
    .on_error = CKPT_WILL_NOT_LOAD,
};
