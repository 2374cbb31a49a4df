/* The order and the paths of a walk, with sharing and cycles. */
#include <stdio.h>
#include <string.h>

#include "support.h"

typedef struct {
    const char *turn_at; /* the path at which the visitor answers `turn` */
    ckpt_walk_step turn;
    char paths[4000]; /* each followed by a space */
} trail;

static ckpt_walk_step record(void *context, ckpt_value *value, const ckpt_path *path)
{
    (void)value;
    trail *t = context;
    char text[200];
    if (!path)
        return CKPT_WALK_INTO;
    ckpt_path_format(text, sizeof text, path);
    size_t used = strlen(t->paths);
    snprintf(t->paths + used, sizeof t->paths - used, "%s%s ", text, path->plain ? "" : "*");
    return t->turn_at && strcmp(text, t->turn_at) == 0 ? t->turn : CKPT_WALK_INTO;
}

static const char *walked(ckpt_doc *subject, const char *turn_at, ckpt_walk_step turn)
{
    static trail t;
    t = (trail){.turn_at = turn_at, .turn = turn};
    ASSERT_OK(ckpt_doc_walk(subject, record, &t, &err));
    return t.paths;
}

/* {'a': shared, 'b': shared}, where shared is [1, {'x': 2}]. */
static void build_shared_list(void)
{
    ckpt_value *shared = ckpt_list_new(doc), *root = map_of("a", shared);
    ckpt_value_append(doc, shared, ckpt_int_new(doc, 1));
    ckpt_value_append(doc, shared, map_of("x", ckpt_int_new(doc, 2)));
    ckpt_value_set(doc, root, "b", shared);
    ckpt_doc_set_root(doc, root);
}

START_TEST(parents_come_first_and_a_shared_value_has_each_path)
{
    build_shared_list();
    ck_assert_str_eq(walked(doc, NULL, 0), "a a/0 a/1 a/1/x b b/0 b/1 b/1/x ");
}

START_TEST(a_visitor_can_pass_a_value_or_stop)
{
    build_shared_list();
    ck_assert_str_eq(walked(doc, "a", CKPT_WALK_PAST), "a b b/0 b/1 b/1/x ");
    ck_assert_str_eq(walked(doc, "a/1", CKPT_WALK_STOP), "a a/0 a/1 ");
}

START_TEST(a_cycle_is_not_followed_and_survives_saving)
{
    ckpt_value *inner = ckpt_list_new(doc), *root = map_of("inner", inner);
    ckpt_value_append(doc, inner, root);
    ckpt_value_append(doc, inner, ckpt_int_new(doc, 1));
    ckpt_doc_set_root(doc, root);
    ck_assert_str_eq(walked(doc, NULL, 0), "inner inner/1 ");
    ck_assert_uint_gt(strlen(shown(root)), 0);

    const ckpt_doc *file = reopened(doc, CKPT_FORMAT_TORCH_ZIP);
    ck_assert_ptr_eq(in_root(file, "inner/0"), ckpt_doc_root(file));
}

START_TEST(pythons_cycles_keep_their_identity)
{
    ckpt_doc *file = opened(FIXTURES "/cycles-1.8.pt");
    for (int pass = 0; pass < 2; pass++, file = reopened(file, CKPT_FORMAT_TORCH_ZIP)) {
        ck_assert_ptr_eq(in_root(file, "root"), ckpt_doc_root(file));
        ck_assert_ptr_eq(in_root(file, "first"), in_root(file, "second"));
        ck_assert_ptr_eq(in_root(file, "through_tuple/0/0"), in_root(file, "through_tuple"));
        ck_assert_ptr_eq(in_root(file, "holder/me"), in_root(file, "holder"));
        ck_assert_str_eq(walked(file, NULL, 0), "first first/0 second second/0 through_tuple "
                                                "through_tuple/0 holder holder/weight* ");
    }
}

START_TEST(an_empty_document_has_nothing_to_visit)
{
    ck_assert_str_eq(walked(doc, NULL, 0), "");
}

TCase *walking_tests(void)
{
    TCase *tests = test_case_new("walking");
    tcase_add_test(tests, parents_come_first_and_a_shared_value_has_each_path);
    tcase_add_test(tests, a_visitor_can_pass_a_value_or_stop);
    tcase_add_test(tests, a_cycle_is_not_followed_and_survives_saving);
    tcase_add_test(tests, pythons_cycles_keep_their_identity);
    tcase_add_test(tests, an_empty_document_has_nothing_to_visit);
    return tests;
}
