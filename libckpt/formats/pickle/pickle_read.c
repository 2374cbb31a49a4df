/* What each opcode does. They build values and recipes; meanings.h says what known calls build. */
#include <stdlib.h>

#include "formats/pickle/machine.h"
#include "util/text.h"

enum { HIGHEST_PROTOCOL = 5, MEMO_SLACK = 1 << 20, LATER_MEMO_SLACK = 4096 };

static ckpt_status unsupported(const machine *m, const char *feature)
{
    return CKPT_FAIL(m->err, CKPT_UNSUPPORTED, m->doc->info.path,
                     "its pickle uses %s, which only the program that wrote it can read; save it "
                     "again with torch.save",
                     feature);
}

/* ---- Scalars and text ---- */

static ckpt_status read_counted(ckpt_value **out, machine *m, ckpt_kind kind, size_t length_size)
{
    uint64_t size;
    char *text;
    CKPT_TRY(ckpt_cursor_integer(&size, m->cursor, length_size));
    CKPT_TRY(ckpt_cursor_copy(&text, m->cursor, &m->doc->arena, size));
    if (!text)
        return ckpt_doc_exhausted(m->doc, m->err);
    *out = kind == CKPT_INT ? ckpt_pickle_integer(m->doc, text, size)
                            : ckpt_text_new(m->doc, kind, text, size);
    return *out ? CKPT_OK : ckpt_doc_exhausted(m->doc, m->err);
}

static ckpt_status push_counted(machine *m, ckpt_kind kind, size_t length_size, bool variant)
{
    ckpt_value *value = NULL;
    m->doc->has_bytes |= kind == CKPT_BYTES;
    CKPT_TRY(read_counted(&value, m, kind, length_size));
    if (value)
        value->variant = variant;
    return push(m, value);
}

static ckpt_status read_line(ckpt_value **out, machine *m, int opcode)
{
    char *line = NULL;
    size_t size;
    CKPT_TRY(ckpt_cursor_line(&line, &size, m->cursor, &m->doc->arena));
    *out = line ? ckpt_pickle_parse_line(m->doc, opcode, line, size) : NULL;
    if (*out)
        return CKPT_OK;
    return m->doc->arena.failed ? ckpt_doc_exhausted(m->doc, m->err)
                                : malformed(m, "a malformed line");
}

static ckpt_status push_line(machine *m, int opcode)
{
    ckpt_value *value;
    CKPT_TRY(read_line(&value, m, opcode));
    return push(m, value);
}

static inline ckpt_status push_integer(machine *m, size_t size)
{
    uint64_t bits;
    CKPT_TRY(ckpt_cursor_integer(&bits, m->cursor, size));
    return push(m, ckpt_int_new(m->doc, size == 4 ? (int32_t)bits : (int64_t)bits));
}

static ckpt_status push_float(machine *m)
{
    uint64_t bits;
    double value;
    CKPT_TRY(ckpt_cursor_integer(&bits, m->cursor, sizeof bits));
    bits = __builtin_bswap64(bits);
    memcpy(&value, &bits, sizeof value);
    return push(m, ckpt_float_new(m->doc, value));
}

/* ---- The memo ---- */

static ckpt_status make_part(ckpt_value **slot, machine *m, part which)
{
    ckpt_value *tensor = (ckpt_value *)((char *)*slot - which);
    CKPT_TRY(ckpt_plain_tensor_spell_out(m->doc, tensor, m->err));
    ckpt_value *args = tensor->recipe->args;
    *slot = which == ITS_HOOKS ? ckpt_value_item(args, ckpt_value_count(args) - 1) : args;
    return CKPT_OK;
}

/* `size` 0 means a line of text. */
static inline ckpt_status read_index(uint64_t *out, machine *m, size_t size)
{
    if (size > 0)
        return ckpt_cursor_integer(out, m->cursor, size);
    ckpt_value *index;
    CKPT_TRY(read_line(&index, m, OP_INT));
    *out = index->kind == CKPT_BIGINT ? UINT64_MAX : (uint64_t)index->integer;
    return CKPT_OK;
}

static inline ckpt_status put(machine *m, size_t index_size)
{
    uint64_t index;
    CKPT_TRY(read_index(&index, m, index_size));
    return remember(m, index, WHOLE);
}

