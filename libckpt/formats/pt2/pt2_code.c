/* Finds code in an exported model's JSON. PyTorch passes size expressions to sympify, which is
 * eval; it runs `guards_code`; and it pastes names into Python source. Each is held to what an
 * honest export has there. */
#include <ctype.h>
#include <string.h>

#include "formats/pt2/pt2.h"
#include "util/text.h"

#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

enum { LONGEST_WORD = 64 };

static bool is_harmless_word(const char *word, char before, char after)
{
    static const char *const functions[] = {"size",    "stride",    "storage_offset",
                                            "dim",     "max",       "min",
                                            "abs",     "int",       "float",
                                            "round",   "len",       "floor",
                                            "ceiling", "ceil",      "trunc",
                                            "sqrt",    "_sym_sqrt", "sym_int",
                                            "sym_max", "sym_float", "sym_min",
                                            "and",     "or",        "not",
                                            "if",      "else",      "in",
                                            NULL};
    static const char *const names[] = {"math", "torch", "true", "false", "oo", "int_oo",
                                        "zoo",  "nan",   "inf",  "is",    "e",  NULL};
    if (strstr(word, "__"))
        return false;
    if (isdigit((unsigned char)*word) || ckpt_name_among(word, functions))
        return true;
    if (before == '.') /* a field of an input, but never a method */
        return after != '(';
    /* SymPy's classes; a keyword argument; a symbol. */
    return isupper((unsigned char)*word) || ckpt_name_among(word, names) || after == '=' ||
           (after != '(' && ckpt_name_matches(word, "@(s|u|zf|zuf)+([0-9])"));
}

/* Arithmetic on sizes: it calls only by name, and its strings cannot spell a call. */
static bool is_arithmetic(const char *text)
{
    for (char before = '\0'; *text;) {
        size_t size = strspn(text, WORD_CHARACTERS);
        char word[LONGEST_WORD + 1] = "";
        if (size > LONGEST_WORD)
            return false;
        if (size > 0) {
            memcpy(word, text, size);
            if (!is_harmless_word(word, before, text[size + strspn(text + size, " ")]))
                return false;
        } else if (*text == '\'') {
            size = strcspn(text + 1, "'\"\\()\n") + 2;
            if (text[size - 1] != '\'')
                return false;
        } else if (*text == '=' && before && !strchr("=<>!", before) && text[1] != '=') {
            if (!strchr("TF0123456789", text[1])) /* a keyword could pass a function */
                return false;
        } else if (!strchr(" ()[],.=<>!+-*/%&|", *text) ||
                   (*text == '(' && before && strchr(")]'", before))) {
            return false;
        }
        text += size ? size : 1;
        if (text[-1] != ' ')
            before = text[-1];
    }
    return true;
}

/* It cannot end the string or the statement that it is pasted into, or call anything. */
static bool is_name(const char *text)
{
    return !strpbrk(text, "\"'\\()=;\n\r");
}

static bool is_operator(const char *text)
{
    if (ckpt_name_matches(text, "torch.ops.aten.@(save|from_file).*") ||
        strstr(text, ".__globals__"))
        return false;
    return is_name(text) &&
           ckpt_name_matches(text, "@(torch.ops.+([!.]).+([!.])?(.+([!.]))|torch.?(_)sym_+([a-z_])|"
                                   "math.+([a-z0-9])|_operator.!(*call*|*getter*|*.*)|#*)");
}

static bool is_plain(const char *key, const char *text)
{
    if (ckpt_name_among(key, CKPT_NAMES("expr_str", "guards_code")))
        return is_arithmetic(text);
    if (ckpt_name_among(key, CKPT_NAMES("target", "as_operator")))
        return is_operator(text);
    if (ckpt_name_among(key, CKPT_NAMES("name", "as_name", "forward_arg_names")) ||
        ckpt_name_ends(key, "_name"))
        return is_name(text);
    return true;
}

/* cJSON has limited the depth. An item of a list goes by the list's key. */
static void search(ckpt_doc *doc, ckpt_value *json, const char *key)
{
    if (ckpt_value_string(json) && !is_plain(key, json->text.data))
        ckpt_doc_record(doc, &doc->embedded_code, json);
    for (size_t i = 0; i < ckpt_value_count(json); i++) {
        const char *own = ckpt_value_string(ckpt_value_key(json, i));
        search(doc, ckpt_value_item(json, i), own ? own : key);
    }
}

void ckpt_pt2_find_code(ckpt_doc *doc, const ckpt_value *json)
{
    search(doc, (ckpt_value *)json, "");
}
