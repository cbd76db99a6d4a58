#include "base/fd.h"
#include "base/text.h"
#include "manual/manual.h"
#include "support/check.h"

#include <string.h>
#include <sys/mman.h>

static gb_config *load(const char *text)
{
    GB_AUTO_CLOSE int file = memfd_create("configuration", MFD_CLOEXEC);
    GB_AUTO_FREE char *path = gb_format("/proc/self/fd/%d", file);
    assert_true(gb_write_all(file, text, strlen(text)));
    gb_config *config = NULL;
    ASSERT_OK(gb_config_load(path, NULL, &config, &err));
    return config;
}

static char *uncommented(char *text)
{
    GB_AUTO_BUFFER result = {0};
    for (const char *line; (line = strsep(&text, "\n"));)
        gb_buffer_printf(&result, "%s\n", line + (*line == '#' && line[1] != ' '));
    return gb_buffer_take(&result);
}

static void assert_same_value(const gb_key *key, const gb_config *left, const gb_config *right)
{
    const void *one = (const char *)left + key->offset, *other = (const char *)right + key->offset;
    if (key->kind == GB_KEY_TEXT || key->kind == GB_KEY_PATH) {
        assert_string_equal(*(char *const *)one, *(char *const *)other);
    } else if (key->kind == GB_KEY_STRINGS) {
        const gb_strings *these = one, *those = other;
        assert_int_equal(these->count, those->count);
        for (size_t i = 0; i < these->count; i++)
            assert_string_equal(these->items[i], those->items[i]);
    } else {
        assert_int_not_equal(key->kind, GB_KEY_CUSTOM);
        assert_memory_equal(one, other,
                            key->kind == GB_KEY_BOOL     ? sizeof(bool)
                            : key->kind == GB_KEY_CHOICE ? sizeof(int)
                                                         : sizeof(uint64_t));
    }
}

static void the_commented_configuration_shows_each_key_with_its_default(void **state)
{
    (void)state;
    GB_AUTO(gb_config) *defaults = load("");
    size_t count;
    const gb_key *keys = gb_config_keys(defaults, &count);
    GB_AUTO_BUFFER file = {0};
    gb_manual_configuration(&file, keys, count);
    GB_AUTO(gb_config) *as_shipped = load(file.data);
    GB_AUTO_FREE char *text = uncommented(file.data);
    GB_AUTO(gb_config) *all_set = load(text);

    for (const gb_key *key = keys; key < keys + count; key++) {
        GB_AUTO_FREE char *line = gb_format("\n%s:", key->name);
        assert_non_null(strstr(text, line));
        if (!key->help || !gb_ends_with(key->help, "."))
            fail_msg("%s needs a sentence in .help", key->name);
        assert_false(gb_config_is_set(as_shipped, key->name));
        assert_int_equal(gb_config_is_set(all_set, key->name), key->initial != NULL);
        if (key->initial)
            assert_same_value(key, all_set, defaults);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_commented_configuration_shows_each_key_with_its_default),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
