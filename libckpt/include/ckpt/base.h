/* Errors and text, which every other header uses. */
#ifndef CKPT_PUBLIC_BASE_H
#define CKPT_PUBLIC_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define CKPT_BEGIN_API                                                                             \
    extern "C" {                                                                                   \
    _Pragma("GCC visibility push(default)")
#define CKPT_END_API                                                                               \
    _Pragma("GCC visibility pop")                                                                  \
    }
#else
#define CKPT_BEGIN_API _Pragma("GCC visibility push(default)")
#define CKPT_END_API _Pragma("GCC visibility pop")
#endif

CKPT_BEGIN_API

typedef struct ckpt_doc ckpt_doc;
typedef struct ckpt_value ckpt_value;

typedef enum {
    CKPT_OK,
    CKPT_IO,          /* the operating system refused */
    CKPT_FOREIGN,     /* not a checkpoint */
    CKPT_TRUNCATED,   /* the file ends early */
    CKPT_DAMAGED,     /* a checksum or the structure is wrong */
    CKPT_UNSUPPORTED, /* valid, but not something that this call can do */
    CKPT_LIMIT,       /* past a limit of size or nesting */
    CKPT_MISMATCH,    /* the checkpoint does not fit the caller's state */
    CKPT_EXISTS,      /* the output exists and may not be replaced */
    CKPT_INVALID,     /* a bad argument */
    CKPT_NO_MEMORY,
    CKPT_POINTER,    /* a Git LFS or git-annex pointer stands in for the file */
    CKPT_INCOMPLETE, /* a folder lacks a part, or its parts do not fit together */
} ckpt_status;

typedef struct {
    ckpt_status status;
    char message[1024]; /* safe to print: control characters and invalid UTF-8 are escaped */
} ckpt_error;

/* The library's release, such as "0.1.0". */
const char *ckpt_version(void);

/* Fills `err` from a printf format and returns `status`. For callbacks and programs built on the
 * library, so that all errors have one form. */
ckpt_status ckpt_fail(ckpt_error *err, ckpt_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Copies text for display, escaping control characters and invalid UTF-8. Text that does not fit
 * ends in "...". Returns the length written. */
size_t ckpt_text_escape(char *out, size_t capacity, const char *text, size_t size);

CKPT_END_API
#endif
