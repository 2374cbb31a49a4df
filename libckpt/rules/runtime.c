/* The table of PyTorch's releases. A trait starts at the first release that was seen to have it. */
#include "rules/runtime.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ckpt/private/typo.h"
#include "util/error.h"

enum { OLDEST = CKPT_TORCH(1, 8), LAST_MINOR = 13, NEVER = CKPT_TORCH(99, 0) };

static const struct {
    int from, until;
} traits[CKPT_TRAIT_COUNT] = {
    [CKPT_WEIGHTS_ONLY_DEFAULT] = {CKPT_TORCH(2, 6), NEVER},
    [CKPT_TENSOR_STEPS] = {CKPT_TORCH(1, 12), NEVER},
    [CKPT_ASSERTS_HOST_STEPS] = {CKPT_TORCH(1, 12), CKPT_TORCH(1, 12) + 1},
    [CKPT_JUDGES_STEPS_BY_FIRST] = {CKPT_TORCH(1, 12), CKPT_TORCH(2, 3)},
    [CKPT_ADAGRAD_JUDGES_BY_FIRST] = {CKPT_TORCH(1, 12), CKPT_TORCH(2, 8)},
    [CKPT_MOVES_NUMBER_STEPS] = {CKPT_TORCH(2, 3), NEVER},
    [CKPT_MOVES_TENSOR_STEPS] = {CKPT_TORCH(2, 1), NEVER},
    [CKPT_FUSED] = {CKPT_TORCH(1, 13), NEVER},
    [CKPT_FUSED_ON_CPU] = {CKPT_TORCH(2, 4), NEVER},
    [CKPT_DECOUPLED_DECAY] = {CKPT_TORCH(2, 7), NEVER},
    [CKPT_BYTE_ORDER] = {CKPT_TORCH(2, 1), NEVER},
    [CKPT_REFUSES_SPARE_BYTES] = {CKPT_TORCH(2, 10), NEVER},
    [CKPT_ARCHIVE_VERSION_7] = {CKPT_TORCH(1, 11), NEVER},
    [CKPT_ARCHIVE_VERSION_10] = {CKPT_TORCH(1, 12), NEVER},
    [CKPT_NEW_DTYPES] = {CKPT_TORCH(2, 3), NEVER},
    [CKPT_E8M0] = {CKPT_TORCH(2, 7), NEVER},
    [CKPT_FLOAT4] = {CKPT_TORCH(2, 8), NEVER},
    [CKPT_UNTYPED_STORAGE] = {CKPT_TORCH(1, 13), NEVER},
    [CKPT_TENSOR_FLAGS] = {CKPT_TORCH(2, 0), NEVER},
    [CKPT_TENSOR_STATE] = {CKPT_TORCH(1, 11), NEVER},
    [CKPT_WRAPPER_TENSORS] = {CKPT_TORCH(1, 12), NEVER},
    [CKPT_NESTED_TENSORS] = {CKPT_TORCH(2, 3), NEVER},
    [CKPT_DEVICE_COPIES] = {CKPT_TORCH(2, 6), NEVER},
    [CKPT_COALESCED_FIELD] = {CKPT_TORCH(2, 1), NEVER},
    [CKPT_CSR_OWN_CALL] = {CKPT_TORCH(1, 11), CKPT_TORCH(2, 0)},
    [CKPT_COMPRESSED_LAYOUTS] = {CKPT_TORCH(2, 0), NEVER},
    /* Earlier releases need NumPy 1, of which only 1.26 knows NumPy 2's module names. */
    [CKPT_ALWAYS_READS_NUMPY_2] = {CKPT_TORCH(2, 3), NEVER},
    [CKPT_RUNS_ON_PYTHON_313] = {CKPT_TORCH(2, 5), NEVER},
    [CKPT_STATIC_ANNEAL] = {CKPT_TORCH(2, 1), NEVER},
    [CKPT_CUSTOM_SCALE_KEY] = {CKPT_TORCH(2, 3), NEVER},
    [CKPT_SHORT_CUDA_RNG] = {CKPT_TORCH(2, 1), NEVER},
};

bool ckpt_runtime_has(const ckpt_runtime *runtime, ckpt_trait trait)
{
    return runtime->torch >= traits[trait].from && runtime->torch < traits[trait].until;
}

