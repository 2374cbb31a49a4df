/* The state of the pickle stack machine: its stack and its memo. */
#ifndef CKPT_MACHINE_H
#define CKPT_MACHINE_H

#include <inttypes.h>
#include <stdlib.h>

#include "formats/pickle/meanings.h"
#include "formats/pickle/pickle.h"
#include "formats/pickle/plain_tensor.h"

typedef struct {
    ckpt_value **slots;
    size_t size, capacity;
} vector;

typedef struct {
    ckpt_doc *doc;
    ckpt_cursor *cursor;
    ckpt_error *err;
    const ckpt_resolver *resolver;
    vector stack; /* NULL stands for a mark */
    vector memo;
    size_t memo_count, memo_slack; /* how far an index may run ahead of the bytes read */
    uint64_t start, frame_end;
    bool has_gateway; /* among its globals so far */
    ckpt_value *recent_tuples[61];
    ckpt_plain_tensors plain;
    ckpt_arena temporary; /* tuples that are persistent ids, and so of no use after reading */
} machine;

static inline ckpt_status malformed(const machine *m, const char *problem)
{
    return CKPT_FAIL(m->err, CKPT_DAMAGED, m->doc->info.path, "%s has %s near byte %" PRIu64,
                     m->cursor->what, problem, ckpt_cursor_position(m->cursor));
}

/* All that torch.load's `weights_only` unpickler knows, from 2.1 to 2.13. */
static const bool usual_opcodes[256] = {
    [OP_PROTO] = true,           [OP_MARK] = true,
    [OP_GLOBAL] = true,          [OP_REDUCE] = true,
    [OP_NEWOBJ] = true,          [OP_BUILD] = true,
    [OP_BINPERSID] = true,       [OP_NONE] = true,
    [OP_NEWTRUE] = true,         [OP_NEWFALSE] = true,
    [OP_BININT] = true,          [OP_BININT1] = true,
    [OP_BININT2] = true,         [OP_LONG1] = true,
    [OP_BINFLOAT] = true,        [OP_BINUNICODE] = true,
    [OP_SHORT_BINSTRING] = true, [OP_EMPTY_TUPLE] = true,
    [OP_TUPLE] = true,           [OP_TUPLE1] = true,
    [OP_TUPLE2] = true,          [OP_TUPLE3] = true,
    [OP_EMPTY_LIST] = true,      [OP_APPEND] = true,
    [OP_APPENDS] = true,         [OP_EMPTY_DICT] = true,
    [OP_SETITEM] = true,         [OP_SETITEMS] = true,
    [OP_EMPTY_SET] = true,       [OP_BINPUT] = true,
    [OP_LONG_BINPUT] = true,     [OP_BINGET] = true,
    [OP_LONG_BINGET] = true,     [OP_STOP] = true,
};

static inline void note_opcode(const machine *m, uint8_t opcode)
{
    if (!usual_opcodes[opcode] && !m->doc->unusual_opcode)
        m->doc->unusual_opcode = opcode;
}

/* ---- The stack ---- */

static inline ckpt_status grow(machine *m, vector *v, size_t size)
{
    size_t capacity = size < 64 ? 128 : 2 * size;
    ckpt_doc_charge(m->doc, (capacity - v->capacity) * sizeof(ckpt_value *));
    ckpt_value **slots =
        m->doc->arena.over_limit ? NULL : realloc(v->slots, capacity * sizeof(ckpt_value *));
    if (!slots)
        return ckpt_doc_exhausted(m->doc, m->err);
    v->slots = slots;
    v->capacity = capacity;
    return CKPT_OK;
}

static inline ckpt_status push_slot(machine *m, ckpt_value *value)
{
    if (m->stack.size == m->stack.capacity)
        CKPT_TRY(grow(m, &m->stack, m->stack.size));
    m->stack.slots[m->stack.size++] = value;
    return CKPT_OK;
}

/* Takes the result of a constructor. */
static inline ckpt_status push(machine *m, ckpt_value *value)
{
    return value ? push_slot(m, value) : ckpt_doc_exhausted(m->doc, m->err);
}

