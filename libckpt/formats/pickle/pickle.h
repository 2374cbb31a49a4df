/* Python's pickle format, protocols 0 to 5. Reading records calls and never makes them. */
#ifndef CKPT_PICKLE_H
#define CKPT_PICKLE_H

#include "core/doc.h"
#include "io/cursor.h"
#include "io/output.h"

/* Named as in Python's pickletools. */
enum {
    OP_MARK = '(',
    OP_STOP = '.',
    OP_POP = '0',
    OP_POP_MARK = '1',
    OP_DUP = '2',
    OP_FLOAT = 'F',
    OP_INT = 'I',
    OP_BININT = 'J',
    OP_BININT1 = 'K',
    OP_LONG = 'L',
    OP_BININT2 = 'M',
    OP_NONE = 'N',
    OP_PERSID = 'P',
    OP_BINPERSID = 'Q',
    OP_REDUCE = 'R',
    OP_STRING = 'S',
    OP_BINSTRING = 'T',
    OP_SHORT_BINSTRING = 'U',
    OP_UNICODE = 'V',
    OP_BINUNICODE = 'X',
    OP_APPEND = 'a',
    OP_BUILD = 'b',
    OP_GLOBAL = 'c',
    OP_DICT = 'd',
    OP_EMPTY_DICT = '}',
    OP_APPENDS = 'e',
    OP_GET = 'g',
    OP_BINGET = 'h',
    OP_INST = 'i',
    OP_LONG_BINGET = 'j',
    OP_LIST = 'l',
    OP_EMPTY_LIST = ']',
    OP_OBJ = 'o',
    OP_PUT = 'p',
    OP_BINPUT = 'q',
    OP_LONG_BINPUT = 'r',
    OP_SETITEM = 's',
    OP_TUPLE = 't',
    OP_EMPTY_TUPLE = ')',
    OP_SETITEMS = 'u',
    OP_BINFLOAT = 'G',
    OP_BINBYTES = 'B',
    OP_SHORT_BINBYTES = 'C',
    OP_PROTO = 0x80,
    OP_NEWOBJ,
    OP_EXT1,
    OP_EXT2,
    OP_EXT4,
    OP_TUPLE1,
    OP_TUPLE2,
    OP_TUPLE3,
    OP_NEWTRUE,
    OP_NEWFALSE,
    OP_LONG1,
    OP_LONG4,
    OP_SHORT_BINUNICODE,
    OP_BINUNICODE8,
    OP_BINBYTES8,
    OP_EMPTY_SET,
    OP_ADDITEMS,
    OP_FROZENSET,
    OP_NEWOBJ_EX,
    OP_STACK_GLOBAL,
    OP_MEMOIZE,
    OP_FRAME,
    OP_BYTEARRAY8,
    OP_NEXT_BUFFER,
    OP_READONLY_BUFFER,
};

/* Gives the value that a persistent id stands for. It may keep the id's items, but not the id. A
 * new storage may turn into the first tensor on it. */
typedef struct {
    ckpt_status (*resolve)(ckpt_value **out, void *context, ckpt_value *id, ckpt_error *err);
    void *context;
} ckpt_resolver;

/* Reads one pickle and leaves the cursor after it. `resolver` may be NULL. */
ckpt_status ckpt_unpickle(ckpt_value **out, ckpt_doc *doc, ckpt_cursor *cursor,
                          const ckpt_resolver *resolver);

/* Whether an opcode that starts inside a frame, and ends at `end`, leaves Python's two unpicklers
 * and ours at different places: CPython's drops the rest of a frame that is too short. */
static inline bool ckpt_breaks_frame(int opcode, uint64_t end, uint64_t frame_end)
{
    return opcode == OP_FRAME || (opcode == OP_STOP ? end != frame_end : end > frame_end);
}

/* At least as many as Python would import if it read the extent as pickles, one after another. */
ckpt_status ckpt_pickle_count_imports(size_t *out, ckpt_reader *reader, ckpt_extent *extent,
                                      ckpt_error *err);

/* Records that the bytes after the cursor are no part of the checkpoint. */
void ckpt_note_trailer(ckpt_doc *doc, const ckpt_cursor *cursor);

/* The value of a protocol 0 line that follows `opcode`, or NULL if the line is malformed or memory
 * is short. May change `line`, which is in the document's arena. */
ckpt_value *ckpt_pickle_parse_line(ckpt_doc *doc, int opcode, char *line, size_t size);
/* An integer from little-endian two's complement, which a big one borrows. */
ckpt_value *ckpt_pickle_integer(ckpt_doc *doc, const char *bytes, size_t size);

typedef struct {
    ckpt_output *output;
    /* The key under which a storage's bytes will be saved; NULL when out of memory. */
    const char *(*key_for)(void *context, ckpt_storage *storage);
    void *context;
    bool for_torchscript;  /* keep to what its own unpickler understands */
    ckpt_value *discarded; /* a list of calls to make for their effect alone, or NULL */
} ckpt_pickle_target;

/* Writes protocol 2 and gives its CRC-32. Uses only opcodes that torch.load's `weights_only`
 * accepts, unless a value came from a file that needed others. */
ckpt_status ckpt_pickle(uint32_t *crc, ckpt_doc *doc, const ckpt_value *root,
                        const ckpt_pickle_target *target, ckpt_error *err);

/* Whether the first two bytes are how protocols 2 to 5 start. */
static inline bool ckpt_pickle_declares_protocol(const uint8_t *bytes)
{
    return bytes[0] == OP_PROTO && bytes[1] >= 2 && bytes[1] <= 5;
}

#endif
