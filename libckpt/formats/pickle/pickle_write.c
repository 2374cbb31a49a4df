/* Writing protocol 2, in the order that Python's own pickler would. */
#include <stdio.h>
#include <stdlib.h>

#include "core/dtype.h"
#include "formats/pickle/pickle.h"

/* Values that we spell ourselves, remembered like any other. */
typedef enum {
    STOCK_ENCODE,
    STOCK_BYTEARRAY,
    STOCK_SET,
    STOCK_FROZENSET,
    STOCK_GETATTR,
    STOCK_NEW_WITH_KEYWORDS,
    STOCK_ORDERED_DICT,
    STOCK_TENSOR_V2,
    STOCK_TENSOR_V3,
    STOCK_UNTYPED_STORAGE,
    STOCK_STORAGE_WORD,
    STOCK_STORAGE_CLASS, /* plus the dtype */
    STOCK_COUNT = STOCK_STORAGE_CLASS + CKPT_DTYPE_COUNT
} stock;

static const char *const stock_globals[] = {
    [STOCK_ENCODE] = "_codecs\nencode\n",
    [STOCK_BYTEARRAY] = "__builtin__\nbytearray\n",
    [STOCK_SET] = "__builtin__\nset\n",
    [STOCK_FROZENSET] = "__builtin__\nfrozenset\n",
    [STOCK_GETATTR] = "__builtin__\ngetattr\n",
    [STOCK_NEW_WITH_KEYWORDS] = "copyreg\n__newobj_ex__\n",
    [STOCK_ORDERED_DICT] = "collections\nOrderedDict\n",
    [STOCK_TENSOR_V2] = "torch._utils\n_rebuild_tensor_v2\n",
    [STOCK_TENSOR_V3] = "torch._utils\n_rebuild_tensor_v3\n",
    [STOCK_UNTYPED_STORAGE] = "torch.storage\nUntypedStorage\n",
};

typedef struct {
    const ckpt_pickle_target *target;
    uint32_t *memo; /* by value id: its memo index plus one, or 0 */
    uint32_t stock_memo[STOCK_COUNT], memo_count;
    int depth;
    ckpt_status refusal; /* the first; after it, values are skipped */
    const char *reason;
    uint32_t crc;
    size_t buffered;
    uint8_t buffer[16 << 10];
} pickler;

static void put_value(pickler *p, const ckpt_value *value);

static void refuse(pickler *p, ckpt_status status, const char *reason)
{
    if (p->refusal == CKPT_OK) {
        p->refusal = status;
        p->reason = reason;
    }
}

static void flush(pickler *p)
{
    p->crc = ckpt_crc32(p->crc, p->buffer, p->buffered);
    ckpt_output_write(p->target->output, p->buffer, p->buffered);
    p->buffered = 0;
}

/* An opcode, or any byte, and a little-endian operand of `size` bytes. */
static inline void put_with(pickler *p, uint8_t opcode, uint64_t operand, size_t size)
{
    if (sizeof p->buffer - p->buffered < 1 + sizeof operand)
        flush(p);
    p->buffer[p->buffered] = opcode;
    ckpt_store_le(p->buffer + p->buffered + 1, operand, sizeof operand);
    p->buffered += 1 + size;
}

static inline void put(pickler *p, uint8_t opcode)
{
    put_with(p, opcode, 0, 0);
}

static void put_raw(pickler *p, const char *data, size_t size)
{
    for (size_t done = 0, length; done < size; done += length) {
        if (p->buffered == sizeof p->buffer)
            flush(p);
        length = ckpt_min(size - done, sizeof p->buffer - p->buffered);
        memcpy(p->buffer + p->buffered, data + done, length);
        p->buffered += length;
    }
}

/* Picks between an opcode with a one-byte operand and its four-byte twin. */
static inline void put_sized(pickler *p, uint8_t narrow, uint8_t wide, uint64_t operand)
{
    put_with(p, operand <= UINT8_MAX ? narrow : wide, operand, operand <= UINT8_MAX ? 1 : 4);
}

static bool recall(pickler *p, uint32_t memo)
{
    if (memo)
        put_sized(p, OP_BINGET, OP_LONG_BINGET, memo - 1);
    return memo != 0;
}