bool ckpt_runtime_lacks(const ckpt_runtime *runtime, ckpt_trait trait)
{
    return runtime->torch && !ckpt_runtime_has(runtime, trait);
}

/* "1.12" or "1.12.1", perhaps with a build such as "+cu117". Returns 0 for anything else. */
static int parse_release(const char *text, const char *end)
{
    long parts[3] = {0, -1, 0};
    for (int i = 0; i < 3 && text < end && *text != '+'; i++) {
        char *next;
        text += i > 0 && *text == '.';
        parts[i] = strtol(text, &next, 10);
        if (*text < '0' || *text > '9' || parts[i] > 99)
            return 0;
        text = next;
    }
    int release = (int)(CKPT_TORCH(parts[0], parts[1]) + parts[2]);
    return (text == end || *text == '+') && parts[0] <= 2 && parts[1] >= 0 &&
                   parts[1] <= LAST_MINOR && release >= OLDEST
               ? release
               : 0;
}

static bool is_word(const char *text, size_t size, const char *word)
{
    return size == strlen(word) && memcmp(text, word, size) == 0;
}

static ckpt_status fail_unknown(const char *word, size_t size, ckpt_error *err)
{
    static const char *const names[] = {"lightning", "mmengine", "cpu", "cuda"};
    static const char *const synonyms[][2] = {
        {"gpu", "cuda"}, {"mps", "cpu"}, {"mmcv", "mmengine"}, {"pl", "lightning"}};
    char given[64];
    snprintf(given, sizeof given, "%.*s", (int)size, word);
    if (strcasestr(given, "transformers") || strcasestr(given, "hugging") ||
        strcasecmp(given, "hf") == 0)
        return ckpt_fail(err, CKPT_INVALID,
                         "'%s' need not be named, since its folders are recognised; give just the "
                         "release or the machine, as in torch-2.13,cpu",
                         given);
    ckpt_typo typo = {given};
    for (size_t i = 0; i < CKPT_COUNT_OF(names); i++)
        ckpt_typo_offer(&typo, names[i]);
    for (size_t i = 0; i < CKPT_COUNT_OF(synonyms); i++)
        if (strcasecmp(given, synonyms[i][0]) == 0)
            snprintf(typo.nearest, sizeof typo.nearest, "%s", synonyms[i][1]);
    const char *digits = given + strcspn(given, "0123456789");
    if (!*typo.nearest && parse_release(digits, digits + strlen(digits)))
        snprintf(typo.nearest, sizeof typo.nearest, "torch-%s", digits);
    return ckpt_fail(err, CKPT_INVALID,
                     "'%s' is not a runtime that ckpt knows; %suse torch-1.8 to torch-2.%d, "
                     "lightning, mmengine, cpu or cuda, joined by commas",
                     given, ckpt_typo_question(&typo), LAST_MINOR);
}

ckpt_status ckpt_runtime_parse(ckpt_runtime *out, const char *text, ckpt_error *err)
{
    *out = (ckpt_runtime){.given = text != NULL};
    bool has_machine = false;
    for (const char *word = text; word; word = strchr(word, ',') ? strchr(word, ',') + 1 : NULL) {
        word += strspn(word, " ");
        size_t size = strcspn(word, ",");
        int release = strncmp(word, "torch-", strlen("torch-")) == 0
                          ? parse_release(word + strlen("torch-"), word + size)
                          : 0;
        ckpt_framework framework = is_word(word, size, "lightning")  ? CKPT_LIGHTNING
                                   : is_word(word, size, "mmengine") ? CKPT_MMENGINE
                                                                     : CKPT_ANY_FRAMEWORK;
        bool machine = is_word(word, size, "cpu") || is_word(word, size, "cuda");
        if (!release && !framework && !machine)
            return fail_unknown(word, size, err);
        if ((release && out->torch) || (framework && out->framework) || (machine && has_machine))
            return ckpt_fail(err, CKPT_INVALID,
                             "the runtime '%s' names two releases, frameworks or machines; give "
                             "one of each at most",
                             text);
        out->torch += release;
        out->framework = framework ? framework : out->framework;
        out->cpu_only |= is_word(word, size, "cpu");
        has_machine |= machine;
    }
    return CKPT_OK;
}
