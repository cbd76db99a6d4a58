#include "wire/client/image.h"

#include "base/digest.h"
#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "wire/client/client.h"
#include "wire/status.h"

#include <string.h>

#define PATIENCE_MS 5000
#define PREFIX "sha256:"

bool gb_executor_image(gb_execution *port, const char *name, char *digest, gb_error *err)
{
    json_auto_t *reply = NULL;
    if (!gb_client_ask((gb_client *)port, "image", json_pack("{s:s}", "name", name), PATIENCE_MS,
                       &reply, err))
        return false;
    const char *given = gb_json_string(json_object_get(reply, "digest"));
    if (!given || !gb_starts_with(given, PREFIX) || !gb_is_sha256(given + strlen(PREFIX)))
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "the executor gave no digest for the image");
    memcpy(digest, given, strlen(PREFIX) + GB_SHA256_SIZE);
    return true;
}

bool gb_executor_match_image(gb_execution *port, const char *reference, char name[GB_ID_SIZE],
                             gb_error *err)
{
    json_auto_t *reply = NULL;
    if (!gb_client_ask((gb_client *)port, "match_image", json_pack("{s:s}", "reference", reference),
                       PATIENCE_MS, &reply, err))
        return false;
    const char *given = gb_json_string(json_object_get(reply, "name"));
    return (given && gb_set_string(name, GB_ID_SIZE, given)) ||
           GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "the executor gave no name for the image");
}
