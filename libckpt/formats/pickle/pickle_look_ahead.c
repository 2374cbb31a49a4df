/* Most of the values in a pickle of tensors are used once, by the opcodes that come next. Seeing
 * those first spares the memory. */
#include "formats/pickle/machine.h"

enum { LONGEST_PUT = 5 };

/* The bytes that a binary opcode takes to memoise a value; 0 for any other. */
static size_t put_length(uint8_t opcode)
{
    return opcode == OP_MEMOIZE       ? 1
           : opcode == OP_BINPUT      ? 2
           : opcode == OP_LONG_BINPUT ? LONGEST_PUT
                                      : 0;
}

/* Looks ahead, as far as the cursor has buffered: whether `opcode` comes at `*at`, perhaps after
 * one that memoises a value. Moves `at` past it. */
static bool comes_next(size_t *at, const ckpt_cursor *cursor, uint8_t opcode)
{
    size_t buffered = (size_t)(cursor->end - cursor->at);
    if (*at < buffered)
        *at += put_length(cursor->at[*at]);
    return *at < buffered && cursor->at[(*at)++] == opcode;
}

bool ckpt_machine_resolves_next(const machine *m)
{
    return comes_next(&(size_t){0}, m->cursor, OP_BINPERSID);
}

ckpt_status ckpt_machine_push_temporary_tuple(machine *m)
{
    operands items;
    CKPT_TRY(pop_to_mark(&items, m));
    note_gateways(m, items);
    size_t slots_size = items.count * sizeof(ckpt_value *);
    ckpt_value *tuple = ckpt_arena_alloc(&m->temporary, 1, sizeof *tuple + slots_size);
    ckpt_doc_charge(m->doc, sizeof *tuple + slots_size);
    if (!tuple || m->doc->arena.over_limit)
        return push(m, NULL);
    *tuple = (ckpt_value){.kind = CKPT_TUPLE,
                          .id = TEMPORARY_ID,
                          .items = {(ckpt_value **)(tuple + 1), (uint32_t)items.count}};
    memcpy((void *)tuple->items.slots, (void *)items.at, slots_size);
    return push(m, tuple);
}

/* Whether a call may be that of a plain tensor's hooks: the next opcodes make it the last argument
 * of another. A tensor that follows a global is likely a Parameter's, and would be spelled out. */
static bool may_end_plain_tensor(const machine *m)
{
    if (m->stack.size < CKPT_PLAIN_SLOTS || m->doc->scanning ||
        m->doc->info.format == CKPT_FORMAT_TORCHSCRIPT)
        return false;
    size_t at = 0, below = m->stack.size - CKPT_PLAIN_SLOTS;
    return comes_next(&at, m->cursor, OP_TUPLE) && comes_next(&at, m->cursor, OP_REDUCE) &&
           (m->frame_end == 0 || ckpt_cursor_position(m->cursor) + at <= m->frame_end) &&
           (below == 0 || !ckpt_value_is(m->stack.slots[below - 1], CKPT_GLOBAL));
}

/* Passes the opcode that memoises a part of the tensor, if there is one, and the next. */
static ckpt_status pass_part(machine *m, part which)
{
    uint8_t opcode = *m->cursor->at;
    size_t length = put_length(opcode);
    if (length > 0) {
        note_opcode(m, opcode);
        CKPT_TRY(remember(
            m, opcode == OP_MEMOIZE ? m->memo_count : ckpt_load_le(m->cursor->at + 1, length - 1),
            which));
    }
    m->cursor->at += length + 1;
    return CKPT_OK;
}

ckpt_status ckpt_machine_try_plain_tensor(bool *made, machine *m)
{
    ckpt_cursor *cursor = m->cursor;
    ckpt_value *tensor = NULL;
    /* What is written must not depend on where a buffer happened to end. */
    size_t wanted = ckpt_min(2 * (LONGEST_PUT + 1), ckpt_cursor_left(cursor));
    if ((size_t)(cursor->end - cursor->at) < wanted)
        CKPT_TRY(ckpt_cursor_fill(cursor, wanted));
    if (may_end_plain_tensor(m))
        CKPT_TRY(ckpt_plain_tensor_read(&tensor, &m->plain, m->doc,
                                        m->stack.slots + m->stack.size - CKPT_PLAIN_SLOTS, m->err));
    *made = tensor != NULL;
    if (!tensor)
        return CKPT_OK;
    m->stack.size -= CKPT_PLAIN_SLOTS;
    CKPT_TRY(push(m, tensor));
    CKPT_TRY(pass_part(m, ITS_HOOKS));
    return pass_part(m, ITS_ARGUMENTS);
}