#define TEMPORARY_ID UINT32_MAX /* which no value of a document has */

/* Pushes a value that may be a temporary tuple, which is first replaced with a copy that lasts. */
static inline ckpt_status push_permanent(machine *m, ckpt_value **value)
{
    const ckpt_value *old = *value;
    if (old && old->id == TEMPORARY_ID && (*value = ckpt_tuple_new(m->doc)) &&
        !ckpt_value_extend(m->doc, *value, old->items.slots, old->items.used))
        return ckpt_doc_exhausted(m->doc, m->err);
    return push(m, *value);
}

/* Values just taken off the stack, valid until the next push. */
typedef struct {
    ckpt_value **at;
    size_t count;
} operands;

static inline ckpt_status pop(operands *out, machine *m, size_t count)
{
    for (size_t i = 1; i <= count; i++)
        if (i > m->stack.size || !m->stack.slots[m->stack.size - i])
            return malformed(m, "an opcode without its operands");
    m->stack.size -= count;
    *out = (operands){m->stack.slots + m->stack.size, count};
    return CKPT_OK;
}

static inline ckpt_status peek(ckpt_value **out, machine *m)
{
    *out = m->stack.size > 0 ? m->stack.slots[m->stack.size - 1] : NULL;
    if (!*out)
        return malformed(m, "an opcode without its operands");
    return CKPT_OK;
}

static inline ckpt_status pop_to_mark(operands *out, machine *m)
{
    size_t first = m->stack.size;
    while (first > 0 && m->stack.slots[first - 1])
        first--;
    if (first == 0)
        return malformed(m, "an opcode without its mark");
    *out = (operands){m->stack.slots + first, m->stack.size - first};
    m->stack.size = first - 1;
    return CKPT_OK;
}

enum { TO_MARK = -1 };

static inline ckpt_status pop_some(operands *out, machine *m, int count)
{
    return count == TO_MARK ? pop_to_mark(out, m) : pop(out, m, (size_t)count);
}

/* A value can be dropped, or swallowed by a call that we give a meaning, and still have been used.
 * So a gateway is noted as soon as it goes anywhere but to its own call. */
static inline void note_gateways(const machine *m, operands items)
{
    for (size_t i = 0; m->has_gateway && i < items.count; i++)
        if (ckpt_is_gateway(items.at[i]))
            ckpt_doc_record(m->doc, &m->doc->indirections, items.at[i]);
}

/* ---- The memo ---- */

/* The parts of a plain tensor's call are not made unless the pickle asks for them again. Until then
 * their slots hold the tensor's address plus one of these. */
typedef enum { WHOLE, ITS_ARGUMENTS, ITS_HOOKS } part;

/* For a value that is about to have a second reference. */
static inline ckpt_status peek_to_share(ckpt_value **out, machine *m)
{
    CKPT_TRY(peek(out, m));
    if (*out == m->plain.spare)
        m->plain.spare = NULL;
    return CKPT_OK;
}

static inline ckpt_status remember(machine *m, uint64_t index, part which)
{
    ckpt_value *value;
    CKPT_TRY(peek_to_share(&value, m));
    if (index > m->memo_slack && index - m->memo_slack > ckpt_cursor_position(m->cursor) - m->start)
        return malformed(m, "an impossible memo index");
    if (index >= m->memo.capacity)
        CKPT_TRY(grow(m, &m->memo, index));
    while (m->memo.size <= index)
        m->memo.slots[m->memo.size++] = NULL;
    m->memo_count += !m->memo.slots[index];
    m->memo.slots[index] = (ckpt_value *)((char *)value + which);
    return CKPT_OK;
}

/* ---- Saving memory by looking ahead ---- */

/* Whether the value that is about to be pushed is a persistent id. */
bool ckpt_machine_resolves_next(const machine *m);
/* For such an id, in place of TUPLE. */
ckpt_status ckpt_machine_push_temporary_tuple(machine *m);
/* In place of REDUCE, if that makes the hooks of a plain tensor: runs on to the tensor's own. */
ckpt_status ckpt_machine_try_plain_tensor(bool *made, machine *m);

#endif
