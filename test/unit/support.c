/* The setting of each unit test, and short ways to reach values. */
#include "support.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

ckpt_error err;
ckpt_doc *doc;

static ckpt_doc *docs[16];
static int doc_count;
static char folder[4096];

static ckpt_doc *closed_later(ckpt_doc *made)
{
    ck_assert_ptr_nonnull(made);
    ck_assert_int_lt(doc_count, COUNT_OF(docs));
    return docs[doc_count++] = made;
}

static int each_file(int (*action)(const char *name))
{
    DIR *listing = opendir(".");
    int count = 0;
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        count++;
        if (action)
            action(entry->d_name);
    }
    if (listing)
        closedir(listing);
    return count;
}

static void set_up(void)
{
    const char *parent = getenv("TMPDIR");
    snprintf(folder, sizeof folder, "%s/ckpt-test-XXXXXX", parent ? parent : "/tmp");
    ck_assert(mkdtemp(folder) && chdir(folder) == 0);
    doc = new_doc();
}

static void tear_down(void)
{
    while (doc_count > 0)
        ckpt_doc_close(docs[--doc_count]);
    each_file(remove);
    ck_assert(chdir("..") == 0 && rmdir(strrchr(folder, '/') + 1) == 0);
}

TCase *test_case_new(const char *name)
{
    TCase *tests = tcase_create(name);
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_set_timeout(tests, 0);
    return tests;
}

ckpt_doc *new_doc(void)
{
    return closed_later(ckpt_doc_new());
}

ckpt_doc *opened(const char *path)
{
    ckpt_doc *file = NULL;
    ASSERT_OK(ckpt_doc_open(&file, path, &err));
    return closed_later(file);
}

ckpt_doc *reopened(ckpt_doc *original, ckpt_format format)
{
    ASSERT_OK(ckpt_doc_save(original, "saved", format, CKPT_SAVE_REPLACE, &err));
    return opened("saved");
}

ckpt_value *at(const ckpt_value *value, const char *path)
{
    char key[100];
    size_t size = strcspn(path, "/");
    snprintf(key, sizeof key, "%.*s", (int)size, path);
    ckpt_value *child = strspn(key, "0123456789") == size
                            ? ckpt_value_item(value, strtoul(key, NULL, 10))
                            : ckpt_value_get(value, key);
    return path[size] ? at(child, path + size + 1) : child;
}

ckpt_value *in_root(const ckpt_doc *holder, const char *path)
{
    return at(ckpt_doc_root(holder), path);
}

const char *shown(const ckpt_value *value)
{
    static char text[1000];
    ckpt_value_format(text, sizeof text, value);
    return text;
}

ckpt_value *map_of(const char *key, ckpt_value *item)
{
    ckpt_value *map = ckpt_map_new(doc);
    ck_assert(ckpt_value_set(doc, map, key, item));
    return map;
}

ckpt_value *float_vector(float *data, int64_t count)
{
    return ckpt_tensor_new(doc, &(ckpt_array){NULL, CKPT_FLOAT32, 1, &count, data});
}

int files_in_folder(void)
{
    return each_file(NULL);
}

void damage(const char *path, const void *bytes, size_t size)
{
    static char content[1 << 16];
    FILE *file = fopen(path, "r+b");
    ck_assert_ptr_nonnull(file);
    const char *place = memmem(content, fread(content, 1, sizeof content, file), bytes, size);
    ck_assert_ptr_nonnull(place);
    ck_assert(fseek(file, place - content, SEEK_SET) == 0 && fputc(*place ^ 1, file) != EOF);
    fclose(file);
}