static void remember(pickler *p, uint32_t *memo)
{
    put_sized(p, OP_BINPUT, OP_LONG_BINPUT, p->memo_count);
    *memo = ++p->memo_count;
}

static void put_integer(pickler *p, int64_t value)
{
    if (value >= 0 && value <= UINT8_MAX) {
        put_with(p, OP_BININT1, (uint64_t)value, 1);
    } else if (value >= INT32_MIN && value <= INT32_MAX) {
        put_with(p, OP_BININT, (uint64_t)value, 4);
    } else { /* always 8 bytes, the only length that TorchScript reads */
        put(p, OP_LONG1);
        put_with(p, 8, (uint64_t)value, 8);
    }
}

static void put_float(pickler *p, double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    put_with(p, OP_BINFLOAT, __builtin_bswap64(bits), sizeof bits);
}

static void put_string_length(pickler *p, uint64_t size)
{
    if (size > UINT32_MAX)
        refuse(p, CKPT_UNSUPPORTED,
               "it holds a string or NumPy array over 4 GiB, which pickle protocol 2 cannot; save "
               "that as a tensor");
    put_with(p, OP_BINUNICODE, size, 4);
}

static void put_string(pickler *p, const char *text, size_t size)
{
    put_string_length(p, size);
    put_raw(p, text, size);
}

static void put_text(pickler *p, const char *text)
{
    put_string(p, text, strlen(text));
}

static void put_torch_global(pickler *p, const char *name)
{
    char line[64];
    put_raw(p, line, (size_t)snprintf(line, sizeof line, "%ctorch\n%s\n", OP_GLOBAL, name));
}

static void put_stock(pickler *p, stock which)
{
    if (recall(p, p->stock_memo[which]))
        return;
    if (which >= STOCK_STORAGE_CLASS) {
        put_torch_global(p, ckpt_dtype_spell(which - STOCK_STORAGE_CLASS, CKPT_SPELLING_STORAGE));
    } else if (which == STOCK_STORAGE_WORD) {
        put_text(p, "storage");
    } else {
        put(p, OP_GLOBAL);
        put_raw(p, stock_globals[which], strlen(stock_globals[which]));
    }
    remember(p, &p->stock_memo[which]);
}

/* Empty bytes too, which Python would spell in a way that `weights_only` refuses. */
static void put_bytes(pickler *p, const ckpt_value *value)
{
    const uint8_t *bytes = (const uint8_t *)value->text.data;
    uint64_t size = value->text.size;
    for (size_t i = 0; i < value->text.size; i++)
        size += bytes[i] >> 7;
    if (value->variant)
        put_stock(p, STOCK_BYTEARRAY);
    put_stock(p, STOCK_ENCODE);
    put_string_length(p, size);
    for (size_t i = 0; i < value->text.size; i++)
        put_with(p, bytes[i] < 0x80 ? bytes[i] : 0xC0 | bytes[i] >> 6, bytes[i] & 0xBF,
                 bytes[i] >> 7);
    put_text(p, "latin1");
    put(p, OP_TUPLE2);
    put(p, OP_REDUCE);
    if (value->variant) {
        put(p, OP_TUPLE1);
        put(p, OP_REDUCE);
    }
}

/* Protocol 2 cannot name a class inside a class, so each further step is a call of getattr. */
static void put_global(pickler *p, const ckpt_global *global)
{
    const char *name = global->name + global->module_size + 1;
    for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.'))
        put_stock(p, STOCK_GETATTR);
    size_t size = strcspn(name, ".");
    put(p, OP_GLOBAL);
    put_raw(p, global->name, global->module_size);
    put(p, '\n');
    put_raw(p, name, size);
    put(p, '\n');
    while (name[size]) {
        name += size + 1;
        size = strcspn(name, ".");
        put_string(p, name, size);
        put(p, OP_TUPLE2);
        put(p, OP_REDUCE);
    }
}

static void put_slots(pickler *p, const ckpt_value *container)
{
    for (size_t i = 0; i < container->items.used; i++)
        put_value(p, container->items.slots[i]);
}

