/* How a part of the product declares its keys: a table, and a check across them. */
#ifndef GB_CONFIG_KEY_H
#define GB_CONFIG_KEY_H

#include "config/config.h"
#include "config/node.h"

#include <jansson.h>

#define GB_KIB 1024ULL
#define GB_MIB (1024 * GB_KIB)
#define GB_GIB (1024 * GB_MIB)
#define GB_TIB (1024 * GB_GIB)

/* The kind of value, and the type of its field. */
typedef enum gb_key_kind {
    GB_KEY_NUMBER,  /* uint64_t */
    GB_KEY_SIZE,    /* uint64_t, from 2GiB, 512 MiB, 2G or plain bytes */
    GB_KEY_BOOL,    /* bool */
    GB_KEY_CHOICE,  /* an enum, whose values index `choices` */
    GB_KEY_TEXT,    /* char *, NULL when unset */
    GB_KEY_PATH,    /* char *, made absolute against the file's directory, NULL when unset */
    GB_KEY_STRINGS, /* gb_strings, from a list or one scalar */
    GB_KEY_CUSTOM,  /* whatever `parse` makes of it; all zero when unset */
} gb_key_kind;

typedef struct gb_key {
    const char *name; /* dotted, such as "sandbox.limits.pids_max" */
    gb_key_kind kind;
    size_t offset;              /* in gb_config */
    const char *initial;        /* the default, as a user would write it */
    uint64_t minimum, maximum;  /* a maximum of 0 stands for the largest int64_t */
    const char *const *choices; /* ends in NULL */
    /* Fails through gb_config_fail. */
    bool (*parse)(const gb_config *config, const gb_node *node, void *field, gb_error *err);
    /* In place of `parse`, for a key under which the user chooses the names. It is called for each
     * node at or under the key, with the rest of that node's dotted name, or NULL. */
    bool (*gather)(const gb_config *config, const char *name, const gb_node *node, void *field,
                   gb_error *err);
    json_t *(*describe)(const gb_config *config); /* with `gather`: the value in effect, by name */
    void (*release)(void *field);
    const char *help; /* whole sentences, for the commented configuration and the manual page */
} gb_key;

#define GB_FIELD(member) .offset = offsetof(gb_config, member)

typedef struct gb_section {
    const gb_key *keys;
    size_t count;
    bool (*check)(gb_config *config, gb_error *err); /* may be NULL; runs once all keys are read */
} gb_section;

extern const gb_section gb_service_section, gb_sandbox_section, gb_worker_section,
    gb_storage_section, gb_uplink_section, gb_egress_section, gb_cluster_section,
    gb_ingress_section, gb_pool_section;

/* It follows the sections whose values bound an override. */
extern const gb_section gb_tenants_section;

/* The keys of all sections, of which there are `count`. They last as long as `config`. */
const gb_key *gb_config_keys(const gb_config *config, size_t *count);

/* Its minimum or maximum, as a person would write it. For free(). */
char *gb_key_format_bound(const gb_key *key, uint64_t bound);

/* Fails with GB_CONFIGURATION and "FILE:LINE: message". Line 0 is left out. Returns false. */
bool gb_config_fail(const gb_config *config, size_t line, gb_error *err, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

/* What the file or an override gave as a key's value, or NULL. */
const gb_node *gb_config_node(const gb_config *config, const char *name);

/* The line that set a key, or 0 if the file did not. */
size_t gb_config_line(const gb_config *config, const char *name);

/* Whether the file or an override gave the key its value. */
bool gb_config_is_set(const gb_config *config, const char *name);

/* For `parse`: reads a mapping into `object` by a table of its own, with the usual defaults and
 * messages. Offsets are then within `object`, which starts all zero. */
bool gb_config_read_mapping(const gb_config *config, const gb_node *node, const gb_key *keys,
                            size_t count, void *object, gb_error *err);
void gb_config_release_fields(const gb_key *keys, size_t count, void *object);

/* For `parse`: reads a list of destinations. Unless `bound` is NULL, each must be covered by that
 * list, which is the value of `bound_key`. */
bool gb_config_read_destinations(const gb_config *config, const gb_node *node,
                                 const gb_destination_list *bound, const char *bound_key,
                                 gb_destination_list *list, gb_error *err);

#endif
