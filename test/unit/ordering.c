/* Listing the saves of a run, and their order. */
#include <stdio.h>

#include "support.h"

enum { MOST = 4 };

typedef struct {
    ckpt_save saves[MOST];
    char paths[MOST][32];
    size_t count;
} listing;

static void keep(void *context, const ckpt_save *save)
{
    listing *all = context;
    ck_assert_uint_lt(all->count, MOST);
    ck_assert_ptr_null(save->problem);
    snprintf(all->paths[all->count], sizeof *all->paths, "%s", save->path);
    all->saves[all->count] = *save;
    all->saves[all->count].path = all->paths[all->count];
    all->count++;
}

static void list_newest_first(listing *all, bool salvage)
{
    all->count = 0;
    ASSERT_OK(ckpt_saves_find(".", salvage, keep, all, &err));
    ckpt_saves_sort(all->saves, all->count);
}

static void write_save(const char *path, int64_t epoch, int64_t step)
{
    static float weights[] = {1, 2};
    ckpt_value *root = map_of("model", map_of("weight", float_vector(weights, COUNT_OF(weights))));
    ckpt_value_set(doc, root, "epoch", ckpt_int_new(doc, epoch));
    ckpt_value_set(doc, root, "step", ckpt_int_new(doc, step));
    ckpt_doc_set_root(doc, root);
    ASSERT_OK(ckpt_doc_save(doc, path, CKPT_FORMAT_TORCH_ZIP, CKPT_SAVE_NEW, &err));
}

START_TEST(steps_count_and_not_names_or_dates)
{
    listing all;
    write_save("a.pt", 0, 30);
    write_save("c.pt", 0, 10);
    write_save("b.pt", 0, 20);
    list_newest_first(&all, false);
    ck_assert_uint_eq(all.count, 3);
    for (int i = 0; i < 3; i++)
        ck_assert_int_eq(all.saves[i].step, 30 - 10 * i);
    ck_assert_str_eq(all.saves[0].path, "./a.pt");
}

START_TEST(the_epoch_leads_where_steps_start_again_in_each)
{
    listing all;
    write_save("a.pt", 2, 5);
    write_save("b.pt", 1, 90);
    list_newest_first(&all, false);
    ck_assert_int_eq(all.saves[0].epoch, 2);
}

START_TEST(a_damaged_save_comes_first_unless_salvaging_dates_it)
{
    listing all;
    write_save("new.pt", 0, 20);
    write_save("old.pt", 0, 10);
    damage("old.pt", "PK\1\2", 4);
    list_newest_first(&all, false);
    ck_assert_str_eq(all.saves[0].path, "./old.pt");
    ck_assert(!all.saves[0].opened && !all.saves[0].has_counters);
    list_newest_first(&all, true);
    ck_assert_str_eq(all.saves[1].path, "./old.pt");
    ck_assert_int_eq(all.saves[1].step, 10);
}

TCase *ordering_tests(void)
{
    TCase *tests = test_case_new("ordering");
    tcase_add_test(tests, steps_count_and_not_names_or_dates);
    tcase_add_test(tests, the_epoch_leads_where_steps_start_again_in_each);
    tcase_add_test(tests, a_damaged_save_comes_first_unless_salvaging_dates_it);
    return tests;
}
