#include "worker/common/media.h"

#include "base/memory.h"
#include "base/text.h"

#include <string.h>

#define STRAY_NULS_MAX 16 /* a log or a list of names may hold a few */
#define OFFICE "application/vnd.openxmlformats-officedocument."
#define OPEN_DOCUMENT "application/vnd.oasis.opendocument."

static const struct {
    const char *extension, *type;
} types[] = {
    {"css", "text/css"},
    {"csv", "text/csv"},
    {"doc", "application/msword"},
    {"docx", OFFICE "wordprocessingml.document"},
    {"gif", "image/gif"},
    {"gz", "application/gzip"},
    {"htm", "text/html"},
    {"html", "text/html"},
    {"ipynb", "application/x-ipynb+json"},
    {"jpeg", "image/jpeg"},
    {"jpg", "image/jpeg"},
    {"js", "text/javascript"},
    {"json", "application/json"},
    {"log", "text/plain"},
    {"md", "text/markdown"},
    {"mp3", "audio/mpeg"},
    {"mp4", "video/mp4"},
    {"odp", OPEN_DOCUMENT "presentation"},
    {"ods", OPEN_DOCUMENT "spreadsheet"},
    {"odt", OPEN_DOCUMENT "text"},
    {"parquet", "application/vnd.apache.parquet"},
    {"pdf", "application/pdf"},
    {"png", "image/png"},
    {"pptx", OFFICE "presentationml.presentation"},
    {"py", "text/x-python"},
    {"svg", "image/svg+xml"},
    {"tar", "application/x-tar"},
    {"tgz", "application/gzip"},
    {"tif", "image/tiff"},
    {"tiff", "image/tiff"},
    {"tsv", "text/tab-separated-values"},
    {"txt", "text/plain"},
    {"wav", "audio/wav"},
    {"webp", "image/webp"},
    {"xls", "application/vnd.ms-excel"},
    {"xlsx", OFFICE "spreadsheetml.sheet"},
    {"xml", "application/xml"},
    {"yaml", "application/yaml"},
    {"yml", "application/yaml"},
    {"zip", "application/zip"},
};

const char *gb_media_type_of_name(const char *name, const char *otherwise)
{
    const char *dot = name ? strrchr(name, '.') : NULL;
    for (size_t i = 0; dot && i < GB_COUNT(types); i++)
        if (strcasecmp(types[i].extension, dot + 1) == 0)
            return types[i].type;
    return otherwise;
}

static bool has_at(const char *data, size_t size, size_t offset, const char *signature)
{
    size_t length = strlen(signature);
    return size >= offset + length && memcmp(data + offset, signature, length) == 0;
}

const char *gb_picture_type(const char *start, size_t size)
{
    if (has_at(start, size, 0, "\x89PNG\r\n\x1a\n"))
        return "image/png";
    if (has_at(start, size, 0, "\xff\xd8\xff"))
        return "image/jpeg";
    if (has_at(start, size, 0, "GIF87a") || has_at(start, size, 0, "GIF89a"))
        return "image/gif";
    return has_at(start, size, 0, "RIFF") && has_at(start, size, 8, "WEBP") ? "image/webp" : NULL;
}

bool gb_is_binary(const char *start, size_t size)
{
    size_t nuls = 0;
    for (size_t i = 0; i < size; i++)
        nuls += start[i] == '\0';
    return gb_picture_type(start, size) || has_at(start, size, 0, "%PDF-") ||
           nuls > STRAY_NULS_MAX || (nuls && !gb_is_utf8(start, size));
}

bool gb_pictures_add(json_t *pictures, const gb_buffer *data)
{
    const char *type = gb_picture_type(data->data, data->length);
    if (!type || data->length > GB_PICTURE_BYTES_MAX)
        return false;
    GB_AUTO_BUFFER text = {0};
    gb_append_base64(&text, data->data, data->length);
    json_array_append_new(
        pictures, json_pack("{s:s, s:s%}", "mimeType", type, "data", text.data, text.length));
    return true;
}

bool gb_pictures_add_encoded(json_t *pictures, const json_t *encoded)
{
    GB_AUTO_BUFFER data = {0};
    return json_is_string(encoded) &&
           gb_decode_base64(json_string_value(encoded), json_string_length(encoded), &data) &&
           gb_pictures_add(pictures, &data);
}
