/* The wording that all errors share. */
#ifndef CKPT_ERROR_H
#define CKPT_ERROR_H

#include "ckpt.h"

/* Returns from the calling function if the call fails. */
#define CKPT_TRY(call)                                                                             \
    do {                                                                                           \
        ckpt_status tried = (call);                                                                \
        if (tried != CKPT_OK)                                                                      \
            return tried;                                                                          \
    } while (0)

#define CKPT_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* "PATH: cause". What is cut, damaged or incomplete gets the verdict before the cause and the
 * advice after it. */
void ckpt_error_set(ckpt_error *err, ckpt_status status, const char *path, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
/* "PATH: cannot ACTION: reason; advice" for an errno value. */
void ckpt_error_set_errno(ckpt_error *err, const char *path, const char *action, int code);

/* The message without the path that it starts with. */
const char *ckpt_error_cause(const ckpt_error *err, const char *path);

/* Macros, so that static analysis sees which status comes back. */
#define CKPT_FAIL(err, status, path, ...) (ckpt_error_set(err, status, path, __VA_ARGS__), status)
#define CKPT_FAIL_ERRNO(err, path, action, code)                                                   \
    (ckpt_error_set_errno(err, path, action, code), CKPT_IO)
#define CKPT_FAIL_MEMORY(err, path)                                                                \
    CKPT_FAIL(err, CKPT_NO_MEMORY, path, "out of memory; free some and try again")

#endif
