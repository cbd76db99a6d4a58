/* The keys of the part of the pool that follows demand, and of its ready interpreters. */
#include "config/key.h"

#include "images/catalog.h"
#include "wire/channel.h"

#include <ctype.h>
#include <string.h>

#define MODULES "sandbox.pool_modules"
#define EXAMPLE "{data: [pandas, matplotlib.pyplot]}"

static bool is_module_name(const char *name)
{
    bool at_start = true;
    for (const unsigned char *at = (const unsigned char *)name; *at; at_start = *at++ == '.')
        if (!isalpha(*at) && *at != '_' && (at_start || !(isdigit(*at) || *at == '.')))
            return false;
    return !at_start;
}

static bool add_image(const gb_config *config, const char *image, const gb_node *node,
                      json_t **images, gb_error *err)
{
    if (!gb_image_check_name(image, err))
        return gb_config_fail(config, node->line, err, MODULES ": %s", err->message);
    bool is_list = node->kind == GB_NODE_SEQUENCE;
    const gb_node *items = is_list ? node->children : node;
    json_auto_t *modules = json_array();
    for (size_t i = 0, size = 0; i < (is_list ? node->count : 1); i++) {
        if (items[i].kind != GB_NODE_SCALAR || !is_module_name(items[i].text))
            return gb_config_fail(config, items[i].line, err,
                                  MODULES ".%s takes the names of Python modules, as in: " EXAMPLE,
                                  image);
        if ((size += strlen(items[i].text) + 1) > GB_MODULES_SIZE)
            return gb_config_fail(config, items[i].line, err,
                                  MODULES ".%s has over %d characters: name fewer modules", image,
                                  GB_MODULES_SIZE);
        json_array_append_new(modules, json_string(items[i].text));
    }
    if (!*images)
        *images = json_object();
    json_object_set(*images, image, modules);
    return true;
}

static bool gather_modules(const gb_config *config, const char *name, const gb_node *node,
                           void *field, gb_error *err)
{
    if (name)
        return add_image(config, name, node, field, err);
    if (node->kind == GB_NODE_SCALAR || node->kind == GB_NODE_SEQUENCE)
        return gb_config_fail(config, node->line, err,
                              MODULES
                              " takes images' names, each with its modules, as in: " EXAMPLE);
    for (size_t i = 0; i < node->count; i++)
        if (!add_image(config, node->children[i].key, &node->children[i], field, err))
            return false;
    return true;
}

static json_t *describe_modules(const gb_config *config)
{
    json_t *images = config->sandbox.pool_modules;
    return images ? json_deep_copy(images) : json_object();
}

static void release_modules(void *field)
{
    json_decref(GB_TAKE(*(json_t **)field));
}

static const gb_key keys[] = {
    {"sandbox.pool_memory_bytes", GB_KEY_SIZE, GB_FIELD(sandbox.pool_memory_bytes), "512MiB",
     .maximum = 1024 * GB_TIB,
     .help = "The memory for further pooled sandboxes, of the images and limits that tenants have "
             "used. With 0 there are none."},
    {"sandbox.pool_idle_seconds", GB_KEY_NUMBER, GB_FIELD(sandbox.pool_idle_seconds), "600",
     .minimum = 1, .maximum = 30 * 86400,
     .help = "How long one of those waits after its tenant last started a sandbox like it."},
    {MODULES, GB_KEY_CUSTOM, GB_FIELD(sandbox.pool_modules), .gather = gather_modules,
     .describe = describe_modules, .release = release_modules,
     .help = "The Python modules that an image's pooled sandboxes import for their first cell, "
             "such as " EXAMPLE "."},
};

const gb_section gb_pool_section = {keys, GB_COUNT(keys), NULL};
