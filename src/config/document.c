#include "config/document.h"

#include "base/error.h"
#include "base/text.h"

#include <string.h>
#include <yaml.h>

#define DEPTH_MAX 16
#define MAPPING_KEYS_MAX 1000
#define NO_BREAK_SPACE "\u00a0"
#define ZERO_WIDTH_SPACE "\u200b"
#define BYTE_ORDER_MARK "\ufeff"
#define INVISIBLE "there is an invisible character here (U+200B or U+FEFF): type the line anew"

typedef struct reader {
    const gb_config *config;
    const char *text;
    size_t size;
    bool from_file;
    yaml_parser_t parser;
    yaml_event_t event;
} reader;

static size_t shown_line(const reader *in, size_t index)
{
    return in->from_file ? index + 1 : 0;
}

static bool refuse(const reader *in, const char *message, gb_error *err)
{
    return gb_config_fail(in->config, shown_line(in, in->event.start_mark.line), err, "%s",
                          message);
}

static bool has_tab(const reader *in, size_t index)
{
    for (size_t i = 0, line = 0; i < in->size && line <= index; i++) {
        if (line == index && in->text[i] == '\t')
            return true;
        line += in->text[i] == '\n';
    }
    return false;
}

static bool explain_encoding(const reader *in, gb_error *err)
{
    if (memchr(in->text, '\0', in->size))
        return gb_config_fail(in->config, 0, err,
                              "this is UTF-16, UTF-32 or not text at all: save it as UTF-8");
    size_t index = 0;
    for (size_t i = 0; i < GB_MIN(in->parser.problem_offset, in->size); i++)
        index += in->text[i] == '\n';
    return gb_config_fail(in->config, shown_line(in, index), err, "%s: save it as plain UTF-8",
                          in->parser.problem);
}

static bool advance(reader *in, gb_error *err)
{
    const yaml_parser_t *parser = &in->parser;
    yaml_event_delete(&in->event);
    if (yaml_parser_parse(&in->parser, &in->event))
        return true;
    if (parser->error == YAML_READER_ERROR)
        return explain_encoding(in, err);
    size_t line = shown_line(in, parser->problem_mark.line);
    if (has_tab(in, parser->problem_mark.line))
        return gb_config_fail(in->config, line, err,
                              "YAML does not allow a tab here: indent with spaces");
    if (memmem(in->text, in->size, "```", 3))
        return gb_config_fail(in->config, line, err,
                              "not valid YAML: remove the Markdown ``` lines");
    if (memmem(in->text, in->size, "\n" BYTE_ORDER_MARK, 4))
        return gb_config_fail(in->config, line, err, "%s", INVISIBLE);
    if (parser->context && in->from_file)
        return gb_config_fail(in->config, line, err, "not valid YAML: %s %s from line %zu",
                              parser->problem, parser->context, parser->context_mark.line + 1);
    return gb_config_fail(in->config, line, err,
                          "not valid YAML: %s; check the indentation, and the space after each "
                          "colon",
                          parser->problem);
}

static bool is_null(const char *text)
{
    return !*text || strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0;
}

/* What a word processor or a web page leaves behind would pass for part of the value. */
static bool read_scalar(const reader *in, gb_node *node, gb_error *err)
{
    const char *text = (const char *)in->event.data.scalar.value;
    bool plain = in->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
    if (strlen(text) != in->event.data.scalar.length)
        return refuse(in, "a value cannot hold a NUL character", err);
    if (plain && strstr(text, NO_BREAK_SPACE))
        return refuse(in, "there is a no-break space here: use an ordinary space", err);
    if (strstr(text, ZERO_WIDTH_SPACE) || strstr(text, BYTE_ORDER_MARK))
        return refuse(in, INVISIBLE, err);
    if (plain && (gb_starts_with(text, "\u201c") || gb_starts_with(text, "\u2018")))
        return refuse(in, "there are curly quotes here: use straight ones", err);
    if (!plain || !is_null(text)) {
        node->kind = GB_NODE_SCALAR;
        node->text = gb_copy_string(text);
    }
    return true;
}

static gb_node *add_child(gb_node *parent)
{
    if ((parent->count & (parent->count - 1)) == 0)
        parent->children =
            gb_resize(parent->children, GB_MAX(2 * parent->count, 1), sizeof *parent->children);
    parent->children[parent->count] = (gb_node){0};
    return &parent->children[parent->count++];
}