/* Gives a list or map, which is on the stack, its items. */
static void put_items(pickler *p, const ckpt_value *container)
{
    if (container->items.used == 0)
        return;
    put(p, OP_MARK);
    put_slots(p, container);
    put(p, container->kind == CKPT_MAP ? OP_SETITEMS : OP_APPENDS);
}

static void put_tuple(pickler *p, const ckpt_value *tuple)
{
    size_t count = tuple->items.used;
    if (count > 3)
        put(p, OP_MARK);
    put_slots(p, tuple);
    put(p, count > 3 ? OP_TUPLE : (uint8_t)(OP_TUPLE1 + count - 1));
}

static void put_set(pickler *p, const ckpt_value *set)
{
    put_stock(p, set->variant ? STOCK_FROZENSET : STOCK_SET);
    put(p, OP_EMPTY_LIST);
    put_items(p, set);
    put(p, OP_TUPLE1);
    put(p, OP_REDUCE);
}

static void put_storage(pickler *p, ckpt_storage *storage, ckpt_dtype dtype, bool untyped)
{
    const char *key = p->target->key_for(p->target->context, storage);
    if (!key) {
        refuse(p, CKPT_NO_MEMORY, "out of memory; free some and try again");
        return;
    }
    put(p, OP_MARK);
    put_stock(p, STOCK_STORAGE_WORD);
    put_stock(p, untyped ? STOCK_UNTYPED_STORAGE : STOCK_STORAGE_CLASS + dtype);
    put_text(p, key);
    put_text(p, storage->device);
    put_integer(p, (int64_t)(storage->size / (untyped ? 1 : ckpt_dtype_size(dtype))));
    put(p, OP_TUPLE);
    put(p, OP_BINPERSID);
}

static void put_sizes(pickler *p, const int64_t *sizes, int rank)
{
    put(p, OP_MARK);
    for (int i = 0; i < rank; i++)
        put_integer(p, sizes[i]);
    put(p, OP_TUPLE);
}

/* A tensor without a recipe, or with the shared one. */
static void put_plain_tensor(pickler *p, const ckpt_tensor *tensor)
{
    bool untyped = !ckpt_dtype_spell(tensor->dtype, CKPT_SPELLING_STORAGE);
    if (tensor->dtype == CKPT_FLOAT6_E2M3_BYTES || tensor->dtype == CKPT_FLOAT6_E3M2_BYTES)
        refuse(p, CKPT_UNSUPPORTED,
               "it holds 6-bit floats, which PyTorch has no type for; keep it as safetensors");
    put_stock(p, untyped ? STOCK_TENSOR_V3 : STOCK_TENSOR_V2);
    put(p, OP_MARK);
    put_storage(p, tensor->storage, tensor->dtype, untyped);
    put_integer(p, tensor->offset);
    put_sizes(p, tensor->shape, tensor->rank);
    put_sizes(p, tensor->strides, tensor->rank);
    put(p, OP_NEWFALSE);              /* requires_grad */
    put_stock(p, STOCK_ORDERED_DICT); /* hooks */
    put(p, OP_EMPTY_TUPLE);
    put(p, OP_REDUCE);
    if (untyped)
        put_torch_global(p, ckpt_dtype_name(tensor->dtype));
    put(p, OP_TUPLE);
    put(p, OP_REDUCE);
}

static void put_call(pickler *p, const ckpt_value *value)
{
    const ckpt_recipe *recipe = value->recipe;
    bool classic = value->call_style == CKPT_CALL_CLASSIC;
    if (recipe->keywords)
        put_stock(p, STOCK_NEW_WITH_KEYWORDS);
    if (classic)
        put(p, OP_MARK);
    put_value(p, recipe->callable);
    if (classic || value->call_style == CKPT_CALL_BARE)
        put_slots(p, recipe->args);
    else
        put_value(p, recipe->args);
    if (recipe->keywords) {
        put_value(p, recipe->keywords);
        put(p, OP_TUPLE3);
    }
    put(p, classic                                                   ? OP_OBJ
           : value->call_style == CKPT_CALL_NEW && !recipe->keywords ? OP_NEWOBJ
                                                                     : OP_REDUCE);
}

