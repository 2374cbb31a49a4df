/* Following a pickle's opcodes without building anything. It goes wherever Python's unpickler could
 * and further, so it bounds what bytes that our reader gives up on might still import. */
#include "formats/pickle/pickle.h"

typedef enum { INVALID, FIXED, COUNTED, LINE } operand_kind;
enum { LONGEST_MODULE = 255 };

// clang-format off
static const struct {
    uint8_t kind, size; /* of the operand or its count; in lines for LINE */
} operands[256] = {
    [OP_MARK] = {FIXED},        [OP_STOP] = {FIXED},        [OP_POP] = {FIXED},
    [OP_POP_MARK] = {FIXED},    [OP_DUP] = {FIXED},         [OP_NONE] = {FIXED},
    [OP_BINPERSID] = {FIXED},   [OP_REDUCE] = {FIXED},      [OP_APPEND] = {FIXED},
    [OP_BUILD] = {FIXED},       [OP_DICT] = {FIXED},        [OP_EMPTY_DICT] = {FIXED},
    [OP_APPENDS] = {FIXED},     [OP_LIST] = {FIXED},        [OP_EMPTY_LIST] = {FIXED},
    [OP_OBJ] = {FIXED},         [OP_SETITEM] = {FIXED},     [OP_TUPLE] = {FIXED},
    [OP_EMPTY_TUPLE] = {FIXED}, [OP_SETITEMS] = {FIXED},    [OP_NEWOBJ] = {FIXED},
    [OP_TUPLE1] = {FIXED},      [OP_TUPLE2] = {FIXED},      [OP_TUPLE3] = {FIXED},
    [OP_NEWTRUE] = {FIXED},     [OP_NEWFALSE] = {FIXED},    [OP_EMPTY_SET] = {FIXED},
    [OP_ADDITEMS] = {FIXED},    [OP_FROZENSET] = {FIXED},   [OP_NEWOBJ_EX] = {FIXED},
    [OP_MEMOIZE] = {FIXED},     [OP_NEXT_BUFFER] = {FIXED}, [OP_READONLY_BUFFER] = {FIXED},
    [OP_STACK_GLOBAL] = {FIXED},
    [OP_PROTO] = {FIXED, 1},    [OP_BININT1] = {FIXED, 1},  [OP_BININT2] = {FIXED, 2},
    [OP_BININT] = {FIXED, 4},   [OP_BINFLOAT] = {FIXED, 8}, [OP_FRAME] = {FIXED, 8},
    [OP_BINGET] = {FIXED, 1},   [OP_BINPUT] = {FIXED, 1},   [OP_LONG_BINGET] = {FIXED, 4},
    [OP_EXT1] = {FIXED, 1},     [OP_EXT2] = {FIXED, 2},     [OP_LONG_BINPUT] = {FIXED, 4},
    [OP_EXT4] = {FIXED, 4},
    [OP_SHORT_BINSTRING] = {COUNTED, 1},  [OP_BINSTRING] = {COUNTED, 4},
    [OP_SHORT_BINUNICODE] = {COUNTED, 1}, [OP_BINUNICODE] = {COUNTED, 4},
    [OP_SHORT_BINBYTES] = {COUNTED, 1},   [OP_BINBYTES] = {COUNTED, 4},
    [OP_BINUNICODE8] = {COUNTED, 8},      [OP_BINBYTES8] = {COUNTED, 8},
    [OP_LONG1] = {COUNTED, 1},            [OP_LONG4] = {COUNTED, 4},
    [OP_BYTEARRAY8] = {COUNTED, 8},
    [OP_INT] = {LINE, 1},    [OP_LONG] = {LINE, 1},    [OP_FLOAT] = {LINE, 1},
    [OP_STRING] = {LINE, 1}, [OP_UNICODE] = {LINE, 1}, [OP_PERSID] = {LINE, 1},
    [OP_GET] = {LINE, 1},    [OP_PUT] = {LINE, 1},     [OP_GLOBAL] = {LINE, 2},
    [OP_INST] = {LINE, 2},
};
// clang-format on