static inline ckpt_status get(machine *m, size_t index_size)
{
    uint64_t index;
    CKPT_TRY(read_index(&index, m, index_size));
    if (index >= m->memo.size || !m->memo.slots[index])
        return malformed(m, "a reference to nothing");
    part which = (uintptr_t)m->memo.slots[index] % _Alignof(ckpt_value);
    if (which != WHOLE)
        CKPT_TRY(make_part(&m->memo.slots[index], m, which));
    return push_permanent(m, &m->memo.slots[index]);
}

/* ---- Containers ---- */

static ckpt_status add_items(machine *m, ckpt_value *container, operands items)
{
    note_gateways(m, items);
    if (container && container->kind == CKPT_MAP && items.count % 2 != 0)
        return malformed(m, "a key without a value");
    bool added = container && ckpt_value_extend(m->doc, container, items.at, items.count);
    return added ? CKPT_OK : ckpt_doc_exhausted(m->doc, m->err);
}

static ckpt_status push_container(machine *m, ckpt_kind kind, int count, bool variant)
{
    operands items;
    CKPT_TRY(pop_some(&items, m, count));
    ckpt_value *container = ckpt_value_new(m->doc, kind);
    CKPT_TRY(add_items(m, container, items));
    container->variant = variant;
    return push(m, container);
}

static ckpt_status push_marked_tuple(machine *m)
{
    return ckpt_machine_resolves_next(m) ? ckpt_machine_push_temporary_tuple(m)
                                         : push_container(m, CKPT_TUPLE, TO_MARK, false);
}

/* Every tensor has a few tuples of sizes, and most repeat. Tuples never change, so equal ones of
 * small integers can be one value. */
static ckpt_status push_short_tuple(machine *m, size_t count)
{
    operands items;
    CKPT_TRY(pop(&items, m, count));
    size_t hash = count;
    bool shareable = true;
    for (size_t i = 0; i < count; i++) {
        shareable &= items.at[i]->kind == CKPT_INT;
        hash = 31 * hash + items.at[i]->id;
    }
    ckpt_value **recent = &m->recent_tuples[hash % CKPT_COUNT_OF(m->recent_tuples)];
    if (*recent && (*recent)->items.used == count &&
        (count == 0 || memcmp((void *)(*recent)->items.slots, (void *)items.at,
                              count * sizeof(ckpt_value *)) == 0))
        return push(m, *recent);
    ckpt_value *tuple = ckpt_tuple_new(m->doc);
    CKPT_TRY(add_items(m, tuple, items));
    if (shareable)
        *recent = tuple;
    return push(m, tuple);
}

/* An object that is given items turns out to be a list or a map of some other class. */
static ckpt_status fill_container(machine *m, ckpt_kind kind, int count)
{
    operands items;
    ckpt_value *container;
    CKPT_TRY(pop_some(&items, m, count));
    CKPT_TRY(peek(&container, m));
    if (container->kind == CKPT_OBJECT && kind != CKPT_SET && items.count > 0)
        container->kind = kind;
    if (items.count == 0)
        return CKPT_OK;
    /* Python would call `extend` and the like, which state can replace. Picklers put that last. */
    if (container->kind != kind || (container->recipe && container->recipe->state))
        return malformed(m, "items for a value that cannot take them");
    const ckpt_value before = *container;
    CKPT_TRY(add_items(m, container, items));
    if (container->items.slots != before.items.slots)
        ckpt_arena_abandon((void *)before.items.slots, before.items.used * sizeof(ckpt_value *));
    return CKPT_OK;
}

/* ---- Calls ---- */

static ckpt_status make_global(ckpt_value **out, machine *m, const ckpt_value *module,
                               const ckpt_value *name)
{
    const ckpt_value *parts[] = {module, name};
    for (size_t i = 0; i < CKPT_COUNT_OF(parts); i++)
        if (parts[i]->kind != CKPT_STRING || parts[i]->text.size == 0 ||
            strcspn(parts[i]->text.data, "\n") != parts[i]->text.size)
            return malformed(m, "an impossible name");
    *out = ckpt_global_new(m->doc, module->text.data, name->text.data);
    if (!ckpt_doc_record(m->doc, &m->doc->globals, *out))
        return ckpt_doc_exhausted(m->doc, m->err);
    ckpt_meaning_find((*out)->global);
    m->has_gateway |= (*out)->global->is_gateway;
    return CKPT_OK;
}

