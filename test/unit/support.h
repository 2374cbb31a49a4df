/* What the library's unit tests share. */
#ifndef TEST_UNIT_SUPPORT_H
#define TEST_UNIT_SUPPORT_H

#include <check.h>
#include <ckpt.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))
#define ASSERT_OK(call) ck_assert_msg((call) == CKPT_OK, "%s", err.message)
#define ASSERT_FAILS(call, expected) ck_assert_msg((call) == (expected), "got: %s", err.message)
#define ASSERT_SHOWS(value, text) ck_assert_str_eq(shown(value), text)

extern ckpt_error err;
/* Empty at the start of each test. */
extern ckpt_doc *doc;

/* Its tests start in an empty folder, and the documents that they get from here are closed. */
TCase *test_case_new(const char *name);
ckpt_doc *new_doc(void);
ckpt_doc *opened(const char *path);
/* Saves the document and opens the file. */
ckpt_doc *reopened(ckpt_doc *original, ckpt_format format);

/* The value at a path of string keys and indexes, such as "optimizer/param_groups/0". */
ckpt_value *at(const ckpt_value *value, const char *path);
ckpt_value *in_root(const ckpt_doc *holder, const char *path);
/* ckpt_value_format's text, which lasts until the next call. */
const char *shown(const ckpt_value *value);
/* A map of `doc` with one entry. */
ckpt_value *map_of(const char *key, ckpt_value *item);
ckpt_value *float_vector(float *data, int64_t count);

int files_in_folder(void);
/* Changes the first place where the file holds these bytes. */
void damage(const char *path, const void *bytes, size_t size);

TCase *limit_tests(void);
TCase *ordering_tests(void);
TCase *saving_tests(void);
TCase *state_tests(void);
TCase *tensor_tests(void);
TCase *value_tests(void);
TCase *walking_tests(void);

#endif
