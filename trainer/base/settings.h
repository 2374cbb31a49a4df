/* Tables of named settings. Ops, optimizers, schedules and hooks declare theirs this way, and so
 * need not know where the values come from. */
#ifndef TRAINER_BASE_SETTINGS_H
#define TRAINER_BASE_SETTINGS_H

#include <ckpt.h>
#include <math.h>

enum { MAX_SETTINGS = 24, MAX_SETTING_ITEMS = 8, NO_SETTING = -1 };

#define SETTING_REQUIRED NAN
#define SETTING_ABSENT INFINITY /* the fallback of a layer's setting that may be left out */
#define LARGEST_COUNT 9007199254740991.0 /* doubles hold every integer up to here */

typedef enum {
    SETTING_INT,
    SETTING_FLOAT,
    SETTING_PAIR, /* of floats */
    SETTING_BOOL,
    SETTING_FIXED,  /* one of PyTorch's flags, of which only the default is implemented */
    SETTING_HINT,   /* one of PyTorch's flags that choose how to compute, not what */
    SETTING_LIST,   /* of whole numbers, or one alone: `value` says how many are in `items` */
    SETTING_CHOICE, /* one of `choices`: `value` is its position */
} setting_kind;

typedef struct {
    double value, second; /* for a list given as a word, `second` is its position plus one */
    int64_t items[MAX_SETTING_ITEMS];
} setting_value;

/* A table ends with a zeroed entry. */
typedef struct {
    const char *key;
    setting_kind kind;
    setting_value fallback;
    double min, max;
    const char *const *choices; /* ends with NULL; for a list, the words that may replace it */
} setting;

/* Values in the order of their table. */
typedef struct {
    setting_value at[MAX_SETTINGS];
} settings;

/* The position of a key in a table, which may be NULL; else NO_SETTING. */
int setting_find(const setting *table, const char *key);

/* A setting as PyTorch would store it, or NULL for a hint or when out of memory. */
ckpt_value *setting_to_value(ckpt_doc *doc, const setting *entry, setting_value value);
ckpt_value *settings_to_map(ckpt_doc *doc, const setting *table, const settings *values);

#endif