static ckpt_status read_global(ckpt_value **out, machine *m)
{
    ckpt_value *module, *name;
    CKPT_TRY(read_line(&module, m, OP_GLOBAL));
    CKPT_TRY(read_line(&name, m, OP_GLOBAL));
    return make_global(out, m, module, name);
}

static ckpt_status push_global(machine *m, bool from_stack)
{
    ckpt_value *global;
    operands names;
    if (from_stack)
        CKPT_TRY(pop(&names, m, 2));
    CKPT_TRY(from_stack ? make_global(&global, m, names.at[0], names.at[1])
                        : read_global(&global, m));
    return push(m, global);
}

static ckpt_status push_object(machine *m, ckpt_call_style style, ckpt_value *callable,
                               ckpt_value *args, ckpt_value *keywords)
{
    if (args->kind != CKPT_TUPLE || (keywords && keywords->kind != CKPT_MAP))
        return malformed(m, "a call with impossible arguments");
    ckpt_value *object = ckpt_object_new(m->doc, style, callable, args);
    CKPT_TRY(push(m, object));
    object->recipe->keywords = keywords;
    if (callable->kind == CKPT_GLOBAL ? callable->global->names_dtype
                                      : callable->kind != CKPT_OBJECT)
        ckpt_doc_note_flaw(m->doc, "its pickle calls something that is no class or function");
    if (m->has_gateway || callable->kind != CKPT_GLOBAL)
        ckpt_note_indirection(m->doc, object);
    return keywords ? CKPT_OK : ckpt_meaning_of_call(m->doc, object, m->err);
}

static ckpt_status call(machine *m, ckpt_call_style style, size_t count)
{
    operands parts;
    CKPT_TRY(pop(&parts, m, count));
    if (parts.at[1]->kind != CKPT_TUPLE && parts.at[0]->kind == CKPT_GLOBAL &&
        ckpt_name_starts(parts.at[0]->global->name, "__torch__.")) {
        ckpt_value *args = ckpt_tuple_new(m->doc);
        CKPT_TRY(add_items(m, args, (operands){parts.at + 1, 1}));
        return push_object(m, CKPT_CALL_BARE, parts.at[0], args, NULL);
    }
    return push_object(m, style, parts.at[0], parts.at[1], count > 2 ? parts.at[2] : NULL);
}

static ckpt_status reduce(machine *m)
{
    bool made;
    CKPT_TRY(ckpt_machine_try_plain_tensor(&made, m));
    return made ? CKPT_OK : call(m, CKPT_CALL, 2);
}

static ckpt_status instantiate(machine *m, bool class_on_stack)
{
    operands items;
    ckpt_value *class, *args = ckpt_tuple_new(m->doc);
    CKPT_TRY(pop_to_mark(&items, m));
    if (!class_on_stack) {
        CKPT_TRY(read_global(&class, m));
    } else if (items.count-- > 0) {
        class = *items.at++;
    } else {
        return malformed(m, "an instance without a class");
    }
    CKPT_TRY(add_items(m, args, items));
    return push_object(m, CKPT_CALL_CLASSIC, class, args, NULL);
}

static ckpt_status build(machine *m)
{
    operands state;
    ckpt_value *object;
    CKPT_TRY(pop(&state, m, 1));
    CKPT_TRY(peek(&object, m));
    CKPT_TRY(ckpt_plain_tensor_spell_out(m->doc, object, m->err));
    if (!object->recipe || object->recipe->state)
        return malformed(m, "state for a value that cannot take it");
    note_gateways(m, state);
    object->recipe->state = state.at[0];
    return ckpt_meaning_of_state(m->doc, object, m->err);
}

static ckpt_status resolve(machine *m)
{
    operands id;
    ckpt_value *value;
    CKPT_TRY(pop(&id, m, 1));
    if (!m->resolver && ckpt_value_equals(ckpt_value_item(id.at[0], 0), "storage"))
        return CKPT_FAIL(m->err, CKPT_FOREIGN, m->doc->info.path,
                         "this is the pickle from inside a PyTorch archive, without its tensors; "
                         "name the archive itself");
    if (!m->resolver)
        return unsupported(m, "persistent ids");
    uint32_t first_new = m->doc->value_count;
    CKPT_TRY(m->resolver->resolve(&value, m->resolver->context, id.at[0], m->err));
    m->plain.spare = ckpt_value_is(value, CKPT_TENSOR) && value->id >= first_new ? value : NULL;
    return push_permanent(m, &value);
}

