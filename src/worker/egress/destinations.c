#include "worker/egress/destinations.h"

static const gb_field members[] = {
    {"host", GB_STRING, .about = "A name, or *. and a name to stand for one label."},
    {"port", .type = GB_INTEGER},
    {0},
};

const gb_field gb_destination_field = {.type = GB_OBJECT, .members = members};

json_t *gb_destinations_to_json(const gb_destination_list *list)
{
    json_t *array = json_array();
    for (size_t i = 0; i < list->count; i++)
        json_array_append_new(array, json_pack("{s:s, s:i}", "host", list->items[i].host, "port",
                                               list->items[i].port));
    return array;
}

gb_destination_list gb_destinations_from_json(const json_t *array)
{
    gb_destination_list list = {0};
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *entry = json_array_get(array, i);
        const char *host = gb_member_text(entry, "host");
        gb_destination destination = {.port = (uint16_t)gb_member_number(entry, "port", 0)};
        if (host && GB_SET_STRING(destination.host, host))
            gb_destination_list_add(&list, &destination);
    }
    return list;
}

char *gb_policy_to_text(const gb_egress_policy *policy)
{
    GB_AUTO_DESTINATIONS network = gb_egress_granted(policy, GB_GRANT_NETWORK);
    GB_AUTO_DESTINATIONS packages = gb_egress_granted(policy, GB_GRANT_PACKAGES);
    json_auto_t *lists = json_pack("{s:o, s:o}", "destinations", gb_destinations_to_json(&network),
                                   "package_destinations", gb_destinations_to_json(&packages));
    GB_AUTO_BUFFER text = {0};
    gb_json_append(&text, lists);
    return gb_buffer_take(&text);
}

gb_egress_policy gb_policy_from_text(const char *text)
{
    json_auto_t *lists = text ? json_loads(text, 0, NULL) : NULL;
    return (gb_egress_policy){
        GB_EGRESS_ALLOWLIST, gb_destinations_from_json(json_object_get(lists, "destinations")),
        gb_destinations_from_json(json_object_get(lists, "package_destinations"))};
}
