#include "base/text.h"

#include <openssl/evp.h>
#include <stdint.h>
#include <string.h>

static bool is_continuation(char byte)
{
    return ((unsigned char)byte & 0xc0) == 0x80;
}

/* The length of the well-formed UTF-8 character at `data`, or 0. */
static size_t character_length(const char *data, size_t size)
{
    const unsigned char *bytes = (const unsigned char *)data;
    if (size == 0 || bytes[0] < 0x80)
        return size > 0;
    size_t length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
    if (bytes[0] < 0xc2 || bytes[0] > 0xf4 || length > size)
        return 0;
    /* The second byte rules out overlong forms, surrogates and anything past U+10FFFF. */
    unsigned lowest = bytes[0] == 0xe0 ? 0xa0 : bytes[0] == 0xf0 ? 0x90 : 0x80;
    unsigned highest = bytes[0] == 0xed ? 0x9f : bytes[0] == 0xf4 ? 0x8f : 0xbf;
    if (bytes[1] < lowest || bytes[1] > highest)
        return 0;
    for (size_t i = 2; i < length; i++)
        if (!is_continuation(data[i]))
            return 0;
    return length;
}

static size_t valid_prefix(const char *data, size_t size)
{
    size_t done = 0;
    for (size_t step; (step = character_length(data + done, size - done)) > 0;)
        done += step;
    return done;
}

bool gb_is_utf8(const char *data, size_t size)
{
    return size == 0 || valid_prefix(data, size) == size;
}

void gb_append_utf8(gb_buffer *text, const char *data, size_t size)
{
    gb_buffer_reserve(text, size);
    for (size_t done = 0; done < size;) {
        size_t valid = valid_prefix(data + done, size - done);
        gb_buffer_append(text, data + done, valid);
        done += valid;
        if (done < size) {
            gb_buffer_append_text(text, "\xef\xbf\xbd");
            done++;
        }
    }
}

size_t gb_utf8_floor(const char *data, size_t size, size_t offset)
{
    if (offset >= size)
        return size;
    size_t start = offset;
    while (start > 0 && offset - start < 3 && is_continuation(data[start]))
        start--;
    return is_continuation(data[start]) ? offset : start;
}

/* The byte that an escape at `text` stands for, or 0 if there is none. */
static char escaped_byte(const char *text)
{
    if (!gb_starts_with(text, "\\x") || strspn(text + 2, "0123456789abcdef") < 2)
        return 0;
    unsigned long byte = strtoul((char[]){text[2], text[3], 0}, NULL, 16);
    return (char)(byte >= 0x80 || byte == '\\' ? byte : 0);
}

/* 0 for a byte that starts no character. */
static uint32_t code_point(const char *text)
{
    size_t length = character_length(text, strnlen(text, 4));
    uint32_t point = (unsigned char)*text & (length > 1 ? 0x7fU >> length : 0x7fU);
    for (size_t i = 1; i < length; i++)
        point = point << 6 | ((unsigned char)text[i] & 0x3fU);
    return length ? point : 0;
}

/* What drives a terminal, reorders or breaks a line, or hides text. The two joiners are not here,
 * since several scripts and many emoji need them. */
static bool is_control(const char *text)
{
    static const uint32_t ranges[][2] = {
        {0, 0x1f},        {0x7f, 0x9f},     {0x61c, 0x61c},     {0x180e, 0x180e},
        {0x200b, 0x200b}, {0x200e, 0x200f}, {0x2028, 0x202e},   {0x2060, 0x206f},
        {0xfeff, 0xfeff}, {0xfff9, 0xfffb}, {0xe0000, 0xe007f},
    };
    uint32_t point = code_point(text);
    for (size_t i = 0; i < GB_COUNT(ranges) && point >= ranges[i][0]; i++)
        if (point <= ranges[i][1])
            return true;
    return false;
}

static bool reads_as_escape(const char *text)
{
    return escaped_byte(text) != 0;
}

static char *escape(const char *bytes, bool (*must_escape)(const char *))
{
    gb_buffer text = {0};
    for (const char *end = bytes + strlen(bytes); bytes < end;) {
        size_t length = must_escape(bytes) ? 0 : character_length(bytes, (size_t)(end - bytes));
        if (length)
            gb_buffer_append(&text, bytes, length);
        else
            gb_buffer_printf(&text, "\\x%02x", (unsigned char)*bytes);
        bytes += length ? length : 1;
    }
    return gb_buffer_take(&text);
}

char *gb_escape_name(const char *name)
{
    return escape(name, reads_as_escape);
}

char *gb_printable(const char *text)
{
    return escape(text, is_control);
}

char *gb_printable_json(const char *json)
{
    gb_buffer text = {0};
    for (size_t length; (length = character_length(json, strnlen(json, 4))); json += length) {
        uint32_t point = code_point(json);
        if (!is_control(json))
            gb_buffer_append(&text, json, length);
        else if (point <= 0xffff)
            gb_buffer_printf(&text, "\\u%04x", point);
        else
            gb_buffer_printf(&text, "\\u%04x\\u%04x", 0xd7c0 + (point >> 10),
                             0xdc00 + (point & 0x3ff));
    }
    return gb_buffer_take(&text);
}

char *gb_unescape_name(const char *text)
{
    gb_buffer name = {0};
    while (*text) {
        char byte = escaped_byte(text);
        gb_buffer_append(&name, byte ? &byte : text, 1);
        text += byte ? 4 : 1;
    }
    return gb_buffer_take(&name);
}

void gb_append_base64(gb_buffer *text, const void *data, size_t size)
{
    const size_t step = 3 << 20; /* whole groups, and well within OpenSSL's int */
    gb_buffer_reserve(text, (size + 2) / 3 * 4);
    for (size_t done = 0; done < size; done += step) {
        int length =
            EVP_EncodeBlock((unsigned char *)text->data + text->length,
                            (const unsigned char *)data + done, (int)GB_MIN(step, size - done));
        gb_buffer_commit(text, (size_t)length);
    }
}

static int sextet(char digit)
{
    if (digit >= 'A' && digit <= 'Z')
        return digit - 'A';
    if (digit >= 'a' && digit <= 'z')
        return digit - 'a' + 26;
    if (digit >= '0' && digit <= '9')
        return digit - '0' + 52;
    return digit == '+' ? 62 : digit == '/' ? 63 : -1;
}

/* OpenSSL's decoders stop quietly at a '-' or count padding as data, and neither will do. */
bool gb_decode_base64(const char *text, size_t length, gb_buffer *data)
{
    char *bytes = gb_buffer_reserve(data, length / 4 * 3 + 3);
    size_t size = 0;
    size_t digits = 0;
    size_t padding = 0;
    unsigned bits = 0;
    for (size_t i = 0; i < length; i++) {
        int value = sextet(text[i]);
        if (value >= 0 && !padding) {
            bits = bits << 6 | (unsigned)value;
            if (digits++ % 4)
                bytes[size++] = (char)(bits >> (6 - 2 * ((digits - 1) % 4)));
        } else if (text[i] == '=') {
            padding++;
        } else if (text[i] != '\n' && text[i] != '\r') {
            gb_buffer_commit(data, 0);
            return false;
        }
    }
    bool valid = digits % 4 != 1 && (!padding || (padding < 3 && (digits + padding) % 4 == 0));
    gb_buffer_commit(data, valid ? size : 0);
    return valid;
}

bool gb_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool gb_ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text);
    size_t tail = strlen(suffix);
    return length >= tail && strcmp(text + length - tail, suffix) == 0;
}