/* Python makes a call even when it drops the result, as with a class's own state setter. */
static ckpt_status keep_calls(machine *m, operands dropped)
{
    ckpt_doc *doc = m->doc;
    for (size_t i = 0; i < dropped.count; i++) {
        if (!dropped.at[i] || !dropped.at[i]->recipe)
            continue;
        if (!ckpt_doc_record(doc, &doc->discarded_calls, dropped.at[i]))
            return ckpt_doc_exhausted(doc, m->err);
    }
    return CKPT_OK;
}

static ckpt_status discard(machine *m, int count)
{
    operands dropped;
    bool mark_on_top = m->stack.size > 0 && !m->stack.slots[m->stack.size - 1];
    CKPT_TRY(pop_some(&dropped, m, mark_on_top ? TO_MARK : count));
    return keep_calls(m, dropped);
}

static ckpt_status duplicate(machine *m)
{
    ckpt_value *value;
    CKPT_TRY(peek_to_share(&value, m));
    return push(m, value);
}

static ckpt_status read_protocol(machine *m)
{
    uint64_t protocol;
    CKPT_TRY(ckpt_cursor_integer(&protocol, m->cursor, 1));
    if (protocol > HIGHEST_PROTOCOL)
        return unsupported(m, "a protocol newer than 5");
    if (m->doc->nesting == 0)
        m->doc->info.pickle_protocol = (int)protocol;
    return CKPT_OK;
}

static ckpt_status read_frame(machine *m)
{
    uint64_t size;
    CKPT_TRY(ckpt_cursor_integer(&size, m->cursor, sizeof size));
    /* One that is too long for the file is followed, to see what came before the cut. */
    m->frame_end = ckpt_cursor_position(m->cursor) + ckpt_min(size, INT64_MAX);
    return CKPT_OK;
}