typedef struct {
    ckpt_cursor *cursor;
    size_t imports;
    uint64_t frame_end;
    bool has_name; /* some operand so far could name a module */
} skimmer;

/* Other data takes the form of an import often enough, but hardly with a name in it. Lines have
 * escapes, which make a name up to ten times as long. */
static bool could_be_name(const uint8_t *text, size_t size)
{
    bool could = size > 0 && size <= (size_t)10 * LONGEST_MODULE;
    for (size_t i = 0; i < size && could; i++)
        could = text[i] > ' ' && text[i] <= '~' && text[i] != ':' && text[i] != ',';
    return could;
}

static ckpt_status skip_line(bool *is_name, ckpt_cursor *cursor)
{
    const uint8_t *newline = NULL;
    for (bool first = true; !newline; first = false) {
        size_t wanted = ckpt_min(ckpt_cursor_left(cursor), CKPT_CURSOR_BUFFER / 4);
        if (wanted == 0 || (size_t)(cursor->end - cursor->at) < wanted)
            CKPT_TRY(ckpt_cursor_fill(cursor, wanted + !wanted));
        newline = memchr(cursor->at, '\n', (size_t)(cursor->end - cursor->at));
        *is_name = first && newline && could_be_name(cursor->at, (size_t)(newline - cursor->at));
        cursor->at = newline ? newline + 1 : cursor->end;
    }
    return CKPT_OK;
}

static ckpt_status skip_operand(bool *is_name, uint64_t *number, ckpt_cursor *cursor, int opcode)
{
    uint8_t text[LONGEST_MODULE];
    bool ignored;
    if (operands[opcode].kind == LINE) {
        CKPT_TRY(skip_line(is_name, cursor));
        return operands[opcode].size > 1 ? skip_line(&ignored, cursor) : CKPT_OK;
    }
    CKPT_TRY(ckpt_cursor_integer(number, cursor, operands[opcode].size));
    if (operands[opcode].kind == FIXED)
        return CKPT_OK;
    if (*number > sizeof text)
        return ckpt_cursor_skip(cursor, *number);
    CKPT_TRY(ckpt_cursor_read(text, cursor, *number));
    *is_name = could_be_name(text, *number);
    return CKPT_OK;
}

static ckpt_status skim(skimmer *s)
{
    for (uint64_t opcode, number = 0;;) {
        bool is_name = false, framed = ckpt_cursor_position(s->cursor) < s->frame_end;
        CKPT_TRY(ckpt_cursor_integer(&opcode, s->cursor, 1));
        if (operands[opcode].kind == INVALID)
            return CKPT_OK;
        ckpt_status status = skip_operand(&is_name, &number, s->cursor, (int)opcode);
        uint64_t position = ckpt_cursor_position(s->cursor);
        if (framed &&
            (status != CKPT_OK || ckpt_breaks_frame((int)opcode, position, s->frame_end))) {
            s->imports = SIZE_MAX;
            return status;
        }
        CKPT_TRY(status);
        if (opcode == OP_FRAME && number > ckpt_cursor_left(s->cursor))
            return CKPT_OK;
        s->frame_end = opcode == OP_FRAME ? position + number : s->frame_end;
        s->has_name |= is_name;
        s->imports += opcode == OP_GLOBAL || opcode == OP_INST
                          ? is_name
                          : opcode == OP_STACK_GLOBAL && s->has_name;
    }
}

ckpt_status ckpt_pickle_count_imports(size_t *out, ckpt_reader *reader, ckpt_extent *extent,
                                      ckpt_error *err)
{
    ckpt_cursor cursor;
    ckpt_cursor_start(&cursor, reader, extent, "a pickle", err);
    skimmer s = {.cursor = &cursor};
    ckpt_status status = skim(&s);
    *out = s.imports;
    return status == CKPT_TRUNCATED || status == CKPT_DAMAGED ? CKPT_OK : status;
}
