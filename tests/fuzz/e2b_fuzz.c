/* What E2B's clients send: uploads, envelopes, a user's name, a filter and paths. A sandbox's
 * tables of accounts are read too. */
#include "base/text.h"
#include "fuzz/support/target.h"
#include "worker/fronts/e2b/parse.h"
#include "worker/fronts/e2b/upload.h"

#include <string.h>

#define SEEN_BYTES_MAX (1024 * 1024)

typedef struct record {
    gb_buffer seen;
    bool in_file;
} record;

static bool begin(void *context, const char *filename, gb_error *err)
{
    (void)err;
    record *self = context;
    REQUIRE(!self->in_file && (!filename || gb_is_utf8(filename, strlen(filename))));
    gb_buffer_printf(&self->seen, "<%s>", filename ? filename : "");
    return self->in_file = true;
}

static bool take(void *context, const char *data, size_t size, gb_error *err)
{
    (void)err;
    record *self = context;
    REQUIRE(self->in_file);
    gb_buffer_append(&self->seen, data, size);
    return self->seen.length < SEEN_BYTES_MAX;
}

static bool end(void *context, gb_error *err)
{
    (void)err;
    record *self = context;
    REQUIRE(self->in_file);
    self->in_file = false;
    return true;
}

static bool upload(const char *type, const char *coding, const char *data, size_t size, size_t step,
                   record *into)
{
    GB_AUTO(gb_upload_reader) *reader = NULL;
    gb_error err;
    bool sound = gb_upload_reader_open(type, coding, (gb_upload_sink){into, begin, take, end},
                                       &reader, &err);
    for (size_t at = 0; sound && at < size; at += step)
        sound = gb_upload_reader_feed(reader, data + at, GB_MIN(step, size - at), &err);
    return sound && gb_upload_reader_finish(reader, &err);
}

/* How a body is cut into pieces changes nothing. */
static void check_upload(const char *type, const char *coding, const char *data, size_t size)
{
    record whole = {0}, cut = {0};
    if (upload(type, coding, data, size, size, &whole) && upload(type, coding, data, size, 3, &cut))
        REQUIRE(!whole.in_file && !cut.in_file && same_bytes(&whole.seen, &cut.seen));
    gb_buffer_release(&whole.seen);
    gb_buffer_release(&cut.seen);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    GB_AUTO_FREE char *text = gb_copy_bytes(data, size);
    check_upload("multipart/form-data; boundary=b", NULL, text, size);
    check_upload(NULL, "gzip", text, size);
    check_upload(text, NULL, text, size);

    GB_AUTO_BUFFER held = {0};
    gb_error err;
    gb_buffer_append(&held, data, size);
    for (gb_e2b_piece piece; gb_e2b_take_envelope(&held, 100, &piece, &err) && piece.data;)
        REQUIRE(piece.size <= 100 && piece.size < size);

    GB_AUTO_FREE char *user = NULL;
    if (gb_e2b_parse_user(text, &user, &err))
        REQUIRE(*user && gb_is_utf8(user, strlen(user)));
    json_auto_t *metadata = NULL, *names = json_object(), *homes = json_object();
    REQUIRE(gb_e2b_parse_metadata(text, &metadata, &err) == (json_object_size(metadata) > 0));
    gb_e2b_parse_accounts(text, size, names, homes);
    for (void *at = json_object_iter(homes); at; at = json_object_iter_next(homes, at))
        REQUIRE(*json_string_value(json_object_iter_value(at)) == '/');

    GB_AUTO_FREE char *path = gb_e2b_resolve_path("/home/user", text);
    GB_AUTO_FREE char *again = gb_e2b_resolve_path("/elsewhere", path);
    REQUIRE(strcmp(path, again) == 0 && !strstr(path, "/../") && !strstr(path, "//"));
    return 0;
}