static inline ckpt_status execute(machine *m, int opcode)
{
    // clang-format off
    switch (opcode) {
    case OP_PROTO:            return read_protocol(m);
    case OP_STOP:             return CKPT_OK;
    case OP_FRAME:            return read_frame(m);
    case OP_MARK:             return push_slot(m, NULL);
    case OP_POP:              return discard(m, 1);
    case OP_POP_MARK:         return discard(m, TO_MARK);
    case OP_DUP:              return duplicate(m);

    case OP_NONE:             return push(m, ckpt_none_new(m->doc));
    case OP_NEWTRUE:          return push(m, ckpt_bool_new(m->doc, true));
    case OP_NEWFALSE:         return push(m, ckpt_bool_new(m->doc, false));
    case OP_BININT1:          return push_integer(m, 1);
    case OP_BININT2:          return push_integer(m, 2);
    case OP_BININT:           return push_integer(m, 4);
    case OP_LONG1:            return push_counted(m, CKPT_INT, 1, false);
    case OP_LONG4:            return push_counted(m, CKPT_INT, 4, false);
    case OP_BINFLOAT:         return push_float(m);
    case OP_SHORT_BINUNICODE: return push_counted(m, CKPT_STRING, 1, false);
    case OP_BINUNICODE:       return push_counted(m, CKPT_STRING, 4, false);
    case OP_BINUNICODE8:      return push_counted(m, CKPT_STRING, 8, false);
    case OP_SHORT_BINSTRING:  return push_counted(m, CKPT_STRING, 1, true);
    case OP_BINSTRING:        return push_counted(m, CKPT_STRING, 4, true);
    case OP_SHORT_BINBYTES:   return push_counted(m, CKPT_BYTES, 1, false);
    case OP_BINBYTES:         return push_counted(m, CKPT_BYTES, 4, false);
    case OP_BINBYTES8:        return push_counted(m, CKPT_BYTES, 8, false);
    case OP_BYTEARRAY8:       return push_counted(m, CKPT_BYTES, 8, true);
    case OP_INT:
    case OP_LONG:
    case OP_FLOAT:
    case OP_STRING:
    case OP_UNICODE:          return push_line(m, opcode);

    case OP_MEMOIZE:          return remember(m, m->memo_count, WHOLE);
    case OP_PUT:              return put(m, 0);
    case OP_BINPUT:           return put(m, 1);
    case OP_LONG_BINPUT:      return put(m, 4);
    case OP_GET:              return get(m, 0);
    case OP_BINGET:           return get(m, 1);
    case OP_LONG_BINGET:      return get(m, 4);

    case OP_EMPTY_TUPLE:      return push_short_tuple(m, 0);
    case OP_TUPLE1:           return push_short_tuple(m, 1);
    case OP_TUPLE2:           return push_short_tuple(m, 2);
    case OP_TUPLE3:           return push_short_tuple(m, 3);
    case OP_TUPLE:            return push_marked_tuple(m);
    case OP_EMPTY_LIST:       return push_container(m, CKPT_LIST, 0, false);
    case OP_LIST:             return push_container(m, CKPT_LIST, TO_MARK, false);
    case OP_EMPTY_DICT:       return push_container(m, CKPT_MAP, 0, false);
    case OP_DICT:             return push_container(m, CKPT_MAP, TO_MARK, false);
    case OP_EMPTY_SET:        return push_container(m, CKPT_SET, 0, false);
    case OP_FROZENSET:        return push_container(m, CKPT_SET, TO_MARK, true);
    case OP_APPEND:           return fill_container(m, CKPT_LIST, 1);
    case OP_APPENDS:          return fill_container(m, CKPT_LIST, TO_MARK);
    case OP_SETITEM:          return fill_container(m, CKPT_MAP, 2);
    case OP_SETITEMS:         return fill_container(m, CKPT_MAP, TO_MARK);
    case OP_ADDITEMS:         return fill_container(m, CKPT_SET, TO_MARK);

    case OP_GLOBAL:           return push_global(m, false);
    case OP_STACK_GLOBAL:     return push_global(m, true);
    case OP_REDUCE:           return reduce(m);
    case OP_NEWOBJ:           return call(m, CKPT_CALL_NEW, 2);
    case OP_NEWOBJ_EX:        return call(m, CKPT_CALL_NEW, 3);
    case OP_INST:             return instantiate(m, false);
    case OP_OBJ:              return instantiate(m, true);
    case OP_BUILD:            return build(m);
    case OP_PERSID:           CKPT_TRY(push_line(m, opcode)); return resolve(m);
    case OP_BINPERSID:        return resolve(m);

    case OP_EXT1:
    case OP_EXT2:
    case OP_EXT4:             return unsupported(m, "extension codes");
    case OP_NEXT_BUFFER:
    case OP_READONLY_BUFFER:  return unsupported(m, "out-of-band buffers");
    default:                  return malformed(m, "an unknown opcode");
    }
    // clang-format on
}

static ckpt_status run(ckpt_value **out, machine *m)
{
    for (uint64_t opcode = 0; opcode != OP_STOP;) {
        uint64_t frame_end = m->frame_end;
        bool framed = frame_end > 0 && ckpt_cursor_position(m->cursor) < frame_end;
        CKPT_TRY(ckpt_cursor_integer(&opcode, m->cursor, 1));
        note_opcode(m, (uint8_t)opcode);
        CKPT_TRY(execute(m, (int)opcode));
        if (framed && ckpt_breaks_frame((int)opcode, ckpt_cursor_position(m->cursor), frame_end))
            return malformed(m, "a frame of the wrong length");
    }
    CKPT_TRY(peek(out, m));
    return keep_calls(m, (operands){m->stack.slots, m->stack.size - 1});
}

ckpt_status ckpt_unpickle(ckpt_value **out, ckpt_doc *doc, ckpt_cursor *cursor,
                          const ckpt_resolver *resolver)
{
    machine m = {.doc = doc,
                 .cursor = cursor,
                 .err = cursor->err,
                 .resolver = resolver,
                 /* A file can hold any number of further pickles, each with a memo to fill. */
                 .memo_slack = doc->value_count > 0 ? LATER_MEMO_SLACK : MEMO_SLACK,
                 .start = ckpt_cursor_position(cursor)};
    if (doc->info.pickle_protocol < 0)
        doc->info.pickle_protocol = 0;
    ckpt_status status = grow(&m, &m.stack, 0);
    if (status == CKPT_OK)
        status = run(out, &m);
    free(m.stack.slots);
    free(m.memo.slots);
    ckpt_arena_free(&m.temporary);
    return status;
}