/* Puts the value on the stack, without what is added to it afterwards: items and state. */
static void put_creation(pickler *p, const ckpt_value *value)
{
    if (value->recipe && value->call_style != CKPT_CALL_ON_VIEW) {
        put_call(p, value);
        return;
    }
    switch (value->kind) {
    case CKPT_STRING:
        if (value->variant) /* the loader's `encoding` decides what a Python 2 string becomes */
            put_sized(p, OP_SHORT_BINSTRING, OP_BINSTRING, value->text.size);
        else
            put_string_length(p, value->text.size);
        put_raw(p, value->text.data, value->text.size);
        break;
    case CKPT_BIGINT:
        put_sized(p, OP_LONG1, OP_LONG4, value->text.size);
        put_raw(p, value->text.data, value->text.size);
        break;
    case CKPT_BYTES:
        put_bytes(p, value);
        break;
    case CKPT_TUPLE:
        put_tuple(p, value);
        break;
    case CKPT_SET:
        put_set(p, value);
        break;
    case CKPT_GLOBAL:
        put_global(p, value->global);
        break;
    case CKPT_TENSOR:
        if (value->tensor->form == CKPT_TENSOR_STORAGE)
            put_storage(p, value->tensor->storage, value->tensor->dtype, value->tensor->untyped);
        else
            put_plain_tensor(p, value->tensor);
        break;
    default:
        put(p, value->kind == CKPT_MAP ? OP_EMPTY_DICT : OP_EMPTY_LIST);
    }
}

static void put_shareable(pickler *p, const ckpt_value *value)
{
    uint32_t *memo = &p->memo[value->id];
    put_creation(p, value);
    if (*memo) { /* it was reached again through its own parts, and made there */
        put(p, OP_POP);
        recall(p, *memo);
        return;
    }
    const ckpt_value *state = value->recipe ? value->recipe->state : NULL;
    /* TorchScript's unpickler has no object until it has the state. */
    bool late = state && p->target->for_torchscript;
    if (!late)
        remember(p, memo);
    if (value->kind == CKPT_LIST || value->kind == CKPT_MAP)
        put_items(p, value);
    if (state) {
        put_value(p, state);
        put(p, OP_BUILD);
    }
    if (late)
        remember(p, memo);
}

static void put_value(pickler *p, const ckpt_value *value)
{
    if (value->kind == CKPT_NONE) {
        put(p, OP_NONE);
    } else if (value->kind == CKPT_BOOL) {
        put(p, value->integer ? OP_NEWTRUE : OP_NEWFALSE);
    } else if (value->kind == CKPT_INT) {
        put_integer(p, value->integer);
    } else if (value->kind == CKPT_FLOAT) {
        put_float(p, value->real);
    } else if (value->kind == CKPT_TUPLE && value->items.used == 0) {
        put(p, OP_EMPTY_TUPLE);
    } else if (p->refusal == CKPT_OK && !recall(p, p->memo[value->id])) {
        /* Twice the walk's limit, since a recipe puts levels between a value and its parts. */
        if (++p->depth > 2 * CKPT_MAX_DEPTH)
            refuse(p, CKPT_LIMIT, "its values nest more than 2000 deep; do not load it");
        put_shareable(p, value);
        p->depth--;
    }
}

ckpt_status ckpt_pickle(uint32_t *crc, ckpt_doc *doc, const ckpt_value *root,
                        const ckpt_pickle_target *target, ckpt_error *err)
{
    pickler p = {.target = target, .memo = calloc(doc->value_count, sizeof *p.memo)};
    if (!p.memo)
        return CKPT_FAIL_MEMORY(err, doc->info.path);
    put_with(&p, OP_PROTO, 2, 1);
    put_value(&p, root);
    for (size_t i = 0; i < ckpt_value_count(target->discarded); i++) {
        put_value(&p, ckpt_value_item(target->discarded, i));
        put(&p, OP_POP);
    }
    put(&p, OP_STOP);
    flush(&p);
    free(p.memo);
    *crc = p.crc;
    return p.refusal == CKPT_OK ? CKPT_OK
                                : CKPT_FAIL(err, p.refusal, doc->info.path, "%s", p.reason);
}