/* Gives the mapping's last child its key, and moves on to the value. */
static bool read_key(reader *in, gb_node *mapping, gb_error *err)
{
    GB_AUTO_NODE key = {0};
    if (mapping->count > MAPPING_KEYS_MAX)
        return refuse(in, "a mapping takes at most 1000 keys", err);
    if (in->event.type == YAML_SCALAR_EVENT && !read_scalar(in, &key, err))
        return false;
    if (!key.text)
        return refuse(in, "expected the name of a key here", err);
    gb_node *child = &mapping->children[mapping->count - 1];
    child->key = GB_TAKE(key.text);
    for (const gb_node *other = mapping->children; other < child; other++)
        if (strcmp(other->key, child->key) == 0)
            return gb_config_fail(in->config, child->line, err,
                                  "%.80s appears twice, first on line %zu: merge the two",
                                  child->key, other->line);
    return advance(in, err);
}

static bool has_tag(const yaml_event_t *event)
{
    return (event->type == YAML_SCALAR_EVENT && event->data.scalar.tag) ||
           (event->type == YAML_SEQUENCE_START_EVENT && event->data.sequence_start.tag) ||
           (event->type == YAML_MAPPING_START_EVENT && event->data.mapping_start.tag);
}

/* NOLINTNEXTLINE(misc-no-recursion): bounded by DEPTH_MAX */
static bool read_node(reader *in, gb_node *node, size_t depth, gb_error *err)
{
    if (in->event.type == YAML_ALIAS_EVENT)
        return refuse(in, "aliases (*name) are not supported: write the value out", err);
    if (has_tag(&in->event))
        return refuse(in, "tags (!name) are not supported: write the value alone", err);
    if (in->event.type == YAML_SCALAR_EVENT)
        return read_scalar(in, node, err);
    if (depth == DEPTH_MAX)
        return refuse(in, "this is nested more than 16 levels deep", err);

    node->kind = in->event.type == YAML_MAPPING_START_EVENT ? GB_NODE_MAPPING : GB_NODE_SEQUENCE;
    while (advance(in, err)) {
        if (in->event.type == YAML_MAPPING_END_EVENT || in->event.type == YAML_SEQUENCE_END_EVENT)
            return true;
        gb_node *child = add_child(node);
        child->line = shown_line(in, in->event.start_mark.line);
        if ((node->kind == GB_NODE_MAPPING && !read_key(in, node, err)) ||
            !read_node(in, child, depth + 1, err))
            return false;
    }
    return false;
}

/* Empty documents do not count, so a stray "---" does no harm. */
static bool read_stream(reader *in, gb_node *root, gb_error *err)
{
    while (advance(in, err)) {
        if (in->event.type == YAML_STREAM_END_EVENT)
            return true;
        if (in->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        if (!advance(in, err))
            return false;
        if (in->event.type == YAML_SCALAR_EVENT && in->event.data.scalar.length == 0 &&
            in->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE)
            continue;
        if (root->kind != GB_NODE_NULL)
            return refuse(in, "a second YAML document starts here: remove the \"---\"", err);
        root->line = shown_line(in, in->event.start_mark.line);
        if (!read_node(in, root, 0, err))
            return false;
    }
    return false;
}

bool gb_node_parse(const gb_config *config, const char *text, size_t size, bool from_file,
                   gb_node *root, gb_error *err)
{
    reader in = {.config = config, .text = size ? text : "", .size = size, .from_file = from_file};
    if (!yaml_parser_initialize(&in.parser))
        return GB_FAIL(err, GB_INTERNAL, "cannot start the YAML parser");
    yaml_parser_set_input_string(&in.parser, (const unsigned char *)in.text, size);
    bool read = read_stream(&in, root, err);
    yaml_event_delete(&in.event);
    yaml_parser_delete(&in.parser);
    return read;
}

/* NOLINTNEXTLINE(misc-no-recursion): bounded by DEPTH_MAX */
void gb_node_release(gb_node *node)
{
    for (size_t i = 0; i < node->count; i++)
        gb_node_release(&node->children[i]);
    free(node->children);
    free(node->key);
    free(node->text);
    *node = (gb_node){0};
}
